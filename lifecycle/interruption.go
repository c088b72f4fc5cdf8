package lifecycle

import (
	"cmp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// reasonInterrupted is the ContainerStatus.Reason of a container that was told
// to stop, and then gave an exit code that would otherwise come with a result.
const reasonInterrupted = "Interrupted"

// kubeletLag is how long the kubelet may take to notice that a container has ended.
const kubeletLag = 2 * time.Second

// finalDeleteLag is how long the kubelet may take to remove a pod whose containers have stopped.
const finalDeleteLag = 10 * time.Second

// kubeletStop is an eviction, a preemption or a node shutdown by the kubelet.
// The pod is not deleted, and is Succeeded if its containers exit with 0.
type kubeletStop struct {
	cause cause
	at    time.Time
}

// kubeletStopOf reads the pod's reason, its condition and its events, since
// any one of them may be the only trace.
func (s *scan) kubeletStopOf(pod *corev1.Pod, list events) kubeletStop {
	var stop kubeletStop
	if slices.Contains([]string{"Evicted", "Preempting", "Terminated", "Shutdown", "NodeShutdown"}, pod.Status.Reason) {
		stop.cause = s.causeOfPodReason(pod.Status.Reason, pod.Status.Message)
	}
	if e := list.stopByKubelet(); e != nil {
		stop = kubeletStop{cmp.Or(stop.cause, s.causeOfPodReason(e.Reason, e.Message)), firstSeen(e)}
	}
	if c := podCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue); c != nil && c.Reason == corev1.PodReasonTerminationByKubelet {
		stop = kubeletStop{cmp.Or(stop.cause, causeOfTermination(c)), earliest(stop.at, c.LastTransitionTime.Time)}
	}
	if !stop.cause.found() {
		return stop
	}
	lastExit, allEnded := lastExitOf(pod)
	switch {
	case !allEnded:
	case stop.at.IsZero(): // with no time, assume that it stopped the container that ended last
		stop.at = lastExit
	case pod.Status.Reason == "" && !lastExit.IsZero() && stop.at.Sub(lastExit) > kubeletLag:
		return kubeletStop{} // the pod had already finished
	}
	return stop
}

// stopByKubelet finds the kubelet's event for an eviction or a preemption.
// Controllers that drain a node use the reason Evicted too, but not as a warning.
func (list events) stopByKubelet() *corev1.Event {
	return list.where(func(e *corev1.Event) bool { return e.Type != corev1.EventTypeNormal }).last("Evicted", "Preempting")
}

func causeOfTermination(c *corev1.PodCondition) cause {
	words := quote(c.Reason, c.Message)
	switch {
	case nodeShutdown.in(c.Message):
		return because(ReasonNodeShutdown, "%s", words)
	case preemption.in(c.Message):
		return because(ReasonPreempted, "%s", words)
	default:
		return because(ReasonEvicted, "%s", words)
	}
}

// lastExitOf is when the last of a pod's containers ended, if they all have.
func lastExitOf(pod *corev1.Pod) (last time.Time, allEnded bool) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.State.Terminated == nil {
			return time.Time{}, false
		}
		last = latest(last, status.State.Terminated.FinishedAt.Time)
	}
	return last, true
}

// interrupted reports whether a container ended only once its pod was told to stop.
func (s *scan) interrupted(a attempt, exit *corev1.ContainerStateTerminated) bool {
	pod, ended := a.pod, latest(exit.FinishedAt.Time)
	if exit.Reason == reasonStatusUnknown && pod.DeletionTimestamp != nil {
		return true // the kubelet says this, with no time, of a container that had not started
	}
	if by := a.kubeletStop; by.cause.found() {
		// Without both times, nothing shows that it ended first. A container that
		// failed by itself just before keeps its own cause.
		if s.exitHasResult(exit) && (ended.IsZero() || by.at.Sub(ended) <= kubeletLag) || !by.at.IsZero() && !ended.Before(by.at) {
			return true
		}
	}
	counted := s.complete && pod.Status.Phase != corev1.PodFailed && s.mayHaveCounted(pod)
	stop := s.deletionStart(pod, exit, counted)
	// The condition alone proves nothing: a disruption can be called off.
	if c := podCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue); c != nil && failedOrDeleted(pod) {
		stop = earliest(stop, c.LastTransitionTime.Time)
	}
	if pod.Status.Reason == "DeadlineExceeded" && pod.Spec.ActiveDeadlineSeconds != nil {
		stop = earliest(stop, after(timeOf(pod.Status.StartTime), time.Duration(*pod.Spec.ActiveDeadlineSeconds)*time.Second))
	}
	// Timestamps are whole seconds. Within the same one, the container came first
	// only if the Job completed with this pod.
	return !stop.IsZero() && (ended.After(stop) || ended.Equal(stop) && !counted)
}

// deletionStart is the earliest time at which a deleted pod may have been told
// to stop. Counted says that the Job completed with this pod.
func (s *scan) deletionStart(pod *corev1.Pod, exit *corev1.ContainerStateTerminated, counted bool) time.Time {
	if pod.DeletionTimestamp == nil {
		return time.Time{}
	}
	failure := jobFailure(s.Job)
	deadline := failure != nil && failure.Reason == batchv1.JobReasonDeadlineExceeded
	// The timestamp is the end of the grace period. Once the containers have stopped,
	// the kubelet deletes the pod again with none, which moves it to that moment.
	grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
	if ptr.Deref(pod.DeletionGracePeriodSeconds, -1) == 0 && !counted && !deadline && !s.Collected && s.exitHasResult(exit) {
		grace = time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))*time.Second + finalDeleteLag
	}
	start := pod.DeletionTimestamp.Add(-grace)
	// A Job that fails deletes its pods, unless it was this exit that failed it.
	if failure != nil && (deadline || exit.ExitCode == 0 || exit.FinishedAt.After(failure.LastTransitionTime.Time)) {
		return earliest(start, failure.LastTransitionTime.Time)
	}
	return start
}

// killOf finds the kubelet's event for stopping this run of one container, as
// it does when a liveness probe fails. It is nil if there is none.
func (a attempt) killOf(status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) *corev1.Event {
	return a.events.where(func(e *corev1.Event) bool {
		at := lastSeen(e).Truncate(time.Second)
		thisRun := status.RestartCount == 0 || at.After(exit.StartedAt.Time)
		return containerOfEvent(e) == status.Name && !at.IsZero() && thisRun && !at.After(exit.FinishedAt.Time)
	}).last("Killing")
}

// failedCheck finds the last event of a container's failed probe or postStart hook, or nil.
func (a attempt) failedCheck(name string) *corev1.Event {
	return a.events.about(name).last("Unhealthy", "FailedPostStartHook")
}

// causeOfKill is empty for a deleted pod, since the deletion is then the cause.
func (a attempt) causeOfKill(kill *corev1.Event) cause {
	if a.pod.DeletionTimestamp != nil {
		return cause{}
	}
	name := containerOfEvent(kill)
	why := cmp.Or(a.failedCheck(name), kill)
	return because(ReasonScanFailed, "%s", quote("the kubelet stopped container "+name, excerpt(why.Message))).blame(FaultUnknown)
}
