package limiter

import (
	batchv1 "k8s.io/api/batch/v1"
)

// Request asks for a slot for one Job.
type Request[K comparable] struct {
	// Key is what the limiter wakes, and what it keeps failures under. Use one
	// for each Job: an object that fans out over nodes uses {object, node}.
	Key K
	// Job is the one to be created. Its namespace, name and pin are enough. The
	// name must be the same on each try, so generateName will not do. If it leaves out
	// its labels and then proves not to match Config.Selector, it is counted all the same.
	Job *batchv1.Job
	// Revision identifies what is scanned, and how. A new one clears the key's failures.
	Revision string
	// Priority orders first tries, and retries after them, highest first.
	Priority int
	// Group is a tenant, a registry or the like. Among waiters of one priority,
	// groups take turns, and each serves its own by age. Requests with no group
	// take turns as one. Config.MaxPerGroup caps each named group.
	Group string
	// Spare says that the scan probably has no room, as when its node was just found full.
	// It gets a slot that no other waiter can use, or else one admission in five at most.
	// A request for the node where its key's last Job lacked room is spare even without it.
	Spare bool
	// RoomFreed says that the scan has waited for room, which its node now probably has.
	// It is then not spare, and goes before the other waiters of its priority and group.
	RoomFreed bool
}

// Acquire reserves a slot for r, or says what is in the way. It never waits.
//
// After an admission, create the Job and call Created, or else call Cancel.
// Until then, asking again gives the same slot. After a refusal, ask again when
// the key is woken or after RetryAfter, whichever is sooner.
//
// If a Job of that name is from before a restart, the refusal ties it to the key, as Adopt does.
func (l *Limiter[K]) Acquire(r Request[K]) Verdict {
	if r.Job == nil || r.Job.Name == "" {
		return refuse(ReasonInvalidRequest, "the request needs a Job with a name; generateName cannot be reserved")
	}
	mismatch, where := l.scope.mismatch(r.Job), nodeAndGroup{pinOf(r.Job), r.Group}

	l.lock()
	defer l.unlock()
	switch {
	case l.state == stopped:
		return refuse(ReasonStopped, "the limiter has stopped: Run has returned")
	case mismatch != "":
		l.totals.OutOfScope++
		l.dequeue(r.Key)
		return refuse(ReasonOutOfScope, mismatch)
	}
	v := l.acquire(r, where)
	l.wakes = without(l.wakes, r.Key) // the verdict is newer
	return v
}

func (l *Limiter[K]) acquire(r Request[K], where nodeAndGroup) Verdict {
	name, past := nameOf(r.Job), l.noteRequest(r)
	l.updateProbe()
	if past.isHeld() && past == l.shared.chosen { // a probe need not wait until it is due
		l.setDue(past)
	}
	at := l.placeFor(r, where, past)
	if held := l.unanswered[r.Key]; held != nil && held.entry != nil {
		switch {
		case held.name == name && held.entry.job != nil: // Created will say whose Job that is
		case held.name == name && held.nodeAndGroup() == where:
			if held.revision != r.Revision {
				held.revision, held.before = r.Revision, nil
			}
			held.admittedAt = l.now
			l.reserve(held)
			return Verdict{Admitted: true}
		default: // the plan has changed, and the key keeps its age in the queue
			at.ticket = held.ticket
			l.abandon(held)
		}
	}
	if entry := l.names[name]; entry != nil {
		l.dequeue(r.Key)
		l.waitForName(r, entry)
		return entry.refusal()
	}
	l.removeNameWaiter(r.Key)
	if past.isHeld() {
		l.dequeue(r.Key)
		return l.refuseHeld(past)
	}
	// A host that speaks of room sets its own pace. Any other would repeat a kubelet's refusal at once.
	if !r.Spare && !r.RoomFreed && past.lackedRoomOn(where[nodePool]) && l.now.Before(past.lacked.retryAt) {
		l.dequeue(r.Key)
		l.wakeAt(past, past.lacked.retryAt)
		return l.refuseUntilRetry(past.lacked)
	}
	w := l.enqueue(r.Key, at)
	l.noteCandidate(past)
	l.dispatch()
	if !w.offered {
		return l.refuseWaiter(w)
	}
	// Reserve before removing the waiter, so that its node stays full and is not ranked again.
	l.admit(r, w)
	l.dequeue(r.Key)
	return Verdict{Admitted: true}
}

// placeFor says where r waits. past is its key's record, or nil.
func (l *Limiter[K]) placeFor(r Request[K], where nodeAndGroup, past *record[K]) place {
	at := place{names: where.in(r.Job.Namespace), class: firstTry, priority: r.Priority, ticket: l.nextSerial()}
	spare, retried, goesFirst := r.Spare || past.lackedRoomOn(where[nodePool]), false, r.RoomFreed
	if past != nil {
		at.overdueAt, retried = past.overdueAt, past.setbacks > 0 && !past.madeDue
		if past.lacked != nil && past.lacked.shortage == overQuota {
			at.ticket = past.lacked.ticket
			goesFirst = goesFirst || spare // its turn among the spare scans had come
		}
	}
	if goesFirst {
		spare, at.ticket = false, 0
	}
	retried = retried && (!spare || l.shared.active()) // a shared fault holds spare retries too
	switch {
	case retried && l.now.Before(at.overdueAt):
		at.class = retry
	case retried:
		at.class = overdueRetry
	case spare && where[nodePool] != "":
		at.class = pinnedSpare
	case spare:
		at.class, at.overdueAt = unpinnedSpare, l.now.Add(overdueAfter)
	}
	return at
}

func (l *Limiter[K]) admit(r Request[K], w *waiter[K]) {
	l.abandon(l.unanswered[r.Key])
	res := &reservation[K]{attempt: l.newAttempt(r), name: nameOf(r.Job), node: w.pools[nodePool].name, admittedAt: l.now}
	res.ticket = w.ticket
	// With no UID to tell them apart, the new Job must not be taken for the last.
	if last := l.jobs.absent[jobID{jobName: res.name}]; last != nil {
		l.forgetJob(last)
	}
	l.unanswered[r.Key] = res
	l.reserve(res)
	if past := l.records[r.Key]; past != nil {
		past.madeDue, past.justWoken, past.lacked = false, false, nil
		if f := &l.shared; f.chosen == past {
			f.chosen, f.probe, f.probeName, f.lastStart, f.probes = nil, res.attempt, res.name, l.now, f.probes+1
		}
	}
	s := &l.slots
	s.lastAdmission, s.previousAdmission, s.lastAttempt, s.admitOne = l.now, s.lastAdmission, res.serial, false
	l.totals.Admissions++
}

// Adopt says that r.Job exists and is r.Key's, at r's revision and in its group. Without
// it, a Job from before a restart holds a slot, but its failure or giving way counts for no
// key and wakes none. Adopt asks for no slot, and the key is not woken merely because the
// Job has gone. It may be called before or after the handler shows the Job.
func (l *Limiter[K]) Adopt(r Request[K]) {
	sameScan := func(a *attempt[K]) bool { return a.key == r.Key && a.revision == r.Revision && !a.forgotten }
	l.withJob(r.Job, func(obj *batchv1.Job) {
		j, a := l.expectJob(obj), l.newAttempt(r)
		a.adopted = true
		if held := l.reservationOf(r.Key); held != nil && held.name == j.jobName && held.job == nil && sameScan(held.attempt) {
			a = held.attempt
		}
		if j.attempt != nil && !sameScan(j.attempt) && !j.attempt.failed && j.presence != gone { // it was tied by its name alone
			l.setAttempt(j, nil)
		}
		l.tie(j, a)
		l.jobChanged(j)
	})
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
	l.dequeue(key)
	l.removeNameWaiter(key)
	if r := l.records[key]; r != nil {
		r.wake, r.justWoken = false, false
		l.shared.withdraw(r)
		l.schedule(r)
	}
	l.abandon(l.unanswered[key])
	l.wakes = without(l.wakes, key)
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
	for r := range l.reservations {
		r.forgotten = r.forgotten || r.key == key
	}
	l.cancel(key)
	l.dropRecord(l.records[key])
}
