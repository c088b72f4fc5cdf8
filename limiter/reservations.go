package limiter

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A reservation holds a slot from admission until the handler shows the Job.
type reservation[K comparable] struct {
	attempt    *attempt[K]
	name       jobName
	node       string
	ticket     uint64
	admittedAt time.Time
	entry      *nameEntry[K] // nil once it holds nothing

	answered  bool    // Created has been called
	job       *job[K] // what was created, if its UID is known
	createErr string  // the error of a create that may have worked
	// mayHaveWorked says that the create returned no UID, and did not say AlreadyExists.
	mayHaveWorked bool
	// presumed is the Job that the handler showed before Created was called.
	presumed *job[K]
	// sawEarlier says that the handler has shown a Job of this name that is older than the admission.
	sawEarlier bool

	age link[*reservation[K]]
}

func (r *reservation[K]) poolNames() poolNames { return poolNames{r.node, r.attempt.group} }

// isNewerThan reports whether j's creationTimestamp is before r's admission.
func (r *reservation[K]) isNewerThan(j *job[K]) bool {
	return j.created != 0 && j.created < r.admittedAt.Unix()
}

type reservations[K comparable] struct {
	// unanswered has each admission that awaits its call to Created or Cancel.
	unanswered map[K]*reservation[K]
	holding    expiryList[*reservation[K]]
	byKey      multiMap[K, *reservation[K]] // those in holding
	// lapsed has the unanswered ones that hold nothing, because their Job has been
	// seen or their time is up. A late Created still counts.
	lapsed expiryList[*reservation[K]]
	// lastCreate is when a create last worked, for any key.
	lastCreate time.Time
}

// Created takes the result of the create that followed an admission of key.
// Call it after every one, with what the client returned.
//
// If the Job was created, or may have been (a timeout, a server error, a broken
// connection, AlreadyExists), the slot stays reserved until the handler shows
// the Job, or ReservationTimeout passes. If the API server or a webhook refused it,
// or it was never sent (a dial, DNS or certificate error), the slot is freed and the
// key backs off. Either way the key is woken when it should try again, so the host
// need not retry the error. An outage of the API server or of a webhook parks no key.
//
// Wrap err with %w or not at all: an error of unknown type holds the slot.
//
// Without an admission, or a second time, it does nothing.
func (l *Limiter[K]) Created(key K, job *batchv1.Job, err error) {
	l.lock()
	defer l.unlock()
	r := l.reservations.unanswered[key]
	if r == nil {
		return
	}
	delete(l.reservations.unanswered, key)
	r.answered = true

	if f, definite := definiteFailure(err); definite {
		l.disown(r)
		l.release(r)
		if f.reason == ReasonCreateNotSent {
			l.interval.undo(r.attempt.serial)
			l.history.shared.notSent(r.attempt)
		}
		l.countFailure(r.attempt, f, l.now)
		return
	}
	if err != nil {
		r.createErr, r.mayHaveWorked = brief(err.Error()), !apierrors.IsAlreadyExists(err)
		l.awaitAnyJob(r)
		return
	}
	l.reservations.lastCreate = l.now
	if job == nil || job.Name == "" || job.UID == "" {
		r.mayHaveWorked = true
		l.awaitAnyJob(r)
		return
	}
	l.awaitJob(r, job)
}

// awaitJob keeps r's slot until the handler shows obj itself.
func (l *Limiter[K]) awaitJob(r *reservation[K], obj *batchv1.Job) {
	if !l.scope.has(obj) {
		l.totals.OutOfScope++
	}
	j := l.expectJob(obj)
	if f := &l.history.shared; f.probe == r.attempt {
		f.probeName = j.jobName
	}
	if r.presumed != j {
		l.disown(r)
	}
	l.adopt(j, r.attempt)
	if j.presence != unseen {
		l.release(r)
	} else {
		if r.name != j.jobName { // the client or a webhook has filled it in
			l.release(r)
			r.name = j.jobName
		}
		r.job = j
		l.jobs.markAbsent(j, unseen, l.now) // so that it is remembered for as long as r
		if j.node != "" {
			r.node = j.node
		}
		l.reserve(r)
	}
	l.jobChanged(j)
}

// awaitAnyJob keeps r's slot until the handler shows a Job of its name.
func (l *Limiter[K]) awaitAnyJob(r *reservation[K]) {
	switch entry := l.names[r.name]; {
	case entry != nil && entry.job != nil:
		if l.adopt(entry.job, r.attempt); r.stillExpects(entry.job) {
			l.reserve(r)
		} else {
			l.release(r)
			l.recount(entry)
		}
	case r.presumed != nil: // it has come and gone
		l.release(r)
	default:
		l.reserve(r)
	}
}

// claimReservation lets a Job that has just appeared take over its name's reservation.
func (l *Limiter[K]) claimReservation(entry *nameEntry[K]) {
	r, j := entry.reservation, entry.job
	if r == nil || !r.isFor(j) {
		return
	}
	if l.adopt(j, r.attempt); !r.stillExpects(j) {
		r.presumed = j
		l.release(r)
	}
}

// stillExpects reports whether r must keep its slot though j has been shown, and
// notes it if so. That is when the create returned no UID, and j is older than the
// admission. Either a lagging informer shows an earlier Job and the new one is yet
// to come, or the API server's clock is behind. Keeping the slot is safe in both cases.
func (r *reservation[K]) stillExpects(j *job[K]) bool {
	earlier := r.mayHaveWorked && r.isNewerThan(j)
	r.sawEarlier = r.sawEarlier || earlier
	return earlier
}

func (r *reservation[K]) isFor(j *job[K]) bool {
	switch {
	case r.job != nil:
		return r.job == j
	case r.answered:
		return true
	}
	// The create is still under way, and a lagging informer may be showing an
	// earlier Job of this name. If it may be, wait for Created to say.
	return j.phase == active && !r.isNewerThan(j) && (j.attempt == nil || j.attempt == r.attempt)
}

// disown detaches the Job that was presumed to come from this create, and did not.
func (l *Limiter[K]) disown(r *reservation[K]) {
	if r.presumed != nil && r.presumed.attempt == r.attempt {
		l.jobs.setAttempt(r.presumed, nil)
		r.attempt.failed, r.attempt.counted = false, false
		l.jobChanged(r.presumed)
	}
	r.presumed = nil
}

// reserve makes r take a slot, for a full ReservationTimeout from now.
func (l *Limiter[K]) reserve(r *reservation[K]) {
	entry := r.entry
	if entry == nil {
		entry = l.entryFor(r.name)
	}
	displaced := entry.reservation
	entry.reservation, r.entry, r.name = r, entry, entry.name
	if displaced != nil && displaced != r { // only a late Created finds another there
		displaced.entry = nil
		l.release(displaced)
	}
	l.reservations.byKey.add(r.attempt.key, r)
	l.reservations.holding.touch(&r.age, r, l.now)
	l.recount(entry)
}

// release frees r's slot, if it has one.
func (l *Limiter[K]) release(r *reservation[K]) {
	l.reservations.byKey.remove(r.attempt.key, r)
	if r.answered {
		r.age.unlink()
	} else {
		l.reservations.lapsed.touch(&r.age, r, l.now)
	}
	if r.job != nil && r.job.presence == unseen {
		l.finished.setBudget(r.job, noBudget)
	}
	if entry := r.entry; entry != nil {
		entry.reservation, r.entry = nil, nil
		l.recount(entry)
	}
}

// abandon undoes an admission that no create has followed. r may be nil.
func (l *Limiter[K]) abandon(r *reservation[K]) {
	if r != nil {
		delete(l.reservations.unanswered, r.attempt.key)
		r.answered = true
		l.release(r)
		l.history.shared.notSent(r.attempt)
	}
}

func (l *Limiter[K]) reservationDeadline() deadline {
	if l.confirmedAbsence {
		return deadline{}
	}
	return l.reservations.holding.deadline(l.cfg.ReservationTimeout.Duration)
}

func (l *Limiter[K]) giveUp(r *reservation[K]) {
	since := r.age.since
	l.totals.ExpiredReservations++
	l.release(r)
	if r.answered && !r.sawEarlier {
		l.neverSeen(r, since)
	}
}

func (l *Limiter[K]) expireReservations() {
	for l.reservationDeadline().reached(l.now) {
		l.giveUp(l.reservations.holding.first.item)
	}
	for l.reservations.lapsed.deadline(retention(&l.cfg)).reached(l.now) {
		l.abandon(l.reservations.lapsed.first.item)
	}
}

// neverSeen counts a create whose Job did not appear. The backoff runs from the
// create, since the key has been waiting from then. An error counts against the
// target only if another create has worked since.
func (l *Limiter[K]) neverSeen(r *reservation[K], createdAt time.Time) {
	advice := "check that the informer watches its namespace and labels"
	if r.createErr != "" {
		advice = "the create returned: " + r.createErr
	}
	f := failure{reason: ReasonJobNotSeen, message: brief(fmt.Sprintf("the informer did not show Job %s within %s; %s",
		r.name, l.cfg.ReservationTimeout.Duration, advice))}
	f.external = r.mayHaveWorked && l.reservations.lastCreate.Before(createdAt)
	if j := r.job; j != nil {
		if r.attempt.failed || j.outcome == success {
			return
		}
		j.outcome = max(j.outcome, inferredFailure)
	}
	l.countFailure(r.attempt, f, createdAt)
}
