package main

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// record stores one node's entry. It patches that entry alone, so the workers
// of other nodes meet no conflict.
func (r *reconciler) record(ctx context.Context, scan *NodeScan, node string, status NodeStatus) error {
	status.Revision = scan.revision()
	if scan.Status.Nodes[node] == status {
		return nil
	}
	changed := scan.DeepCopy()
	if changed.Status.Nodes == nil {
		changed.Status.Nodes = map[string]NodeStatus{}
	}
	changed.Status.Nodes[node] = status
	return r.client.Status().Patch(ctx, changed, client.MergeFrom(scan))
}

// forget drops the entry of a node that is gone.
func (r *reconciler) forget(ctx context.Context, scan *NodeScan, node string) error {
	if _, found := scan.Status.Nodes[node]; !found {
		return nil
	}
	changed := scan.DeepCopy()
	delete(changed.Status.Nodes, node)
	return r.client.Status().Patch(ctx, changed, client.MergeFrom(scan))
}
