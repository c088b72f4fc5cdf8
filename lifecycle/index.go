package lifecycle

import (
	"cmp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The API server names a pod by cutting its prefix and adding random letters.
const maxGeneratedPrefix, generatedSuffix = 58, 5

// JobOf names the Job that pod belongs to, or did before it was orphaned. The name
// is empty if there is none. It suits an index of pods. Since a Job's name can be
// used again, pass what the index finds through PodsOf.
func JobOf(pod *corev1.Pod) types.NamespacedName {
	if pod == nil {
		return types.NamespacedName{}
	}
	name := jobNameLabel(pod)
	for _, owner := range pod.OwnerReferences {
		if owner.Kind == "Job" {
			name = owner.Name
		}
	}
	return types.NamespacedName{Namespace: pod.Namespace, Name: name}
}

// EventKey is the key for an index of events, in which EventKeys finds those of a Job.
// It is empty for an event that is about neither a Job nor a pod. Keys are not for storing.
func EventKey(event *corev1.Event) string {
	if event == nil {
		return ""
	}
	switch about := event.InvolvedObject; about.Kind {
	case "Job":
		return namespaceOf(event) + "/" + podPrefixOfJob(about.Name)
	case "Pod":
		return namespaceOf(event) + "/" + prefixOfPod(about.Name)
	default:
		return ""
	}
}

// EventKeys lists the values of EventKey that the events of a Job and of its pods
// have, even of pods that have gone, unless the Job is indexed. Another Job may
// share a key, which does no harm: Classify ignores its events.
func EventKeys(job *batchv1.Job, pods []*corev1.Pod) []string {
	if job == nil {
		return nil
	}
	keys := sets.New(job.Namespace + "/" + podPrefixOfJob(job.Name))
	for _, pod := range PodsOf(job, pods) {
		keys.Insert(job.Namespace + "/" + prefixOfPod(pod.Name)) // an indexed Job's pods have their own
	}
	return sets.List(keys)
}

// NeedsEvents reports whether the kubelet may stop a container of pod and say so only
// in an event: for a storage limit, a liveness or startup probe, or a postStart hook.
// A scanner that is stopped may still exit with 0. So a host whose cache of events can
// lag should read this pod's events from the API server before it collects.
func NeedsEvents(pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.SizeLimit != nil && !v.EmptyDir.SizeLimit.IsZero()
	}) || slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		_, limited := c.Resources.Limits[corev1.ResourceEphemeralStorage]
		return limited || kubeletMayKill(&c)
	})
}

// kubeletMayKill reports whether the kubelet checks a container, and stops it if the check fails.
func kubeletMayKill(c *corev1.Container) bool {
	return c.LivenessProbe != nil || c.StartupProbe != nil || c.Lifecycle != nil && c.Lifecycle.PostStart != nil
}

func podPrefixOfJob(job string) string { return (job + "-")[:min(len(job)+1, maxGeneratedPrefix)] }

func prefixOfPod(pod string) string { return pod[:max(len(pod)-generatedSuffix, 0)] }

func namespaceOf(e *corev1.Event) string { return cmp.Or(e.InvolvedObject.Namespace, e.Namespace) }

func jobNameLabel(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[batchv1.JobNameLabel], pod.Labels["job-name"])
}
