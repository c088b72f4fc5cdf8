package main

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
)

type reconciler struct {
	client  client.Client
	live    client.Reader
	cache   cache.Cache
	limiter *limiter.Limiter[key]
	// queue is set by startLimiter, before the limiter has any key to wake.
	queue workqueue.TypedInterface[key]
}

// Reconcile moves the scan of one node forward.
func (r *reconciler) Reconcile(ctx context.Context, k key) (ctrl.Result, error) {
	// The NodeScan is read live. A cache may lack a result whose Job is already
	// gone, and the node would be scanned twice.
	scan, scanErr := find[NodeScan](ctx, r.live, k.Scan)
	node, nodeErr := find[corev1.Node](ctx, r.cache, client.ObjectKey{Name: k.Node})
	job, jobErr := find[batchv1.Job](ctx, r.cache, jobName(k))
	if err := errors.Join(scanErr, nodeErr, jobErr); err != nil {
		return ctrl.Result{}, err
	}

	switch {
	case scan == nil || scan.DeletionTimestamp != nil:
		r.limiter.Cancel(k)
		return ctrl.Result{}, r.deleteJob(ctx, job)
	case job != nil && job.Annotations[annotationRevision] != scan.revision():
		return ctrl.Result{}, r.deleteJob(ctx, job)
	case job != nil:
		return r.follow(ctx, k, scan, node, job)
	case node == nil:
		r.limiter.Cancel(k)
		return ctrl.Result{}, r.forget(ctx, scan, k.Node)
	case scan.hasResult(k.Node):
		r.limiter.Cancel(k)
		return ctrl.Result{}, nil
	default:
		return r.start(ctx, k, scan, node)
	}
}

// start creates a Job if the node can be scanned and there is a slot. A refusal
// by placement needs no requeue: only a watched object can change it.
func (r *reconciler) start(ctx context.Context, k key, scan *NodeScan, node *corev1.Node) (ctrl.Result, error) {
	job, d, err := place(buildJob(k, scan), node, scan.Spec.Placement)
	var status NodeStatus
	switch {
	case err != nil:
		status = NodeStatus{State: Skipped, Reason: "InvalidSpec", Message: err.Error()}
	case d.Outcome == placement.Place:
		return r.admit(ctx, k, scan, job)
	case d.Outcome == placement.Wait:
		status = NodeStatus{State: Waiting, Reason: string(d.Reason), Message: d.Message}
	default:
		status = NodeStatus{State: Skipped, Reason: string(d.Reason), Message: d.Message}
	}
	r.limiter.Cancel(k)
	return ctrl.Result{}, r.record(ctx, scan, k.Node, status)
}

// find returns nil for an object that does not exist.
func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, from client.Reader, name client.ObjectKey) (*T, error) {
	object := new(T)
	if err := from.Get(ctx, name, P(object)); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// after asks for the key again in delay, unless an error will bring it back.
func after(delay time.Duration, err error) (ctrl.Result, error) {
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: delay}, nil
}
