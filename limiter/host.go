package limiter

import (
	"cmp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
)

// WithConfirmedAbsence is for a host that asks the API server about a Job that the
// handler does not show. No admission or reservation then runs out by time. It ends
// with its Job, Cancel, Fail, a create that definitely failed, or NotFound.
func WithConfirmedAbsence() Option {
	return func(o *options) { o.confirmedAbsence = true }
}

// Adopt says that r.Job exists and is r.Key's, as after a restart. It asks for no slot
// and no wake. It may be called before or after the handler shows the Job.
func (l *Limiter[K]) Adopt(r Request[K]) {
	if _, ok := asJob(r.Job); !ok {
		return
	}
	l.lock()
	defer l.unlock()
	j := l.expectJob(r.Job)
	l.adopt(j, l.newAttempt(r.Key, r.Revision, r.Group))
	l.jobChanged(j)
}

// Fail counts a failure of the host's own step. After an admission with no create it
// frees the slot. If key's Job exists, it is that Job's one failure.
func (l *Limiter[K]) Fail(key K, reason Reason, message string) {
	l.lock()
	defer l.unlock()
	f := failure{reason: cmp.Or(reason, ReasonJobFailed), message: brief(message)}
	if r := l.reservations.unanswered[key]; r != nil {
		l.abandon(r)
		l.countFailure(r.attempt, f, l.now)
	} else if jobs := l.jobs.byKey[key]; len(jobs) > 0 {
		j := jobs[len(jobs)-1]
		l.jobFailed(j, lostResult, f)
		l.jobChanged(j)
	}
}

// FreeSlot frees the slot of a Stuck Job that runs nothing, and stays only until its
// results are stored. It then counts against MaxUncollected alone.
func (l *Limiter[K]) FreeSlot(job *batchv1.Job) {
	if _, ok := asJob(job); !ok {
		return
	}
	l.lock()
	defer l.unlock()
	if j := l.findJob(idOf(job)); j != nil {
		l.markFinished(j, l.now)
		l.jobChanged(j)
	}
}

// NotFound says that the API server does not have the Job that was created for key.
func (l *Limiter[K]) NotFound(key K) {
	l.lock()
	defer l.unlock()
	for _, r := range slices.Clone(l.reservations.byKey[key]) {
		if r.answered {
			l.giveUp(r)
		}
	}
}

// Reserved reports whether a slot is held for a Job of key that the handler has not shown.
func (l *Limiter[K]) Reserved(key K) bool {
	l.lock()
	defer l.unlock()
	return len(l.reservations.byKey[key]) > 0
}

// AdmitOne lets the next admission pass MaxUncollected. Calls do not add up.
func (l *Limiter[K]) AdmitOne() {
	l.lock()
	defer l.unlock()
	l.admitOne = true
}

// Restore gives key the failures that it had before this process.
func (l *Limiter[K]) Restore(key K, revision string, h History) {
	l.lock()
	defer l.unlock()
	if h.Failures <= 0 && !h.Parked && !h.Due.After(l.now) {
		return
	}
	if r := l.history.records[key]; r != nil {
		l.history.forget(r)
	}
	r := l.history.recordFor(&attempt[K]{key: key, revision: revision})
	r.failures, r.setbacks = max(h.Failures, 0), max(h.Failures, 1)
	r.reason, r.message = cmp.Or(h.Reason, ReasonJobFailed), brief(h.Message)
	switch {
	case h.Parked && h.Due.IsZero():
		l.history.holdBack(r, parked, l.now, l.cfg.ParkFor.Duration)
	case !h.Due.After(l.now):
		l.history.setDue(r, l.now, &l.cfg)
	case h.Parked:
		l.history.holdBack(r, parked, h.Due, 0)
	default:
		l.history.holdBack(r, backingOff, h.Due, 0)
	}
}

// MakeDue ends key's backoff or parking, and keeps its count of failures. The key
// then waits as a first try, so a shared fault does not hold it.
func (l *Limiter[K]) MakeDue(key K) {
	l.lock()
	defer l.unlock()
	if r := l.history.records[key]; r != nil {
		if r.wake || l.queue.waiters[key] != nil {
			l.wakes = append(l.wakes, key)
		}
		l.history.setDue(r, l.now, &l.cfg)
		r.madeDue = true
	}
}
