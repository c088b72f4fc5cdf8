package scenario

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/placement/placementtest"
)

const (
	labelPool  = "example.com/pool"
	labelCores = "example.com/cores"
	labelSSD   = "ssd"

	resourceGPU corev1.ResourceName = "example.com/gpu"
)

func labelValues(key string) []string {
	switch key {
	case labelPool:
		return []string{"a", "b", "c"}
	case labelCores:
		return []string{"2", "4", "8", "08", "16", "many"}
	case corev1.LabelOSStable:
		return []string{"linux", "linux", "windows"}
	case corev1.LabelArchStable:
		return []string{"amd64", "arm64", "s390x"}
	}
	return []string{"", "true"}
}

// Nodes returns n nodes with distinct names, which the API server accepts.
func Nodes(r *rand.Rand, n int) []*corev1.Node {
	g := generator{Rand: r}
	nodes := make([]*corev1.Node, n)
	for i := range nodes {
		node := placementtest.Node(g.nodeName(i), slices.Concat(g.labels(), g.size(), g.runtime(), g.condition())...)
		// A node may not have two taints with one key and effect.
		var taints []corev1.Taint
		for _, taint := range node.Spec.Taints {
			if !slices.ContainsFunc(taints, func(have corev1.Taint) bool { return have.MatchTaint(&taint) }) {
				taints = append(taints, taint)
			}
		}
		node.Spec.Taints = taints
		nodes[i] = node
	}
	return nodes
}

func (g generator) nodeName(i int) string {
	name := fmt.Sprintf("node-%d", i)
	switch {
	case g.chance(10):
		return name + ".eu-west-1.compute.internal"
	case g.chance(3):
		return (name + strings.Repeat(".subdomain", 25))[:252] + "x"
	}
	return name
}

func (g generator) labels() []placementtest.NodeOption {
	options := []placementtest.NodeOption{placementtest.Architecture(pick(g.Rand, "amd64", "amd64", "amd64", "arm64"))}
	if g.chance(12) {
		options = append(options, placementtest.OS("windows"), placementtest.Label(corev1.LabelWindowsBuild, pick(g.Rand, "10.0.17763", "10.0.20348")))
	}
	for _, key := range []string{labelPool, labelCores, labelSSD} {
		if g.chance(75) {
			options = append(options, placementtest.Label(key, pick(g.Rand, labelValues(key)...)))
		}
	}
	if g.chance(15) {
		options = append(options, placementtest.Label(corev1.LabelHostname, fmt.Sprintf("host-%d", g.IntN(3))))
	}
	if g.chance(3) {
		key := pick(g.Rand, corev1.LabelOSStable, corev1.LabelArchStable)
		options = append(options, func(node *corev1.Node) { delete(node.Labels, key) })
	}
	return options
}

func (g generator) size() []placementtest.NodeOption {
	options := []placementtest.NodeOption{
		placementtest.Allocatable(corev1.ResourceCPU, g.quantity("500m", "1", "2", "4", "16")),
		placementtest.Allocatable(corev1.ResourceMemory, g.quantity("1G", "1Gi", "2Gi", "16Gi", "64Gi")),
		placementtest.Allocatable(corev1.ResourceEphemeralStorage, g.quantity("10Gi", "100Gi")),
	}
	if g.chance(30) {
		options = append(options, placementtest.Allocatable(resourceGPU, g.quantity("0", "1", "4")))
	}
	if g.chance(2) {
		options = append(options, placementtest.Allocatable(corev1.ResourcePods, resource.MustParse("0")))
	}
	return options
}

// runtime makes some nodes too old to mount images, and lets some list their handlers.
func (g generator) runtime() []placementtest.NodeOption {
	var options []placementtest.NodeOption
	if g.chance(20) {
		options = append(options, pick(g.Rand, placementtest.Versions("v1.34.3", "containerd://1.7.27"), placementtest.Versions("v1.30.14", "containerd://2.1.0")))
	}
	for _, name := range pick(g.Rand, nil, []string{"runc"}, []string{"runc", RuntimeClass}, []string{"runc", "runsc", "kata"}) {
		options = append(options, func(node *corev1.Node) {
			node.Status.RuntimeHandlers = append(node.Status.RuntimeHandlers, corev1.NodeRuntimeHandler{Name: name})
		})
	}
	return options
}

func (g generator) quantity(from ...string) resource.Quantity {
	return resource.MustParse(pick(g.Rand, from...))
}

// condition returns a node's taints and state.
func (g generator) condition() []placementtest.NodeOption {
	var options []placementtest.NodeOption
	if g.chance(35) {
		options = some(g.Rand, 2, func() placementtest.NodeOption { return g.tainting(reservedTaints()) })
	}
	if g.chance(35) {
		options = append(options, g.trouble())
	}
	if g.chance(5) {
		options = append(options, g.trouble())
	}
	return options
}

func (g generator) tainting(from []corev1.Taint) placementtest.NodeOption {
	taint := pick(g.Rand, from...)
	return placementtest.Taint(taint.Key, taint.Value, g.effect())
}

func (g generator) effect() corev1.TaintEffect {
	return pick(g.Rand, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)
}

// trouble includes states that a controller has not yet turned into a taint.
func (g generator) trouble() placementtest.NodeOption {
	return pick(g.Rand,
		placementtest.Cordoned(),
		func(node *corev1.Node) { node.Spec.Unschedulable = true },
		placementtest.NotReady(),
		g.tainting(transientTaints()), g.tainting(transientTaints()), g.tainting(transientTaints()), g.tainting(transientTaints()),
		g.untaintedCondition(),
		placementtest.Draining(),
		g.tainting(leavingTaints()),
		func(node *corev1.Node) {
			node.DeletionTimestamp, node.Finalizers = ptr.To(metav1.Unix(1700000000, 0)), []string{"example.com/termination"}
		},
		placementtest.Fargate(),
		pick(g.Rand, g.tainting(virtualTaints()), placementtest.Label("type", "virtual-kubelet"), placementtest.Label("liqo.io/type", "virtual-node")),
	)
}

func (g generator) untaintedCondition() placementtest.NodeOption {
	conditions := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: pick(g.Rand, corev1.ConditionFalse, corev1.ConditionUnknown)}}
	if g.chance(60) {
		conditions[0].Status = corev1.ConditionTrue
		conditions = append(conditions, corev1.NodeCondition{
			Type:   pick(g.Rand, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable, "KernelDeadlock"),
			Status: corev1.ConditionTrue,
		})
	}
	return func(node *corev1.Node) { node.Status.Conditions = conditions }
}

func reservedTaints() []corev1.Taint {
	return []corev1.Taint{
		{Key: "node-role.kubernetes.io/control-plane"},
		{Key: "nvidia.com/gpu", Value: "present"},
		{Key: "dedicated", Value: "db"},
		{Key: "dedicated", Value: "ml"},
		{Key: "example.com/team", Value: "red"},
		{Key: "example.com/maintenance"},
		{Key: "eks.amazonaws.com/compute-type", Value: "ec2"},
	}
}

func transientTaints() []corev1.Taint {
	return []corev1.Taint{
		{Key: corev1.TaintNodeNotReady},
		{Key: corev1.TaintNodeUnreachable},
		{Key: corev1.TaintNodeUnschedulable},
		{Key: corev1.TaintNodeNetworkUnavailable},
		{Key: corev1.TaintNodeMemoryPressure},
		{Key: corev1.TaintNodeDiskPressure},
		{Key: corev1.TaintNodePIDPressure},
		{Key: "node.cilium.io/agent-not-ready", Value: "true"},
		{Key: "karpenter.sh/unregistered"},
		{Key: "readiness.k8s.io/network"},
		{Key: "node.cluster.x-k8s.io/uninitialized"},
	}
}

func leavingTaints() []corev1.Taint {
	return []corev1.Taint{
		{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown"},
		{Key: "karpenter.sh/disrupted"},
		{Key: "DeletionCandidateOfClusterAutoscaler", Value: "1700000000"},
		{Key: "aws-node-termination-handler/spot-itn"},
	}
}

func virtualTaints() []corev1.Taint {
	return []corev1.Taint{
		{Key: "virtual-kubelet.io/provider", Value: "azure"},
		{Key: "virtual-node.liqo.io/not-allowed", Value: "true"},
		{Key: "eks.amazonaws.com/compute-type", Value: "fargate"},
	}
}
