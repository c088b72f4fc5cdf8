package limiter

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/scanjob/scanjob/internal/text"
)

const (
	// maxAvoid bounds the nodes that one key remembers.
	maxAvoid = 8
	// maxMessage bounds the text that is kept of a cause.
	maxMessage = 512
	// maxUnsentDelays ends the doubling for creates that were never sent. They cost
	// the API server nothing, and with the defaults scans resume within 75 seconds of its return.
	maxUnsentDelays = 3
)

func brief(message string) string { return strings.Clone(text.Line(message, maxMessage)) }

// An attempt is one try at one key: a create, and the Job that comes of it.
type attempt[K comparable] struct {
	key             K
	revision, group string
	priority        int
	serial          uint64 // greater for a later attempt
	ticket          uint64 // the place in the queue that it came from
	before          *tally // the key's without this attempt, or nil if it had none

	failed    bool // the history has a failure for it
	counted   bool // so has Stats, which keeps one that is retracted
	lacked    bool // the history has a shortage for it
	forgotten bool // by Forget, so its outcome is not counted
	adopted   bool // by Adopt, so its revision may be an old one
}

func (l *Limiter[K]) newAttempt(r Request[K]) *attempt[K] {
	a := &attempt[K]{key: r.Key, revision: r.Revision, group: strings.Clone(r.Group), priority: r.Priority, serial: l.nextSerial()}
	if past := l.records[r.Key]; past != nil && past.revision == r.Revision {
		before := past.tally
		a.before = &before
	}
	return a
}

// A failure is why an attempt came to nothing.
type failure struct {
	reason        Reason
	message, node string
	permanent     bool // another try will go the same way
	external      bool // it says nothing about the target, so it delays the key and never parks it
}

// A tally is what a key's attempts have come to.
type tally struct {
	failures, gaveWay int32
	delays            int32 // external failures in a row
	interruptions     int32 // Jobs that someone else deleted
	// setbacks counts each giving way, each failure but an unsent create, and each
	// turn as the probe that showed nothing. With any, the key's requests are retries.
	setbacks    int32
	streak      uint32        // the sharedFault.streak that the last setback was part of
	lastSetback uint64        // a serial number
	patience    time.Duration // the least that its next Job gets

	reason  Reason
	message string
	avoid   []string // shared between copies, so never changed in place
}

func (t tally) withCause(f failure) tally {
	t.reason, t.message = f.reason, f.message
	if f.node != "" {
		t.avoid = append(without(slices.Clone(t.avoid), f.node), f.node)
		t.avoid = t.avoid[max(len(t.avoid)-maxAvoid, 0):]
	}
	return t
}

func (l *Limiter[K]) withSetback(t tally) tally {
	t.setbacks, t.lastSetback, t.streak = t.setbacks+1, l.nextSerial(), l.shared.streak
	return t
}

func (l *Limiter[K]) setTally(r *record[K], t tally) {
	l.shared.count(r.tally, -1)
	l.shared.count(t, +1)
	r.tally = t
}

// Fail counts a failure of the host's own step, such as one that prepares a Job, and
// History then gives its reason. After an admission with no create, Fail frees the slot.
// If key has a Job that has not succeeded, this is that Job's one failure, and the host
// should delete the Job to free the slot. With neither, it does nothing.
func (l *Limiter[K]) Fail(key K, reason Reason, message string) {
	f := failure{reason: cmp.Or(Reason(brief(string(reason))), ReasonJobFailed), message: cmp.Or(brief(message), "the host gave no cause")}
	l.lock()
	defer l.unlock()
	r, j := cmp.Or(l.unanswered[key], l.reservationOf(key)), l.jobToFail(key)
	switch {
	case r != nil && !r.answered:
		l.closeAdmission(r)
		l.countFailure(r.attempt, f, l.now)
	case r != nil && r.job == nil: // its Job may yet be shown
		l.countFailure(r.attempt, f, l.now)
	case j != nil:
		j.shortage, f.node = noShortage, j.node
		l.jobFailed(j, finalFailure, f)
		l.jobChanged(j)
	}
}

// jobToFail returns key's newest Job that holds a slot, or else its newest. It passes over those
// that have succeeded, and those that have gone, unless the deletion is all that is known of their end.
func (l *Limiter[K]) jobToFail(key K) (newest *job[K]) {
	for _, j := range slices.Backward(l.jobs.byKey[key]) {
		switch {
		case j.outcome == success, j.presence == gone && j.outcome != undecided:
		case j.presence != gone && j.holdsSlot():
			return j
		case newest == nil:
			newest = j
		}
	}
	return newest
}

// countFailure counts f, and holds the key back from the time at. It wakes a key that
// it parks, so that the host can say that it has given up.
func (l *Limiter[K]) countFailure(a *attempt[K], f failure, at time.Time) {
	if a.failed {
		l.correctFailure(a, f)
		return
	}
	if !a.counted {
		l.totals.Failures++
	}
	a.failed, a.counted = true, true
	r := l.recordFor(a)
	if r == nil {
		return
	}
	before, overdueAt := r.tally, r.overdueAt
	a.before = &before
	l.setTally(r, l.withFailure(before, f))
	l.holdAfter(r, f, at)
	if f.reason == ReasonCreateNotSent {
		r.overdueAt = overdueAt
	} else {
		l.shared.withdraw(r)
	}
}

// correctFailure counts f in place of the failure that a already has. The key's wait
// stays as it is, unless f decides otherwise about parking.
func (l *Limiter[K]) correctFailure(a *attempt[K], f failure) {
	r := l.records[a.key]
	if r == nil || r.serial != a.serial || a.before == nil {
		return
	}
	t := l.withFailure(*a.before, f)
	t.streak = r.streak
	l.setTally(r, t)
	if r.isHeld() && l.deservesParking(r, f) != (r.hold == parked) {
		l.holdAfter(r, f, l.now)
	}
}

// retractFailure takes back the failure that a Job's Failed condition gave a.
func (l *Limiter[K]) retractFailure(a *attempt[K]) {
	r := l.records[a.key]
	if !a.failed || r == nil || r.serial != a.serial || r.reason != ReasonJobFailed || a.before == nil {
		return
	}
	a.failed = false
	l.shared.withdraw(r)
	l.setTally(r, *a.before)
	if r.setbacks > 0 {
		l.setDue(r)
	} else {
		l.dropRecord(r)
	}
}

func (l *Limiter[K]) withFailure(t tally, f failure) tally {
	t = t.withCause(f)
	switch {
	case f.reason == ReasonCreateNotSent:
		t.delays = min(t.delays+1, maxUnsentDelays)
		return t
	case f.external:
		t.delays++
	default:
		t.failures, t.delays = t.failures+1, 0
	}
	return l.withSetback(t)
}

func (l *Limiter[K]) holdAfter(r *record[K], f failure, at time.Time) {
	as, n := backingOff, r.failures+r.delays
	if f.reason == ReasonCreateNotSent {
		n = r.delays
	}
	wait := doubled(l.cfg.Backoff.Duration, int(n)-1, l.cfg.MaxBackoff.Duration)
	if l.deservesParking(r, f) {
		as, wait, l.wakes = parked, l.cfg.ParkFor.Duration, append(l.wakes, r.key)
	}
	l.holdBack(r, as, l.jittered(at, wait))
}

// deservesParking gives even a permanent failure a second try, in case the judgement was wrong.
func (l *Limiter[K]) deservesParking(r *record[K], f failure) bool {
	return !f.external && (int(r.failures) >= l.cfg.ParkAfter || f.permanent && r.failures >= 2)
}

// doubled doubles d n times, but not past limit.
func doubled(d time.Duration, n int, limit time.Duration) time.Duration {
	for ; n > 0; n-- {
		if d > limit/2 {
			return limit
		}
		d *= 2
	}
	return d
}
