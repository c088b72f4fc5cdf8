package limiter

import "slices"

// A nameEntry is one Job name that is in use. It has the Job of that name, the
// reservation for it, and the keys that wait for the name to be free. Call
// recount after any change to those.
type nameEntry[K comparable] struct {
	name        jobName
	job         *job[K]
	reservation *reservation[K]
	waiters     []*nameWaiter[K]
	use         slotUse
}

// A nameWaiter is a key that was refused because its Job's name is in use.
type nameWaiter[K comparable] struct {
	Request[K] // with no Job
	entry      *nameEntry[K]
	// due says that the key needs a new scan whatever comes of the Job in its
	// way, so that Job should not be kept.
	due bool
}

func (l *Limiter[K]) entryFor(name jobName) *nameEntry[K] {
	entry := l.names[name]
	if entry == nil {
		entry = &nameEntry[K]{name: cloneName(name)}
		l.names[entry.name] = entry
	}
	return entry
}

// recount updates the slots and budgets that entry takes, and frees the name if nothing uses it.
func (l *Limiter[K]) recount(entry *nameEntry[K]) {
	if before, after := entry.use, entry.currentUse(); before != after {
		namespace := entry.name.Namespace
		entry.use = after
		l.count(namespace, after, +1)
		l.count(namespace, before, -1)
		if before.running && !before.podless && !after.running {
			l.leftQuota(podQuotaPool, entry.name)
		}
		if before.podless && !after.named { // its key needs a moment to ask for its place again
			l.pauseQuota(poolID{podQuotaPool, namespace}, minQuotaPause)
		}
	}
	if r := entry.reservation; r != nil && r.job != nil && r.job.presence == unseen {
		l.setBudget(r.job, r.job.budgetFor(false))
	}
	switch {
	case entry.job != nil:
		wanted := slices.ContainsFunc(entry.waiters, func(w *nameWaiter[K]) bool { return w.due })
		l.setBudget(entry.job, entry.job.budgetFor(wanted))
		l.reviewStall(entry.job)
	case entry.reservation == nil:
		for _, w := range entry.waiters {
			delete(l.nameWaiters, w.Key)
			l.wakes = append(l.wakes, w.Key)
		}
		entry.waiters = nil
		delete(l.names, entry.name)
	}
}

func (entry *nameEntry[K]) currentUse() slotUse {
	j, r := entry.job, entry.reservation
	u := slotUse{named: j != nil || r != nil, podless: j.isPodless() || r != nil && r.job.isPodless()}
	if j != nil && j.holdsSlot() {
		u.running, u.job = true, j.nodeAndGroup()
	}
	if r != nil && (r.job == nil || r.job.holdsSlot()) {
		u.reserved, u.reservation = true, r.nodeAndGroup()
	}
	return u
}

// reservationFor returns the reservation that waits for j itself, or nil.
func (l *Limiter[K]) reservationFor(j *job[K]) *reservation[K] {
	if entry := l.names[j.jobName]; entry != nil && entry.reservation != nil && entry.reservation.job == j {
		return entry.reservation
	}
	return nil
}

// jobChanged recounts j's name.
func (l *Limiter[K]) jobChanged(j *job[K]) {
	if entry := l.names[j.jobName]; entry != nil {
		l.recount(entry)
	}
}

// waitForName has r's key woken when entry is free. A key waits for one name at most.
func (l *Limiter[K]) waitForName(r Request[K], entry *nameEntry[K]) {
	w := l.nameWaiters[r.Key]
	if w == nil || w.entry != entry {
		l.removeNameWaiter(r.Key)
		w = &nameWaiter[K]{entry: entry}
		l.nameWaiters[r.Key], entry.waiters = w, append(entry.waiters, w)
	}
	w.Request, w.due = r, false
	w.Job = nil
	if j := entry.job; j != nil {
		if j.attempt == nil && entry.reservation == nil {
			l.tie(j, l.newAttempt(r))
		}
		// While the Job may yet give the result that the key asks for, the key is not due.
		over := j.outcome != undecided && j.outcome != complete
		outdated := j.attempt != nil && j.attempt.revision != r.Revision
		w.due = (over || outdated) && !l.records[r.Key].isHeld()
	}
	l.recount(entry)
}

func (l *Limiter[K]) removeNameWaiter(key K) {
	w := l.nameWaiters[key]
	if w == nil {
		return
	}
	delete(l.nameWaiters, key)
	w.entry.waiters = without(w.entry.waiters, w)
	l.recount(w.entry)
}
