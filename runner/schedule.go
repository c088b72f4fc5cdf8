package runner

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/limiter"
)

// schedule starts e's next Job if it needs one, can be placed and gets a slot. It
// returns when to look again if nothing changes.
func (l *loop) schedule(e *entry) time.Time {
	if e.forgotten && !e.hasBlockingJob() {
		// Only now, so that how its last Job ended does not count against the next.
		l.limiter.Forget(e.id)
		e.forgotten, e.asking = false, false
		l.restoreFailures(e)
	}
	phase := e.phase(time.Now())
	if phase == due {
		return l.takeSlot(e)
	}
	l.stopAsking(e)
	l.watchNodes(e)
	e.planned, e.place, e.queuedAt = false, nil, time.Time{}
	if phase != hasJob {
		l.stopWaitingForRoom(e)
	}
	switch phase {
	case scanned:
		l.publishState(e, e.scannedState())
		return e.resultDue()
	case putOff:
		if history := l.history(e); history.Reason != "" {
			e.ensureSetbacks().held = &history
			l.publish(e, e.failureState(history))
		} else {
			l.publish(e, State{Stage: Queued, Reason: ReasonNotBefore, Message: "the scan may not start yet", Due: e.scan.NotBefore})
		}
		return e.scan.NotBefore
	default:
		return time.Time{}
	}
}

// takeSlot plans e only if its plan is out of date or its turn has come.
func (l *loop) takeSlot(e *entry) time.Time {
	if e.queuedAt.IsZero() {
		e.queuedAt = time.Now()
	}
	var fresh *plan
	if !e.planned {
		fresh = l.plan(e)
	}
	if e.place != nil && e.place.spare && e.setbacks != nil && time.Now().Before(e.setbacks.nextTry) {
		l.publishNoRoom(e)
		return e.setbacks.nextTry
	}
	for e.place != nil {
		v := l.ask(e)
		switch {
		case !v.Admitted:
			l.noteRefusal(e, v)
			return askAgainAt(v.RetryAfter)
		case fresh != nil:
			l.create(e, fresh)
			return time.Time{}
		}
		fresh = l.plan(e)
	}
	l.stopAsking(e)
	if !e.state.isShortage() {
		e.queuedAt = time.Time{}
	}
	return time.Time{}
}

// askAgainAt rounds a long wait down, so that thousands of keys ask in a few
// bursts. Waking the process for each would cost more than the asking.
func askAgainAt(wait time.Duration) time.Time {
	const step = 20 * time.Second
	at := time.Now().Add(wait)
	if wait > 3*step {
		at = at.Add(-at.Sub(at.Truncate(step)))
	}
	return at
}

func (l *loop) ask(e *entry) limiter.Verdict {
	job := &batchv1.Job{}
	job.Namespace, job.Name, job.Spec.Template.Spec.NodeName = e.place.name.Namespace, e.place.name.Name, e.place.node
	e.asking = true
	return l.limiter.Acquire(limiter.Request[string]{
		Key: e.id, Job: job, Revision: e.revision, Group: encode(e.scan.Group), Priority: e.scan.Priority,
		Spare: e.place.spare, RoomFreed: e.place.roomFreed,
	})
}

func (l *loop) stopAsking(e *entry) {
	if e.asking {
		l.limiter.Cancel(e.id)
		e.asking = false
	}
}

// noteRefusal says why e has no slot. A key that has failed or lacks room shows that cause instead.
func (l *loop) noteRefusal(e *entry, v limiter.Verdict) {
	switch v.Reason {
	case limiter.ReasonJobExists:
		l.nameWaiters.Insert(e)
	case limiter.ReasonBackoff, limiter.ReasonParked, limiter.ReasonSharedFault:
		l.letOthersTry(e)
		if l.publishFailure(e) {
			return
		}
	case limiter.ReasonGroupFull, limiter.ReasonQuotaFull:
		l.letOthersTry(e)
	case limiter.ReasonNotSynced: // it lasts only for the instant in which Run starts
		v.Reason = limiter.ReasonFull
	default:
	}
	if !l.publishNoRoom(e) && !l.publishFailure(e) {
		l.publish(e, State{Stage: Queued, Reason: string(v.Reason), Message: v.Message, Node: e.place.node})
	}
}
