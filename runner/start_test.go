//go:build go1.25

package runner_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/runner"
)

func TestOneUnauthorizedAtStartIsWaitedOut(t *testing.T) {
	simulate(t, func(_ *testing.T, r *rig) {
		r.refuse("list nodes", 1, apierrors.NewUnauthorized("Unauthorized"))
		r.always(succeeds)
		r.submit(scanOf("a"))
		r.start()
		r.awaitTold("a", runner.Scanned, "")
	})
}

func TestLastingUnauthorizedEndsStartAndIsNoMissingRight(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		for _, request := range []string{"list nodes", "list jobs", "list pods"} {
			r.Refuse(request, http.StatusUnauthorized)
		}
		begin := time.Now()
		err := r.runner().Start(ctx)
		require.ErrorContains(t, err, "credentials")
		assert.NotContains(t, err.Error(), "right")
		assert.InDelta(t, 60, time.Since(begin).Seconds(), 10)
	})
}

func TestStartNamesEveryMissingRight(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.Refuse("list nodes", http.StatusForbidden)
		r.Refuse("watch pods", http.StatusForbidden)
		err := r.runner().Start(ctx)
		assert.ErrorContains(t, err, "list nodes across the cluster")
		assert.ErrorContains(t, err, "watch pods in namespace scans")
	})
}

func TestAJobWithNoTargetRunsAsItIs(t *testing.T) {
	for name, withoutNodes := range map[string]bool{"with nodes": false, "without nodes": true} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.WithoutNodes = withoutNodes
			job := ownJob("own")
			job.Spec.Template.Spec.NodeName = "node-2"
			r.submit(runner.Scan{Key: "a", Job: job})
			r.start()
			assert.Equal(t, job.Spec.Template.Spec, r.awaitJob(1).Spec.Template.Spec)
			r.SetRun(r.awaitJob(1), lacksImage)
			r.SetRun(r.awaitJob(2), run{For: 10 * time.Minute})
			time.Sleep(10 * time.Minute)
			assert.Equal(t, "node-2", r.awaitTold("a", runner.Scanned, "").Node)
			assert.Len(t, r.createdJobs(), 2)
			assert.Equal(t, withoutNodes, r.Requests()["list nodes"]+r.Requests()["watch nodes"] == 0)
			if err := r.runner().Submit(scanOf("placed")); withoutNodes {
				assert.ErrorContains(t, err, "target: Forbidden")
			}
		}))
	}
}

func TestJobsCountWhileAdoptHangs(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 2
		r.always(runs)
		hang := r.hang()
		r.hooks.Adopt = func(job *batchv1.Job) (string, string, bool) {
			if job.Name != "declined" {
				hang()
			}
			return "", "", false
		}
		old := r.createOther(ownJob("old-1"))
		r.createOther(ownJob("old-2"))
		r.createOther(ownJob("declined"))
		r.submit(scanOf("a"), scanOf("b"))
		r.start()
		r.awaitTold("a", runner.Queued, "Full")
		time.Sleep(10 * time.Minute)
		assert.Len(t, r.createdJobs(), 3)
		r.SetRun(old, succeeds)
		assert.Equal(t, "a", subjectOf(r.awaitJob(4)))
		r.noMoreJobsThan(4)
	})
}

func TestAHostThatKeepsRestartingGetsPastItsBadKeys(t *testing.T) {
	for name, submitLate := range map[string]bool{"submitted before Start": false, "submitted after Start": true} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Max, r.cfg.Limiter.Backoff = 3, duration(15*time.Second)
			r.script = func(job *batchv1.Job) run {
				if isBad(subjectOf(job)) {
					return cannotPull
				}
				return run{For: time.Second}
			}
			for range 8 {
				if submitLate {
					r.start()
					time.Sleep(time.Second)
				}
				r.submitMany("bad", 30)
				r.submitMany("good", 5)
				if !submitLate {
					r.start()
				}
				time.Sleep(time.Minute)
				r.crash()
			}
			scanned := sets.New[string]()
			for _, result := range r.collected() {
				scanned.Insert(result.Key)
			}
			assert.Len(t, scanned, 5)
		}))
	}
}

// With no events, only managedFields show that an error is older or newer than its pod.
func TestAnErrorIsDatedByItsWriteWithNoRightToEvents(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.Refuse("list events", http.StatusForbidden)
		r.always(run{Manual: true})
		r.submit(scanOf("a"))
		r.start()
		job := r.awaitJob(1)
		pod := newPod(job)
		pod.Spec.NodeName, pod.Status.StartTime = "node-1", ptr.To(metav1.Now())
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "scan"}}
		waitFor := func(reason string) {
			pod.Status.ContainerStatuses[0].State.Waiting = &corev1.ContainerStateWaiting{Reason: reason}
			pod.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet", Subresource: "status", Time: ptr.To(metav1.Now())}}
			r.Put(pod)
		}
		waitFor("ContainerCreating")
		time.Sleep(5 * time.Minute) // a slow pull
		waitFor("CreateContainerConfigError")
		time.Sleep(55 * time.Second)
		assert.True(t, r.exists(job), "its grace of a minute begins with the error")
		time.Sleep(quiet)
		assert.False(t, r.exists(job))
		assert.Contains(t, r.runner().Summary().Warnings[0], "events cannot be read")
	})
}
