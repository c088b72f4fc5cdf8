package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/scanjob/scanjob/limiter"
)

// expected is a Job that is being created, or has been and is not yet in the cache.
type expected struct {
	identity
	scan      *Scan
	place     place
	forgotten bool // Forget has been called since
	// stopPrepare is set while the Prepare hook runs.
	stopPrepare context.CancelCauseFunc
}

func (x *expected) wantedBy(e *entry) bool {
	return !x.forgotten && e.wants(x.revision) && !e.scanned(time.Now())
}

// defaultReservationTimeout is that of limiter.Config.
const defaultReservationTimeout = 2 * time.Minute

var errUnwanted = errors.New("the scan has been forgotten, changed or given a result")

// nameTakenError says that someone else's Job has the name.
type nameTakenError struct{ *apierrors.StatusError }

// create prepares and creates the Job for which e has just been admitted.
func (l *loop) create(e *entry, job *batchv1.Job) {
	x, memory := &expected{identity: identityOfScan(e.scan), scan: e.scan, place: *e.place}, maps.Clone(e.memory)
	e.creating, e.expected, e.asking = true, x, false
	e.planned = false
	l.watchNodes(e)
	if !l.publishFailure(e) {
		l.publish(e, State{Stage: Queued, Reason: ReasonAdmitted, Message: fmt.Sprintf("Job %s is being created", x.place.name), Node: x.place.node})
	}
	ctx, cancel := context.WithCancelCause(l.ctx)
	if l.hooks.Prepare != nil {
		x.stopPrepare = cancel
	}

	var created *batchv1.Job
	sent := false
	l.async(e, func() error {
		defer cancel(nil)
		x.stamp(job, l.cfg.Name)
		err := l.prepare(ctx, x.scan, job)
		l.locked(func() {
			x.stopPrepare = nil
			// Asking again renews the reservation, and is refused if that has run out and the slot is taken.
			sent = err == nil && x.wantedBy(e) && (l.hooks.Prepare == nil || l.ask(e, x.identity, x.place).Admitted)
		})
		if !sent {
			return err
		}
		x.stamp(job, l.cfg.Name) // again, in case Prepare replaced the labels
		applyMemory(&job.Spec.Template.Spec, memory)
		created, err = l.send(job)
		return err
	}, func(err error) {
		e.creating = false
		switch {
		case sent && errors.As(err, new(nameTakenError)) && x.scan.Job == nil && !e.nameTaken:
			e.expected, e.nameTaken = nil, true // no failure: it is planned again, with another name
			l.limiter.Cancel(e.id)
		case sent:
			l.limiter.Created(e.id, created, err)
			if err != nil && x.wantedBy(e) {
				l.noteCreateError(e, x, err)
			}
		case err != nil && x.wantedBy(e) && !errors.Is(context.Cause(ctx), errUnwanted):
			e.expected = nil
			// As a refusal, which frees the slot and counts as a failure.
			l.limiter.Created(e.id, nil, apierrors.NewBadRequest(err.Error()))
			e.failure = &failure{State{Reason: ReasonPrepareFailed, Message: err.Error(), Node: x.place.node}, limiter.ReasonCreateRefused}
		default:
			e.expected = nil
			l.limiter.Cancel(e.id)
		}
	})
}

// holdSlotForPrepare renews e's reservation while Prepare runs, and returns when to
// do so again. It stops a Prepare whose Job would not be created.
func (l *loop) holdSlotForPrepare(e *entry) time.Time {
	x := e.expected
	switch {
	case x == nil || x.stopPrepare == nil:
		return time.Time{}
	case !x.wantedBy(e):
		x.stopPrepare(errUnwanted)
		return time.Time{}
	}
	l.ask(e, x.identity, x.place)
	return time.Now().Add(cmp.Or(l.limits.ReservationTimeout.Duration, defaultReservationTimeout) / 3)
}

// noteCreateError shows an error at once. The limiter has none on record for a
// create that may have worked, until it has waited for the Job.
func (l *loop) noteCreateError(e *entry, x *expected, err error) {
	if e.expected == nil { // the Job has appeared
		return
	}
	e.failure = nil
	if !l.publishFailure(e) {
		message := fmt.Sprintf("waiting to see whether Job %s was created: %v", x.place.name, err)
		l.publish(e, State{Stage: Queued, Reason: ReasonAdmitted, Message: message, Node: x.place.node})
	}
}

func (l *loop) prepare(ctx context.Context, scan *Scan, job *batchv1.Job) error {
	if l.hooks.Prepare == nil {
		return nil
	}
	name := nameOf(job)
	err := callHook(ctx, "Prepare", callTimeout, func(ctx context.Context) error { return l.hooks.Prepare(ctx, scan.clone(), job) })
	if err == nil && nameOf(job) != name {
		err = fmt.Errorf("the Prepare hook renamed Job %s to %s; to choose a name, submit a Job of your own", name, nameOf(job))
	}
	return err
}

// send creates job. If its name is taken by a Job that the runner does not count,
// the error is a refusal: the limiter would otherwise hold a slot for that Job to appear.
func (l *loop) send(job *batchv1.Job) (*batchv1.Job, error) {
	ctx, cancel := context.WithTimeout(l.ctx, callTimeout)
	defer cancel()
	jobs := l.client.BatchV1().Jobs(job.Namespace)
	created, err := jobs.Create(ctx, job, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return created, err
	}
	// A list, since the runner needs no right to get.
	list, listErr := jobs.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, job.Name).String()})
	if listErr == nil && slices.ContainsFunc(list.Items, func(other batchv1.Job) bool { return other.Name == job.Name && !l.Owns(&other) && !l.shares(&other) }) {
		err = nameTakenError{apierrors.NewForbidden(batchv1.Resource("jobs"), job.Name,
			errors.New("a Job of that name exists and is not this runner's; delete it, or name the scan's Job otherwise"))}
	}
	return nil, err
}
