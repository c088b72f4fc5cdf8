package limiter

import (
	"cmp"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/lifecycle"
)

// freeInterruptions is how many of a key's Jobs others may delete before that
// counts as failing. A person may delete one, but a controller deletes them all.
const freeInterruptions = 3

// An outcome is what a Job means for its key's history. A later one in this list
// overrules an earlier one.
type outcome uint8

const (
	undecided       outcome = iota
	inferredFailure         // its conditions say that it failed, or the handler never showed it
	complete                // its conditions or a report say that it succeeded, but its result may yet be lost
	reportedFailure         // reported Stuck or Failed
	gaveWay                 // deleted while stalled, after Surplus had named it
	finalFailure            // by Fail, or by a lost result, which Classify does not repeat once the rest is stored
	success                 // reported Succeeded, with its result stored
)

// A shortage makes whatever becomes of a Job nobody's failure.
type shortage uint8

const (
	noShortage shortage = iota
	noRoom              // on its node, or in the cluster
	overQuota           // while other scans of ours use the quota
)

// reportState is what the host last reported of a Job's result.
type reportState uint8

const (
	unreported  reportState = iota
	followed                // the host classifies this Job, so its conditions alone prove no success
	toCollect               // the last report said Collect
	pastCollect             // an earlier report said Collect
	kept                    // the last report said that it has finished, and Wait
)

func (r reportState) hadResult() bool { return r == toCollect || r == pastCollect }

func (r reportState) after(s lifecycle.Status) reportState {
	switch {
	case s.Action == lifecycle.Collect:
		return toCollect
	case hasEnded(s) && s.Action == lifecycle.Wait:
		return kept
	case r.hadResult():
		return pastCollect
	case r == unreported && s.Phase == lifecycle.Deleting:
		return unreported
	}
	return followed
}

func hasEnded(s lifecycle.Status) bool {
	return s.Phase == lifecycle.Succeeded || s.Phase == lifecycle.Failed
}

// Report tells the limiter what lifecycle.Classify made of a Job. Call it after
// every classification, and again once a result has been stored.
//
// Succeeded and Failed free the Job's slot at once, even if a sidecar runs on.
// Stuck does not: the slot is freed when the Job is gone. Stuck, Failed and a
// lost result count as one failure of the Job's key; if the status has a Fault and
// no Retry, a second such failure parks the key. Succeeded with any action but Collect
// clears the key's failures. With any action, it overrules the Job's Failed condition.
//
// A Job is stalled while its status is Stalled and not Started, and Surplus names it
// when it should give way. One that was last reported to lack room is nobody's failure,
// however it ends. Its key is woken when it is gone, or after Backoff if it Failed.
// Until then a request for the same node is refused, unless it says Spare or RoomFreed.
//
// Report may be called before the handler has shown the Job, or after its deletion.
// A Job from before a restart counts for no key until Adopt or Acquire names it.
func (l *Limiter[K]) Report(job *batchv1.Job, s lifecycle.Status) {
	l.withJob(job, func(job *batchv1.Job) { l.report(job, s) })
}

func (l *Limiter[K]) report(job *batchv1.Job, s lifecycle.Status) {
	if s.Phase == "" || l.findJob(idOf(job)) == nil && !l.counts(job, nil) {
		return
	}
	j := l.expectJob(job)
	if hasEnded(s) {
		l.advance(j, ended, l.now)
	}
	j.report = j.report.after(s)
	if s.Phase != lifecycle.Deleting && j.outcome < reportedFailure {
		l.reportShortage(j, s)
		l.reportStall(j, s)
	}

	switch {
	case j.outcome >= finalFailure:
	case s.Phase == lifecycle.Failed, s.Phase == lifecycle.Stuck, s.ResultLost:
		l.reportFailure(j, s)
	case j.report == toCollect:
		// The Job's condition is Failed if the scanner exits with one of ResultExitCodes,
		// and the handler may show that before or after this report.
		if s.Phase == lifecycle.Succeeded && j.presence != gone && j.outcome < complete {
			j.outcome = complete
			l.retractJobFailure(j)
		}
	case s.Phase == lifecycle.Succeeded, j.report.hadResult() && s.Whole():
		j.outcome, j.uncounted = success, nil
		l.endSharedFault(j.attempt) // first, while this key is still among those that failed
		l.jobSucceeded(j)
	}
	l.jobChanged(j)
}

// FreeSlot frees the slot of a Stuck Job that runs nothing, and stays only until its
// results are stored. It then counts against MaxUncollected alone. Report it as Stuck first:
// any other Job keeps its slot.
func (l *Limiter[K]) FreeSlot(job *batchv1.Job) {
	l.withJob(job, func(job *batchv1.Job) {
		if j := l.findJob(idOf(job)); j != nil && j.outcome >= reportedFailure {
			l.advance(j, ended, l.now)
			l.jobChanged(j)
		}
	})
}

func (l *Limiter[K]) reportShortage(j *job[K], s lifecycle.Status) {
	switch {
	case j.shortage != noShortage && j.presence >= deleting: // the status may only say that its pod has gone
	case s.Lacks == "":
		j.shortage = noShortage
	case s.Lacks != lifecycle.ShortageQuota:
		j.shortage = noRoom
	case !j.isPodless():
		j.shortage = l.learnQuota(podQuotaPool, j.jobName, s.Message)
	}
}

func (l *Limiter[K]) reportFailure(j *job[K], s lifecycle.Status) {
	if j.outcome < reportedFailure {
		f := failureOf(j.node, s)
		l.jobFailed(j, reportedFailure, f)
		if s.Phase == lifecycle.Stuck && s.Lacks != lifecycle.ShortageNodeRoom {
			delete(l.stalls.learned, f.reason)
		}
	}
	if s.ResultLost && j.outcome != gaveWay {
		j.outcome = finalFailure
	}
}

// failureOf ignores Retry without a Fault, since a caller that builds its own Status may leave it unset.
func failureOf(pin string, s lifecycle.Status) failure {
	reason := ReasonJobFailed
	if s.ResultLost {
		reason = ReasonResultLost
	}
	// AwaitingPod is all that shows without events, so a policy's refusal then passes for a quota's.
	noPod := s.PodRefused || s.Reason == lifecycle.ReasonPodRefused || s.Reason == lifecycle.ReasonAwaitingPod
	return failure{
		reason:    cmp.Or(Reason(brief(string(s.Reason))), reason),
		message:   cmp.Or(brief(s.Message), "the scan was reported as "+string(s.Phase)),
		node:      cmp.Or(strings.Clone(nodeName(s.Node)), pin),
		permanent: s.Fault != "" && !s.Retry,
		external:  s.Fault == lifecycle.FaultCluster && noPod, // a quota, or a webhook's outage
	}
}

func (l *Limiter[K]) markComplete(j *job[K]) {
	if j.outcome >= complete {
		return
	}
	j.outcome, j.shortage = complete, noShortage
	// A host that does not report may keep its Jobs for days, so this cannot wait for the deletion.
	if j.report == unreported {
		l.endSharedFault(j.attempt)
	}
}

func (l *Limiter[K]) failedByCondition(j *job[K], c *batchv1.JobCondition) {
	if j.outcome == undecided {
		message := fmt.Sprintf("Job %s failed: %s", j.jobName, cmp.Or(c.Message, c.Reason, "its status does not say why"))
		l.jobFailed(j, inferredFailure, failure{reason: ReasonJobFailed, message: brief(message), node: j.node})
	}
}

func (l *Limiter[K]) jobSucceeded(j *job[K]) {
	if j.attempt == nil {
		return
	}
	if r := l.records[j.attempt.key]; r != nil && !r.supersedes(j.attempt) {
		l.dropRecord(r)
	}
}

// jobFailed counts f, or replaces the cause if j's failure is already counted.
func (l *Limiter[K]) jobFailed(j *job[K], as outcome, f failure) {
	j.outcome = max(j.outcome, as)
	switch {
	case j.shortage != noShortage:
		l.retractJobFailure(j)
		if j.attempt != nil && (j.phase == ended || j.presence == gone) { // a kept Job goes only once its key asks
			l.countShortage(j.attempt, j.shortage, j.node, j.phase == ended)
		}
	case j.attempt == nil:
		j.uncounted = &f
	default:
		l.countFailure(j.attempt, f, l.now)
	}
}

func (l *Limiter[K]) retractJobFailure(j *job[K]) {
	j.uncounted = nil
	if j.attempt != nil {
		l.retractFailure(j.attempt)
	}
}

// countDeletion tells the history of a Job that was deleted, unless its outcome is already counted.
func (l *Limiter[K]) countDeletion(j *job[K]) {
	switch {
	case j.attempt == nil, j.outcome == success:
	case j.outcome == complete && j.report == unreported: // even if it was shown too late, and counted as failed
		l.jobSucceeded(j)
	case j.attempt.failed:
	case j.shortage != noShortage:
		l.countShortage(j.attempt, j.shortage, j.node, j.phase == ended)
	case j.outcome == gaveWay:
		l.countGivingWay(j)
	case j.report.hadResult():
		message := fmt.Sprintf("Job %s was deleted before its result was stored", j.jobName)
		l.jobFailed(j, inferredFailure, failure{reason: ReasonResultLost, message: message, node: j.node})
	default:
		l.countInterruption(j)
	}
}

// countShortage leaves a's key as it was, but for where it waits next. If the Job failed
// outright, the wake is delayed, since the next may do so just as quickly.
func (l *Limiter[K]) countShortage(a *attempt[K], s shortage, node string, failedOutright bool) {
	if a.lacked { // a kept Job is deleted long after
		return
	}
	a.lacked = true
	r := l.recordFor(a)
	if r == nil {
		return
	}
	r.lacked = &lack{shortage: s, node: node, ticket: a.ticket}
	if l.shared.probe == a { // it has shown nothing, so the next probe is another key
		r.setbacks++
	}
	if failedOutright {
		r.lacked.retryAt = l.jittered(l.now, l.cfg.Backoff.Duration)
		l.wakeAt(r, r.lacked.retryAt)
	} else {
		l.wakeToRetry(r)
	}
}

func (l *Limiter[K]) countGivingWay(j *job[K]) {
	r := l.recordFor(j.attempt)
	if r == nil {
		return
	}
	t := l.withSetback(r.withCause(j.stall.cause))
	t.gaveWay, t.patience = t.gaveWay+1, doubled(j.stall.patience, 1, forever)
	l.setTally(r, t)
	if !r.isHeld() {
		l.setDue(r)
	}
	l.wakeToRetry(r)
}

// wakeToRetry wakes r's key, unless the end of its hold or the freeing of its Job's name will.
func (l *Limiter[K]) wakeToRetry(r *record[K]) {
	if !r.isHeld() && l.nameWaiters[r.key] == nil {
		l.wakes = append(l.wakes, r.key)
	}
}

// countInterruption is for a Job that someone else deleted. The key may start again at once, unless that keeps happening.
func (l *Limiter[K]) countInterruption(j *job[K]) {
	switch r := l.recordFor(j.attempt); {
	case r == nil:
	case r.interruptions < freeInterruptions:
		r.interruptions++
		l.wakeAt(r, l.jittered(l.now, l.cfg.Backoff.Duration))
	default:
		message := fmt.Sprintf("Job %s is deleted each time before it gives a result; find out what deletes it", j.jobName)
		l.jobFailed(j, inferredFailure, failure{reason: ReasonJobDeleted, message: message, node: j.node})
	}
}
