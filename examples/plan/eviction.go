package main

import (
	"io"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/internal/text"
)

// preemptible names the pods that a scan with no priority class may evict. A
// decision sees only its own target's pods, while a scan's victims can be any.
type preemptible map[string]bool

func (p preemptible) inspect(obj runtime.Object) {
	pod, isPod := obj.(*corev1.Pod)
	if isPod && ptr.Deref(pod.Spec.Priority, 0) < 0 && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		p[pod.Namespace+"/"+pod.Name] = true
	}
}

func (p preemptible) warn(w io.Writer, cluster cli.Snapshot, cfg cli.OperatorConfig, targets []target) {
	// A dump's pods were inspected as it was read, and a live cluster's were not.
	for i := 0; cluster.Live && i < len(cluster.Pods); i++ {
		p.inspect(cluster.Pods[i])
	}
	lacksClass := func(t target) bool { return sectionFor(cfg, t.Mode).Template.Spec.PriorityClassName == "" }
	if len(p) > 0 && slices.ContainsFunc(targets, lacksClass) {
		cli.Linef(w, "Warning: on a full node, a scan with no priority class evicts pods of negative priority, which here are %s; "+
			"set the template's priorityClassName to a PriorityClass with preemptionPolicy Never.", text.List(slices.Sorted(maps.Keys(p)), 3))
	}
}
