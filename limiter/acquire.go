package limiter

import (
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
)

// Request asks for a slot for one Job.
type Request[K comparable] struct {
	// Key is what the limiter wakes, and what it keeps failures under. Use one
	// for each Job: an object that fans out over nodes uses {object, node}.
	Key K
	// Job is the one to be created. Its namespace, name and pin are enough. The
	// name must be the same on each try, so generateName will not do.
	Job *batchv1.Job
	// Revision identifies what is scanned, and how. A new one clears the key's failures.
	Revision string
	// Priority orders first tries, and retries after them, highest first.
	Priority int
	// Group is a tenant, a registry or the like. Among waiters of one priority,
	// groups take turns, and each serves its own by age. Requests with no group
	// take turns as one. Config.MaxPerGroup caps each named group.
	Group string
}

// Acquire reserves a slot for r, or says what is in the way. It never waits.
//
// After an admission, create the Job and call Created, or else call Cancel.
// Until then, asking again gives the same slot. After a refusal, ask again when
// the key is woken or after RetryAfter, whichever is sooner.
//
// After a restart, ask for each key even if its Job exists. The refusal ties that
// Job to the key, which is otherwise not woken when the Job fails or gives way.
func (l *Limiter[K]) Acquire(r Request[K]) Verdict {
	if r.Job == nil || r.Job.Name == "" {
		return refuse(ReasonInvalidRequest, "the request needs a Job with a name; generateName cannot be reserved")
	}
	mismatch, names := l.scope.mismatch(r.Job), poolNames{pinOf(r.Job), r.Group}

	l.lock()
	defer l.unlock()
	switch {
	case l.state == stopped:
		return refuse(ReasonStopped, "the limiter has stopped: Run has returned")
	case mismatch != "":
		l.totals.OutOfScope++
		l.queue.dropKey(r.Key)
		return refuse(ReasonOutOfScope, mismatch)
	}
	v := l.acquire(r, names)
	if len(l.wakes) > 0 { // the verdict is newer than any wake for this key
		l.wakes = slices.DeleteFunc(l.wakes, func(key K) bool { return key == r.Key })
	}
	return v
}

func (l *Limiter[K]) acquire(r Request[K], names poolNames) Verdict {
	name := nameOf(r.Job)
	l.history.ask(r.Key, r.Revision, l.now)
	l.updateProbe()
	if past := l.history.holding(r.Key); past != nil && past == l.history.shared.chosen { // a probe need not wait until it is due
		l.history.setDue(past, l.now, &l.cfg)
	}

	l.serial++
	ticket := l.serial
	if held := l.reservations.unanswered[r.Key]; held != nil && held.entry != nil {
		switch {
		case held.name == name && held.entry.job != nil: // Created will say whose Job that is
		case held.name == name && held.poolNames() == names:
			held.attempt.revise(r.Revision)
			held.admittedAt = l.now
			l.reserve(held)
			return Verdict{Admitted: true}
		default: // the plan has changed, and the key keeps its age in the queue
			ticket = held.ticket
			l.abandon(held)
		}
	}
	if entry := l.names[name]; entry != nil {
		l.queue.dropKey(r.Key)
		l.waitForName(r, entry)
		return entry.refusal()
	}
	l.removeNameWaiter(r.Key)
	if past := l.history.holding(r.Key); past != nil {
		l.queue.dropKey(r.Key)
		return l.refuseHeld(past)
	}
	at := place{rank: rank{priority: r.Priority, ticket: ticket}}
	at.class, at.overdueAt = l.history.classOf(r.Key, l.now)
	return l.admitOrQueue(r, names, at)
}

// waitForName has r's key woken when entry is free. For a Job from before a restart,
// this is where the limiter learns its key and group.
func (l *Limiter[K]) waitForName(r Request[K], entry *nameEntry[K]) {
	due := false
	if j := entry.job; j != nil {
		if j.attempt == nil && entry.reservation == nil {
			l.adopt(j, l.newAttempt(r.Key, r.Revision, r.Group))
		}
		// While the Job may yet give the result that the key asks for, the key is not due.
		over := j.outcome != undecided && j.outcome != complete
		outdated := j.attempt != nil && j.attempt.revision != r.Revision
		due = (over || outdated) && l.history.holding(r.Key) == nil
	}
	l.addNameWaiter(r, entry, due)
}

// admitOrQueue admits r if no waiter comes before it, and queues it otherwise.
func (l *Limiter[K]) admitOrQueue(r Request[K], names poolNames, at place) Verdict {
	uncontended := l.freeSlots() > 0 && !l.history.shared.active() && l.queue.waiters[r.Key] == nil && l.queue.next() == nil
	if uncontended && l.queue.haveRoom(names) {
		l.queue.countTurn(r.Group, at.class)
		return l.admit(r, names[nodePool], at.ticket)
	}
	w := l.queue.ask(r.Key, names, at, l.now)
	l.dispatch()
	if !w.offered() {
		return l.refuseWaiter(w)
	}
	// Reserve before removing the waiter, so that its node stays full and is not ranked again.
	v := l.admit(r, names[nodePool], w.ticket)
	l.queue.drop(w)
	return v
}

func (l *Limiter[K]) admit(r Request[K], node string, ticket uint64) Verdict {
	l.abandon(l.reservations.unanswered[r.Key])
	res := &reservation[K]{
		attempt: l.newAttempt(r.Key, r.Revision, r.Group),
		name:    nameOf(r.Job), node: strings.Clone(node), ticket: ticket, admittedAt: l.now,
	}
	// With no UID to tell them apart, the new Job must not be taken for the last.
	if last := l.jobs.absent[jobID{jobName: res.name}]; last != nil {
		l.jobs.forget(last)
	}
	l.reservations.unanswered[r.Key] = res
	l.reserve(res)
	l.history.shared.admitted(res.attempt, res.name, l.now)
	l.interval.restart(res.attempt.serial, l.now)
	l.totals.Admissions++
	l.admitOne = false
	if past := l.history.records[r.Key]; past != nil {
		past.madeDue = false
	}
	return Verdict{Admitted: true}
}

// Cancel says that key no longer wants a scan, for now. The key leaves the queue,
// and gives back an offer or an admission that no create has followed. Its failures
// and any Job that it has created still count. It is cheap, and safe at any time.
//
// The key gets no wake for anything that has happened so far, until it calls
// Acquire again. That includes the wake at the end of a backoff: after a failure,
// call Cancel only if you want no retry, or will ask again at History's Due.
func (l *Limiter[K]) Cancel(key K) {
	l.lock()
	defer l.unlock()
	l.cancel(key)
}

func (l *Limiter[K]) cancel(key K) {
	l.queue.dropKey(key)
	l.removeNameWaiter(key)
	l.history.cancel(key)
	l.abandon(l.reservations.unanswered[key])
	l.wakes = slices.DeleteFunc(l.wakes, func(woken K) bool { return woken == key })
}

// Forget is Cancel, and also drops key's history, so that its next request is a
// first try. Use it when the target is gone. A Job that the key has created keeps
// its slot, but what becomes of it counts for no key and wakes none. Do not call
// it between a create and its Created.
func (l *Limiter[K]) Forget(key K) {
	l.lock()
	defer l.unlock()
	for _, j := range l.jobs.byKey[key] {
		j.attempt.forgotten = true
	}
	for _, r := range l.reservations.byKey[key] {
		r.attempt.forgotten = true
	}
	l.cancel(key)
	if r := l.history.records[key]; r != nil {
		l.history.forget(r)
	}
}

// dispatch offers each free slot to the best waiter that can use it, and takes
// back the offers that a lower cap, a pause or someone else's Job has left no room for.
func (l *Limiter[K]) dispatch() {
	for l.queue.offers.len > 0 && l.freeSlots() < 0 {
		l.queue.revoke(l.queue.offers.last.item)
	}
	l.updateProbe()
	for l.freeSlots() > 0 {
		w := l.nextWaiter()
		if w == nil {
			return
		}
		l.queue.offerTo(w, l.now)
		l.wakes = append(l.wakes, w.key)
	}
}
