package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// outOfMemory names the containers of any of the Job's pods whose last run, or
// the one before it, ended for lack of memory.
func (s *scan) outOfMemory() []string {
	var names []string
	for _, a := range s.attempts {
		for _, status := range slices.Concat(a.pod.Status.InitContainerStatuses, a.pod.Status.ContainerStatuses) {
			for _, exit := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
				if exit != nil && exit.Reason == "OOMKilled" {
					names = append(names, status.Name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
