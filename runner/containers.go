package runner

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/lifecycle"
)

func cloneStatus(s lifecycle.Status) lifecycle.Status {
	s.Containers, s.OutOfMemory = slices.Clone(s.Containers), slices.Clone(s.OutOfMemory)
	return s
}

// countResults counts the containers that have a result in a pod that was observed.
func countResults(s lifecycle.Status) (n int) {
	for _, c := range s.Containers {
		if c.Outcome == lifecycle.ContainerSucceeded && c.Pod != "" {
			n++
		}
	}
	return n
}

// stateOf returns the state that c's pod shows for it, or the zero value.
func stateOf(pods []*corev1.Pod, c lifecycle.ContainerStatus) corev1.ContainerState {
	for _, pod := range pods {
		for _, status := range pod.Status.ContainerStatuses {
			if pod.Name == c.Pod && status.Name == c.Name {
				return status.State
			}
		}
	}
	return corev1.ContainerState{}
}

// terminationOf returns how c ended, or nil if its pod does not show that.
func terminationOf(pods []*corev1.Pod, c lifecycle.ContainerStatus) *corev1.ContainerStateTerminated {
	return stateOf(pods, c).Terminated
}

// startOf returns when the first scan container started, or zero if that is not known.
func startOf(o lifecycle.Observation, s lifecycle.Status) (start time.Time) {
	for _, c := range s.Containers {
		switch state := stateOf(o.Pods, c); {
		case state.Running != nil:
			start = earliest(start, state.Running.StartedAt.Time)
		case state.Terminated != nil && state.Terminated.StartedAt.Unix() > 0: // a runtime gives 1970 for a failed start
			start = earliest(start, state.Terminated.StartedAt.Time)
		}
	}
	return start
}

// endOf returns when the last scan container ended, or zero if that is not known.
func endOf(o lifecycle.Observation, s lifecycle.Status) (end time.Time) {
	for _, c := range s.Containers {
		if ended := terminationOf(o.Pods, c); ended != nil {
			end = latest(end, ended.FinishedAt.Time)
		}
	}
	// Only as a fallback: a result is often stored before the Job controller has noticed it.
	if completed := o.Job.Status.CompletionTime; end.IsZero() && completed != nil {
		end = completed.Time
	}
	if end.IsZero() {
		return end
	}
	return latest(end, o.Job.CreationTimestamp.Time) // a node's clock may be far behind
}
