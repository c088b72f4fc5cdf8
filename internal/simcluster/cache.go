package simcluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// objectCache is the controllers' view of the cluster. Its objects must not be changed.
type objectCache struct {
	objects map[types.UID]Object
	gone    sets.Set[types.UID]
	nodes   map[string]*corev1.Node
	owned   index[types.UID] // by owner
	pods    index[string]    // by node; those with none are under ""
	quotas  index[string]    // by namespace
}

type index[K comparable] map[K]sets.Set[types.UID]

func (i index[K]) set(key K, uid types.UID, present bool) {
	switch {
	case present && i[key] == nil:
		i[key] = sets.New(uid)
	case present:
		i[key].Insert(uid)
	case i[key].Len() == 1 && i[key].Has(uid):
		delete(i, key)
	default:
		i[key].Delete(uid)
	}
}

func newObjectCache() objectCache {
	return objectCache{
		objects: map[types.UID]Object{}, gone: sets.New[types.UID](), nodes: map[string]*corev1.Node{},
		owned: index[types.UID]{}, pods: index[string]{}, quotas: index[string]{},
	}
}

// put reports false for what the cache already knows, since a write's answer comes before its watch event.
func (c *objectCache) put(o Object) bool {
	old := c.objects[o.GetUID()]
	if c.gone.Has(o.GetUID()) || old != nil && versionOf(old) >= versionOf(o) {
		return false
	}
	if old != nil {
		c.index(old, false)
	}
	c.objects[o.GetUID()] = o
	c.index(o, true)
	return true
}

func (c *objectCache) remove(uid types.UID) {
	if old := c.objects[uid]; old != nil {
		c.index(old, false)
	}
	delete(c.objects, uid)
	c.gone.Insert(uid)
}

func (c *objectCache) index(o Object, present bool) {
	for _, owner := range o.GetOwnerReferences() {
		c.owned.set(owner.UID, o.GetUID(), present)
	}
	switch o := o.(type) {
	case *corev1.Pod:
		c.pods.set(o.Spec.NodeName, o.UID, present)
	case *corev1.ResourceQuota:
		c.quotas.set(o.Namespace, o.UID, present)
	case *corev1.Node:
		delete(c.nodes, o.Name)
		if present {
			c.nodes[o.Name] = o
		}
	}
}

// lookup returns those of uids that are a T, oldest first.
func lookup[T Object](c *objectCache, uids sets.Set[types.UID]) []T {
	var found []T
	for uid := range uids {
		if o, ok := c.objects[uid].(T); ok {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b T) int {
		return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetUID(), b.GetUID()))
	})
	return found
}
