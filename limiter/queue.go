package limiter

import (
	"cmp"
	"slices"
	"time"
)

const (
	// overdueAfter is how long a retry must have been due to be overdue.
	overdueAfter = 10 * time.Minute
	// share gives overdue retries one admission in this many, and spare scans likewise.
	share = 5
)

// queue holds the keys that wait for a slot.
//
// A waiter is in line, or holds an offer, or has let its offer lapse. In the
// last state it is passed over but keeps its rank, in case it asks again.
type queue[K comparable] struct {
	pools[K]
	waiters map[K]*waiter[K]
	offers  []*waiter[K] // oldest first
	// given counts the slots offered, and lastGiven is that count when each class last had one.
	given     uint64
	lastGiven [classes]uint64
}

// class is the first thing that orders waiters.
type class uint8

const (
	firstTry class = iota
	retry
	overdueRetry
	pinnedSpare
	unpinnedSpare
	classes
)

// A tier joins the classes in which a group takes its turns together.
type tier uint8

const (
	firstTries tier = iota
	retries
	spares
	tiers
)

func (c class) tier() tier { return [classes]tier{firstTries, retries, retries, spares, spares}[c] }

// A place is what a request says, or its key's history implies, of where it waits.
type place struct {
	names     poolNames
	class     class
	priority  int
	ticket    uint64
	overdueAt time.Time
}

type waiter[K comparable] struct {
	rank
	bucketID[K]
	timing[K]
	key                           K
	bucket                        *bucket[K] // nil unless it is in line
	overdueAt, askedAt, offeredAt time.Time
	heapIndex
	offered, missedOffer bool
}

func (w *waiter[K]) inLine() bool { return w.bucket != nil }

func (w *waiter[K]) poolNames() (names poolNames) {
	for kind, p := range w.pools {
		names[kind] = p.name
	}
	return names
}

func (w *waiter[K]) rankWithTurn() rank { return rank{w.priority, w.groupTurn(), w.ticket} }

// enqueue adds key at the given place. If key is already there it keeps the older ticket. It keeps
// its offer too, while its pools are the same and have room, unless it has moved to a later tier.
func (l *Limiter[K]) enqueue(key K, at place) *waiter[K] {
	q := &l.queue
	w := q.waiters[key]
	if w == nil {
		w = &waiter[K]{key: key, rank: rank{ticket: at.ticket}}
		q.waiters[key] = w
		q.move(w, &at.names)
	}
	if at.ticket < w.ticket {
		q.stepOut(w)
		w.ticket = at.ticket
	}
	if w.class != unpinnedSpare || at.class != unpinnedSpare { // whose wait runs from its first request
		w.overdueAt = at.overdueAt
	}
	stays := w.poolNames() == at.names
	overCap := func(p *pool[K]) bool { return q.room(p.poolID) <= 0 }
	switch {
	case stays && w.inLine() && w.class == at.class && w.priority == at.priority:
	case stays && w.offered && at.class.tier() <= w.class.tier() && !slices.ContainsFunc(w.pools[:], overCap):
		w.class, w.priority = at.class, at.priority
	default:
		q.stepOut(w)
		q.move(w, &at.names)
		w.class, w.priority = at.class, at.priority
		q.add(w)
	}
	w.askedAt = l.now
	l.schedule(w)
	return w
}

// dequeue forgets key, and takes back its offer.
func (l *Limiter[K]) dequeue(key K) {
	if w := l.queue.waiters[key]; w != nil {
		l.queue.stepOut(w)
		l.queue.move(w, nil)
		l.stopTimer(w)
		delete(l.queue.waiters, key)
	}
}

// stepOut takes w out of line, or takes back its offer.
func (q *queue[K]) stepOut(w *waiter[K]) {
	if w.offered {
		q.offers, w.offered = without(q.offers, w), false
		q.addOffers(w.poolNames(), -1)
	}
	q.remove(w)
}

// backInLine takes back w's offer, or files it anew after a change of class.
func (q *queue[K]) backInLine(w *waiter[K]) {
	q.stepOut(w)
	q.add(w)
}

// dispatch offers each free slot to the best waiter that can use it, and takes
// back the offers that a lower cap, a pause or someone else's Job has left no room for.
func (l *Limiter[K]) dispatch() {
	q := &l.queue
	for len(q.offers) > 0 && l.freeSlots(0) < 0 {
		q.backInLine(q.offers[len(q.offers)-1])
	}
	l.updateProbe()
	for l.freeSlots(0) > 0 {
		w := l.nextWaiter()
		if w == nil {
			return
		}
		if turn := &w.pools[groupPool].turns[w.class.tier()]; *turn != q.lastTurn { // a new turn outdates the rank of its buckets
			q.lastTurn++
			*turn = q.lastTurn
		}
		q.given++
		q.lastGiven[w.class] = q.given
		q.offers, w.offered, w.offeredAt = append(q.offers, w), true, l.now
		q.addOffers(w.poolNames(), +1)
		q.remove(w)
		l.schedule(w)
		l.wakes = append(l.wakes, w.key)
	}
}

// nextWaiter returns the waiter that the next free slot is for, or nil.
func (l *Limiter[K]) nextWaiter() *waiter[K] {
	retried, overdue := l.bestIn(retry), l.bestIn(overdueRetry)
	if retried == nil || overdue != nil && overdue.rankWithTurn().precedes(retried.rankWithTurn()) {
		retried = overdue
	}
	pinned, unpinned := l.bestIn(pinnedSpare), l.bestIn(unpinnedSpare)
	q := &l.queue
	sparesTurn := q.given-max(q.lastGiven[pinnedSpare], q.lastGiven[unpinnedSpare]) >= share-1
	switch {
	case retried != nil && l.shared.active(): // it is the probe
		return retried
	case overdue != nil && q.given-q.lastGiven[overdueRetry] >= share-1:
		return overdue
	case sparesTurn && unpinned != nil && l.reached(unpinned.overdueAt): // not sooner, as it would not give way at once
		return unpinned
	case sparesTurn && pinned != nil:
		return pinned
	}
	return cmp.Or(l.bestIn(firstTry), retried, pinned, unpinned)
}

// bestIn returns the first waiter of a class that could take a free slot, or nil.
func (l *Limiter[K]) bestIn(c class) *waiter[K] {
	if c.tier() != retries || !l.shared.active() {
		return l.queue.best(c)
	}
	if w := l.chosenWaiter(); w != nil && w.class == c && w.inLine() && l.queue.firstFull(w.pools) == nil {
		return w
	}
	return nil
}

func (w *waiter[K]) Deadline(l *Limiter[K]) time.Time {
	at := w.askedAt.Add(l.cfg.WaiterTimeout.Duration)
	if w.offered {
		at = earlier(at, w.offeredAt.Add(l.cfg.OfferTimeout.Duration))
	}
	if w.class == retry {
		at = earlier(at, w.overdueAt)
	}
	return at
}

// Expire ends an old offer, drops a silent waiter, and marks a retry as overdue.
func (w *waiter[K]) Expire(l *Limiter[K]) {
	if w.offered && l.reached(w.offeredAt.Add(l.cfg.OfferTimeout.Duration)) {
		w.missedOffer = true
		l.queue.stepOut(w)
		l.totals.ExpiredOffers++
	}
	if l.reached(w.askedAt.Add(l.cfg.WaiterTimeout.Duration)) {
		l.dequeue(w.key)
		return
	}
	if w.class == retry && l.reached(w.overdueAt) {
		w.class = overdueRetry
		if w.inLine() {
			l.queue.backInLine(w)
		}
	}
	l.schedule(w)
}

// retryAfter is when w should ask again if no wake reaches it.
func (w *waiter[K]) retryAfter(cfg *Config) time.Duration {
	d := cfg.WaiterTimeout.Duration / 3
	if w.missedOffer {
		// Wakes do not reach it in time. Unless it asks more often than offers
		// lapse, it may miss every one.
		d = min(d, cfg.OfferTimeout.Duration/2)
	}
	// Spread out waiters that arrived together, by up to a fifth. Their tickets are evenly spaced, hence the prime.
	const steps = 61
	return max(d-d/5/steps*time.Duration(w.ticket%steps), time.Nanosecond)
}
