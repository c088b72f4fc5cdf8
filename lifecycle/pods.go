package lifecycle

import (
	"cmp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/scheduling"
)

// NodeOf names the node to look up for Observation.Node: the one that the Job's
// current pod is bound to, or else the one that the Job is pinned to by
// nodeName, affinity or a hostname selector. It is empty if there is neither.
// Pods may be nil, and those of other Jobs are ignored.
//
// For a hostname selector it is the label's value, which on some clusters is
// not the node's name. Classify allows for that when it weighs NodeGone.
func NodeOf(job *batchv1.Job, pods []*corev1.Pod) string {
	if job == nil {
		return ""
	}
	if own := PodsOf(job, pods); len(own) > 0 && own[0].Spec.NodeName != "" {
		return own[0].Spec.NodeName
	}
	node, _ := scheduling.PinnedNode(&job.Spec.Template.Spec)
	return node
}

// PodsOf picks the Job's own pods, and puts the current one first. It leaves out
// those of an earlier Job of the same name.
func PodsOf(job *batchv1.Job, pods []*corev1.Pod) []*corev1.Pod {
	var own []*corev1.Pod
	for _, pod := range pods {
		if job != nil && pod != nil && owns(job, pod) {
			own = append(own, pod)
		}
	}
	slices.SortFunc(own, func(a, b *corev1.Pod) int {
		if failedOrDeleted(a) != failedOrDeleted(b) {
			if failedOrDeleted(a) {
				return 1
			}
			return -1
		}
		return cmp.Or(
			b.CreationTimestamp.Compare(a.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.UID, b.UID),
		)
	})
	return own
}

func failedOrDeleted(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil
}

// owns goes by UID wherever there is one, since a Job's name is used again for
// each retry. An orphaned pod is matched by its labels.
func owns(job *batchv1.Job, pod *corev1.Pod) bool {
	if !sameNamespace(job.Namespace, pod.Namespace) {
		return false
	}
	if len(pod.OwnerReferences) > 0 {
		for _, owner := range pod.OwnerReferences {
			if owner.UID == job.UID && (job.UID != "" || owner.Name == job.Name) {
				return true
			}
		}
		return false
	}
	if uid := cmp.Or(pod.Labels[batchv1.ControllerUidLabel], pod.Labels["controller-uid"]); uid != "" {
		return uid == string(job.UID)
	}
	name := jobNameLabel(pod)
	return name != "" && name == job.Name && !pod.CreationTimestamp.Before(&job.CreationTimestamp)
}

func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// podCondition finds a condition by type and status. It is nil if there is none.
func podCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == kind && c.Status == status {
			return c
		}
	}
	return nil
}
