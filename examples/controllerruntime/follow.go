package main

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/lifecycle"
)

// follow is step 2: what became of a Job. node is nil if it is gone.
func (r *reconciler) follow(ctx context.Context, k key, scan *NodeScan, node *corev1.Node, job *batchv1.Job) (ctrl.Result, error) {
	pods, err := r.podsOf(ctx, job)
	if err != nil {
		return ctrl.Result{}, err
	}
	cfg := lifecycle.Config{Taints: scan.Spec.Placement.Taints}
	o := lifecycle.Observation{
		Job: job, Pods: pods, PodsKnown: true, Node: node, NodeGone: node == nil,
		Collected: scan.hasResult(k.Node), Now: time.Now(),
	}
	s := lifecycle.Classify(o, cfg)
	if s.Action == lifecycle.Collect {
		o.CollectErr = r.collect(ctx, scan, k.Node, s.Containers[0], pods)
		o.Collected = o.CollectErr == nil
		s = lifecycle.Classify(o, cfg)
	}
	r.limiter.Report(job, s)

	if !o.Collected && s.Phase != lifecycle.Deleting {
		// Before the delete, which takes the evidence with it.
		err = r.record(ctx, scan, k.Node, progress(s))
	}
	switch s.Action {
	case lifecycle.Delete:
		return ctrl.Result{}, errors.Join(err, r.deleteJob(ctx, job))
	case lifecycle.Collect:
		return ctrl.Result{}, o.CollectErr
	default:
		return after(s.RecheckAfter, err)
	}
}

func progress(s lifecycle.Status) NodeStatus {
	status := NodeStatus{State: Scanning, Reason: string(s.Reason), Message: s.Message}
	if s.Phase == lifecycle.Stuck || s.Phase == lifecycle.Failed || s.ResultLost {
		status.State = Failed
	}
	return status
}

func (r *reconciler) podsOf(ctx context.Context, job *batchv1.Job) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := r.cache.List(ctx, &list, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.JobNameLabel: job.Name}); err != nil {
		return nil, err
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// collect stores the termination message of the Job's one scan container. A
// scanner with more than 4 KiB to say would have its logs read here.
func (r *reconciler) collect(ctx context.Context, scan *NodeScan, node string, scanner lifecycle.ContainerStatus, pods []*corev1.Pod) error {
	for _, pod := range pods {
		for _, c := range pod.Status.ContainerStatuses {
			if pod.Name == scanner.Pod && c.Name == scanner.Name && c.State.Terminated != nil {
				return r.record(ctx, scan, node, NodeStatus{State: Scanned, Result: c.State.Terminated.Message})
			}
		}
	}
	return errors.New("the cache has no finished pod of the Job")
}

// deleteJob deletes a Job, which may be nil, and its pods.
func (r *reconciler) deleteJob(ctx context.Context, job *batchv1.Job) error {
	if job == nil {
		return nil
	}
	// Raw alone will not do: the client overwrites it with the fields beside it.
	o := lifecycle.DeleteOptions(job)
	err := r.client.Delete(ctx, job, &client.DeleteOptions{PropagationPolicy: o.PropagationPolicy, Preconditions: o.Preconditions})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
