package main

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/scanjob/scanjob/limiter"
)

// admit is step 3: when. It creates job if the limiter has a slot for it.
func (r *reconciler) admit(ctx context.Context, k key, scan *NodeScan, job *batchv1.Job) (ctrl.Result, error) {
	v := r.limiter.Acquire(limiter.Request[key]{Key: k, Job: job, Revision: scan.revision()})
	if !v.Admitted {
		return after(v.RetryAfter, r.recordRefusal(ctx, scan, k.Node, v))
	}
	err := r.client.Create(ctx, job)
	r.limiter.Created(k, job, err)
	if err != nil {
		// The error is not returned: the limiter wakes the key when it should try again.
		return ctrl.Result{}, r.record(ctx, scan, k.Node, NodeStatus{State: Failed, Reason: "CreateFailed", Message: err.Error()})
	}
	return ctrl.Result{}, nil
}

func (r *reconciler) recordRefusal(ctx context.Context, scan *NodeScan, node string, v limiter.Verdict) error {
	status := NodeStatus{State: Waiting, Reason: string(v.Reason), Message: v.Message}
	switch v.Reason {
	case limiter.ReasonJobExists:
		// The cache is behind, and the Job's own events will fill the entry.
		return nil
	case limiter.ReasonBackoff, limiter.ReasonParked:
		status.State = Failed
	default:
	}
	return r.record(ctx, scan, node, status)
}

// startLimiter is the source of the limiter's wakes. The controller calls it
// once it is the leader, and before any reconcile.
func (r *reconciler) startLimiter(ctx context.Context, queue workqueue.TypedRateLimitingInterface[key]) error {
	r.queue = queue
	jobs, err := r.cache.GetInformer(ctx, &batchv1.Job{})
	if err != nil {
		return err
	}
	registration, err := jobs.AddEventHandler(r.limiter.Handler())
	if err != nil {
		return err
	}
	go r.limiter.Run(ctx, registration.HasSynced)
	return nil
}
