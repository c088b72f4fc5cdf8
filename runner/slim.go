package runner

import (
	"reflect"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/lifecycle"
)

// These functions drop, from an object on its way into a cache, what neither placement
// nor lifecycle reads. They name what to drop and keep the rest, so that a field
// which those come to read is there.

func (r *Runner) slimJob(job *batchv1.Job) {
	keepWriteTimes(&job.ObjectMeta)
	if !r.mayCount(job) {
		*job = batchv1.Job{ObjectMeta: bare(&job.ObjectMeta)}
	}
}

func slimEvent(event *corev1.Event) {
	event.ManagedFields = nil
	if lifecycle.EventKey(event) == "" {
		*event = corev1.Event{ObjectMeta: bare(&event.ObjectMeta)}
	}
}

// keepWriteTimes keeps of managedFields only when each part was written. lifecycle
// dates an error by that when it has no events.
func keepWriteTimes(meta *metav1.ObjectMeta) {
	for i, entry := range meta.ManagedFields {
		meta.ManagedFields[i] = metav1.ManagedFieldsEntry{Subresource: entry.Subresource, Time: entry.Time}
	}
}

// forHost returns a copy of a cached Job that a hook may keep.
func forHost(job *batchv1.Job) *batchv1.Job {
	job = job.DeepCopy()
	job.ManagedFields = nil
	return job
}

// bare keeps what an informer needs, and the labels by which the object was passed over.
func bare(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion, Labels: meta.Labels}
}

func slimNode(node *corev1.Node) {
	node.ManagedFields, node.Annotations = nil, nil
	status := &node.Status
	status.Addresses, status.VolumesAttached, status.VolumesInUse = nil, nil, nil
	for i := range status.Conditions {
		status.Conditions[i].LastHeartbeatTime = metav1.Time{}
	}
}

func slimPod(pod *corev1.Pod) {
	if lifecycle.JobOf(pod).Name == "" {
		*pod = corev1.Pod{ObjectMeta: bare(&pod.ObjectMeta)}
		pod.Labels = nil
		return
	}
	keepWriteTimes(&pod.ObjectMeta)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args, c.Env, c.EnvFrom = nil, nil, nil, nil
		}
	}
}

// sameButForImages reports whether two slimmed versions of a node differ in nothing but the images that they list.
func sameButForImages(before, after *corev1.Node) bool {
	a, b := *before, *after
	a.ResourceVersion, a.TypeMeta, a.Status.Images = b.ResourceVersion, b.TypeMeta, nil
	b.Status.Images = nil
	return reflect.DeepEqual(a, b)
}
