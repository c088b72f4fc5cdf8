package simcluster

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// collectGarbage is the garbage collector, and reports whether it has dealt with o.
// An owner that was never seen is taken to exist, as a seeded pod's ReplicaSet is.
func (c *controllers) collectGarbage(o Object) bool {
	owners := o.GetOwnerReferences()
	switch {
	case o.GetDeletionTimestamp() == nil:
		if len(owners) == 0 || slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return !c.cache.gone.Has(owner.UID) }) {
			return false
		}
		c.delete(o, nil)
	case slices.Contains(o.GetFinalizers(), metav1.FinalizerOrphanDependents):
		c.orphanDependents(o)
	case slices.Contains(o.GetFinalizers(), metav1.FinalizerDeleteDependents):
		c.deleteDependents(o)
	default:
		return false
	}
	return true
}

func (c *controllers) orphanDependents(o Object) {
	for _, dependent := range lookup[Object](&c.cache, c.cache.owned[o.GetUID()]) {
		orphan := dependent.DeepCopyObject().(Object)
		orphan.SetOwnerReferences(slices.DeleteFunc(orphan.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == o.GetUID() }))
		if !c.update(orphan, "") {
			c.wake(o.GetUID(), retryDelay)
			return
		}
	}
	c.dropFinalizer(o, metav1.FinalizerOrphanDependents)
}

func (c *controllers) deleteDependents(o Object) {
	dependents := lookup[Object](&c.cache, c.cache.owned[o.GetUID()])
	for _, dependent := range dependents {
		if dependent.GetDeletionTimestamp() == nil {
			c.delete(dependent, nil)
		}
	}
	if len(dependents) == 0 {
		c.dropFinalizer(o, metav1.FinalizerDeleteDependents)
	}
}

func (c *controllers) dropFinalizer(o Object, name string) {
	o = o.DeepCopyObject().(Object)
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(finalizer string) bool { return finalizer == name }))
	c.update(o, "")
}
