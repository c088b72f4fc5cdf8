package lifecycle

import (
	"fmt"
	"slices"
	"time"
)

// collection says whether a Job has results for the host to collect.
type collection int

const (
	nothingToCollect collection = iota // there is no result, or it is stored
	tooEarly                           // the scan goes on, or more results may yet show
	collectable
	abandoned // collecting has failed for too long, or for good
)

// statusFor adds the action to a verdict. A Job that has ended is collected, kept, then deleted.
func (s *scan) statusFor(v verdict) Status {
	state := s.collectionOf(v)
	action, recheck := s.nextAction(v, state)
	phase, c := s.outcome(v, state)
	status := Status{
		Phase: phase, Action: action, RecheckAfter: s.until(recheck), Node: s.nodeName,
		ResultLost: v.lost || state == abandoned || s.logsLost(v),
		Lacks:      v.cause.lacks, PodRefused: v.cause.podRefused, OutOfMemory: s.outOfMemory(),
	}
	if v.over() || !c.routine {
		status.Fault = c.fault
	}
	if v.over() {
		status.Retry = c.retry || status.ResultLost
		status.AvoidNode = status.Retry && s.nodeName != ""
	}
	if s.deleting() {
		status.Phase, status.Retry = Deleting, status.Retry || !v.over()
		c = causeOfDeleting(c, v.over() || status.ResultLost)
	}
	status.Reason, status.Message, status.Cure = c.reason, c.message(), c.cure()
	for _, c := range s.containers {
		status.Containers = append(status.Containers, c.ContainerStatus)
	}
	return status
}

func (s *scan) collectionOf(v verdict) collection {
	switch {
	case !s.deleting() && (!v.over() || v.phase == Failed && !v.changes.IsZero()):
		return tooEarly // if the host collected now, it would miss the results that show later
	case s.Collected || !v.unseen && count(s.containers, ContainerSucceeded) == 0:
		return nothingToCollect
	case s.CollectErr != nil && (s.CollectErrFinal || s.reached(s.collectDeadline(v))):
		return abandoned
	default:
		return collectable
	}
}

// nextAction returns the action, and when time alone will change it or the phase.
func (s *scan) nextAction(v verdict, state collection) (Action, time.Time) {
	changes := v.changes
	if s.deleting() {
		changes = time.Time{} // no grace period is waited out
	}
	switch keepUntil, kept := s.retention(v, state); {
	case state == collectable && s.CollectErr != nil:
		return Collect, earliest(s.collectDeadline(v), changes)
	case state == collectable:
		return Collect, changes
	case s.deleting():
		return Wait, time.Time{}
	case state == tooEarly && (!v.over() || s.collectableAt(v, changes)):
		return Wait, earliest(changes, v.lookAgain)
	case state == tooEarly:
		return Wait, latest(keepUntil, changes)
	case kept && !s.reached(keepUntil):
		return Wait, keepUntil
	default:
		return Delete, time.Time{}
	}
}

// outcome returns the verdict's phase and cause, with what became of its results.
func (s *scan) outcome(v verdict, state collection) (Phase, cause) {
	c := v.cause
	if s.logsLost(v) {
		c.detail = "a result is lost with the pod's logs: " + c.detail
	}
	switch {
	case state == abandoned && v.phase == Succeeded:
		return Failed, s.causeOfAbandoning()
	case state == abandoned:
		lost := s.causeOfAbandoning()
		lost.detail += "; " + c.detail
		return v.phase, lost
	case state == collectable && s.CollectErr != nil:
		c.detail += fmt.Sprint("; collecting failed: ", s.CollectErr)
	}
	return v.phase, c
}

func (s *scan) causeOfAbandoning() cause {
	if s.CollectErrFinal {
		return because(ReasonResultLost, "the result is lost: it cannot be used: %v", s.CollectErr).
			hinting("Check that the scanner writes what the collector expects.")
	}
	return because(ReasonResultLost, "the result is lost: it could not be collected within %s: %v", s.cfg.CollectTimeout.Duration, s.CollectErr).
		hinting("Check the collector, or raise collectTimeout.")
}

func causeOfDeleting(c cause, ended bool) cause {
	switch {
	case c.reason == ReasonResultLost:
		return c
	case ended:
		return because(ReasonDeleting, "the Job is being deleted; %s", c.detail)
	default:
		return because(ReasonDeleting, "the Job is being deleted before its scan has ended")
	}
}

func (s *scan) deleting() bool { return s.Job.DeletionTimestamp != nil }

// logsLost reports whether a finished scan had a result in logs that the kubelet has removed.
func (s *scan) logsLost(v verdict) bool {
	return (v.over() || s.deleting()) && slices.ContainsFunc(s.containers, func(c container) bool { return c.lost })
}

// endOf is the time from which collectTimeout and the keep periods count.
func (s *scan) endOf(v verdict) time.Time {
	ended := v.ended
	if s.deleting() {
		ended = s.lastEnd()
	}
	if ended.IsZero() {
		return ended
	}
	return latest(ended, s.Job.CreationTimestamp.Time) // a node's clock may be far behind
}

func (s *scan) collectDeadline(v verdict) time.Time {
	return after(s.endOf(v), s.cfg.CollectTimeout.Duration)
}

// collectableAt reports whether an observed result can still be collected at t.
func (s *scan) collectableAt(v verdict, t time.Time) bool {
	return count(s.containers, ContainerSucceeded) > 0 && (s.CollectErr == nil || !s.CollectErrFinal && s.collectDeadline(v).After(t))
}

// retention says whether a finished Job is to be kept, and until when. One that
// would go on scanning is not, since the limiter has freed its slot.
func (s *scan) retention(v verdict, state collection) (until time.Time, kept bool) {
	keep := s.cfg.KeepFailed.Duration
	if v.phase == Succeeded && state != abandoned {
		keep = s.cfg.KeepSucceeded.Duration
	}
	if keep == 0 || v.phase == Stuck || s.goesOnScanning(v) {
		return time.Time{}, false
	}
	return after(s.endOf(v), keep), true
}

func (s *scan) goesOnScanning(v verdict) bool {
	switch {
	case s.complete || jobFailure(s.Job) != nil:
		return false
	case v.phase == Succeeded: // the Job retries an exit code that only this package takes for a result
		return !outOfRetries(s.Job, len(s.Pods)) && slices.ContainsFunc(s.containers, func(c container) bool { return c.ExitCode != 0 })
	default:
		return v.cause.reason == ReasonImageVolumeDropped || slices.ContainsFunc(s.attempts, attempt.stillScans)
	}
}
