package lifecycle

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

const checkTTL = "Check that the Job's TTL leaves time to collect, and what else deletes its pods."

// lastEnd is when the last of the scan containers, or the Job, ended.
func (s *scan) lastEnd() time.Time {
	end := jobEnd(s.Job)
	for i := range s.containers {
		end = latest(end, s.containers[i].ended)
	}
	return end
}

// settled is when the host's pod cache must have caught up with the Job's end.
func (s *scan) settled() time.Time {
	end := jobEnd(s.Job)
	if end.IsZero() {
		return end
	}
	return after(latest(end, activeSince(s.Job)), s.cfg.Grace.CacheLag.Duration)
}

// mayWaitForPods reports whether it is worth waiting for the host's pods to catch up.
func (s *scan) mayWaitForPods() bool { return !s.Collected && !s.deleting() && !s.reached(s.settled()) }

func (s *scan) waitForPods(why string) verdict {
	return verdict{phase: Running, cause: because(ReasonRunning, "%s", why), changes: s.settled()}
}

func (s *scan) succeeded() verdict {
	return verdict{phase: Succeeded, cause: because(ReasonCompleted, "the scan ended well"), ended: s.lastEnd()}
}

func (s *scan) failedFor(c cause) verdict {
	return verdict{phase: Failed, cause: c, ended: s.lastEnd(), lost: c.reason == ReasonResultLost}
}

// judgeComplete is for a Job that is Complete while its pods do not show a
// whole result: it hides a failure, or the pods are stale, unknown or gone.
func (s *scan) judgeComplete() verdict {
	if c := s.failureOfCompleteJob(); c.found() {
		return s.failedFor(c)
	}
	attempts := slices.Clone(s.attempts)
	for i, a := range attempts {
		if !s.presumedSucceeded(a) {
			continue
		}
		if s.digestUnchecked(a.pod) && s.mayWaitForPods() {
			return s.waitForPods("the Job is complete, but its pod does not yet show which image it ran")
		}
		attempts[i].containers = asSucceeded(a.containers)
		if podsNeeded(s.Job) == 1 {
			break
		}
	}
	switch seen := len(completionsOf(attempts)); {
	case seen == 0:
		return s.judgeCompleteWithoutPods()
	case s.Collected || s.wholeResult(attempts):
		s.containers = s.containersOf(attempts)
		return s.succeeded()
	case s.mayWaitForPods():
		return s.waitForPods("the Job is complete, but some of its pods were not observed")
	default:
		s.containers = s.containersOf(attempts)
		return s.failedFor(because(ReasonResultLost, "a result is lost, since its pod was deleted before it was collected: "+
			"the Job completed, and has only %d of its successful pods left", seen).hinting(checkTTL))
	}
}

func (s *scan) judgeCompleteWithoutPods() verdict {
	v := s.succeeded()
	vanished := s.PodsKnown && !s.Collected && len(s.names) > 0
	if vanished && !s.mayWaitForPods() {
		v = s.failedFor(because(ReasonResultLost, "the result is lost: the Job completed, but its pod was deleted before it was collected").hinting(checkTTL))
		s.containers = s.unobserved(ContainerUnknown)
		return v
	}
	if vanished {
		v.changes = s.settled()
	}
	s.containers, v.unseen = s.unobserved(ContainerSucceeded), true
	return v
}

// failedPods counts the observed pods whose phase is Failed.
func (s *scan) failedPods() int {
	n := 0
	for _, pod := range s.Pods {
		if pod.Status.Phase == corev1.PodFailed {
			n++
		}
	}
	return n
}

// failureOfCompleteJob finds a failure in a pod that the Job took for a success.
func (s *scan) failureOfCompleteJob() cause {
	failedPods := s.failedPods()
	for _, a := range s.attempts {
		if !s.mayHaveCounted(a.pod) || a.pod.Status.Phase == corev1.PodFailed {
			continue
		}
		if c := a.hiddenFailure(); c.found() {
			return c
		}
		// The Job may have counted a deleted pod as failed, and replaced it.
		replaced := a.pod.DeletionTimestamp != nil && podsFailed(s.Job) > failedPods
		stopped := a.pod.Status.Phase == corev1.PodSucceeded && a.failed() || a.kubeletStop.cause.found() && podsFailed(s.Job) <= failedPods
		if stopped && !replaced && !allSucceeded(a.containers) {
			return s.failureOf(a)
		}
		for _, c := range a.containers {
			if wrong := s.wrongDigest(c.status); wrong.found() && s.presumedSucceeded(a) {
				return wrong
			}
		}
	}
	if len(s.Pods) == 0 && !s.Collected && podsFailed(s.Job) == 0 && s.Job.Spec.SuccessPolicy == nil && s.lastCreatedPod() != "" {
		if e := s.eventsOfLastPod().stopByKubelet(); e != nil {
			return s.causeOfPodReason(e.Reason, e.Message)
		}
	}
	return cause{}
}

// hiddenFailure finds a failure that Kubernetes takes for a success.
func (a attempt) hiddenFailure() cause {
	if a.pod.Status.Phase == corev1.PodFailed || slices.ContainsFunc(a.containers, func(c container) bool { return c.ExitCode != 0 }) {
		return cause{}
	}
	return a.firstFailure()
}

// presumedSucceeded reports whether a pod of a Complete Job ended well, even
// if the host has not seen its last status.
func (s *scan) presumedSucceeded(a attempt) bool {
	stopped := failedOrDeleted(a.pod) && a.pod.Status.Phase != corev1.PodSucceeded || a.kubeletStop.cause.found()
	return !a.failed() && !stopped && s.mayHaveCounted(a.pod)
}

func asSucceeded(containers []container) []container {
	containers = slices.Clone(containers)
	for i := range containers {
		if c := &containers[i]; c.Outcome != ContainerSucceeded {
			c.Outcome, c.Reason, c.ExitCode = ContainerSucceeded, "", 0
		}
	}
	return containers
}

// judgeFailed is for a Job that the Job controller has given up.
func (s *scan) judgeFailed(failure *batchv1.JobCondition) verdict {
	v := s.failedFor(s.causeOfFailure(failure))
	deadline := failure.Reason == batchv1.JobReasonDeadlineExceeded
	// With one container in the pod, the Job's failure is that container's.
	// With more, another may have ended well.
	several := len(s.Job.Spec.Template.Spec.Containers) > 1 || podsNeeded(s.Job) > 1
	// The Job also fails for an exit code that comes with a result.
	exitUnseen := len(s.cfg.ResultExitCodes) > 0 && !deadline && (len(s.Pods) == 0 || s.attempts[0].underway())
	switch {
	case s.Collected:
		if exitUnseen && len(s.names) == 1 && podsNeeded(s.Job) == 1 {
			return s.succeeded()
		}
	case !s.PodsKnown:
		v.unseen = several || exitUnseen
	case !s.mayWaitForPods():
		if v.lost = int(s.Job.Status.Succeeded) > len(s.Pods)-s.failedPods(); v.lost {
			v.cause.detail = "a result is lost, since its pod was deleted before it was collected; " + v.cause.detail
		}
	case exitUnseen:
		return s.waitForPods("the Job has ended, but its pod does not yet show the exit code")
	case deadline && (len(s.Pods) == 0 || count(s.containers, ContainerSucceeded) > 0):
		// The deadline deletes the pods: none is to be expected, and a result must be read at once.
	case len(s.Pods) == 0 && several, len(s.Pods) > 0 && (several || len(s.Pods[0].Spec.Containers) > 1) && s.attempts[0].underway():
		v.changes = s.settled() // the host's copy of the pod is stale
	}
	return v
}
