package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
)

// reconcile is the whole loop for one target. After an error it runs again, with backoff.
func (o *operator) reconcile(ctx context.Context, k key) error {
	if k == surplusKey {
		return o.deleteJobs(ctx, o.limiter.Surplus()...)
	}
	var busy bool
	var errs error
	for _, job := range o.cache.jobsOf(k) {
		kept, err := o.follow(ctx, k, job)
		busy, errs = busy || !kept, errors.Join(errs, err)
	}
	if s := o.start(ctx, k); busy {
		o.note(ctx, k, state{stage: pending})
	} else {
		o.note(ctx, k, s)
	}
	return errs
}

// start creates the target's Job if it needs one, can run and gets a slot.
func (o *operator) start(ctx context.Context, k key) state {
	target, nodes, exists := o.cache.target(k)
	if !exists {
		o.limiter.Cancel(k)
		return state{stage: gone}
	}
	if o.results.has(k) {
		o.limiter.Cancel(k)
		return state{stage: scanned}
	}
	history := o.limiter.History(k)
	target.Avoid = history.Avoid
	job, d, err := jobspec.Plan(target, nodes, o.cfg.scanner(target.Mode))
	if d.Outcome != placement.Place {
		o.limiter.Cancel(k)
		if err != nil {
			return state{failed, "InvalidScan", err.Error()}
		}
		if d.Outcome == placement.Skip {
			return state{skipped, string(d.Reason), d.Message}
		}
		o.queue.AddAfter(k, time.Minute) // a change to a pod or node usually comes first
		return state{waiting, string(d.Reason), d.Message}
	}
	if len(d.Images) > 0 && (d.Images[0].Digest == "" || d.Platform.Architecture == "") {
		o.limiter.Cancel(k) // a pull by tag could run, but would be repeated once the digest is known
		return state{waiting, string(placement.ReasonPodNotStarted), "no pod has started the image on a known node"}
	}
	if v := o.limiter.Acquire(limiter.Request[key]{Key: k, Job: job}); !v.Admitted {
		o.queue.AddAfter(k, v.RetryAfter) // the limiter's wake usually comes first
		if history.Parked {
			return state{failed, string(history.Reason), history.Message}
		}
		return state{pending, string(cmp.Or(history.Reason, v.Reason)), cmp.Or(history.Message, v.Message)}
	}
	created, err := o.client.BatchV1().Jobs(job.Namespace).Create(ctx, job, metav1.CreateOptions{})
	o.limiter.Created(k, created, err) // after an error, it wakes k for the next try
	if err != nil {
		o.log.Warn("cannot create the Job", "target", title(k), "error", err)
	} else {
		o.log.Info("started", "target", title(k), "job", job.Name, "node", d.Node, "warnings", d.Warnings)
	}
	return state{stage: pending}
}

// follow takes a Job one step on, and reports whether it is only being kept.
func (o *operator) follow(ctx context.Context, k key, job *batchv1.Job) (kept bool, err error) {
	if _, deleted := o.deleted.Load(job.UID); deleted {
		return false, nil
	}
	seen := o.cache.observe(job)
	seen.Collected = o.results.has(k)
	s := lifecycle.Classify(seen, o.cfg.lifecycle)
	if s.Action == lifecycle.Collect {
		o.limiter.Report(job, s) // the next scan need not wait for this result
		seen.CollectErr = o.collect(ctx, k, job, s)
		seen.Collected, seen.CollectErrFinal, seen.Now = seen.CollectErr == nil, errors.Is(seen.CollectErr, errBadReport), time.Now()
		s = lifecycle.Classify(seen, o.cfg.lifecycle)
	}
	o.limiter.Report(job, s)
	if s.RecheckAfter > 0 {
		o.queue.AddAfter(k, s.RecheckAfter)
	}
	switch s.Action {
	case lifecycle.Collect:
		return false, fmt.Errorf("collecting Job %s: %w", job.Name, seen.CollectErr)
	case lifecycle.Delete:
		if s.Phase != lifecycle.Succeeded {
			o.log.Warn("scan failed", "target", title(k), "reason", s.Reason, "message", s.Message)
		}
		return false, o.deleteJobs(ctx, job)
	default:
		return s.Phase == lifecycle.Succeeded || s.Phase == lifecycle.Failed, nil
	}
}

func (o *operator) deleteJobs(ctx context.Context, jobs ...*batchv1.Job) (errs error) {
	for _, job := range jobs {
		o.deleted.Store(job.UID, true)
		err := o.client.BatchV1().Jobs(job.Namespace).Delete(ctx, job.Name, lifecycle.DeleteOptions(job))
		if err != nil {
			o.deleted.Delete(job.UID)
		}
		if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}
