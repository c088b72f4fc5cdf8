package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// key is one NodeScan on one node, and so one Job. The work queue and the
// limiter share it: a wake then reconciles one node and not all of them.
type key struct {
	Scan types.NamespacedName
	Node string
}

// keysOfScan fans a NodeScan out over the nodes. Those in its status are
// included, since they may have left while the operator was down.
func (r *reconciler) keysOfScan(ctx context.Context, scan client.Object) []key {
	var nodes corev1.NodeList
	if err := r.cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing nodes")
	}
	name := client.ObjectKeyFromObject(scan)
	var keys []key
	for i := range nodes.Items {
		keys = append(keys, key{Scan: name, Node: nodes.Items[i].Name})
	}
	for node := range scan.(*NodeScan).Status.Nodes {
		keys = append(keys, key{Scan: name, Node: node})
	}
	return keys
}

func (r *reconciler) keysOfNode(ctx context.Context, node client.Object) []key {
	var scans NodeScanList
	if err := r.cache.List(ctx, &scans, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing NodeScans")
	}
	var keys []key
	for i := range scans.Items {
		keys = append(keys, key{Scan: client.ObjectKeyFromObject(&scans.Items[i]), Node: node.GetName()})
	}
	return keys
}

func keysOfJobOrPod(_ context.Context, o client.Object) []key {
	scan, node := o.GetAnnotations()[annotationScan], o.GetAnnotations()[annotationNode]
	if scan == "" || node == "" {
		return nil
	}
	return []key{{Scan: types.NamespacedName{Namespace: o.GetNamespace(), Name: scan}, Node: node}}
}
