//go:build go1.25

package runner_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// imageScanOf returns a scan of the image that pods run.
func imageScanOf(key string, mode placement.Mode, pods ...*corev1.Pod) runner.Scan {
	scan := scanOf(key)
	scan.Target.Mode, scan.Target.Node, scan.Target.Pods = mode, "", pods
	if mode != placement.Anywhere {
		scan.Spec = jobspec.Config{Namespace: namespace, PerImage: &corev1.Container{Command: []string{"true"}}}
	}
	return scan
}

// heldByThree returns a scan of an image that three nodes have cached.
func (r *rig) heldByThree() runner.Scan {
	r.Put(pt.Node("node-3"))
	var pods []*corev1.Pod
	for _, node := range []string{"node-1", "node-2", "node-3"} {
		pods = append(pods, pt.Pod("shop", "web-on-"+node, node, "web:1"))
	}
	return imageScanOf("a", placement.ImageLocal, pods...)
}

func (r *rig) pins() (nodes []string) {
	for _, job := range r.createdJobs() {
		nodes = append(nodes, lifecycle.NodeOf(job, nil))
	}
	return nodes
}

func TestRetriesTakeTurnsAmongTheHolders(t *testing.T) {
	for name, failure := range map[string]run{"the scan fails": fails, "the image has gone": lacksImage} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.ParkAfter = 9
			r.always(failure)
			r.submit(r.heldByThree())
			r.start()
			time.Sleep(30 * time.Minute)
			pins := r.pins()
			require.Len(t, pins, 9)
			assert.ElementsMatch(t, []string{"node-1", "node-2", "node-3"}, pins[:3])
			assert.Equal(t, slices.Repeat(pins[:3], 3), pins)
		}))
	}
}

func TestAnImageThatNoHolderHasIsPulledWithPullFallback(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := r.heldByThree()
		scan.Spec.Placement.PullFallback = true
		r.script = func(job *batchv1.Job) run {
			if job.Spec.Template.Spec.Containers[0].ImagePullPolicy == corev1.PullNever {
				return lacksImage
			}
			return succeeds
		}
		r.submit(scan)
		r.start()
		r.awaitRest()
		assert.Equal(t, runner.Scanned, r.runner().State("a").Stage)
		assert.ElementsMatch(t, []string{"node-1", "node-2", "node-3", ""}, r.pins())

		r.runner().Rescan("a")
		assert.NotEmpty(t, lifecycle.NodeOf(r.awaitJob(5), nil), "the next scan tries a holder again")
	})
}

func memory(request, limit string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(request)},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(limit)},
	}
}

// memoryTries returns the request and limit of each Job's first container, without repeats.
func (r *rig) memoryTries() (tries []string) {
	for _, job := range r.createdJobs() {
		given := job.Spec.Template.Spec.Containers[0].Resources
		tries = append(tries, given.Requests.Memory().String()+" "+given.Limits.Memory().String())
	}
	return slices.Compact(tries)
}

func TestMoreMemoryKeepsItsRatioAndFitsTheNode(t *testing.T) {
	cases := map[string]struct {
		first, second corev1.ResourceRequirements
		want          []string
	}{
		"a quarter":      {first: memory("64Mi", "256Mi"), want: []string{"64Mi 256Mi", "128Mi 512Mi", "225Mi 900Mi"}},
		"no request":     {first: memory("0", "256Mi"), want: []string{"0 256Mi", "0 512Mi", "0 900Mi"}},
		"beside another": {first: memory("256Mi", "256Mi"), second: memory("300Mi", "300Mi"), want: []string{"256Mi 256Mi", "512Mi 512Mi", "600Mi 600Mi"}},
		"no limit":       {want: []string{"0 0"}},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := twoContainers()
			scan.Spec.Template.Spec.Containers[0].Resources, scan.Spec.Template.Spec.Containers[1].Resources = tc.first, tc.second
			r.cfg.MaxMemory = resource.MustParse("4Gi")
			r.Put(pt.Node("node-1", pt.Allocatable(corev1.ResourceMemory, resource.MustParse("900Mi"))))
			r.always(run{Containers: map[string]run{"first": {ExitCode: 137}}})
			r.submit(scan)
			r.start()
			r.awaitTold("a", runner.GivenUp, "OOMKilled")
			assert.Equal(t, tc.want, r.memoryTries())
		}))
	}
}

func TestMoreMemoryStartsFromWhatThePodHadAndIsBlamedForARefusal(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.MaxMemory = resource.MustParse("4Gi")
		r.always(run{Manual: true})
		r.submit(scanOf("a"))
		r.start()
		pod := newPod(r.awaitJob(1))
		pod.Spec.NodeName, pod.Spec.Containers[0].Resources = "node-1", memory("100Mi", "200Mi") // from a LimitRange
		killed := &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled", FinishedAt: metav1.Now()}
		pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{Name: "scan", State: corev1.ContainerState{Terminated: killed}}}}
		r.Put(pod)
		assert.Contains(t, r.awaitTold("a", runner.Retrying, "OOMKilled").Message, "400Mi for scan")
		r.SetRun(r.awaitJob(2), run{Stall: lifecycle.ReasonPodRefused})
		assert.Equal(t, []string{"0 0", "200Mi 400Mi"}, r.memoryTries())
		assert.Contains(t, r.awaitTold("a", runner.Running, "PodRefused").Message, "raised to 400Mi")
		time.Sleep(5 * time.Minute)
		for _, state := range r.told("a") {
			assert.True(t, state.Reason != "PodRefused" || strings.Count(state.Message, "lower maxMemory") == 1, state.Message)
		}
	})
}

func TestMoreMemoryOutlastsASuccessButNotARevision(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Spec.Template.Spec.Containers[0].Resources = memory("64Mi", "64Mi")
		r.cfg.MaxMemory, r.cfg.Lifecycle.KeepFailed = resource.MustParse("4Gi"), duration(time.Hour)
		r.cfg.Limiter.Backoff = duration(5 * time.Second)
		r.submit(scan)
		r.start()
		r.SetRun(r.awaitJob(1), run{ExitCode: 137})
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitRest()
		r.runner().Rescan("a")
		r.awaitJob(3)
		assert.Equal(t, []string{"64Mi 64Mi", "128Mi 128Mi"}, r.memoryTries())
		scan.Revision = "2"
		r.submit(scan)
		r.awaitJob(4)
		assert.Equal(t, []string{"64Mi 64Mi", "128Mi 128Mi", "64Mi 64Mi"}, r.memoryTries())
	})
}
