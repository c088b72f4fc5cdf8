package main

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
)

// place is step 1: where. It returns a copy of job that is pinned to node, with
// the tolerations that it needs there, or nil and a decision that says why not.
func place(job *batchv1.Job, node *corev1.Node, cfg placement.Config) (*batchv1.Job, placement.Decision, error) {
	target := placement.Target{Mode: placement.OnNode, Node: node.Name}
	d, err := placement.Decide(target, []*corev1.Node{node}, &job.Spec.Template.Spec, cfg)
	if err != nil || d.Outcome != placement.Place {
		return nil, d, err
	}
	job, err = jobspec.Apply(job, d)
	return job, d, err
}
