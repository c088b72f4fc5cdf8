package limiter

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

// History is what is known of one key's failures, and of its Jobs that gave way. It
// is zero if there are none. Lack of room leaves no trace in it.
type History struct {
	// Failures counts those since the last success or new revision. A create or
	// a pod that met a quota, a rate limit or an outage delays the key, but is not counted.
	Failures int
	// GaveWay counts its Jobs that gave way in that time. That is no failure.
	GaveWay int
	// Parked says that the limiter has given up on the key until Due.
	Parked bool
	// Due is when the key's backoff or parking ends, or ended. A key that is woken
	// to probe a shared fault is due early, and is not parked while it has that turn.
	Due time.Time
	// Avoid has the last eight nodes where it failed or gave way, whatever the cause,
	// since a sick node may not say so. The oldest is first. It suits placement.Target.Avoid.
	Avoid []string
	// Reason and Message give the last cause. The reason is one of this package's
	// causes, the one given to Fail or, for a stall or a reported failure, the lifecycle.Reason.
	Reason  Reason
	Message string
}

// History returns what is known of key's failures.
func (l *Limiter[K]) History(key K) History {
	l.lock()
	defer l.unlock()
	r := l.records[key]
	if r == nil || r.reason == "" {
		return History{}
	}
	h := History{
		Failures: int(r.failures), GaveWay: int(r.gaveWay), Parked: r.hold == parked, Due: r.due,
		Avoid: slices.Clone(r.avoid), Reason: r.reason, Message: r.message,
	}
	// A host may consult History first, and not ask for a key that is held.
	if l.shared.chosen == r && r.hold != notHeld {
		h.Parked, h.Due = false, l.shared.chosenAt
	}
	return h
}

// Restore gives key the Failures, Parked, Due, Reason and Message that it had before
// this process. They add to no shared fault. With a zero Due, a parked key waits for
// ParkFor and any other is due. Restore does nothing if h holds nothing against the
// key, or if the limiter has itself counted more failures of that revision.
func (l *Limiter[K]) Restore(key K, revision string, h History) {
	l.lock()
	defer l.unlock()
	known := l.records[key]
	if h.Failures <= 0 && !h.Parked && !h.Due.After(l.now) || known != nil && known.revision == revision && int(known.failures) > h.Failures {
		return
	}
	l.dropRecord(known)
	r := l.recordFor(&attempt[K]{key: key, revision: revision})
	r.failures = int32(min(max(h.Failures, 0), math.MaxInt32/2))
	r.setbacks = max(r.failures, 1)
	r.reason = cmp.Or(Reason(brief(string(h.Reason))), ReasonJobFailed)
	r.message = cmp.Or(brief(h.Message), "it failed before this process began")
	switch {
	case h.Parked && h.Due.IsZero():
		l.holdBack(r, parked, l.jittered(l.now, l.cfg.ParkFor.Duration))
	case !h.Due.After(l.now):
		l.setDue(r)
	case h.Parked:
		l.holdBack(r, parked, h.Due)
	default:
		l.holdBack(r, backingOff, h.Due)
	}
}

// MakeDue ends key's backoff or parking, and keeps its count of failures. Until it is
// admitted the key waits as a first try, so a shared fault does not hold it. It is
// woken if it was waiting for any of these.
func (l *Limiter[K]) MakeDue(key K) {
	l.lock()
	defer l.unlock()
	if r := l.records[key]; r != nil {
		if r.wake || l.queue.waiters[key] != nil {
			l.wakes = append(l.wakes, key)
		}
		l.setDue(r)
		r.madeDue, r.lacked = true, nil
	}
}

// A hold is what keeps a key from being admitted until it is due.
type hold uint8

const (
	notHeld hold = iota
	backingOff
	parked
	holds
)

// A record is kept for one revision of a key whose attempts have lately come to nothing.
type record[K comparable] struct {
	tally
	timing[K]
	key      K
	revision string
	serial   uint64 // of the newest attempt that it counts; zero if it has only been restored
	group    string
	priority int

	hold      hold
	wake      bool // the key is to be woken when its hold ends, or with no hold at lastHeard
	justWoken bool // it was woken at lastHeard, and has not asked or cancelled since
	madeDue   bool // by MakeDue
	adopted   bool // only adopted Jobs have had its revision, which may be an old one
	lacked    *lack

	due time.Time
	// overdueAt is when the retry has waited too long. Unlike due, an unsent create does not move it.
	overdueAt time.Time
	// lastHeard is when the key last asked or was woken. It is forgotten ParkFor later.
	lastHeard time.Time
}

// A lack is what a key's last attempt was short of.
type lack struct {
	shortage
	node    string    // that had no room; empty if the Job was not pinned
	ticket  uint64    // the place in the queue that a key keeps behind a quota
	retryAt time.Time // zero unless the Job failed outright
}

// lackedRoomOn reports whether the last attempt found no room on node. r may be nil.
func (r *record[K]) lackedRoomOn(node string) bool {
	return r != nil && r.lacked != nil && r.lacked.shortage == noRoom && r.lacked.node == node
}

// recordFor returns the record that a's outcome belongs in, or nil if the key was
// forgotten or has moved on to another revision.
func (l *Limiter[K]) recordFor(a *attempt[K]) *record[K] {
	r := l.records[a.key]
	switch {
	case a.forgotten, r != nil && r.revision != a.revision && r.supersedes(a):
		return nil
	case r == nil, r.revision != a.revision:
		l.dropRecord(r)
		r = &record[K]{key: a.key, revision: a.revision, group: a.group, priority: a.priority, adopted: true, lastHeard: l.now}
		if a.before != nil { // the record was dropped during a long scan, or by a false success
			r.tally = *a.before
			r.delays, r.streak, r.overdueAt = 0, 0, l.now
		}
		l.records[a.key] = r
		l.held[notHeld]++
		l.schedule(r)
	}
	r.serial, r.adopted = max(r.serial, a.serial), r.adopted && a.adopted
	return r
}

// supersedes reports whether r is about a later scan than a. Of two revisions, a restored
// one is the later, and an adopted one the earlier, whenever the limiter heard of them.
func (r *record[K]) supersedes(a *attempt[K]) bool {
	if r.revision == a.revision {
		return r.serial > a.serial
	}
	return r.serial == 0 || a.adopted || !r.adopted && r.serial > a.serial
}

// dropRecord forgets r, which may be nil.
func (l *Limiter[K]) dropRecord(r *record[K]) {
	if r != nil {
		l.held[r.hold]--
		l.stopTimer(r)
		l.shared.count(r.tally, -1)
		l.shared.withdraw(r)
		delete(l.records, r.key)
	}
}

// noteRequest returns the record of r's key, or nil if there is none for its revision.
func (l *Limiter[K]) noteRequest(r Request[K]) *record[K] {
	past := l.records[r.Key]
	if past == nil || past.revision != r.Revision {
		l.dropRecord(past)
		return nil
	}
	past.priority, past.group = r.Priority, strings.Clone(r.Group)
	past.lastHeard, past.wake, past.justWoken = l.now, past.isHeld(), false
	past.adopted = false
	l.noteCandidate(past)
	l.schedule(past)
	return past
}

func (r *record[K]) isHeld() bool { return r != nil && r.hold != notHeld }

// holdBack keeps r's key from being admitted until due, and wakes it then.
func (l *Limiter[K]) holdBack(r *record[K], as hold, due time.Time) {
	r.due, r.overdueAt, r.wake, r.madeDue = due, due.Add(overdueAfter), true, false
	l.setHold(r, as)
}

// setDue lets r's key be admitted from now on. The caller wakes it.
func (l *Limiter[K]) setDue(r *record[K]) {
	r.due, r.overdueAt, r.lastHeard, r.justWoken, r.wake = l.now, l.now.Add(overdueAfter), l.now, true, false
	l.setHold(r, notHeld)
}

// wakeAt wakes a key that is not held, unless it asks first.
func (l *Limiter[K]) wakeAt(r *record[K], at time.Time) {
	if r.hold == notHeld {
		r.wake, r.lastHeard = true, at
		l.schedule(r)
	}
}

func (l *Limiter[K]) setHold(r *record[K], to hold) {
	l.held[r.hold]--
	l.held[to]++
	r.hold = to
	l.noteCandidate(r)
	l.schedule(r)
}

func (r *record[K]) Deadline(l *Limiter[K]) time.Time {
	switch {
	case r.isHeld():
		return r.due
	case r.wake:
		return r.lastHeard
	}
	return r.lastHeard.Add(l.cfg.ParkFor.Duration)
}

// Expire ends a hold, or forgets a key that no longer asks.
func (r *record[K]) Expire(l *Limiter[K]) {
	if !r.wake && r.hold == notHeld {
		l.dropRecord(r)
		return
	}
	if r.wake {
		l.wakes = append(l.wakes, r.key)
	}
	r.lastHeard, r.justWoken, r.wake = r.timer.at, r.wake, false
	l.setHold(r, notHeld)
}

func (l *Limiter[K]) jittered(from time.Time, wait time.Duration) time.Time {
	return from.Add(wait).Add(time.Duration(l.random() * float64(wait/4)))
}
