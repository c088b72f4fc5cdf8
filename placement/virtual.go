package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/tolerations"
)

// virtualKind is how one kind of virtual node is labelled and tainted.
type virtualKind struct{ label, value, taintKey string }

func virtualKinds() []virtualKind {
	return []virtualKind{
		{label: "eks.amazonaws.com/compute-type", value: "fargate", taintKey: "eks.amazonaws.com/compute-type"},
		{label: "type", value: "virtual-kubelet", taintKey: "virtual-kubelet.io/provider"},
		{label: "liqo.io/type", value: "virtual-node", taintKey: "virtual-node.liqo.io/not-allowed"},
	}
}

func (k *virtualKind) labels(node *corev1.Node) bool { return node.Labels[k.label] == k.value }

// unwantedVirtualKinds returns the kinds that an unpinned scan keeps off: all
// but those whose taint the user tolerates by name.
func unwantedVirtualKinds(given []corev1.Toleration) []virtualKind {
	return slices.DeleteFunc(virtualKinds(), func(kind virtualKind) bool {
		return slices.ContainsFunc(given, func(t corev1.Toleration) bool { return t.Key == kind.taintKey })
	})
}

// virtualKindsAmong returns those of f's kinds that the Job's affinity must
// exclude, because a node that the user's terms allow has the label. No term is
// added in advance: GKE Autopilot refuses affinity on these labels, and Karpenter
// gives new nodes a made-up value for them.
func (f *filter) virtualKindsAmong(nodes []*corev1.Node) []virtualKind {
	// These lookups are most of an unpinned decision's time in a large cluster.
	// Nearly all of them miss, so the terms come second.
	found := make([]bool, len(f.virtual))
	for _, node := range nodes {
		for i := range f.virtual {
			if !found[i] && f.virtual[i].labels(node) && scheduling.Match(f.terms, node) {
				found[i] = true
			}
		}
	}
	var present []virtualKind
	for i, kind := range f.virtual {
		if found[i] {
			present = append(present, kind)
		}
	}
	return present
}

// virtualMark returns the label value or the taint that marks a virtual node, or
// "". A pinned scan heeds such a taint even if it is tolerated, since the node
// has no host or image cache to share.
func (f *filter) virtualMark(node *corev1.Node) (mark string) {
	for _, kind := range f.virtual {
		if kind.labels(node) {
			return kind.value
		}
	}
	for i := 0; f.pinned && i < len(node.Spec.Taints); i++ {
		if taint := node.Spec.Taints[i]; f.policy.ClassOf(taint) == tolerations.Virtual {
			mark = max(mark, taint.ToString())
		}
	}
	return mark
}
