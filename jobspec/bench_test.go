package jobspec_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

// clusterOf has 30 pods a node: three of DaemonSets, and the rest in workloads
// of ten replicas. Every third of those has a sidecar that they all share.
func clusterOf(size int) (nodes []*corev1.Node, pods []*corev1.Pod) {
	for i := range size {
		nodes = append(nodes, pt.Node(fmt.Sprintf("ip-10-0-%03d-%03d.ec2.internal", i/250, i%250), pt.EKS()))
		for agent := range 3 {
			pods = append(pods, pt.Pod("kube-system", fmt.Sprint("agent-", agent, "-", i), nodes[i].Name, fmt.Sprint("example.com/agent:", agent)))
		}
	}
	for i := range 27 * size {
		pod := pt.Pod(fmt.Sprint("team-", i/500), fmt.Sprint("app-", i), nodes[i*7%size].Name, fmt.Sprint("example.com/app:", i/10))
		if i/10%3 == 0 {
			pt.Container("proxy", "example.com/proxy:1")(pod)
		}
		pods = append(pods, pod)
	}
	return nodes, pods
}

func planWhole(b *testing.B, nodes []*corev1.Node, pods []*corev1.Pod) (elapsed time.Duration, allocated uint64) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	byName := map[string]*corev1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	for _, target := range placement.ByImage(placement.ImageLocal, pods, nodes) {
		holders := make([]*corev1.Node, len(target.Pods))
		for i, pod := range target.Pods {
			holders[i] = byName[pod.Spec.NodeName]
		}
		if job, d, err := jobspec.Plan(target, holders, configFor(placement.ImageLocal)); job == nil {
			b.Fatal(d.Message, err)
		}
	}
	elapsed = time.Since(start)
	runtime.ReadMemStats(&after)
	return elapsed, after.TotalAlloc - before.TotalAlloc
}

// BenchmarkWholeCluster plans 5,000 nodes and 150,000 pods, and a tenth of that.
func BenchmarkWholeCluster(b *testing.B) {
	for range b.N {
		nodes, pods := clusterOf(500)
		smallTime, smallBytes := planWhole(b, nodes, pods)
		nodes, pods = clusterOf(5000)
		largeTime, largeBytes := planWhole(b, nodes, pods)
		b.ReportMetric(float64(largeTime), "ns/op")
		b.ReportMetric(float64(largeBytes)/(1<<20), "MiB-allocated")
		b.ReportMetric(float64(largeTime)/float64(smallTime), "x-time")
		b.ReportMetric(float64(largeBytes)/float64(smallBytes), "x-memory")
	}
}
