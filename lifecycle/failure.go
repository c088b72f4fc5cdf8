package lifecycle

import (
	"cmp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// causeOfFailure adds the cause from the pods and events to a Job's condition,
// which names only the limit that was reached.
func (s *scan) causeOfFailure(failure *batchv1.JobCondition) cause {
	words := cmp.Or(quote(failure.Reason, failure.Message), "the Job failed")
	behind := s.causeBehindFailure()
	if failure.Reason != batchv1.JobReasonDeadlineExceeded {
		if behind.found() && failure.Reason != "" && failure.Reason != batchv1.JobReasonBackoffLimitExceeded {
			behind.detail += "; " + words // it says why the Job did not try again
		}
		return cmp.Or(behind, because(ReasonJobFailed, "%s", words))
	}
	c := because(ReasonDeadlineExceeded, "%s", words)
	if behind.found() && behind.reason != ReasonPodDeleted { // the deadline deletes the pod itself
		c.detail += "; before that, " + behind.detail
		c = c.owingTo(behind)
	}
	return c
}

func (s *scan) causeBehindFailure() cause {
	var fromPod, fromEvents cause
	if len(s.attempts) > 0 {
		a := s.attempts[0]
		if i := slices.IndexFunc(s.attempts, attempt.failed); i >= 0 && podsNeeded(s.Job) > 1 {
			a = s.attempts[i]
		}
		if fromPod = s.causeOfAttempt(a); fromPod.found() && fromPod.reason != ReasonPodDeleted {
			return fromPod
		}
		_, fromEvents = s.unresolvedWarning(a.events)
	} else {
		_, fromEvents = s.unresolvedWarning(s.eventsOfLastPod())
		fromEvents = cmp.Or(s.podRefusal(), fromEvents)
		if s.PodsKnown && podsFailed(s.Job) > 0 {
			fromPod = because(ReasonPodDeleted, "the Job failed, and its pod has been deleted")
		}
	}
	return cmp.Or(s.nodeGone(), fromEvents, fromPod)
}

// causeOfAttempt says why a pod gave no whole result. What happened to the pod
// comes first, since a container that is killed for it shows only an exit code.
func (s *scan) causeOfAttempt(a attempt) cause {
	pod := a.pod
	if c := s.causeOfPodReason(pod.Status.Reason, pod.Status.Message); c.found() {
		return c
	}
	if c := cmp.Or(a.kubeletStop.cause, s.disruption(pod), a.wrongInput, s.initFailure(a, true), a.firstFailure()); c.found() {
		return c
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		if len(pod.Status.ContainerStatuses) == 0 {
			return s.causeOfRejection(pod.Status.Reason, pod.Status.Message)
		}
		return because(ReasonJobFailed, "%s", quote(pod.Status.Reason, pod.Status.Message))
	}
	if st, ok := soonest(s.stallsOf(a)); ok && st.cause.reason != ReasonStarting {
		return st.cause
	}
	if pod.DeletionTimestamp != nil {
		return because(ReasonPodDeleted, "pod %s was deleted before the scan ended", pod.Name)
	}
	return cause{}
}

// firstFailure is the container that failed first: the others may have followed it.
func (a attempt) firstFailure() cause {
	var first *container
	for i := range a.containers {
		if c := &a.containers[i]; c.failure.found() && (first == nil || c.ended.Before(first.ended)) {
			first = c
		}
	}
	if first == nil {
		return cause{}
	}
	return first.failure
}

// causeOfPodReason reads the kubelet's verdict on a pod, which it gives both in
// the pod's status and as an event.
func (s *scan) causeOfPodReason(reason, message string) cause {
	words := quote(reason, message)
	switch reason {
	case "Evicted":
		c := because(ReasonEvicted, "%s", words)
		if ownStorageLimit.in(message) {
			return c.blame(FaultConfig)
		}
		return c
	case "Preempting":
		return because(ReasonPreempted, "%s", words)
	case "DeadlineExceeded":
		return because(ReasonDeadlineExceeded, "%s", words)
	case "Terminated", "Shutdown", "NodeShutdown":
		return because(ReasonNodeShutdown, "%s", words)
	case "NodeLost":
		return because(ReasonNodeNotReady, "%s", words)
	case "TaintToleration", "NodeAffinity", "NodeName", "NodePorts", "UnexpectedAdmissionError", "AppArmor",
		"SysctlForbidden", "TopologyAffinityError", "PodOSNotSupported", "PodOSSelectorNodeLabelDoesNotMatch":
		return s.causeOfRejection(reason, message)
	}
	if strings.HasPrefix(reason, "OutOf") || rejectedByKubelet.in(message) {
		return s.causeOfRejection(reason, message)
	}
	return cause{}
}

func (s *scan) disruption(pod *corev1.Pod) cause {
	c := podCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue)
	if c == nil || !failedOrDeleted(pod) {
		return cause{}
	}
	words := cmp.Or(quote(c.Reason, c.Message), string(c.Type))
	switch {
	case strings.HasPrefix(c.Reason, "Preemption"):
		return because(ReasonPreempted, "%s", words)
	case c.Reason == "DeletionByPodGC":
		return because(ReasonNodeGone, "node %s is gone: %s", pod.Spec.NodeName, words)
	case c.Reason == "DeletionByTaintManager" && markedUnreachable(pod):
		return because(ReasonNodeNotReady, "node %s stopped answering: %s", pod.Spec.NodeName, words)
	default:
		return because(ReasonEvicted, "%s", words)
	}
}

// initFailure finds an init container that failed. A native sidecar is left
// out: it is killed at the end of every scan.
func (s *scan) initFailure(a attempt, evenIfRestarted bool) cause {
	pod := a.pod
	for _, status := range pod.Status.InitContainerStatuses {
		exit := status.State.Terminated
		if exit == nil || exit.ExitCode == 0 || s.nativeSidecar(pod, status.Name) || s.interrupted(a, exit) ||
			!evenIfRestarted && s.restarts(pod, status.Name, exit) {
			continue
		}
		c := s.causeOfExit(a, status, exit)
		if c.reason == ReasonScanFailed {
			return because(ReasonInitFailed, "init %s", c.detail).hinting(c.hint)
		}
		c.detail = "init " + c.detail
		return c
	}
	return cause{}
}
