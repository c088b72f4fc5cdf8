package lifecycle

import (
	"fmt"
	"slices"
	"time"
)

// statusFor adds the host's part to a verdict: collect, keep, then delete.
func (s *scan) statusFor(v verdict) Status {
	deleting := s.Job.DeletionTimestamp != nil
	action, recheck := Wait, v.changes
	if deleting {
		v.ended, v.changes = s.lastEnd(), time.Time{} // no grace is waited out any more
	}
	if v.over() || deleting {
		v, action, recheck = s.dispose(v)
	}
	status := Status{Phase: v.phase, Action: action, ResultLost: v.lost, Node: s.nodeName}
	// Every scan passes through the first three of these on its way to running.
	ordinary := v.cause.reason == ReasonAwaitingPod || v.cause.reason == ReasonStarting || v.cause.reason == ReasonSchedulingGated
	if v.over() || !ordinary {
		status.Fault = v.cause.fault
	}
	if v.over() {
		status.Retry = v.cause.retry || v.lost
		status.AvoidNode = status.Retry && v.cause.fault == FaultNode && s.nodeName != ""
	}
	if deleting {
		status.Phase = Deleting
		status.Retry = status.Retry || !v.over()
		if action != Collect {
			status.Action, recheck = Wait, time.Time{}
		}
		v.cause = causeOfDeleting(v)
	}
	status.Reason, status.Message, status.RecheckAfter = v.cause.reason, v.cause.message(), s.until(recheck)
	for _, c := range s.containers {
		status.Containers = append(status.Containers, c.ContainerStatus)
	}
	return status
}

func causeOfDeleting(v verdict) cause {
	switch {
	case v.cause.reason == ReasonResultLost:
		return v.cause
	case v.over(), v.lost:
		return because(ReasonDeleting, "the Job is being deleted; %s", v.cause.detail)
	default:
		return because(ReasonDeleting, "the Job is being deleted before its scan has ended")
	}
}

// dispose chooses the action for a scan that is over, and when it will change.
func (s *scan) dispose(v verdict) (_ verdict, _ Action, recheck time.Time) {
	if slices.ContainsFunc(s.containers, func(c container) bool { return c.lost }) {
		v.lost = true
		v.cause.detail = "a result is lost with the pod's logs: " + v.cause.detail
	}
	ended := v.ended
	if !ended.IsZero() { // a node's clock may be far behind
		ended = latest(ended, s.Job.CreationTimestamp.Time)
	}
	if v.phase == Failed && !v.changes.IsZero() {
		// More results may show. Collecting some now would pass for collecting all.
		return v, Wait, s.endOfWait(v, ended)
	}
	if !s.Collected && (v.unseen || count(s.containers, ContainerSucceeded) > 0) {
		if s.CollectErr == nil {
			return v, Collect, v.changes
		}
		timeout := after(ended, s.cfg.CollectTimeout.Duration)
		if !s.CollectErrFinal && !s.reached(timeout) {
			v.cause.detail += fmt.Sprint("; collecting failed: ", s.CollectErr)
			return v, Collect, earliest(timeout, v.changes)
		}
		v = s.giveUp(v)
	}
	if until, kept := s.retention(v, ended); kept && !s.reached(until) {
		return v, Wait, until
	}
	return v, Delete, time.Time{}
}

// endOfWait is when a failed Job whose pods stay as they are gets another action.
func (s *scan) endOfWait(v verdict, ended time.Time) time.Time {
	timedOut := s.CollectErr != nil && (s.CollectErrFinal || !after(ended, s.cfg.CollectTimeout.Duration).After(v.changes))
	if count(s.containers, ContainerSucceeded) > 0 && !timedOut {
		return v.changes
	}
	keepUntil, _ := s.retention(v, ended)
	return latest(keepUntil, v.changes)
}

// giveUp declares a result lost once the host has failed to collect it in time, or for good.
func (s *scan) giveUp(v verdict) verdict {
	c := because(ReasonResultLost, "the result is lost: it could not be collected within %s: %v", s.cfg.CollectTimeout.Duration, s.CollectErr)
	if s.CollectErrFinal {
		c = because(ReasonResultLost, "the result is lost: it cannot be used: %v", s.CollectErr)
	}
	if v.phase == Succeeded {
		v.phase = Failed
	} else {
		c.detail += "; " + v.cause.detail
	}
	v.cause, v.lost = c, true
	return v
}

// retention says whether a Job is to be kept for a while, and until when.
func (s *scan) retention(v verdict, ended time.Time) (until time.Time, kept bool) {
	keep := s.cfg.KeepFailed.Duration
	switch {
	case v.phase == Succeeded:
		keep = s.cfg.KeepSucceeded.Duration
	case v.phase == Stuck:
		keep = 0
	case !s.complete && jobFailure(s.Job) == nil && slices.ContainsFunc(s.attempts, attempt.underway):
		keep = 0
	}
	if keep == 0 {
		return time.Time{}, false
	}
	return after(ended, keep), true
}
