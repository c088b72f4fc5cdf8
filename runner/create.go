package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/quota"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

var errUnwanted = errors.New("the scan has been forgotten, changed, put off or given a result")

// A stepError is the failure of one of the runner's own steps, with its reason in a [State].
type stepError struct {
	reason string
	error
}

func (e *stepError) Unwrap() error { return e.error }

// errNameTaken says that a Job which the runner does not count has the name.
var errNameTaken = errors.New("a Job of that name exists and is not this runner's; delete it, or name the scan's Job otherwise")

// create finishes and creates the Job for which e has just been admitted.
func (l *loop) create(e *entry, p *plan) {
	ctx, stop := context.WithCancelCause(l.ctx)
	j := &job{
		identity: identityOfScan(p.scan), entry: e, name: e.place.name, queuedAt: latest(e.queuedAt, l.limiter.History(e.id).Due),
		made: &making{scan: p.scan, triedNamespaces: p.target.TriedNamespaces, raisedMemory: describeMemory(p.memory), stop: stop},
	}
	j.roomUse = l.beginRoomUse(e, p.job)
	node := e.place.node
	if !j.isTry && !l.publishFailure(e) {
		l.publish(e, State{Stage: Queued, Reason: ReasonAdmitted, Message: fmt.Sprintf("Job %s is being created", j.name), Node: node})
	}
	e.jobs, e.asking, e.planned, e.queuedAt = append(e.jobs, j), false, false, time.Time{}
	l.watchNodes(e)

	var answer *batchv1.Job
	l.callFor(j, func() error {
		defer stop(nil)
		finished, err := l.finish(ctx, j, p)
		wanted := false
		l.locked(func() {
			wanted = context.Cause(ctx) == nil && j.isWanted(time.Now())
			j.secrets, j.staysSuspended, j.createdAt = finished.secrets, finished.staysSuspended, time.Now()
			if len(p.decision.Source.ImagePullSecrets) > 0 && l.cfg.CopyPullSecrets && j.isCurrent() {
				e.ensureSetbacks().secretWarnings = finished.warnings
				e.setWarnings(p)
			}
		})
		switch {
		case !wanted:
			return errUnwanted
		case err != nil:
			return err
		}
		answer, err = l.send(finished.job)
		return err
	}, func(err error) { l.recordCreate(j, p.job, node, answer, err) })
}

// recordCreate tells the limiter what came of j's admission. planned is its Job as it was planned.
func (l *loop) recordCreate(j *job, planned *batchv1.Job, node string, answer *batchv1.Job, err error) {
	e, step := j.entry, new(stepError)
	switch {
	case errors.Is(err, errUnwanted):
		l.limiter.Cancel(e.id)
	case errors.Is(err, errNameTaken) && j.made.scan.Job == nil && !e.nameTaken:
		e.nameTaken = true // no failure: it is planned again, with another name
		l.limiter.Cancel(e.id)
	case errors.As(err, &step):
		l.limiter.Fail(e.id, limiter.Reason(step.reason), step.Error())
		past := e.ensureSetbacks()
		past.failure, past.lacks = State{Key: e.key, Reason: step.reason, Message: step.Error(), Node: node}, ""
		if step.reason == ReasonSecretsFailed {
			past.passOverCredentials(planned, j.made.triedNamespaces)
		}
	default:
		l.limiter.Created(e.id, answer, err)
		if err == nil && answer != nil && answer.Name != "" && j.object == nil {
			j.name = nameOf(answer) // a webhook may have changed it
		}
		if err != nil && j.object == nil && j.isCurrent() {
			l.noteCreateError(j, node, err)
		}
	}
	l.await(j)
}

// noteCreateError shows an error at once. The limiter has none on record for a
// create that may have worked, until the Job is known to be missing.
func (l *loop) noteCreateError(j *job, node string, err error) {
	e := j.entry
	past := e.ensureSetbacks()
	past.failure, past.lacks = State{}, ""
	if quota.Refused(err.Error()) {
		past.lacks = lifecycle.ShortageQuota
	}
	if l.limiter.Reserved(e.id) && !l.publishFailure(e) {
		message := fmt.Sprintf("waiting to see whether Job %s was created: %v", j.name, err)
		l.publish(e, State{Stage: Queued, Reason: ReasonAdmitted, Message: message, Job: j.name, Node: node})
	}
}

// await keeps a Job that the informer has not shown for as long as the limiter holds a slot for it.
func (l *loop) await(j *job) {
	switch e := j.entry; {
	case j.object != nil:
	case l.limiter.Reserved(e.id):
		j.phase, j.nextCall = awaited, time.Now().Add(l.limits.ReservationTimeout.Duration)
	default:
		e.jobs = slices.DeleteFunc(e.jobs, func(other *job) bool { return other == j })
		l.letOthersTry(e)
	}
}

// lookForCreated asks the API server for a Job that the informer is slow to show.
// Its slot is freed only if it is not there.
func (l *loop) lookForCreated(j *job) {
	var found *batchv1.Job
	name := j.name
	l.callFor(j, func() (err error) {
		found, err = l.findJob(name)
		return err
	}, func(err error) {
		switch {
		case j.object != nil:
			return
		case err != nil:
			j.backOff()
			return
		case found == nil || !l.Owns(found) && !l.shares(found):
			l.limiter.NotFound(j.entry.id)
		}
		l.await(j)
	})
}

func (j *job) isWanted(now time.Time) bool {
	e := j.entry
	return j.isCurrent() && e.scan != nil && !e.isScanned(now) && !now.Before(e.scan.NotBefore)
}

// finishedJob is a Job that is ready to be created, and the Secrets that it is to own.
type finishedJob struct {
	job            *batchv1.Job
	secrets        []*corev1.Secret
	warnings       []string
	staysSuspended bool // the host had suspended it
}

// finish does what is too costly to do for a scan that only waits. It runs with no lock held.
func (l *loop) finish(ctx context.Context, j *job, p *plan) (finishedJob, error) {
	j.stamp(p.job, l.cfg.Name)
	job, err := l.prepare(ctx, p)
	if err == nil && p.scan.Spec.PackImage != "" {
		job, err = jobspec.Pack(job, p.scan.Spec.PackImage, l.cfg.Lifecycle.Sidecars...)
		if err == nil {
			metav1.SetMetaDataAnnotation(&job.ObjectMeta, annotationPacked, "true")
		}
	}
	if err != nil {
		return finishedJob{}, &stepError{ReasonPrepareFailed, err}
	}
	// Again, in case Prepare replaced the labels or the containers.
	j.stamp(job, l.cfg.Name)
	applyMemory(&job.Spec.Template.Spec, p.memory)
	finished, err := l.addSecrets(ctx, job, p.scan)
	if err != nil {
		return finishedJob{}, &stepError{ReasonSecretsFailed, err}
	}
	return finished, nil
}

func (l *loop) prepare(ctx context.Context, p *plan) (job *batchv1.Job, err error) {
	if l.hooks.Prepare == nil {
		return p.job, nil
	}
	name := nameOf(p.job)
	err = l.throughOutages(ctx, name, func() error {
		job = p.job.DeepCopy()
		own := job // a hook that has timed out may still write to it
		return callHook(ctx, "Prepare", hookTimeout, func(ctx context.Context) error { return l.hooks.Prepare(ctx, p.scan.clone(), own) })
	})
	if err == nil && nameOf(job) != name {
		err = fmt.Errorf("the Prepare hook renamed Job %s to %s; to choose a name, submit a Job of your own", name, nameOf(job))
	}
	return job, err
}

// send creates job.
func (l *loop) send(job *batchv1.Job) (*batchv1.Job, error) {
	ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
	defer cancel()
	answer, err := l.client.BatchV1().Jobs(job.Namespace).Create(ctx, job, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return answer, err
	}
	// The limiter would hold a slot for that Job to appear.
	if other, _ := l.findJob(nameOf(job)); other != nil && !l.Owns(other) && !l.shares(other) {
		err = &stepError{string(limiter.ReasonCreateRefused), fmt.Errorf("cannot create Job %s: %w", nameOf(job), errNameTaken)}
	}
	return nil, err
}
