package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// ranOutOfMemory reports whether a run of a container ended for lack of memory, or probably
// did. The runtime may miss the kernel's report, and then gives only exit code 137.
func (s *scan) ranOutOfMemory(a attempt, status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) bool {
	switch {
	case exit.Reason == "OOMKilled":
		return true
	case neverRan(exit):
		return tooLittleMemory.in(exit.Message)
	default:
		return exit.ExitCode == exitKilled && exit.Reason == "Error" &&
			!s.memoryLimit(a.pod, status.Name).IsZero() && !s.mayHaveBeenStopped(a, status, exit)
	}
}

// mayHaveBeenStopped reports whether the kubelet had a reason to kill a container.
func (s *scan) mayHaveBeenStopped(a attempt, status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) bool {
	if a.kubeletStop.cause.found() || s.interrupted(a, exit) || a.killOf(status, exit) != nil || s.nativeSidecar(a.pod, status.Name) {
		return true
	}
	// Only events show a failed probe, and the host may have none, or only warnings.
	return kubeletMayKill(s.specOf(a.pod, status.Name)) && (len(a.events) == 0 || a.failedCheck(status.Name) != nil)
}

// memoryLimit is the container's, or else the pod's. It is zero if there is neither.
func (s *scan) memoryLimit(pod *corev1.Pod, name string) *resource.Quantity {
	limit := s.specOf(pod, name).Resources.Limits.Memory()
	if limit.IsZero() && pod.Spec.Resources != nil {
		return pod.Spec.Resources.Limits.Memory()
	}
	return limit
}

func (s *scan) causeOfMemory(pod *corev1.Pod, name string, exit *corev1.ContainerStateTerminated, words string) cause {
	c := because(ReasonOOMKilled, "%s", words)
	if exit.Reason == "Error" {
		c.detail += "; it was probably killed for memory"
	}
	if limit := s.memoryLimit(pod, name); !limit.IsZero() {
		c.detail += ", at a memory limit of " + limit.String()
	}
	return c
}

// outOfMemory names the containers of any of the Job's pods that lacked memory
// in their last run or the one before it, or that have too little to be created.
func (s *scan) outOfMemory() []string {
	var names []string
	for _, a := range s.attempts {
		for _, status := range slices.Concat(a.pod.Status.InitContainerStatuses, a.pod.Status.ContainerStatuses) {
			for _, state := range []corev1.ContainerState{status.State, status.LastTerminationState} {
				killed := state.Terminated != nil && s.ranOutOfMemory(a, status, state.Terminated)
				notCreated := state.Waiting != nil && s.causeOfWaiting(status.Name, state.Waiting.Reason, state.Waiting.Message).reason == ReasonOOMKilled
				if killed || notCreated {
					names = append(names, status.Name)
				}
			}
		}
		// The sandbox starts within the sum of the containers' limits.
		if e := a.events.last("FailedCreatePodSandBox"); e != nil && tooLittleMemory.in(e.Message) && !a.started() && !a.events.gotPast(e) {
			names = append(names, s.names...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
