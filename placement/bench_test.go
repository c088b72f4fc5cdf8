package placement_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/tolerations"
)

// fleet is a cloud cluster: of twenty nodes, one each is Windows, arm64, GPU,
// cordoned and draining. Only the last one is in the pool "last".
func fleet(size int, options ...pt.NodeOption) []*corev1.Node {
	odd := list(pt.OS("windows"), pt.Architecture("arm64"), pt.Taint("nvidia.com/gpu", "present", noSchedule), pt.Cordoned(), pt.Draining())
	nodes := make([]*corev1.Node, size)
	for i := range nodes {
		all := append(list(pt.EKS(), pt.Label("pool", fmt.Sprint("pool-", i%8))), options...)
		for label := range 12 {
			all = append(all, pt.Label(fmt.Sprint("example.com/label-", label), "value"))
		}
		if i%20 < len(odd) {
			all = append(all, odd[i%20])
		}
		nodes[i] = pt.Node(fmt.Sprintf("ip-10-0-%03d-%03d.ec2.internal", i/250, i%250), all...)
	}
	nodes[size-1].Labels["pool"] = "last"
	return nodes
}

type workload struct {
	name   string
	target placement.Target
	nodes  []*corev1.Node
	cfg    placement.Config
	want   placement.Outcome
}

func workloads(size int) []workload {
	nodes := fleet(size)
	pods := list(web(nodes[5].Name), web(nodes[size/2].Name), web(nodes[size-1].Name))
	anywhere := scanOf(placement.Anywhere, pods...)
	return []workload{
		{"OnNode", nodeScan(nodes[size-1].Name), nodes, placement.Config{}, placement.Place},
		{"ImageLocal", local(pods...), nodes, placement.Config{}, placement.Place},
		{"Anywhere", anywhere, nodes, placement.Config{}, placement.Place},
		{"ImagePull", scanOf(placement.ImagePull, pods...), nodes, placement.Config{}, placement.Place},
		{"Wildcard", anywhere, nodes, always(wildcard), placement.Place},
		{"LastNode", anywhere, nodes, placement.Config{NodeSelector: map[string]string{"pool": "last"}}, placement.Place},
		{"Refusal", anywhere, fleet(size, pt.Taint("dedicated", "team", noSchedule)), placement.Config{}, placement.Skip},
	}
}

var sizedScan = &corev1.PodSpec{Containers: list(corev1.Container{Resources: corev1.ResourceRequirements{
	Requests: corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("256Mi")},
}})}

// byHand is the baseline: one pass with the scheduler's matcher and a taint check.
func byHand(w *workload, pod corev1.PodSpec) (eligible int) {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod})
	for _, node := range w.nodes {
		if matches, _ := required.Match(node); matches && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return !tolerations.Tolerates(w.cfg.Taints.Always, taint)
		}) {
			eligible++
		}
	}
	return eligible
}

func BenchmarkDecide(b *testing.B) {
	for _, size := range list(50, 500, 5000) {
		for _, w := range workloads(size) {
			pod := corev1.PodSpec{NodeSelector: w.cfg.NodeSelector, Affinity: anyOf(term(corev1.LabelOSStable, "In", "linux"))}
			b.Run(fmt.Sprintf("nodes=%d/%s", size, w.name), func(b *testing.B) { against(b, &w, pod) })
		}
	}
}

// BenchmarkUnpinned holds an unpinned decision against the cheapest pass that the
// scheduler makes: one node selector, and taints. No node is virtual, so the
// decision must look for the labels of virtual nodes on every one.
func BenchmarkUnpinned(b *testing.B) {
	const size, labels = 5000, 15
	built, decoded := make([]*corev1.Node, size), make([]*corev1.Node, size)
	for i := range built {
		built[i] = pt.Node(fmt.Sprintf("node-%04d", i))
		for len(built[i].Labels) < labels {
			built[i].Labels[fmt.Sprint("example.com/label-", len(built[i].Labels))] = "value"
		}
	}
	// An informer's nodes are decoded, so that no two share a string as built ones do.
	for i := range built {
		data, err := built[i].Marshal()
		require.NoError(b, err)
		decoded[i] = &corev1.Node{}
		require.NoError(b, decoded[i].Unmarshal(data))
	}
	linux := corev1.PodSpec{NodeSelector: map[string]string{corev1.LabelOSStable: "linux"}}
	for _, mode := range list(placement.Anywhere, placement.ImagePull) {
		for _, w := range list(workload{name: "decoded", nodes: decoded}, workload{name: "built", nodes: built}) {
			w.target, w.want = scanOf(mode, web("node-2500")), placement.Place
			b.Run(string(mode)+"/"+w.name, func(b *testing.B) { against(b, &w, linux) })
		}
	}
}

// against takes turns with the baseline, so that both meet the same load, and compares their medians.
func against(b *testing.B, w *workload, pod corev1.PodSpec) {
	ours, baseline := make([]time.Duration, b.N), make([]time.Duration, b.N)
	for i := range b.N {
		start := time.Now()
		d, err := placement.Decide(w.target, w.nodes, sizedScan, w.cfg)
		middle := time.Now()
		eligible := byHand(w, pod)
		ours[i], baseline[i] = middle.Sub(start), time.Since(middle)
		if err != nil || d.Outcome != w.want || (eligible > 0) != (w.want == placement.Place) {
			b.Fatal(err, d.Message, eligible)
		}
	}
	median := func(times []time.Duration) float64 { return float64(slices.Sorted(slices.Values(times))[b.N/2]) }
	b.ReportMetric(median(ours), "ns/op")
	b.ReportMetric(median(baseline), "baseline-ns/op")
	b.ReportMetric(median(ours)/median(baseline), "x-baseline")
}

func TestAllocationsDoNotGrowWithTheNodes(t *testing.T) {
	allocations := func(w workload) float64 {
		return testing.AllocsPerRun(20, func() { _, _ = placement.Decide(w.target, w.nodes, sizedScan, w.cfg) })
	}
	small, large := workloads(50), workloads(2000)
	for i, w := range small {
		// The slack is for pools in the standard library, which drop items at random under -race.
		assert.InDelta(t, allocations(w), allocations(large[i]), 25, w.name)
	}
}
