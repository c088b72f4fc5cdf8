package main

import (
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/tolerations"
)

func TestFailingScanIsParkedUntilItsSpecChanges(t *testing.T) {
	r := newEnvtestRig(t)
	scan := r.create("broken", fail)
	r.start(limiter.Config{Max: 3, ParkAfter: 2, Backoff: metav1.Duration{Duration: 100 * time.Millisecond}})

	r.await(scan, onAll("Failed: Parked"))
	assert.Contains(t, scan.Status.Nodes[a].Message, "code 3")
	r.awaitNothingLeft()
	r.awaitMetrics(map[string]float64{"max": 3, "admissions_total": 6, "failures_total": 6, "parked": 3})

	mended := scan.DeepCopy()
	mended.Spec.Command = []string{"sh", "-c", sayNode}
	require.NoError(t, r.client.Patch(t.Context(), mended, client.MergeFrom(scan)))
	r.await(scan, allScanned())
	r.awaitMetrics(map[string]float64{"max": 3, "admissions_total": 9, "failures_total": 6})
	r.awaitAttempts(map[string]float64{"Failed ScanFailed": 6, "Succeeded Completed": 3})
}

func TestAttemptsAreTimed(t *testing.T) {
	r := newEnvtestRig(t)
	r.create("slow", sayNodeSlowly)
	r.start(limiter.Config{Max: 2})

	r.awaitAttempts(map[string]float64{"Succeeded Completed": 3})
	times := samples(t, r.registry, "scanjob_attempt_")
	for _, step := range []string{"wait", "start", "run"} {
		assert.EqualValues(t, 3, times[step+"_seconds_count Succeeded"], step)
	}
	assert.GreaterOrEqual(t, times["wait_seconds_sum Succeeded"], 1.0, "the third scan waits for a slot")
	assert.InDelta(t, 6, times["run_seconds_sum Succeeded"], 3, "each runs for two seconds, as told to the second")
	r.awaitNothingLeft()
}

func TestRestartCountsJobsAndDeletionFreesThem(t *testing.T) {
	r := newEnvtestRig(t)
	scan := r.create("endless", neverEnd)
	stop := r.start(limiter.Config{Max: 1})
	r.awaitMetrics(map[string]float64{"max": 1, "admissions_total": 1, "running": 1, "waiting": 2})
	stop()

	r.start(limiter.Config{Max: 1})
	r.awaitMetrics(map[string]float64{"max": 1, "running": 1, "waiting": 2})

	before, err := r.clientset.BatchV1().Jobs(r.namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	jobs, err := r.clientset.BatchV1().Jobs(r.namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: before.ResourceVersion, TimeoutSeconds: ptr.To[int64](5)})
	require.NoError(t, err)
	require.NoError(t, r.client.Delete(t.Context(), scan))
	for event := range jobs.ResultChan() {
		assert.NotEqual(t, watch.Added, event.Type, "a deleted NodeScan gets no further Job")
	}
	// A waiter may be admitted, and then stopped by stillWanted.
	r.awaitMetrics(map[string]float64{"max": 1}, "admissions_total", "failures_total")
	r.awaitNothingLeft()
}

func TestARemovedResultIsScannedAgain(t *testing.T) {
	r := newEnvtestRig(t)
	scan := r.create("kernel", sayNode)
	r.start(limiter.Config{})
	r.await(scan, allScanned())
	r.awaitNothingLeft()

	r.kubectl("patch", "nodescan", scan.Name, "--subresource=status", "--type=merge", "-p", `{"status":{"nodes":{"`+a+`":null}}}`)
	r.cordon(a)() // any change to the node has it reconciled
	r.await(scan, allScanned())
	r.awaitMetrics(map[string]float64{"max": 10, "admissions_total": 4})
}

func TestPlacementConfigSitsInTheCRD(t *testing.T) {
	r := newEnvtestRig(t)
	r.kubectl("create", "--dry-run=server", "-f", "deploy/sample.yaml")

	in := func(key, value string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
	}
	full := placement.Config{
		OS: "linux", Architectures: []string{"amd64"}, NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: in(corev1.LabelHostname, a)}, {MatchFields: in("metadata.name", b)}},
		}}},
		Taints: tolerations.Policy{
			Always: []corev1.Toleration{{Key: "pool", Operator: corev1.TolerationOpEqual, Value: "scans", Effect: corev1.TaintEffectNoExecute, TolerationSeconds: ptr.To[int64](60)}},
			Derive: tolerations.All, Deny: []string{"gpu"}, Transient: []string{"warming"}, Leaving: []string{"retiring"}, Virtual: []string{"hosted"},
		},
		Autoscaled: true, PullFallback: true, KeepTag: true, Mount: true,
		Mirrors: map[string]string{"docker.io": "mirror.example.com"}, ExcludeImages: []string{"own.example.com/*"},
	}
	for _, value := range []reflect.Value{reflect.ValueOf(full), reflect.ValueOf(full.Taints)} {
		for i := range value.NumField() {
			require.False(t, value.Field(i).IsZero(), "set %s here, and add it to deploy/crd.yaml", value.Type().Field(i).Name)
		}
	}
	create := func(name string, cfg placement.Config) *NodeScan {
		scan := &NodeScan{
			ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name},
			Spec:       NodeScanSpec{Image: image, Command: []string{"sh", "-c", sayNode}, Placement: cfg},
		}
		require.NoError(t, r.client.Create(t.Context(), scan))
		return scan
	}
	good, bad := create("good", *full.DeepCopy()), create("bad", placement.Config{NodeSelector: map[string]string{"not a key": "x"}})
	r.start(limiter.Config{})

	want := allScanned()
	want[c] = "Skipped: AffinityMismatch"
	r.await(good, want)
	assert.Empty(t, cmp.Diff(full, good.Spec.Placement))
	r.await(bad, onAll("Skipped: InvalidSpec"))
	assert.Contains(t, bad.Status.Nodes[a].Message, "nodeSelector")
}
