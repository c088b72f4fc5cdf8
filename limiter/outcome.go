package limiter

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/lifecycle"
)

// maxMessage bounds the text that is kept of a cause.
const maxMessage = 512

func brief(message string) string { return strings.Clone(text.Line(message, maxMessage)) }

// An outcome is what a Job means for its key's history.
type outcome struct {
	reported    bool // the host classifies this Job, so its word is awaited
	uncollected bool // last reported with Collect
	kept        bool // last reported as finished, with Wait
	unread      bool // it has had a result to collect

	collected bool // reported as a success; nothing overrules that
	failed    bool
	explained bool // the failure was reported, not inferred
	// uncounted is a failure that waits to learn whose it is.
	uncounted *failure
}

// Report tells the limiter what lifecycle.Classify made of a Job. Call it after
// every classification, and again once a result has been stored.
//
// Succeeded and Failed free the Job's slot at once, even if a sidecar runs on.
// Stuck does not: the slot is freed when the Job is gone. Stuck, Failed and a
// lost result count as one failure of the Job's key. Succeeded with any action
// but Collect clears the key's failures.
//
// It may come before the handler has shown the Job, or after its deletion.
func (l *Limiter[K]) Report(job *batchv1.Job, s lifecycle.Status) {
	if _, ok := asJob(job); !ok || s.Phase == "" {
		return
	}
	l.lock()
	defer l.unlock()
	j := l.findJob(idOf(job))
	if j == nil {
		if !l.counts(job, nil) {
			return
		}
		j = l.expectJob(job)
	}

	over := s.Phase == lifecycle.Succeeded || s.Phase == lifecycle.Failed
	if over {
		l.markOver(j, l.now)
	}
	j.reported = j.reported || s.Phase != lifecycle.Deleting
	j.uncollected = s.Action == lifecycle.Collect
	j.unread = j.unread || j.uncollected
	j.kept = over && s.Action == lifecycle.Wait

	switch {
	case j.collected:
	case s.Phase == lifecycle.Failed, s.Phase == lifecycle.Stuck, s.ResultLost:
		if !j.explained {
			j.explained = true
			l.jobFailed(j, reportedFailure(j.node, s))
		}
	case j.uncollected:
	case s.Phase == lifecycle.Succeeded, j.unread && succeededWhileDeleting(s):
		j.collected, j.uncounted = true, nil
		l.jobSucceeded(j)
	}
	l.jobChanged(j)
}

// succeededWhileDeleting reads the ending that the phase Deleting hides.
func succeededWhileDeleting(s lifecycle.Status) bool {
	return s.Phase == lifecycle.Deleting && s.Fault == "" && !s.Retry && len(s.Containers) > 0
}

// reportedFailure heeds Retry and AvoidNode only beside a Fault. In a status
// made by hand, false means no more than that nobody said.
func reportedFailure(pin string, s lifecycle.Status) failure {
	judged := s.Fault != ""
	reason := ReasonJobFailed
	if s.ResultLost {
		reason = ReasonResultLost
	}
	return failure{
		reason:    cmp.Or(Reason(brief(string(s.Reason))), reason),
		message:   cmp.Or(brief(s.Message), "the scan was reported as "+string(s.Phase)),
		node:      cmp.Or(strings.Clone(nodeName(s.Node)), pin),
		avoidNode: s.AvoidNode || !judged,
		hopeless:  judged && !s.Retry,
	}
}

func (l *Limiter[K]) failedByCondition(j *job[K], c *batchv1.JobCondition) {
	if !j.failed && !j.collected {
		message := fmt.Sprintf("Job %s failed: %s", j.jobName, cmp.Or(c.Message, c.Reason, "its status does not say why"))
		l.jobFailed(j, failure{reason: ReasonJobFailed, message: brief(message), node: j.node, avoidNode: true})
	}
}

// judgeDeleted gives an outcome to a Job that has gone without one.
func (l *Limiter[K]) judgeDeleted(j *job[K]) {
	switch {
	case j.attempt == nil, j.collected:
	case j.complete && !j.reported && !j.unread && !j.explained: // even if it was shown too late, and counted as failed
		l.jobSucceeded(j)
	case j.failed:
	case j.unread:
		l.jobFailed(j, failure{reason: ReasonResultLost, message: fmt.Sprintf("Job %s was deleted before its result was stored", j.jobName)})
	case !l.history.excuse(j.attempt, l.now, &l.cfg):
		l.jobFailed(j, failure{reason: ReasonJobDeleted, message: fmt.Sprintf("Job %s is deleted each time before it gives a result; find out what deletes it", j.jobName)})
	}
}

// adopt says whose Job j is, unless that is known, and counts what has already become of it.
func (l *Limiter[K]) adopt(j *job[K], a *attempt[K]) {
	if j.attempt != nil {
		return
	}
	j.attempt = a
	switch f := j.uncounted; {
	case j.collected:
		l.jobSucceeded(j)
	case f != nil:
		j.uncounted = nil
		l.countFailure(a, *f, l.now)
	case j.presence == gone:
		l.judgeDeleted(j)
	}
}

func (l *Limiter[K]) newAttempt(key K, revision string) *attempt[K] {
	l.serial++
	a := &attempt[K]{key: key, revision: revision, serial: l.serial}
	if r := l.history.records[key]; r != nil && r.revision == revision {
		a.prior = r
	}
	return a
}

func (l *Limiter[K]) jobSucceeded(j *job[K]) {
	if j.attempt != nil {
		l.history.succeed(j.attempt)
	}
}

// jobFailed counts f, or takes it as the better account if j's failure is already counted.
func (l *Limiter[K]) jobFailed(j *job[K], f failure) {
	again := j.failed
	j.failed = true
	switch {
	case j.attempt == nil:
		j.uncounted = &f
	case !again:
		l.countFailure(j.attempt, f, l.now)
	case l.history.amend(j.attempt, f, l.now, &l.cfg):
		l.wakes = append(l.wakes, j.attempt.key)
	}
}

// countFailure wakes a key that it parks, so that the host can say that it has given up.
func (l *Limiter[K]) countFailure(a *attempt[K], f failure, at time.Time) {
	l.totals.Failures++
	if l.history.fail(a, f, at, &l.cfg) {
		l.wakes = append(l.wakes, a.key)
	}
}
