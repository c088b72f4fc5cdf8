package limiter

import "time"

// Open starts admission with no Run, so that a test has no second goroutine.
func (l *Limiter[K]) Open() { l.setState(running) }

// SetJitter replaces the source of jitter.
func (l *Limiter[K]) SetJitter(random func() float64) { l.history.random = random }

// IsRetry tells the model what History does not: a create that met a quota makes a retry, and an unsent one does not.
func (l *Limiter[K]) IsRetry(key K) bool {
	r := l.history.records[key]
	return r != nil && r.isRetry()
}

// DueSince is History's Due, leaving out the backoff after a create that was never sent.
func (l *Limiter[K]) DueSince(key K) time.Time {
	if r := l.history.records[key]; r != nil {
		return r.overdueAt.Add(-overdueAfter)
	}
	return time.Time{}
}

// Probing says whether a fault is shared, and which key the next free slot is for.
func (l *Limiter[K]) Probing() (shared bool, chosen K) {
	l.tick()
	f := &l.history.shared
	if f.chosen != nil {
		chosen = f.chosen.key
	}
	return f.active(), chosen
}

// Leftovers names each internal structure that is not empty, with its size.
func (l *Limiter[K]) Leftovers() map[string]int {
	l.lock()
	defer l.unlock()
	sizes := map[string]int{
		"names": len(l.names), "nameWaiters": len(l.nameWaiters),
		"absent": len(l.jobs.absent), "absentSince": l.jobs.absentSince.len, "dying": len(l.jobs.dying),
		"unanswered": len(l.reservations.unanswered), "holding": l.reservations.holding.len, "lapsed": l.reservations.lapsed.len,
		"running": l.slots.running, "reserved": l.slots.reserved, "byPool": len(l.slots.byPool),
		"jobsByKey": len(l.jobs.byKey), "reservationsByKey": len(l.reservations.byKey),
		"waiters": len(l.queue.waiters), "pools": len(l.queue.byID), "buckets": len(l.queue.buckets),
		"open":  len(l.queue.open[firstTry]) + len(l.queue.open[retry]) + len(l.queue.open[overdueRetry]),
		"asked": l.queue.asked.len, "offers": l.queue.offers.len, "retries": len(l.queue.retries),
		"patient": len(l.stalls.patient), "impatient": len(l.stalls.impatient), "named": l.stalls.count[named],
		"sharedKeys": len(l.history.shared.keys), "earlierKeys": len(l.history.shared.earlier), "candidates": len(l.history.shared.candidates),
		"records": len(l.history.records), "timers": len(l.history.timers), "notHeld": l.history.held[notHeld],
		"backingOff": l.history.held[backingOff], "parked": l.history.held[parked],
		"uncollected": l.finished.uncollected, "kept": len(l.finished.kept), "unwanted": len(l.finished.unwanted),
	}
	for name, n := range sizes {
		if n == 0 {
			delete(sizes, name)
		}
	}
	return sizes
}
