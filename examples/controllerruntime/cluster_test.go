//go:build cluster

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement/placementtest"
)

func TestRealKubeletsScanEveryUsableNodeUnderTheCap(t *testing.T) {
	cluster := clustertest.Connect(t)
	r := newRig(t, cluster.Config, cluster.Namespace(t, nil), "kubectl")
	cluster.Taint(t, a, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})
	uncordon := cluster.Cordon(t, c)
	cluster.CreateNode(t, placementtest.Node("windows", placementtest.OS("windows")))
	peak := watchPods(t, cluster, r.namespace)
	scans := []*NodeScan{r.create("first", "sleep 1; "+sayNode), r.create("second", "sleep 1; "+sayNode)}
	r.start(limiter.Config{Max: 2})

	want := allScanned()
	want[c], want["windows"] = "Waiting: NodeCordoned", "Skipped: OSMismatch"
	for _, scan := range scans {
		r.await(scan, want)
	}
	r.awaitMetrics(map[string]float64{"max": 2, "admissions_total": 4})

	uncordon()
	r.kubectl("delete", "node", "windows")
	for _, scan := range scans {
		r.await(scan, allScanned())
	}
	r.awaitNothingLeft()
	assert.Equal(t, 2, peak(), "scans at once")
	// No node was scanned twice, and no wake went unanswered.
	r.awaitMetrics(map[string]float64{"max": 2, "admissions_total": 6})
	r.awaitAttempts(map[string]float64{"Succeeded Completed": 6})
	times := samples(t, r.registry, "scanjob_attempt_")
	for _, step := range []string{"wait", "start", "run"} {
		assert.EqualValues(t, 6, times[step+"_seconds_count Succeeded"], step)
	}
	assert.Positive(t, times["run_seconds_sum Succeeded"])
}

// watchPods counts, apart from the limiter, the most pods that are unfinished
// at once from now until peak is called.
func watchPods(t *testing.T, cluster *clustertest.Cluster, namespace string) (peak func() int) {
	w, err := cluster.CoreV1().Pods(namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	require.NoError(t, err)
	most := make(chan int, 1)
	go func() {
		unfinished, n := map[string]bool{}, 0
		for event := range w.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				continue
			}
			if c := pod.Status.ContainerStatuses; event.Type == watch.Deleted || len(c) > 0 && c[0].State.Terminated != nil {
				delete(unfinished, pod.Name)
			} else {
				unfinished[pod.Name] = true
			}
			n = max(n, len(unfinished))
		}
		most <- n
	}()
	return func() int { w.Stop(); return <-most }
}
