package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

// maxWorkloads is the most workloads that a result lists.
const maxWorkloads = 100

// target is what the operator keeps of an image or a node that is in the cluster.
type target struct {
	found placement.Target
	// wanted is false for an image that runs only in pods that --selector leaves out.
	wanted bool
	// object gets its Events. It is the node, or the first pod that runs the image.
	object corev1.ObjectReference
	// reference is an image as that pod's spec names it, and workloads has a line for each that runs it.
	reference, workloads string
}

func targetOf(found discover.Found) target {
	if found.Target.Mode == placement.OnNode {
		return target{found: found.Target, wanted: true, object: found.Workloads[0]}
	}
	var lines []string
	for _, w := range found.Workloads {
		lines = append(lines, w.Namespace+"/"+w.Kind+"/"+w.Name)
	}
	slices.Sort(lines)
	if more := len(lines) + found.MoreWorkloads - maxWorkloads; more > 0 {
		lines = append(lines[:maxWorkloads], fmt.Sprintf("and %d more", more))
	}
	t := target{found: found.Target, workloads: strings.Join(lines, "\n")}
	if pods := found.Target.Pods; len(pods) > 0 {
		t.wanted, t.object = true, corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pods[0].Namespace, Name: pods[0].Name, UID: pods[0].UID}
		d, _ := placement.Decide(placement.Target{Mode: placement.Anywhere, Image: found.Target.Image, Pods: pods[:1]}, nil, nil, placement.Config{})
		if len(d.Images) > 0 { // there are none after an error
			t.reference = d.Images[0].Name
		}
	}
	return t
}

// scan is the watchers' Scan hook.
func (o *operator) scan(_ context.Context, found discover.Found) (runner.Scan, error) {
	k, t := parseKey(found.Key), targetOf(found)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.targets[k] = t
	return o.scanOf(k, t), nil
}

// resubmit tells the runner of a result that it does not count by itself.
func (o *operator) resubmit(k key) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.runner.State(k.String()).Stage == "" || !o.targets[k].wanted {
		return nil
	}
	return o.runner.Submit(o.scanOf(k, o.targets[k]))
}

func (o *operator) scanOf(k key, t target) runner.Scan {
	scanner := o.cfg.scanner(k)
	scan := runner.Scan{Key: k.String(), Target: t.found, Revision: scanner.revision, Spec: scanner.Config, Group: t.object.Namespace, Last: o.last(k)}
	switch {
	case !o.cfg.once:
		scan.Every = o.cfg.rescanEvery
		o.restoreFailures(k, &scan)
	case o.cfg.rescanEvery > 0:
		scan.Next = o.dueAtStart
	}
	return scan
}

// dueAtStart is the schedule of --once. It repeats only what was due at its start, or it might never end.
func (o *operator) dueAtStart(last time.Time) time.Time {
	if due := last.Add(o.cfg.rescanEvery); !due.After(o.started.Truncate(time.Second)) {
		return due
	}
	return time.Time{}
}

// gone is the watchers' Gone hook. The result stays, for keepUp to mark and prune.
func (o *operator) gone(_ context.Context, key string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.targets, parseKey(key))
	delete(o.reported, parseKey(key))
	return nil
}

func (o *operator) target(k key) (_ target, exists bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t, exists := o.targets[k]
	return t, exists
}

// wanted lists the targets that are to be scanned.
func (o *operator) wanted() []key {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(o.targets)), func(k key) bool { return !o.targets[k].wanted })
}

// last returns when the target's result was made, or zero if it has none.
func (o *operator) last(k key) time.Time {
	if o.dir != nil {
		return o.dir.find(k).written
	}
	record := o.results.get(k)
	if record == nil {
		return time.Time{}
	}
	if scanned, err := time.Parse(time.RFC3339, record.Data["scanned"]); err == nil {
		return scanned
	}
	return record.CreationTimestamp.Time
}
