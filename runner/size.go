package runner

import (
	"cmp"
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
)

// podSize is what a Job's pod asks of a node, as far as its template shows.
type podSize struct {
	requests corev1.ResourceList
	// classes are the priority class, by which it may preempt, and the runtime class, which adds overhead.
	classes   [2]string
	namespace string // a LimitRange there may add requests
}

func sizeOf(job *batchv1.Job) podSize {
	spec := &job.Spec.Template.Spec
	return podSize{requestsOf(spec), [2]string{spec.PriorityClassName, ptr.Deref(spec.RuntimeClassName, "")}, job.Namespace}
}

// requestsOf takes a limit for a request that is left out, as the API server does for a pod.
func requestsOf(spec *corev1.PodSpec) corev1.ResourceList {
	pod := &corev1.Pod{Spec: *spec.DeepCopy()}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if resources := &containers[i].Resources; resources.Limits != nil {
				requests := resources.Limits.DeepCopy()
				maps.Copy(requests, resources.Requests)
				resources.Requests = requests
			}
		}
	}
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

// atLeast reports whether s asks for as much of everything as other does.
func (s podSize) atLeast(other podSize) bool {
	for name, amount := range other.requests {
		if amount.Cmp(s.requests[name]) > 0 {
			return false
		}
	}
	return s.classes == other.classes
}

func sameRequests(a, b corev1.ResourceList) bool { return equality.Semantic.DeepEqual(a, b) }

// compare puts a size before any that is larger in CPU, memory and storage.
func (s podSize) compare(other podSize) int {
	return cmp.Or(
		s.requests.Cpu().Cmp(*other.requests.Cpu()),
		s.requests.Memory().Cmp(*other.requests.Memory()),
		s.requests.StorageEphemeral().Cmp(*other.requests.StorageEphemeral()))
}
