package limiter

import (
	"fmt"
	"time"

	"github.com/scanjob/scanjob/internal/text"
)

// Verdict is the answer to a Request.
type Verdict struct {
	// Admitted says that a slot is reserved: create the Job, then call Created.
	Admitted bool
	// Reason and Message say what is in the way. They are empty on admission.
	Reason  Reason
	Message string
	// RetryAfter is when to ask again if no wake has come. It is positive on
	// every refusal. A waiter that heeds it keeps its place.
	RetryAfter time.Duration
}

// Reason says why a request was refused, or why a key last failed.
type Reason string

// Refusals that put the key in the queue. It is woken when a slot is held for it.
const (
	ReasonNotSynced   Reason = "NotSynced"   // Run has not yet seen the informer sync
	ReasonPaused      Reason = "Paused"      // Config.Paused is set
	ReasonUncollected Reason = "Uncollected" // MaxUncollected results wait to be stored
	ReasonFull        Reason = "Full"        // Max is reached
	ReasonNodeFull    Reason = "NodeFull"    // MaxPerNode is reached on the Job's node
	ReasonGroupFull   Reason = "GroupFull"   // MaxPerGroup is reached in the request's group
	ReasonQuotaFull   Reason = "QuotaFull"   // as many scans use the namespace's ResourceQuota as it has been seen to allow
	ReasonTooSoon     Reason = "TooSoon"     // MinInterval has not passed since the last admission
	ReasonSharedFault Reason = "SharedFault" // this is a retry, and every scan fails, so retries go one at a time
)

// Refusals that take no place in the queue. The key is woken when the obstacle goes.
const (
	ReasonJobExists Reason = "JobExists" // a Job of that name exists, or was just created
	ReasonBackoff   Reason = "Backoff"   // the key's last try failed, and it is not yet due
	ReasonParked    Reason = "Parked"    // the key has failed too often, and is not yet due
)

// Refusals that time does not cure. No wake follows.
const (
	ReasonInvalidRequest Reason = "InvalidRequest" // the request has no Job, or one with no name
	ReasonOutOfScope     Reason = "OutOfScope"     // the Job would be outside Config.Selector or Config.Namespaces
	ReasonStopped        Reason = "Stopped"        // Run has returned
)

// Causes in a History, where no report has given a better one.
const (
	ReasonCreateRefused Reason = "CreateRefused" // the API server refused the Job
	ReasonCreateNotSent Reason = "CreateNotSent" // the client could not reach the API server
	ReasonJobNotSeen    Reason = "JobNotSeen"    // the handler did not show the Job within ReservationTimeout
	ReasonJobFailed     Reason = "JobFailed"     // the Job failed
	ReasonJobDeleted    Reason = "JobDeleted"    // the key's Jobs keep being deleted before they give a result
	ReasonResultLost    Reason = "ResultLost"    // the Job was deleted with its result unread
)

// unqueuedRetry is the RetryAfter of a key that has no place to keep and no time to wait for.
const unqueuedRetry = time.Minute

func refuse(reason Reason, message string) Verdict {
	return Verdict{Reason: reason, Message: text.Line(message, text.MaxMessage), RetryAfter: unqueuedRetry}
}

// refuseWaiter names the first thing between w and a slot.
func (l *Limiter[K]) refuseWaiter(w *waiter[K]) Verdict {
	v := Verdict{RetryAfter: w.retryAfter(&l.cfg)}
	var quota *quotaCap[K]
	for _, p := range w.pools[podQuotaPool:] {
		if !l.queue.hasRoom(p) {
			quota = l.quotas[p.poolID]
		}
	}
	switch {
	case l.state != running:
		v.Reason, v.Message = ReasonNotSynced, "existing Jobs are not yet counted; admission starts once Run has seen the informer sync"
	case l.cfg.Paused:
		v.Reason, v.Message = ReasonPaused, "scanning is paused; unset paused in the limiter's config to go on"
	case l.tooManyUncollected() && (!l.slots.admitOne || len(l.queue.offers) > 0):
		v.Reason, v.Message = ReasonUncollected, fmt.Sprintf(
			"%d results wait to be stored, and maxUncollected is %d; scans go on when some are stored or time out",
			len(l.budgets[uncollectedBudget]), l.cfg.MaxUncollected)
	case l.shared.active() && w.class.tier() == retries && w != l.chosenWaiter():
		v.Reason, v.Message = ReasonSharedFault, l.shared.describe()
	case quota != nil:
		v.Reason, v.Message = ReasonQuotaFull, text.Line(fmt.Sprintf(
			"a quota in namespace %q has no room until another scan has left: %s", quota.pool.name, quota.words), text.MaxMessage)
	case l.slots.used()+len(l.queue.offers) >= l.cfg.Max:
		v.Reason, v.Message = ReasonFull, fmt.Sprintf("no slot is free: %d running and %d about to start (max is %d)",
			l.slots.running, l.slots.reserved+len(l.queue.offers), l.cfg.Max)
	case !l.queue.hasRoom(w.pools[nodePool]):
		v.Reason, v.Message = ReasonNodeFull, fmt.Sprintf("node %q has no free slot (maxPerNode is %d)", w.pools[nodePool].name, l.cfg.MaxPerNode)
	case !l.queue.hasRoom(w.pools[groupPool]):
		v.Reason, v.Message = ReasonGroupFull, text.Line(fmt.Sprintf("group %q has no free slot (maxPerGroup is %d)", w.pools[groupPool].name, l.cfg.MaxPerGroup), text.MaxMessage)
	default:
		v.Reason, v.Message = ReasonTooSoon, "scans start one at a time (minInterval is "+l.cfg.MinInterval.Duration.String()+")"
	}
	return v
}

func (entry *nameEntry[K]) refusal() Verdict {
	var state string
	switch j := entry.job; {
	case j == nil:
		state = "is being created"
	case j.presence == deleting:
		state = "is being deleted"
	case j.report == toCollect:
		state = "exists, and its result waits to be stored"
	case j.phase == ended:
		state = "exists and has finished; a new scan can start once it is deleted"
	default:
		state = "exists and has not finished"
	}
	return refuse(ReasonJobExists, "Job "+entry.name.String()+" "+state)
}

// refuseUntilRetry is for a key whose last Job failed for lack of room.
func (l *Limiter[K]) refuseUntilRetry(lacked *lack) Verdict {
	v := refuse(ReasonBackoff, "backing off until "+lacked.retryAt.UTC().Format(time.RFC3339)+"; the last try found no room")
	v.RetryAfter = lacked.retryAt.Sub(l.now)
	return v
}

// refuseHeld is for a key that is backing off or parked.
func (l *Limiter[K]) refuseHeld(r *record[K]) Verdict {
	due := r.due.UTC().Format(time.RFC3339)
	reason, message := ReasonBackoff, "backing off until "+due
	if r.hold == parked {
		reason, message = ReasonParked, fmt.Sprintf("gave up at failure %d, until %s or a new revision", r.failures, due)
	}
	message += fmt.Sprintf("; the last try ended in %s: %s", r.reason, r.message)
	wait := r.due.Sub(l.now)
	if f := &l.shared; f.active() {
		// A probe or a cure may make the key due early.
		message, wait = message+"; "+f.describe(), min(wait, maxProbeGap)
	}
	v := refuse(reason, message)
	v.RetryAfter = wait
	return v
}
