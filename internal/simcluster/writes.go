package simcluster

import (
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// create admits and stores o. Unlike a real server it keeps the status, so that a test can add a running pod.
func (s *store) create(o Object) (Object, error) {
	k := kindOf(o)
	if o.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	o.SetUID("")
	o.SetCreationTimestamp(metav1.Time{})
	s.identify(o, nil)
	if part(o, "Spec").IsValid() {
		o.SetGeneration(1)
	}
	setDefaults(o)
	if err := s.applyLimitRanges(o); err != nil {
		return nil, err
	}
	if err := validate(o, nil); err != nil {
		return nil, err
	}
	// As on a real server, a full quota is reported before a name that is taken.
	charged, err := s.chargeQuotas(o)
	if err != nil {
		return nil, err
	}
	if s.get(k, o.GetNamespace(), o.GetName()) != nil {
		return nil, apierrors.NewAlreadyExists(k.resource.GroupResource(), o.GetName())
	}
	s.countNewLimits(o)
	s.write(k, o)
	for _, quota := range charged {
		s.write(kindOf(quota), quota)
	}
	return o, nil
}

// current returns the stored object of o's name, if it has the UID and version that are given.
func (s *store) current(o Object, want metav1.Preconditions) (Object, error) {
	k := kindOf(o)
	old := s.get(k, o.GetNamespace(), o.GetName())
	if old == nil {
		return nil, apierrors.NewNotFound(k.resource.GroupResource(), o.GetName())
	}
	uid, version := ptr.Deref(want.UID, ""), ptr.Deref(want.ResourceVersion, "")
	if uid != "" && uid != old.GetUID() || version != "" && version != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(k.resource.GroupResource(), o.GetName(),
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	return old, nil
}

// update writes only the status of o if subresource says so, and otherwise all but that.
func (s *store) update(o Object, subresource string) (Object, error) {
	k := kindOf(o)
	old, err := s.current(o, metav1.Preconditions{UID: ptr.To(o.GetUID()), ResourceVersion: ptr.To(o.GetResourceVersion())})
	if err != nil {
		return nil, err
	}
	o.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	o.SetUID(old.GetUID())
	o.SetResourceVersion(old.GetResourceVersion())
	o.SetCreationTimestamp(old.GetCreationTimestamp())
	o.SetDeletionTimestamp(old.GetDeletionTimestamp())
	o.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	o.SetGeneration(old.GetGeneration())
	o.SetManagedFields(old.GetManagedFields())
	if subresource == "status" {
		keep(o, old, "Spec")
	} else {
		keep(o, old, "Status")
		setDefaults(o)
		if err := validate(o, old); err != nil {
			return nil, err
		}
		if spec := part(o, "Spec"); spec.IsValid() && !equality.Semantic.DeepEqual(spec.Interface(), part(old, "Spec").Interface()) {
			o.SetGeneration(old.GetGeneration() + 1)
		}
		s.countNewLimits(o)
	}
	switch {
	case equality.Semantic.DeepEqual(o, old):
		return old, nil
	case o.GetDeletionTimestamp() != nil && mayGo(o):
		s.remove(k, old)
	default:
		dateWrite(o, old, subresource)
		s.write(k, o)
	}
	return o, nil
}

// dateWrite keeps in a Job's managedFields when its status and the rest were last written.
// Nothing else dates the resumption of a Job that the controller never saw suspended.
func dateWrite(o, old Object, subresource string) {
	if job, ok := o.(*batchv1.Job); ok {
		job.ManagedFields = slices.DeleteFunc(slices.Clone(old.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == subresource })
		job.ManagedFields = append(job.ManagedFields, metav1.ManagedFieldsEntry{Operation: metav1.ManagedFieldsOperationUpdate, Subresource: subresource, Time: ptr.To(now())})
	}
}

// keep gives o the Spec or the Status of old, if its kind has one.
func keep(o, old Object, name string) {
	if to := part(o, name); to.IsValid() {
		to.Set(part(old, name))
	}
}

// mayGo reports whether nothing holds a deleted object back.
func mayGo(o Object) bool {
	return len(o.GetFinalizers()) == 0 && ptr.Deref(o.GetDeletionGracePeriodSeconds(), 0) == 0
}

// delete removes o, or marks it for the garbage collector, its kubelet or its finalizers.
func (s *store) delete(o Object, options metav1.DeleteOptions) error {
	old, err := s.current(o, ptr.Deref(options.Preconditions, metav1.Preconditions{}))
	if err != nil {
		return err
	}
	marked, grace := old.DeepCopyObject().(Object), gracePeriod(old, options)
	if finalizer := finalizerFor(old, options); finalizer != "" && !slices.Contains(old.GetFinalizers(), finalizer) {
		marked.SetFinalizers(append(marked.GetFinalizers(), finalizer))
	}
	if old.GetDeletionTimestamp() == nil || grace < ptr.Deref(old.GetDeletionGracePeriodSeconds(), 0) {
		marked.SetDeletionTimestamp(ptr.To(stamp(time.Now().Add(seconds(grace)))))
		marked.SetDeletionGracePeriodSeconds(&grace)
	}
	switch {
	case mayGo(marked):
		s.remove(kindOf(old), old)
	case !equality.Semantic.DeepEqual(marked, old):
		s.write(kindOf(old), marked)
	}
	return nil
}

// gracePeriod is zero for all but the live pod of a Job.
func gracePeriod(o Object, options metav1.DeleteOptions) int64 {
	pod, ok := o.(*corev1.Pod)
	if !ok || pod.Spec.NodeName == "" || hasEnded(pod) || pod.Labels[batchv1.ControllerUidLabel] == "" {
		return 0
	}
	return ptr.Deref(options.GracePeriodSeconds, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// finalizerFor keeps a trap of the real API: a Job that is deleted with no policy orphans its pods.
func finalizerFor(o Object, options metav1.DeleteOptions) string {
	policy := metav1.DeletePropagationBackground
	if _, isJob := o.(*batchv1.Job); isJob && o.GetDeletionTimestamp() == nil {
		policy = metav1.DeletePropagationOrphan
	}
	switch ptr.Deref(options.PropagationPolicy, policy) {
	case metav1.DeletePropagationOrphan:
		return metav1.FinalizerOrphanDependents
	case metav1.DeletePropagationForeground:
		return metav1.FinalizerDeleteDependents
	default:
		return ""
	}
}

// local is the API server in memory as its controllers use it: with no encoding, and no faults.
type local struct{ *Cluster }

func (l local) create(o Object) (Object, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store.create(o)
}

func (l local) update(o Object, subresource string) (Object, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store.update(o, subresource)
}

func (l local) delete(o Object, options metav1.DeleteOptions) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store.delete(o, options)
}

func (l local) bind(pod *corev1.Pod, node string) (Object, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, err := l.store.current(pod, metav1.Preconditions{UID: &pod.UID})
	if err != nil {
		return nil, err
	}
	bound := old.(*corev1.Pod).DeepCopy()
	bound.Spec.NodeName = node
	setPodCondition(&bound.Status, corev1.PodScheduled, true, "", "")
	l.store.write(kindOf(bound), bound)
	return bound, nil
}
