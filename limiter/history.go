package limiter

import (
	"slices"
	"time"
)

const (
	// maxAvoid bounds the nodes that one key remembers.
	maxAvoid = 8
	// freeInterruptions is how many of a key's Jobs others may delete before that
	// counts as failing. A person may delete one, but a controller deletes them all.
	freeInterruptions = 3
	// maxUnsentDelays ends the doubling for creates that were never sent. They cost
	// the API server nothing, and scans should resume soon after it does.
	maxUnsentDelays = 3
)

// history holds a record for each key that has failed or given way lately.
type history[K comparable] struct {
	records map[K]*record[K]
	timers  minHeap[*record[K]]
	held    [holds]int // records, by their hold
	shared  sharedFault[K]
	// random gives the jitter, in [0, 1).
	random func() float64
}

// A hold is what keeps a key from being admitted until it is due.
type hold uint8

const (
	notHeld hold = iota
	backingOff
	parked
	holds
)

// A record is the history of one revision of one key.
type record[K comparable] struct {
	key      K
	revision string
	serial   uint64 // of the newest attempt that it counts

	failures      int // that count toward parking
	delays        int // external failures in a row
	interruptions int // Jobs that someone else deleted
	gaveWay       int
	// setbacks orders the probes. It counts every failure but an unsent create,
	// and each time that the key was chosen as the probe and did not take it.
	setbacks int
	patience time.Duration // for its next Job

	reason  Reason
	message string
	avoid   []string

	madeDue bool // by MakeDue, so it waits as a first try until it is admitted
	hold    hold
	wake    bool      // the key is to be woken at timer
	due     time.Time // when the hold ends
	// overdueAt is when the retry has waited too long. Unlike due, an unsent create does not move it.
	overdueAt time.Time
	// At timer the hold ends, or else the record is dropped if the key has stopped asking.
	timer              time.Time
	lastAsked, wokenAt time.Time

	index, candidateIndex int
}

func (r *record[K]) before(other *record[K]) bool { return r.timer.Before(other.timer) }
func (r *record[K]) heapIndex() *int              { return &r.index }

func (r *record[K]) isRetry() bool { return r.setbacks > 0 || r.gaveWay > 0 }

// An attempt is one try at one key: a create, and the Job that comes of it.
type attempt[K comparable] struct {
	key       K
	revision  string
	serial    uint64 // greater for a later attempt
	group     string
	patience  time.Duration // the least that its Job gets, after an earlier one gave way
	retry     bool
	failed    bool // the history has a failure for it
	counted   bool // so has Stats, which keeps one that is retracted
	forgotten bool // by Forget, so its outcome is not counted
	// prior is the key's record at the start. With it the count goes on if the
	// record was forgotten during a long scan, or cleared by a false success.
	prior *record[K]
}

func (a *attempt[K]) revise(revision string) {
	if a.revision != revision {
		a.revision, a.prior, a.retry, a.patience = revision, nil, false, 0
	}
}

// A failure is why an attempt came to nothing.
type failure struct {
	reason    Reason
	message   string
	node      string
	avoidNode bool
	permanent bool // another try will go the same way
	external  bool // it says nothing about the target, so it delays the key and never parks it
}

// ask notes that key wants a scan of revision.
func (h *history[K]) ask(key K, revision string, now time.Time) {
	switch r := h.records[key]; {
	case r == nil:
	case r.revision != revision:
		h.forget(r)
	default:
		r.lastAsked, r.wake = now, r.hold != notHeld
		h.shared.consider(r)
	}
}

// classOf says whether key's request is a first try or a retry, and when a retry is overdue.
func (h *history[K]) classOf(key K, now time.Time) (_ class, overdueAt time.Time) {
	r := h.records[key]
	if r == nil || !r.isRetry() || r.madeDue {
		return firstTry, time.Time{}
	}
	if now.Before(r.overdueAt) {
		return retry, r.overdueAt
	}
	return overdueRetry, r.overdueAt
}

// holding returns key's record if the key is backing off or parked.
func (h *history[K]) holding(key K) *record[K] {
	if r := h.records[key]; r != nil && r.hold != notHeld {
		return r
	}
	return nil
}

// cancel keeps key from being woken when it is due, or as a probe.
func (h *history[K]) cancel(key K) {
	if r := h.records[key]; r != nil {
		r.wake = false
		h.shared.withdraw(r)
	}
}

// succeed clears the record, unless it counts a later attempt than a.
func (h *history[K]) succeed(a *attempt[K]) {
	if r := h.records[a.key]; r != nil && r.serial <= a.serial {
		h.forget(r)
	}
}

// fail counts f, and holds the key back from the time at. It reports whether the key is parked.
func (h *history[K]) fail(a *attempt[K], f failure, at time.Time, cfg *Config) bool {
	r := h.recordFor(a)
	if r == nil {
		return false
	}
	r.describe(f)
	switch {
	case f.reason == ReasonCreateNotSent:
		r.delays = min(r.delays+1, maxUnsentDelays)
		overdueAt := r.overdueAt
		h.holdBack(r, backingOff, at, backoff(r.delays, cfg))
		r.overdueAt = overdueAt
		h.shared.consider(r)
		return false
	case f.external:
		r.delays++
	default:
		r.failures, r.delays = r.failures+1, 0
	}
	r.setbacks++
	h.shared.withdraw(r)
	h.shared.add(r)
	if r.deservesParking(f, cfg) {
		h.holdBack(r, parked, at, cfg.ParkFor.Duration)
		return true
	}
	h.holdBack(r, backingOff, at, backoff(r.failures+r.delays, cfg))
	return false
}

// amend replaces the inferred cause of a counted failure with the reported one. It
// reports whether that parks the key.
func (h *history[K]) amend(a *attempt[K], f failure, now time.Time, cfg *Config) bool {
	r := h.records[a.key]
	if r == nil || r.serial != a.serial {
		return false
	}
	was := r.reason
	r.describe(f)
	h.shared.amend(r, was)
	if f.external && r.delays == 0 && r.failures > 0 { // it was counted against the target
		r.failures, r.delays = r.failures-1, 1
		if r.hold == parked {
			h.holdBack(r, backingOff, now, backoff(r.failures+r.delays, cfg))
		}
	}
	if r.hold != backingOff || !r.deservesParking(f, cfg) {
		return false
	}
	h.holdBack(r, parked, now, cfg.ParkFor.Duration)
	return true
}

// retract takes back the failure that a Job's Failed condition gave a.
func (h *history[K]) retract(a *attempt[K], now time.Time, cfg *Config) {
	r := h.records[a.key]
	if r == nil || r.serial != a.serial || r.reason != ReasonJobFailed {
		return
	}
	h.shared.withdraw(r)
	a.failed, r.failures, r.setbacks = false, r.failures-1, r.setbacks-1
	if r.isRetry() {
		h.setDue(r, now, cfg)
	} else {
		h.forget(r)
	}
}

// gaveWay notes that a's Job gave way. It reports whether that leaves the key due.
func (h *history[K]) gaveWay(a *attempt[K], st *stall, now time.Time, cfg *Config) bool {
	r := h.recordFor(a)
	if r == nil {
		return false
	}
	r.describe(st.cause)
	r.gaveWay++
	r.patience = twice(st.patience)
	h.shared.add(r)
	if r.hold != notHeld {
		return false
	}
	h.setDue(r, now, cfg)
	return true
}

// setDue lets r's key be admitted from now on. The caller wakes it.
func (h *history[K]) setDue(r *record[K], now time.Time, cfg *Config) {
	r.due, r.overdueAt, r.lastAsked, r.wake = now, now.Add(overdueAfter), now, false
	h.setHold(r, notHeld)
	h.setTimer(r, now.Add(cfg.ParkFor.Duration))
}

// excuse reports whether a Job that someone else deleted goes uncounted.
// If so the key may start again at once, and is woken after Backoff if it has not asked.
func (h *history[K]) excuse(a *attempt[K], now time.Time, cfg *Config) bool {
	r := h.recordFor(a)
	if r == nil {
		return true
	}
	if r.interruptions >= freeInterruptions {
		return false
	}
	r.interruptions++
	if r.hold == notHeld {
		r.wake, r.lastAsked = true, now
		h.setTimer(r, h.jittered(now, cfg.Backoff.Duration))
	}
	return true
}

func (h *history[K]) deadline() deadline {
	if len(h.timers) == 0 {
		return deadline{}
	}
	return deadline{at: h.timers[0].timer, set: true}
}

// expire ends holds, appending the keys to wake, and forgets keys that no longer ask.
func (h *history[K]) expire(cfg *Config, now time.Time, wakes []K) []K {
	for h.deadline().reached(now) {
		r := h.timers[0]
		if r.wake {
			wakes, r.wokenAt = append(wakes, r.key), now
		}
		if r.wake || r.hold != notHeld {
			r.lastAsked = r.timer
		}
		r.wake = false
		h.setHold(r, notHeld)
		if forgetAt := r.lastAsked.Add(cfg.ParkFor.Duration); forgetAt.After(now) {
			h.setTimer(r, forgetAt)
		} else {
			h.forget(r)
		}
	}
	return wakes
}

// recordFor returns the record that a's outcome belongs in, or nil if the key was
// forgotten or a later revision has superseded it.
func (h *history[K]) recordFor(a *attempt[K]) *record[K] {
	if a.forgotten {
		return nil
	}
	r := h.records[a.key]
	if r != nil && r.revision != a.revision {
		if r.serial > a.serial {
			return nil
		}
		h.forget(r)
		r = nil
	}
	if r == nil {
		r = &record[K]{key: a.key, revision: a.revision}
		if a.prior != nil {
			*r = *a.prior
			r.avoid = slices.Clone(r.avoid)
			r.hold, r.delays = notHeld, 0
		}
		h.records[a.key] = r
		h.held[notHeld]++
	}
	h.shared.candidates.drop(candidate[K]{r}) // its order is about to change
	r.serial = max(r.serial, a.serial)
	return r
}

func (h *history[K]) holdBack(r *record[K], as hold, from time.Time, wait time.Duration) {
	r.due, r.wake = h.jittered(from, wait), true
	r.overdueAt = r.due.Add(overdueAfter)
	h.setHold(r, as)
	h.setTimer(r, r.due)
}

func (h *history[K]) jittered(from time.Time, wait time.Duration) time.Time {
	return from.Add(wait).Add(time.Duration(h.random() * float64(wait/4)))
}

func (h *history[K]) setHold(r *record[K], to hold) {
	h.held[r.hold]--
	h.held[to]++
	r.hold = to
}

func (h *history[K]) setTimer(r *record[K], at time.Time) {
	r.timer = at
	h.timers.put(r)
}

func (h *history[K]) forget(r *record[K]) {
	h.held[r.hold]--
	h.timers.drop(r)
	h.shared.forget(r)
	delete(h.records, r.key)
}

func (r *record[K]) describe(f failure) {
	r.reason, r.message = f.reason, f.message
	if f.node == "" {
		return
	}
	r.avoid = slices.DeleteFunc(r.avoid, func(node string) bool { return node == f.node })
	if f.avoidNode {
		r.avoid = append(r.avoid, f.node)
		r.avoid = slices.Delete(r.avoid, 0, max(len(r.avoid)-maxAvoid, 0))
	}
}

// deservesParking gives even a permanent failure a second try, in case the judgement was wrong.
func (r *record[K]) deservesParking(f failure, cfg *Config) bool {
	return !f.external && (r.failures >= cfg.ParkAfter || f.permanent && r.failures >= 2)
}

// backoff is the wait after the nth setback in a row.
func backoff(n int, cfg *Config) time.Duration {
	return doubled(cfg.Backoff.Duration, n-1, cfg.MaxBackoff.Duration)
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
