package limiter

import "time"

// Open starts admission with no Run, so that a test has no second goroutine.
func (l *Limiter[K]) Open() { l.setState(running) }

// SetJitter replaces the source of jitter.
func (l *Limiter[K]) SetJitter(random func() float64) { l.random = random }

// IsRetry tells the model what History does not: a create that met a quota makes a retry, and an unsent one does not.
func (l *Limiter[K]) IsRetry(key K) bool {
	r := l.records[key]
	return r != nil && r.setbacks > 0
}

// DueSince is History's Due, leaving out the backoff after a create that was never sent.
func (l *Limiter[K]) DueSince(key K) time.Time {
	if r := l.records[key]; r != nil {
		return r.overdueAt.Add(-overdueAfter)
	}
	return time.Time{}
}

// Probing says whether a fault is shared, and which key the next free slot is for.
func (l *Limiter[K]) Probing() (shared bool, chosen K) {
	l.tick()
	f := &l.shared
	if f.chosen != nil {
		chosen = f.chosen.key
	}
	return f.active(), chosen
}

// LastProbeSearch is when every record was last read to choose a probe.
func (l *Limiter[K]) LastProbeSearch() time.Time { return l.shared.chosenAt }

// Leftovers names each internal structure that is not empty, with its size.
func (l *Limiter[K]) Leftovers() map[string]int {
	l.lock()
	defer l.unlock()
	sizes := map[string]int{
		"names": len(l.names), "nameWaiters": len(l.nameWaiters), "timers": len(l.timers), "quotas": len(l.quotas),
		"absent": len(l.jobs.absent), "jobsByKey": len(l.jobs.byKey), "unanswered": len(l.unanswered), "reservations": len(l.reservations),
		"running": l.slots.running, "reserved": l.slots.reserved, "byPool": len(l.slots.byPool),
		"waiters": len(l.queue.waiters), "pools": len(l.queue.byID), "buckets": len(l.queue.buckets), "offers": len(l.queue.offers),
		"stalls": len(l.stalls.jobs), "sharedKeys": l.shared.keys, "causes": len(l.shared.causes),
		"records": len(l.records), "notHeld": l.held[notHeld], "backingOff": l.held[backingOff], "parked": l.held[parked],
		"uncollected": len(l.budgets[uncollectedBudget]), "kept": len(l.budgets[keptBudget]), "unwanted": len(l.budgets[unwantedBudget]),
	}
	for _, open := range l.queue.open {
		sizes["open"] += len(open)
	}
	for name, n := range sizes {
		if n == 0 {
			delete(sizes, name)
		}
	}
	return sizes
}
