package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
)

// result is the plan for one target. It is what -o json prints.
type result struct {
	Target string `json:"target"`
	placement.Decision
	Nodes []placement.NodeVerdict `json:"nodes,omitempty"`
	job   *batchv1.Job
}

type planner struct {
	nodes   []*corev1.Node
	byName  map[string]*corev1.Node
	cfg     jobspec.Config
	explain bool
}

func newPlanner(nodes []*corev1.Node, cfg jobspec.Config, explain bool) planner {
	p := planner{nodes: nodes, byName: map[string]*corev1.Node{}, cfg: cfg, explain: explain}
	for _, node := range nodes {
		p.byName[node.Name] = node
	}
	return p
}

// planAll goes on past a bad target, so that one does not hide the rest.
func (p planner) planAll(ctx context.Context, targets []placement.Target, out printer) (coverage, error) {
	const mostErrors = 10
	var total coverage
	var errs []error
	reported := map[string]bool{}
	for _, target := range targets {
		if err := ctx.Err(); err != nil {
			return total, err
		}
		r, err := p.plan(target)
		if err == nil {
			err = out.print(r)
		}
		total.add(target, r.Decision)
		// A fault in the config comes up again with every target.
		if err != nil && !reported[err.Error()] && len(errs) < mostErrors {
			reported[err.Error()] = true
			errs = append(errs, fmt.Errorf("%s: %w", r.Target, err))
		}
	}
	return total, errors.Join(errs...)
}

func (p planner) plan(target placement.Target) (r result, err error) {
	cfg := withScanner(p.cfg, target.Mode)
	r.job, r.Decision, err = jobspec.Plan(target, p.nodesFor(target), cfg)
	r.Target = title(target.Subject, r.Images)
	if err == nil && p.explain {
		r.Nodes, err = jobspec.Survey(target, p.nodes, cfg)
	}
	return r, err
}

// nodesFor gives a pinned scan only the nodes that it names.
func (p planner) nodesFor(target placement.Target) []*corev1.Node {
	if target.Mode != placement.OnNode && (target.Mode != placement.ImageLocal || p.cfg.Placement.PullFallback) {
		return p.nodes
	}
	var named []*corev1.Node
	add := func(name string) {
		if node := p.byName[name]; node != nil {
			named = append(named, node)
		}
	}
	add(target.Node)
	for _, pod := range target.Pods {
		add(pod.Spec.NodeName)
	}
	return named
}

// withScanner adds a stand-in where the config has no container for the mode,
// so that a config of placement alone can be tried.
func withScanner(cfg jobspec.Config, mode placement.Mode) jobspec.Config {
	standIn := corev1.Container{Name: "scan", Image: "busybox:1.37", Command: []string{"uname", "-a"}}
	switch {
	case len(cfg.Template.Spec.Containers) > 0:
	case mode == placement.OnNode:
		cfg.Template.Spec.Containers = []corev1.Container{standIn}
	case cfg.PerImage == nil:
		cfg.PerImage = &standIn
	}
	return cfg
}

// title names a target as kubectl would, after its namespace.
func title(subject corev1.ObjectReference, images []placement.Image) string {
	if subject.Kind != "Image" {
		return strings.TrimPrefix(subject.Namespace+"/"+strings.ToLower(subject.Kind)+"/"+subject.Name, "/")
	}
	image := subject.Name
	if len(images) > 0 && images[0].Digest == image {
		name, _, _ := strings.Cut(images[0].Name, "@")
		image = name + "@" + image[:len("sha256:")+12]
	}
	return image + " (" + subject.FieldPath + ")"
}
