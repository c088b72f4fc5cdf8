package main

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/runner"
)

// collect stores the termination message of the Job's one container. A scanner
// with more than 4 KiB to say would have its log read here, with Open.
func (r *reconciler) collect(ctx context.Context, result runner.Result) error {
	return r.record(ctx, parseKey(result.Key), NodeStatus{Revision: result.Revision, State: Scanned, Result: result.Outputs[0].Message})
}

// changed shows every stage but Scanned, which collect stores with the result.
func (r *reconciler) changed(ctx context.Context, s runner.State) error {
	if s.Stage == runner.Scanned || s.Reason == runner.ReasonAdmitted {
		return nil
	}
	return r.record(ctx, parseKey(s.Key), statusOf(s))
}

func statusOf(s runner.State) NodeStatus {
	inState := func(state State) NodeStatus {
		return NodeStatus{Revision: s.Revision, State: state, Reason: s.Reason, Message: s.Message}
	}
	failed := func(reason limiter.Reason) NodeStatus {
		return NodeStatus{Revision: s.Revision, State: Failed, Reason: string(reason), Message: s.Reason + ": " + s.Message}
	}
	switch cause := limiter.Reason(s.Reason); {
	case s.Reason == runner.ReasonInvalidScan:
		return invalidSpec(s.Revision, s.Message)
	case s.Stage == runner.GivenUp:
		return failed(limiter.ReasonParked)
	case cause == limiter.ReasonCreateRefused || cause == limiter.ReasonCreateNotSent:
		return failed("CreateFailed")
	case s.Stage == runner.Retrying && s.Failures > 0 && !s.GaveWay: // giving way is no failure, nor is an outage
		return failed(limiter.ReasonBackoff)
	case s.Stage == runner.Running:
		return inState(Scanning)
	case s.Stage == runner.Skipped:
		return inState(Skipped)
	default:
		return inState(Waiting)
	}
}

func invalidSpec(revision, message string) NodeStatus {
	return NodeStatus{Revision: revision, State: Skipped, Reason: "InvalidSpec", Message: message}
}

// record stores one node's entry, or drops it if the node is gone. A hook may
// run late, so it ignores a status of another revision, and keeps a result.
func (r *reconciler) record(ctx context.Context, k key, status NodeStatus) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	scan, nodeExists, err := r.read(ctx, k)
	if err != nil || scan == nil {
		return err
	}
	stored, found := scan.Status.Nodes[k.Node]
	changed := scan.DeepCopy()
	switch {
	case !nodeExists && found:
		delete(changed.Status.Nodes, k.Node)
	case !nodeExists, status.Revision != scan.revision(), scan.hasResult(k.Node), status == stored:
		return nil
	case changed.Status.Nodes == nil:
		changed.Status.Nodes = map[string]NodeStatus{k.Node: status}
	default:
		changed.Status.Nodes[k.Node] = status
	}
	return client.IgnoreNotFound(r.client.Status().Patch(ctx, changed, client.MergeFrom(scan)))
}
