package runner

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/scanjob/scanjob/internal/dump"
	"github.com/scanjob/scanjob/internal/test/scenario"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement/placementtest"
)

// cached returns a cache that holds slimmed copies of objects.
func cached[T runtime.Object](t *testing.T, index cache.Indexers, slim func(T), objects []T) cache.Indexer {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, index)
	for _, obj := range objects {
		slimmed := obj.DeepCopyObject().(T)
		slim(slimmed)
		require.NoError(t, indexer.Add(slimmed))
	}
	return indexer
}

func TestTheCachedNodesGiveThePlanThatAllWholeNodesDo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		nodes := scenario.Nodes(random, 6)
		c := scenario.New(random, nodes)
		wantJob, want, err := jobspec.Plan(c.Target, nodes, c.Config)
		require.NoError(t, err)

		scan, slimmed := Scan{Target: c.Target, Spec: c.Config}, cluster{nodes: cached(t, nil, slimNode, nodes)}
		gotJob, got, err := scan.plan(scan.Target, slimmed.nodesNamed(scan.nodeNames()))
		require.NoError(t, err)
		require.Empty(t, cmp.Diff(want, got))
		require.Equal(t, wantJob, gotJob)
	}
}

func TestTheCachesGiveTheStatusThatARealClustersObjectsDo(t *testing.T) {
	paths, err := filepath.Glob("../lifecycle/testdata/captures/*.[jy]*")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := os.Open(path)
			require.NoError(t, err)
			defer file.Close()
			objects, err := dump.Read(file)
			require.NoError(t, err)
			job := objects.Jobs[0]
			for _, pod := range objects.Pods { // kubectl leaves these out
				written := metav1.NewTime(job.CreationTimestamp.Add(7 * time.Second))
				pod.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet", Subresource: "status", Time: &written}}
			}
			slimmed := cluster{
				nodes:  cached(t, nodeIndex(), slimNode, objects.Nodes),
				pods:   []cache.Indexer{cached(t, podIndex(), slimPod, objects.Pods)},
				events: []cache.Indexer{cached(t, eventIndex(), slimEvent, objects.Events)},
			}
			got := slimmed.observe(job, lifecycle.Observation{})
			got.Node, got.NodeGone = nil, false
			want := lifecycle.Observation{Job: job, Pods: objects.Pods, PodsKnown: true, Events: objects.Events}
			for range 2 { // with events, and then without
				for _, age := range []time.Duration{10 * time.Second, time.Hour} {
					got.Now, want.Now = job.CreationTimestamp.Add(age), job.CreationTimestamp.Add(age)
					assert.Empty(t, cmp.Diff(lifecycle.Classify(want, lifecycle.Config{}), lifecycle.Classify(got, lifecycle.Config{})))
				}
				got.Events, want.Events = nil, nil
			}
		})
	}
}

func TestASlimNodeKeepsWhatDecidesAMountOrAPlatform(t *testing.T) {
	want := placementtest.Node("n", placementtest.Label(corev1.LabelWindowsBuild, "10.0.20348"))
	want.Status.RuntimeHandlers = []corev1.NodeRuntimeHandler{{Name: "runc"}}
	want.Status.NodeInfo = corev1.NodeSystemInfo{KubeletVersion: "v1.34.3", ContainerRuntimeVersion: "containerd://2.3.4"}
	want.Status.Images = []corev1.ContainerImage{{Names: []string{"web:1"}, SizeBytes: 1 << 20}}
	want.Status.Conditions[0].LastTransitionTime = metav1.Unix(1, 0)

	got := want.DeepCopy()
	got.ManagedFields, got.Annotations = []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}, map[string]string{"a": "b"}
	got.Status.Conditions[0].LastHeartbeatTime = metav1.Now()
	slimNode(got)
	assert.Empty(t, cmp.Diff(want, got))

	got.ResourceVersion, got.Status.Images = "2", nil
	assert.True(t, sameButForImages(want, got))
	got.Spec.Unschedulable = true
	assert.False(t, sameButForImages(want, got))
}
