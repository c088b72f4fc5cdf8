package discover

import (
	"context"
	"fmt"
	"math/rand"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func TestAnyHistoryGivesWhatByImageWould(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	changed := sets.New[string]()
	v := newInventory(placement.ImageLocal, nil, func(key string) { changed.Insert(key) })
	pods, nodes := map[string]*corev1.Pod{}, map[string]*corev1.Node{}
	views, told := map[string]view{}, map[string]placement.Target{}
	for range 2000 {
		name, exists := fmt.Sprint(random.Intn(20)), random.Intn(4) > 0
		if nodeName := fmt.Sprint("n", random.Intn(4)); random.Intn(5) == 0 {
			node := pt.Node(nodeName, pt.Architecture([]string{"amd64", "arm64"}[random.Intn(2)]))
			slimNode(node)
			v.setNode(node, exists)
			nodes[nodeName] = map[bool]*corev1.Node{true: node}[exists]
		} else {
			pod := pt.Pod("shop", name, nodeName, fmt.Sprint("web:", random.Intn(3)), pt.InitContainer("init", fmt.Sprint("web:", random.Intn(3))))
			pod.Spec.ImagePullSecrets = make([]corev1.LocalObjectReference, random.Intn(2))
			v.setPod(pod, exists)
			pods[name] = map[bool]*corev1.Pod{true: pod}[exists]
		}
		for key := range changed {
			now, found := v.look(key, 0, views[key])
			views[key] = now
			if found != nil {
				told[key] = found.Target
			} else if !now.exists {
				delete(told, key)
			}
		}
		clear(changed)

		want := map[string]placement.Target{}
		var running []*corev1.Pod
		var present []*corev1.Node
		for _, pod := range pods {
			if pod != nil && nodes[pod.Spec.NodeName] != nil {
				running, present = append(running, pod), append(present, nodes[pod.Spec.NodeName])
			}
		}
		for _, target := range placement.ByImage(placement.ImageLocal, running, present) {
			want[KeyOf(target.Subject)] = target
		}
		require.Equal(t, want, told)
	}
	for _, pod := range pods {
		if pod != nil {
			v.setPod(pod, false)
		}
	}
	assert.Zero(t, len(v.images)+len(v.pods)+len(v.podsByNode), "nothing is kept of pods that have gone")
}

func TestSlimmingAPodChangesNoDecision(t *testing.T) {
	nodes := []*corev1.Node{pt.Node("a", pt.Taint("pool", "", corev1.TaintEffectNoSchedule))}
	pod := pt.Pod("shop", "web", "a", "example.com/web:1", pt.Tolerating(corev1.Toleration{Key: "pool", Operator: corev1.TolerationOpExists}))
	pod.Spec.RuntimeClassName, pod.Spec.Priority, pod.Spec.ImagePullSecrets = ptr.To("gvisor"), ptr.To[int32](-1), []corev1.LocalObjectReference{{Name: "registry"}}
	slim := pod.DeepCopy()
	slimPod(slim)
	decide := func(pod *corev1.Pod) placement.Decision {
		_, d, err := jobspec.Plan(placement.ByImage(placement.ImageLocal, []*corev1.Pod{pod}, nodes)[0], nodes, jobspec.Config{PerImage: &corev1.Container{Command: []string{"scan"}}})
		require.NoError(t, err)
		require.Equal(t, placement.Place, d.Outcome)
		return d
	}
	assert.Empty(t, cmp.Diff(decide(pod), decide(slim)))
}

// churn returns a function that has one pod leave and come back, in a cluster of this
// many pods with ten on each node. Each of the two events goes from the informer's
// handler through the Scan hook to Submit. The runner is not started, so nothing is ever scanned.
func churn(b *testing.B, size int, podOf func(i int) *corev1.Pod) func(i int) {
	r, err := runner.New(fake.NewClientset(), runner.Config{Name: "bench"}, runner.Hooks{Collect: func(context.Context, runner.Result) error { return nil }})
	require.NoError(b, err)
	scan := runner.Scan{Spec: jobspec.Config{PerImage: &corev1.Container{Command: []string{"scan"}}}}
	w, err := New(fake.NewClientset(), r, Config{}, Hooks{Scan: func(context.Context, Found) (runner.Scan, error) { return scan, nil }})
	require.NoError(b, err)
	require.NoError(b, w.begin())
	v := newInventory(w.cfg.Mode, nil, func(key string) { w.changed.Insert(key) })
	settle := func() {
		for key := range w.changed {
			w.release(key, w.sync(context.Background(), v, key, w.take(key)))
		}
	}
	pods := make([]*corev1.Pod, size)
	for i := range pods {
		pods[i] = podOf(i)
		v.setNode(pt.Node(pods[i].Spec.NodeName), true)
		v.setPod(pods[i], true)
	}
	settle()
	w.changed = sets.New[string]() // a map that was once large is slow to range over
	require.NotEmpty(b, r.States())
	return func(i int) {
		for _, exists := range []bool{false, true} {
			v.setPod(pods[i*7919%size], exists)
			settle()
		}
	}
}

// BenchmarkEvent reports the cost of an event among 1,000 pods and among 10,000, and their ratio.
func BenchmarkEvent(b *testing.B) {
	pod := func(i, image int, options ...pt.PodOption) *corev1.Pod {
		p := pt.Pod(fmt.Sprint("tenant-", i%50), fmt.Sprint("pod-", i), fmt.Sprint("node-", i/10), fmt.Sprint("example.com/app:", image), options...)
		p.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
		return p
	}
	for _, c := range []struct {
		name  string
		podOf func(int) *corev1.Pod
	}{
		{"ten pods for each image", func(i int) *corev1.Pod { return pod(i, i/10) }},
		{"one image in 50 workloads", func(i int) *corev1.Pod { return pod(i, 0, pt.OwnedBy("apps/v1", "DaemonSet", "agent")) }},
		{"one image in bare pods", func(i int) *corev1.Pod { return pod(i, 0) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			clusters := []func(int){churn(b, 1000, c.podOf), churn(b, 10000, c.podOf)}
			var spent [2]time.Duration
			b.ResetTimer()
			for i := range b.N {
				for j, cluster := range clusters {
					start := time.Now()
					cluster(i)
					spent[j] += time.Since(start)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(spent[0].Seconds()*1e6/float64(2*b.N), "µs/event@1000")
			b.ReportMetric(spent[1].Seconds()*1e6/float64(2*b.N), "µs/event@10000")
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "ratio")
		})
	}
}
