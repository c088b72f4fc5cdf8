package limiter

import (
	"cmp"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A reservation holds a slot from admission until the handler shows the Job.
type reservation[K comparable] struct {
	*attempt[K]
	timing[K]
	name       jobName
	node       string
	admittedAt time.Time
	// entry is nil once it holds nothing. It is still kept for a while if it is
	// unanswered, since a late Created counts. since is when either state began.
	entry *nameEntry[K]
	since time.Time

	answered  bool    // Created has been called
	job       *job[K] // what was created, if its UID is known
	createErr string  // the error of a create that may have worked
	// mayHaveWorked says that the create returned no UID, and did not say AlreadyExists.
	mayHaveWorked bool
	// othersWorked says that another create worked within ReservationTimeout of this one.
	othersWorked bool
	// presumed is the Job that the handler showed before Created was called.
	presumed *job[K]
	// sawEarlier says that the handler has shown a Job of this name that is older than the admission.
	sawEarlier bool
	// sawLater says that it has shown one that is newer than job, which must then have come and gone.
	sawLater bool
}

func (r *reservation[K]) nodeAndGroup() nodeAndGroup { return nodeAndGroup{r.node, r.group} }

// looksShown reports whether the host may take another Job for r's, and so never ask the API server for it.
func (r *reservation[K]) looksShown() bool { return r.sawEarlier || r.sawLater }

// isNewerThan reports whether j's creationTimestamp is before r's admission.
func (r *reservation[K]) isNewerThan(j *job[K]) bool {
	return j.created != 0 && j.created < r.admittedAt.Unix()
}

// mayYetComeAfter reports whether r must keep its slot though j has been shown. That is
// when the create returned no UID, and j is older than the admission. Either a lagging
// informer shows an earlier Job and the new one is yet to come, or the API server's clock
// is behind. Keeping the slot is safe in both cases. Creation times are whole seconds, so
// an earlier Job from the second of the admission, or within that clock's lead, is missed.
func (r *reservation[K]) mayYetComeAfter(j *job[K]) bool { return r.mayHaveWorked && r.isNewerThan(j) }

// Created takes the result of the create that followed an admission of key.
// Call it after every one, with what the client returned.
//
// If the Job was created, or may have been (a timeout, a server error, a broken
// connection, AlreadyExists), the slot stays reserved until the handler shows
// the Job, or ReservationTimeout passes. If the API server or a webhook refused it,
// or it was never sent (a dial, DNS or certificate error), the slot is freed and the
// key backs off. If a quota refused it while other scans use that quota, the key keeps its
// place instead. In each case the key is woken when it should try again, so the host
// need not retry the error. An outage, a rate limit, a conflict or a 401 parks no key.
//
// Wrap err with %w or not at all: an error of unknown type holds the slot.
//
// Without an admission, or a second time, it does nothing.
func (l *Limiter[K]) Created(key K, job *batchv1.Job, err error) {
	l.lock()
	defer l.unlock()
	r := l.unanswered[key]
	if r == nil {
		return
	}
	if f, definite := definiteFailure(err); definite {
		l.createFailed(r, f, err)
		return
	}
	for other := range l.reservations {
		if err == nil && other.answered && l.now.Sub(other.since) < l.cfg.ReservationTimeout.Duration {
			other.othersWorked = true
		}
	}
	delete(l.unanswered, key)
	r.answered = true
	if err == nil && job != nil && job.Name != "" && job.UID != "" {
		l.awaitJob(r, job)
		return
	}
	r.mayHaveWorked, r.othersWorked = !apierrors.IsAlreadyExists(err), err == nil
	if err != nil {
		r.createErr = brief(err.Error())
	}
	l.awaitAnyJob(r)
}

func (l *Limiter[K]) createFailed(r *reservation[K], f failure, err error) {
	l.disown(r)
	l.closeAdmission(r)
	if f.reason == ReasonCreateNotSent {
		l.shared.notSent(r.attempt)
		if s := &l.slots; s.lastAttempt == r.serial {
			s.lastAdmission = s.previousAdmission
		}
	}
	short := noShortage
	if refusedByQuota(err) {
		short = l.learnQuota(jobQuotaPool, r.name, err.Error())
	}
	if short == noShortage {
		l.countFailure(r.attempt, f, l.now)
	} else {
		l.countShortage(r.attempt, short, r.node, false)
	}
}

// Reserved reports whether a slot is held for a Job of key that the handler has not
// shown. After Created with an error, it says whether the create may have worked.
func (l *Limiter[K]) Reserved(key K) bool {
	l.lock()
	defer l.unlock()
	return l.reservationOf(key) != nil
}

// NotFound says that the API server does not have the Job that was created for key, or
// may have been. That ends its reservation as ReservationTimeout would. Before Created,
// or once the handler has shown the Job, it does nothing.
func (l *Limiter[K]) NotFound(key K) {
	l.lock()
	defer l.unlock()
	for r := range l.reservations {
		if r.key == key && r.answered {
			l.giveUp(r)
		}
	}
}

// reservationOf returns the newest reservation that holds a slot for key, or nil.
func (l *Limiter[K]) reservationOf(key K) (newest *reservation[K]) {
	for r := range l.reservations {
		if r.key == key && (newest == nil || r.serial > newest.serial) {
			newest = r
		}
	}
	return newest
}

// awaitJob keeps r's slot until the handler shows obj itself.
func (l *Limiter[K]) awaitJob(r *reservation[K], obj *batchv1.Job) {
	if !l.scope.has(obj) {
		l.totals.OutOfScope++
	}
	j := l.expectJob(obj)
	j.created = cmp.Or(j.created, createdAt(obj))
	if f := &l.shared; f.probe == r.attempt {
		f.probeName = j.jobName
	}
	if r.presumed != j {
		l.disown(r)
	}
	l.tie(j, r.attempt)
	if j.presence != unseen {
		l.release(r)
	} else {
		if r.name != j.jobName { // the client or a webhook has filled it in
			l.release(r)
			r.name = j.jobName
		}
		r.job, r.node = j, cmp.Or(j.node, r.node)
		l.reserve(r)
	}
	l.jobChanged(j)
}

// awaitAnyJob keeps r's slot until the handler shows a Job of its name.
func (l *Limiter[K]) awaitAnyJob(r *reservation[K]) {
	switch entry := l.names[r.name]; {
	case entry != nil && entry.job != nil:
		l.tie(entry.job, r.attempt)
		if r.mayYetComeAfter(entry.job) {
			r.sawEarlier = true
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
	switch {
	case r == nil:
		return
	case !r.isFor(j):
		r.sawLater = r.sawLater || r.job != nil && j.created > r.job.created
	case r.mayYetComeAfter(j):
		l.tie(j, r.attempt)
		r.sawEarlier = true
	default:
		l.tie(j, r.attempt)
		r.presumed = j
		l.release(r)
		return
	}
	if l.confirmedAbsence && r.looksShown() {
		l.reserve(r) // its time begins now
	}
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
		l.setAttempt(r.presumed, nil)
		r.failed, r.counted = false, false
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
	l.reservations.Insert(r)
	r.since = l.now
	l.schedule(r)
	l.recount(entry)
}

// release frees r's slot, if it has one.
func (l *Limiter[K]) release(r *reservation[K]) {
	entry := r.entry
	r.entry, r.since = nil, l.now
	delete(l.reservations, r)
	l.schedule(r)
	if r.job != nil && r.job.presence == unseen {
		l.setBudget(r.job, noBudget)
	}
	if entry != nil {
		entry.reservation = nil
		l.recount(entry)
	}
}

// closeAdmission ends an admission that no Job has come of.
func (l *Limiter[K]) closeAdmission(r *reservation[K]) {
	delete(l.unanswered, r.key)
	r.answered = true
	l.release(r)
}

// abandon undoes an admission that no create has followed. r may be nil.
func (l *Limiter[K]) abandon(r *reservation[K]) {
	if r != nil {
		l.closeAdmission(r)
		l.shared.notSent(r.attempt)
	}
}

func (r *reservation[K]) Deadline(l *Limiter[K]) time.Time {
	switch {
	case l.confirmedAbsence && !r.looksShown():
	case r.entry != nil:
		return r.since.Add(l.cfg.ReservationTimeout.Duration)
	case !r.answered:
		return r.since.Add(retention(&l.cfg))
	}
	return time.Time{}
}

func (r *reservation[K]) Expire(l *Limiter[K]) {
	if r.entry != nil {
		l.giveUp(r)
	} else {
		l.abandon(r)
	}
}

// giveUp frees the slot of a Job that did not appear, and counts its create as failed. The
// backoff runs from the create, since the key has been waiting from then. An error counts
// against the target only if another create worked at about that time.
func (l *Limiter[K]) giveUp(r *reservation[K]) {
	from, waited := r.since, min(l.now.Sub(r.since), l.cfg.ReservationTimeout.Duration)
	if l.confirmedAbsence { // after a long outage the failure would be forgotten at once
		from = l.now.Add(-waited)
	}
	l.totals.ExpiredReservations++
	l.release(r)
	if !r.answered || r.sawEarlier || r.failed || r.job != nil && r.job.outcome == success {
		return
	}
	if r.job != nil {
		r.job.outcome = max(r.job.outcome, inferredFailure)
	}
	advice := "check that the informer watches its namespace and labels, and that nothing deletes it"
	if r.createErr != "" {
		advice = "the create returned: " + r.createErr
	}
	message := fmt.Sprintf("the informer did not show Job %s within %s; %s", r.name, waited.Round(time.Millisecond), advice)
	l.countFailure(r.attempt, failure{reason: ReasonJobNotSeen, message: brief(message), external: r.mayHaveWorked && !r.othersWorked}, from)
}
