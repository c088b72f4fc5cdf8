package main

import (
	"context"
	"errors"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

type reconciler struct {
	// client reads from the manager's cache, and live from the API server.
	client   client.Client
	live     client.Reader
	runner   *runner.Runner
	attempts attemptMetrics
	// writing is held from reading a NodeScan to patching its status, since the
	// runner's hooks and the controller write at the same time.
	writing sync.Mutex
}

// Reconcile tells the runner whether a NodeScan is wanted on one node.
func (r *reconciler) Reconcile(ctx context.Context, k key) (ctrl.Result, error) {
	// Read before the NodeScan: once a key is Scanned, its result has been stored.
	state := r.runner.State(k.String())
	scan, nodeExists, err := r.read(ctx, k)
	if err != nil {
		return ctrl.Result{}, err
	}
	if scan == nil || !nodeExists {
		r.runner.Forget(k.String())
		return ctrl.Result{}, r.record(ctx, k, NodeStatus{})
	}

	wanted := runner.Scan{
		Key:      k.String(),
		Revision: scan.revision(),
		Target:   placement.Target{Mode: placement.OnNode, Node: k.Node},
		Job:      buildJob(k, scan),
		Spec:     jobspec.Config{Placement: scan.Spec.Placement},
	}
	if scan.hasResult(k.Node) {
		// The status keeps no time. Without Every, any time says that there is a result.
		wanted.Last = scan.CreationTimestamp.Time
	} else if state.Stage == runner.Scanned && state.Revision == wanted.Revision {
		r.runner.Rescan(wanted.Key) // its result was removed
	}
	if err := r.runner.Submit(wanted); err != nil {
		r.runner.Forget(wanted.Key) // the scan of the spec before
		return ctrl.Result{}, r.record(ctx, k, invalidSpec(wanted.Revision, err.Error()))
	}
	return ctrl.Result{}, nil
}

// stillWanted is the Prepare hook. The keys of a deleted NodeScan are forgotten one
// by one, so the slot that the first frees may go to one that is still known.
func (r *reconciler) stillWanted(ctx context.Context, wanted runner.Scan, _ *batchv1.Job) error {
	scan, _, err := r.read(ctx, parseKey(wanted.Key))
	if err == nil && scan == nil {
		return errors.New("the NodeScan has been deleted")
	}
	return err
}

// read returns nil for a NodeScan that is gone or being deleted.
func (r *reconciler) read(ctx context.Context, k key) (_ *NodeScan, nodeExists bool, _ error) {
	scan := &NodeScan{}
	if err := r.live.Get(ctx, k.Scan, scan); err != nil || scan.DeletionTimestamp != nil {
		return nil, false, client.IgnoreNotFound(err)
	}
	err := r.client.Get(ctx, client.ObjectKey{Name: k.Node}, nodeMetadata())
	return scan, err == nil, client.IgnoreNotFound(err)
}
