//go:build go1.25

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func TestAResultNamesTheWorkloadsUntilTheyHaveGone(t *testing.T) {
	simulate(t, pods(webPod("web-1", "a"), pt.Pod("lab", "try", "a", "example.com/web:1")), func(t *testing.T, r *rig) {
		r.runFor(time.Hour, "", "-l pod-template-hash", func() {
			assert.Equal(t, "lab/Pod/try\nshop/Deployment/web", r.onlyResult()["workloads"])
			r.delete("shop", "web-1")
		}, func() {
			assert.Equal(t, "lab/Pod/try", r.onlyResult()["workloads"])
			assert.NotContains(t, r.onlyResult(), "goneSince", "an image outside the selector has not gone")
			r.delete("lab", "try")
		}, func() {
			assert.NotContains(t, r.onlyResult(), "workloads")
			assert.Contains(t, r.onlyResult(), "goneSince")
			r.create(webPod("web-2", "b"))
		})
		assert.Subset(t, r.onlyResult(), map[string]string{"kind": "Image", "platform": "linux/amd64", "image": "example.com/web:1", "os": "Debian", "workloads": "shop/Deployment/web"})
		assert.NotContains(t, r.onlyResult(), "goneSince")
		assert.Equal(t, 1, r.jobCount())
	})
}

func TestTheListOfWorkloadsIsBounded(t *testing.T) {
	var many []runtime.Object
	for i := range maxWorkloads + 7 {
		many = append(many, pt.Pod("lab", fmt.Sprint("try-", i), []string{"a", "b"}[i%2], "example.com/web:1"))
	}
	simulate(t, many, func(t *testing.T, r *rig) {
		r.runFor(time.Minute, "", "")
		assert.Equal(t, []string{"and 7 more"}, strings.Split(r.onlyResult()["workloads"], "\n")[maxWorkloads:])
	})
}

func TestPruning(t *testing.T) {
	for name, c := range map[string]struct {
		args          string
		returns, kept bool
	}{
		"is off by default":         {"", false, true},
		"takes what is long gone":   {"--prune-after 5m", false, false},
		"waits its time":            {"--prune-after 15m", false, true},
		"spares what has come back": {"--prune-after 5m", true, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, pods(webPod("web", "a")), func(t *testing.T, r *rig) {
				r.runFor(10*time.Minute, "", "--output-dir DIR "+c.args, func() { r.delete("shop", "web") }, func() {
					if c.returns {
						r.create(webPod("web", "a"))
					}
				})
				assert.Equal(t, c.kept, len(r.stored(ownLabels())) == 1, "the ConfigMap")
				assert.Equal(t, c.kept, len(names(t, r.dir)) == 1, "the file")
			})
		})
	}
}

func TestAKindThatIsNotScannedIsNotPruned(t *testing.T) {
	simulate(t, nil, func(t *testing.T, r *rig) {
		r.runFor(time.Minute, "", "--scan nodes")
		require.NoError(t, r.client.CoreV1().Nodes().Delete(t.Context(), "b", metav1.DeleteOptions{}))
		r.runFor(time.Minute, "", "--prune-after 1s")
		assert.Len(t, r.stored(ownLabels()), 2)
		r.runFor(time.Minute, "", "--prune-after 1s --scan nodes")
		assert.Equal(t, "a", r.onlyResult()["name"])
	})
}

func TestADeletedResultIsScannedAgain(t *testing.T) {
	simulate(t, pods(webPod("web", "a")), func(t *testing.T, r *rig) {
		r.runFor(time.Minute, "", "")
		r.runFor(time.Hour, "", "", r.deleteResults, r.deleteResults)
		assert.Equal(t, "Debian", r.onlyResult()["os"])
		assert.Equal(t, 3, r.jobCount())
	})
}

func TestAFileIsTheResultAndItsConfigMapOnlyDescribesIt(t *testing.T) {
	simulate(t, pods(webPod("web", "a")), func(t *testing.T, r *rig) {
		r.runFor(time.Minute, "", "")
		r.runFor(time.Hour, "", "--output-dir DIR", func() {
			assert.Equal(t, 2, r.jobCount(), "a result from a run without --output-dir does not count")
			r.deleteResults()
		}, func() {
			assert.Equal(t, 2, r.jobCount())
			assert.Equal(t, "example.com/web:1", r.onlyResult()["image"])
			require.NoError(t, os.Remove(filepath.Join(r.dir, r.onlyResult()["file"])))
		})
		assert.Equal(t, 3, r.jobCount())
		assert.Equal(t, report, read(t, filepath.Join(r.dir, r.onlyResult()["file"])))
	})
}

func TestPackImageInTheConfigChangesNoResult(t *testing.T) {
	simulate(t, pods(webPod("web", "a")), func(t *testing.T, r *rig) {
		r.runFor(time.Minute, "images: {packImage: busybox}", "")
		assert.Equal(t, "Debian", r.onlyResult()["os"])
		r.deleteResults()
		r.runFor(time.Minute, "images: {packImage: busybox}", "--output-dir DIR")
		assert.Equal(t, report, read(t, filepath.Join(r.dir, r.onlyResult()["file"])))
	})
}

func TestAJobOfAnotherRunIsStoredOnlyInTheFormItWasMadeFor(t *testing.T) {
	// The flags of the run that made the Job, and of the one that collects it.
	for name, c := range map[string]struct {
		made, collected string
		jobs            int
	}{
		"a report":                    {"", "", 1},
		"another scanner's report":    {"--scanner-image other", "", 1},
		"a file":                      {"--output-dir DIR", "--output-dir DIR", 1},
		"another scanner's file":      {"--output-dir DIR --scanner-image other", "--output-dir DIR", 2},
		"a file in place of a report": {"--output-dir DIR", "", 2},
		"a report in place of a file": {"", "--output-dir DIR", 2},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, pods(webPod("web", "a")), func(t *testing.T, r *rig) {
				r.runFor(5*time.Second, "", c.made)
				time.Sleep(time.Minute)
				r.runFor(time.Minute, "", c.collected)
				assert.Equal(t, c.collected != "", r.onlyResult()["file"] != "")
				assert.Equal(t, c.jobs, r.jobCount())
			})
		})
	}
}

func TestFailuresOutlastARestart(t *testing.T) {
	const limits = "limiter: {parkAfter: 2, parkFor: 1h, backoff: 10m}"
	simulate(t, pods(pt.Pod("shop", "web", "a", "example.com/failing:1")), func(t *testing.T, r *rig) {
		// Each run starts where the one before has stopped.
		for i, c := range []struct {
			lasts time.Duration
			args  string
			jobs  int
			stage string
		}{
			{time.Minute, "", 1, "Retrying"},
			{time.Minute, "", 1, "Retrying"},
			{20 * time.Minute, "", 2, "GivenUp"},
			{20 * time.Minute, "", 2, "GivenUp"},
			{time.Hour, "", 3, "GivenUp"},
			{time.Minute, "--scanner-image other", 4, "Retrying"},
		} {
			r.runFor(c.lasts, limits, c.args)
			require.Equal(t, c.jobs, r.jobCount(), "run %d", i)
			require.Equal(t, c.stage, r.stored(failureLabels())[0].Data["stage"], "run %d", i)
		}
		assert.Empty(t, r.stored(ownLabels()), "a failure is no result")

		_, _, err := r.once("limiter: {parkAfter: 1}", "--scanner-image other")
		assert.ErrorIs(t, err, errIncomplete)
		assert.Equal(t, 5, r.jobCount(), "--once tries every target")

		r.delete("shop", "web")
		r.runFor(time.Minute, limits, "")
		assert.Empty(t, r.stored(failureLabels()))
	})
}

func TestASuccessClearsTheFailures(t *testing.T) {
	simulate(t, pods(pt.Pod("shop", "web", "a", "example.com/failing:1")), func(t *testing.T, r *rig) {
		r.runFor(time.Minute, "", "")
		require.Len(t, r.stored(failureLabels()), 1)
		r.runFor(time.Minute, "lifecycle: {resultExitCodes: [1]}", "--scanner-image other")
		assert.Len(t, r.stored(ownLabels()), 1)
		assert.Empty(t, r.stored(failureLabels()))
	})
}

func TestOnceRepeatsOnlyWhatWasDueAtItsStart(t *testing.T) {
	simulate(t, pods(webPod("web", "a")), func(t *testing.T, r *rig) {
		for i, c := range []struct {
			after time.Duration
			every string
			jobs  int
		}{{0, "1s", 1}, {59 * time.Minute, "1h", 1}, {61 * time.Second, "1h", 2}, {time.Minute, "1s", 3}} {
			time.Sleep(c.after)
			_, _, err := r.once("", "--rescan-every "+c.every)
			require.NoError(t, err)
			assert.Equal(t, c.jobs, r.jobCount(), "run %d", i)
		}
	})
}

func TestOnceNamesImagesThatNoPodHasStarted(t *testing.T) {
	invalid := pt.Pod("shop", "invalid", "a", "a\x1b[2J\nb"+strings.Repeat("é", 5000), pt.Pending())
	objects := pods(invalid, pt.Pod("shop", "web", "", "example.com/web:1", pt.Pending()), pt.Node("windows", pt.OS("windows")), pt.Pod("shop", "iis", "windows", "iis:10", pt.Pending()))
	simulate(t, objects, func(t *testing.T, r *rig) {
		summary, _, err := r.once("", "--mode ImagePull")
		assert.ErrorIs(t, err, errIncomplete)
		assert.Contains(t, summary, "waiting Image example.com/web:1 (unknown/unknown): PodNotStarted")
		assert.Contains(t, summary, "skipped Image iis:10 (windows/amd64): OSMismatch")
		assert.Regexp(t, `skipped Image a\?\[2J\?b[ -~]{1,400}: InvalidImage`, summary)
		events, err := r.client.CoreV1().Events("shop").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=invalid"})
		require.NoError(t, err)
		require.Len(t, events.Items, 1)
		assert.Regexp(t, `^InvalidImage: image a\?\[2J\?b[ -~]{1,400}: `, events.Items[0].Message)
	})
}

func filler(node string) *corev1.Pod {
	pod := pt.Pod("big", "filler-"+node, node, "example.com/filler:1")
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: pt.Node(node).Status.Allocatable[corev1.ResourceCPU]}
	return pod
}

func zeroQuota(of corev1.ResourceName) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: "none"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{of: resource.MustParse("0")}},
	}
}

func TestOnceNeitherHangsNorEndsEarlyWithoutRoom(t *testing.T) {
	for name, c := range map[string]struct {
		objects    []runtime.Object
		args, want string
		atLeast    time.Duration
	}{
		"every node is full":      {pods(filler("a"), filler("b")), "--scan nodes", "(?s)NoRoom.*0 of 4 scanned", autoscalerWait},
		"every node, for a pull":  {pods(filler("a"), filler("b")), "--mode ImagePull", "(?s)Insufficient cpu.*0 of 2 scanned", autoscalerWait},
		"one node is full":        {pods(filler("a")), "--scan nodes", "(?s)NoRoom.*1 of 4 scanned", autoscalerWait},
		"and another scan fails":  {pods(filler("a"), pt.Pod("shop", "db", "b", "example.com/failing:1")), "", "(?s)ScanFailed.*NoRoom.*0 of 3 scanned", autoscalerWait},
		"a quota of no Jobs":      {pods(zeroQuota("count/jobs.batch")), "--scan nodes", "(?s)exceeded quota.*0 of 3 scanned", sharedCauseWait},
		"a quota of no pods":      {pods(zeroQuota(corev1.ResourcePods)), "--scan nodes", "(?s)exceeded quota.*0 of 3 scanned", sharedCauseWait},
		"a quota and a full node": {pods(zeroQuota(corev1.ResourcePods), filler("a")), "--scan nodes", "0 of 4 scanned", sharedCauseWait},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, append(c.objects, webPod("web", "a")), func(t *testing.T, r *rig) {
				summary, took, err := r.once("", c.args)
				assert.ErrorIs(t, err, errIncomplete)
				assert.Regexp(t, c.want, summary)
				assert.GreaterOrEqual(t, took, c.atLeast)
				assert.Less(t, took, 5*time.Minute)
				time.Sleep(time.Minute)
				jobs, err := r.client.BatchV1().Jobs("scans").List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				assert.Empty(t, jobs.Items)
			})
		})
	}
}

func TestOnceTakesRoomThatIsFreedWhileItWaits(t *testing.T) {
	simulate(t, pods(filler("a"), webPod("web", "a")), func(t *testing.T, r *rig) {
		time.AfterFunc(time.Minute, func() { r.delete("big", "filler-a") })
		summary, _, err := r.once("", "-l pod-template-hash")
		require.NoError(t, err, summary)
		assert.Contains(t, summary, "1 of 1 scanned")
	})
}

func TestOnceEndsWhenAQuotaRefusesSomeScansAndOthersFail(t *testing.T) {
	quota := zeroQuota(corev1.ResourceRequestsCPU)
	quota.Spec.Hard[corev1.ResourceRequestsCPU] = resource.MustParse("500m")
	simulate(t, pods(quota, webPod("web", "a"), pt.Pod("shop", "db", "b", "example.com/failing:1")), func(t *testing.T, r *rig) {
		summary, took, err := r.once("nodes: {template: {spec: {containers: [{name: scan, image: large, resources: {requests: {cpu: 1}}}]}}}", "--scan nodes")
		assert.ErrorIs(t, err, errIncomplete)
		assert.Regexp(t, "(?s)ScanFailed.*exceeded quota.*1 of 4 scanned; 0 pending", summary)
		assert.Less(t, took, 15*time.Minute)
	})
}
