package limiter

// Stats is a snapshot for metrics. The int fields are gauges, and the uint64
// fields are counters that start at zero with the limiter.
type Stats struct {
	// Max is the cap in force, with its default applied.
	Max int
	// Running Jobs, Reserved slots and Offered slots are each counted once, and
	// together are the slots in use.
	Running, Reserved, Offered int
	// Waiting is the keys in the queue that hold no offer.
	Waiting int
	// Uncollected is the Jobs whose result is not yet stored.
	Uncollected int
	// Kept is the finished Jobs that the host keeps. Surplus is the Jobs that Surplus names.
	Kept, Surplus int
	// BackingOff and Parked are the keys that are held back by their failures.
	BackingOff, Parked int
	// SharedReason and SharedMessage are the commonest cause of a shared fault: ten
	// keys have failed or given way since the last success, and retries go one at a
	// time. They are empty otherwise.
	SharedReason  Reason
	SharedMessage string

	// Admissions counts the slots reserved.
	Admissions uint64
	// Failures counts failed Jobs and failed creates, whoever was at fault. It
	// includes a Job whose Failed condition came before a report that it Succeeded.
	Failures uint64
	// GaveWay counts the stalled Jobs that Surplus named and the host deleted.
	GaveWay uint64
	// ExpiredOffers counts wakes that no Acquire or Cancel answered in time. If it
	// grows, the host's workers are behind, or it forgets to call Cancel.
	ExpiredOffers uint64
	// ExpiredReservations counts admissions whose Job the handler did not show in
	// time. If it grows, creates time out or the informer misses these Jobs, and
	// in the second case the cap does not hold.
	ExpiredReservations uint64
	// OutOfScope counts requests refused with ReasonOutOfScope, and Jobs found to
	// be so only once created. Those are counted, but would not be after a restart.
	OutOfScope uint64
}

// Stats returns the present counts, at a cost that does not grow with the waiters or the finished Jobs.
func (l *Limiter[K]) Stats() Stats {
	l.lock()
	defer l.unlock()
	l.dispatch()
	s := l.totals
	s.Max = l.cfg.Max
	s.Running, s.Reserved, s.Offered = l.slots.running, l.slots.reserved, len(l.queue.offers)
	s.Waiting = len(l.queue.waiters) - s.Offered
	s.Uncollected = len(l.budgets[uncollectedBudget])
	s.Kept = len(l.budgets[keptBudget]) + len(l.budgets[unwantedBudget])
	s.Surplus = len(l.budgets[unwantedBudget]) + l.keptOverBudget() + len(l.nameStalledJobs())
	s.BackingOff, s.Parked = l.held[backingOff], l.held[parked]
	if l.shared.active() {
		s.SharedReason, s.SharedMessage = l.shared.commonestCause()
	}
	return s
}
