package lifecycle

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// lastEnd is when the last of the scan containers, or the Job, ended.
func (s *scan) lastEnd() time.Time {
	end := jobEnd(s.Job)
	for i := range s.containers {
		end = latest(end, s.containers[i].ended)
	}
	return end
}

// settled is when the host's pods can be trusted to show how the Job ended.
func (s *scan) settled() time.Time {
	end := jobEnd(s.Job)
	if end.IsZero() {
		return end
	}
	return after(latest(end, activeSince(s.Job)), s.cfg.Grace.CacheLag.Duration)
}

func (s *scan) succeeded() verdict {
	return verdict{phase: Succeeded, cause: because(ReasonCompleted, "the scan ended well"), ended: s.lastEnd()}
}

// judgeComplete is for a Job that is Complete while its pods do not show a
// whole result: it has a flaw, or the pods are stale, unknown or gone.
func (s *scan) judgeComplete() verdict {
	for _, a := range s.attempts {
		if flaw := a.hiddenFailure(); flaw.found() {
			return verdict{phase: Failed, cause: flaw, ended: s.lastEnd()}
		}
		if a.pod.Status.Phase == corev1.PodSucceeded && a.failed() && podsFailed(s.Job) == 0 { // stopped, and it exited with 0
			return verdict{phase: Failed, cause: s.failureOf(a), ended: s.lastEnd()}
		}
	}
	v := s.succeeded()
	if containers := s.containersOfCompletePods(); len(containers) > 0 {
		for _, c := range containers {
			if wrong := s.wrongDigest(c); wrong.found() {
				return verdict{phase: Failed, cause: wrong, ended: v.ended}
			}
		}
		if s.digestUnchecked(containers) && !s.Collected && !s.reached(s.settled()) && s.Job.DeletionTimestamp == nil {
			c := because(ReasonRunning, "the Job is complete, but its pod does not yet show which image it ran")
			return verdict{phase: Running, cause: c, changes: s.settled()}
		}
		s.containers = containers
		return v
	}
	vanished := s.PodsKnown && !s.Collected && len(s.names) > 0
	if vanished && (s.reached(s.settled()) || s.Job.DeletionTimestamp != nil) {
		s.containers = s.unobserved(ContainerUnknown)
		c := because(ReasonResultLost, "the result is lost: the Job completed, but its pod was deleted before it was collected")
		return verdict{phase: Failed, cause: c, ended: v.ended, lost: true}
	}
	if vanished {
		v.changes = s.settled()
	}
	s.containers, v.unseen = s.unobserved(ContainerSucceeded), true
	return v
}

// hiddenFailure finds a failure that Kubernetes takes for a success.
func (a attempt) hiddenFailure() cause {
	if a.pod.Status.Phase == corev1.PodFailed || slices.ContainsFunc(a.containers, func(c container) bool { return c.ExitCode != 0 }) {
		return cause{}
	}
	return a.firstFailure()
}

// containersOfCompletePods takes the Job's word that its pods ended well, for
// those whose last status the host has not seen.
func (s *scan) containersOfCompletePods() []container {
	var containers []container
	for _, a := range s.attempts {
		if a.failed() || spent(a.pod) && a.pod.Status.Phase != corev1.PodSucceeded {
			continue
		}
		for _, c := range a.containers {
			if c.Outcome != ContainerSucceeded {
				c.Outcome, c.Reason, c.ExitCode = ContainerSucceeded, "", 0
			}
			containers = append(containers, c)
		}
		if podsNeeded(s.Job) == 1 {
			break
		}
	}
	return containers
}

// digestUnchecked reports whether a stale status hides the image that was run.
func (s *scan) digestUnchecked(containers []container) bool {
	return slices.ContainsFunc(containers, func(c container) bool {
		return s.digests[c.Name] != "" && c.status.ImageID == "" && c.status.State.Terminated == nil
	})
}

// judgeFailed is for a Job that the Job controller has given up.
func (s *scan) judgeFailed(failure *batchv1.JobCondition) verdict {
	v := verdict{phase: Failed, cause: s.causeOfFailure(failure), ended: s.lastEnd()}
	// With one container in the pod, the Job's failure is that container's.
	// With more, another may have ended well.
	several := len(s.Job.Spec.Template.Spec.Containers) > 1 || podsNeeded(s.Job) > 1
	switch {
	case s.Collected:
	case !s.PodsKnown:
		v.unseen = several
	case s.reached(s.settled()), s.Job.DeletionTimestamp != nil:
	case failure.Reason == batchv1.JobReasonDeadlineExceeded && (len(s.Pods) == 0 || count(s.containers, ContainerSucceeded) > 0):
		// The deadline deletes the pods: none is to be expected, and a result will not keep.
	case len(s.Pods) == 0 && several, len(s.Pods) > 0 && (several || len(s.Pods[0].Spec.Containers) > 1) && s.attempts[0].underway():
		v.changes = s.settled() // the host is behind on the pod
	}
	return v
}

// underway reports whether the pod is alive, with a scan container yet to end.
func (a attempt) underway() bool {
	return !spent(a.pod) && count(a.containers, ContainerRunning)+count(a.containers, ContainerWaiting) > 0
}
