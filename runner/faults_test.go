//go:build go1.25

package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func TestARetryAvoidsTheNodeThatFailed(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Target.Mode, scan.Target.Node = placement.ImageLocal, ""
		scan.Target.Pods = []*corev1.Pod{pt.Pod("shop", "web-1", "node-1", "web:1"), pt.Pod("shop", "web-2", "node-2", "web:1")}
		scan.Spec = jobspec.Config{Namespace: namespace, PerImage: &corev1.Container{Command: []string{"true"}}}
		r.submit(scan)
		r.start()
		r.SetRun(r.awaitJob(1), lacksImage)
		assert.NotEqual(t, lifecycle.NodeOf(r.awaitJob(1), nil), lifecycle.NodeOf(r.awaitJob(2), nil))
	})
}

func TestAFailureReachesChangedBeforeItsJobIsDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		var refusals atomic.Int32
		r.hooks.Changed = func(ctx context.Context, state runner.State) error {
			if state.Stage == runner.Retrying && refusals.Add(1) <= 2 {
				assert.True(t, r.exists(r.createdJobs()[0]))
				return errors.New("conflict")
			}
			return r.changed(ctx, state)
		}
		r.submit(scanOf("a"))
		r.start()
		r.SetRun(r.awaitJob(1), lacksImage)
		r.awaitGone(r.awaitJob(1))
		assert.True(t, slices.ContainsFunc(r.told("a"), func(s runner.State) bool { return s.Stage == runner.Retrying && s.Reason == "ErrImageNeverPull" }))
	})
}

func TestPartOfAResultIsCollectedAndTheScanRetried(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Spec.Template.Spec.Containers = []corev1.Container{{Name: "bad", Image: "scanner:1"}, {Name: "good", Image: "scanner:1"}}
		r.submit(scan)
		r.start()
		r.SetRun(r.awaitJob(1), run{Message: "half", Containers: map[string]run{"bad": fails}})
		r.awaitTold("a", runner.Retrying, "ScanFailed")
		require.Len(t, r.collected(), 1)
		require.Len(t, r.collected()[0].Outputs, 1)
		assert.False(t, r.collected()[0].Whole)
		assert.Equal(t, "half", r.collected()[0].Outputs[0].Message)
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitTold("a", runner.Scanned, "")
		assert.True(t, r.collected()[1].Whole)
	})
}

func TestAnIndexedJobWithAPodGoneUnreadIsNotScanned(t *testing.T) {
	for name, keep := range map[string]time.Duration{"deleted at once": 0, "kept": time.Hour} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			r.cfg.Limiter.Backoff, r.cfg.Lifecycle.Grace.CacheLag = duration(time.Hour), duration(time.Millisecond)
			r.cfg.Lifecycle.KeepSucceeded, r.cfg.Lifecycle.KeepFailed = duration(keep), duration(keep)
			scan.Spec, scan.Job = jobspec.Config{}, ownJob("indexed")
			scan.Job.Spec.Completions, scan.Job.Spec.CompletionMode = ptr.To[int32](2), ptr.To(batchv1.IndexedCompletion)
			r.submit(scan)
			r.start()
			job := r.awaitJob(1)
			r.crash()
			r.SetRun(job, succeeds)
			time.Sleep(quiet)
			require.Len(t, r.pods(), 2)
			r.Remove(r.pods()[1])
			r.submit(scan)
			r.start()
			r.awaitTold("a", runner.Retrying, "ResultLost")
			r.never("Scanned", func() bool { return r.runner().State("a").Stage == runner.Scanned })
			assert.Len(t, r.collected(), 1)
		}))
	}
}

func TestABadHookCostsOnlyItsOwnScan(t *testing.T) {
	fail := func(*rig) func() error { return func() error { return errors.New("it\nbroke") } }
	unusable := func(*rig) func() error { return func() error { return fmt.Errorf("not JSON: %w", runner.ErrUnusable) } }
	panics := func(*rig) func() error { return func() error { panic("it broke") } }
	hangs := func(r *rig) func() error { hang := r.hang(); return func() error { hang(); return nil } }
	cases := map[string]struct {
		hook         string
		fault        func(*rig) func() error
		reason, says string // of the bad scan's failure, if it is to have one
	}{
		"Collect fails":           {"Collect", fail, "ResultLost", "it broke"},
		"Collect panics":          {"Collect", panics, "ResultLost", "Collect panicked: it broke"},
		"Collect hangs":           {"Collect", hangs, "ResultLost", "Collect did not return"},
		"Collect finds it no use": {"Collect", unusable, "ResultLost", "not JSON"},
		"Prepare fails":           {"Prepare", fail, runner.ReasonPrepareFailed, "it broke"},
		"Prepare panics":          {"Prepare", panics, runner.ReasonPrepareFailed, "Prepare panicked"},
		"Prepare hangs":           {"Prepare", hangs, "", ""},
		"Created fails":           {"Created", fail, runner.ReasonCreatedFailed, "it broke"},
		"Created panics":          {"Created", panics, runner.ReasonCreatedFailed, "Created panicked"},
		"Created hangs":           {"Created", hangs, "", ""},
		"Changed fails":           {"Changed", fail, "", ""},
		"Changed panics":          {"Changed", panics, "", ""},
		"Changed hangs":           {"Changed", hangs, "", ""},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Max, r.cfg.Limiter.Backoff, r.cfg.Lifecycle.CollectTimeout = 2, duration(time.Hour), duration(3*time.Second)
			fault := tc.fault(r)
			in := func(hook, key string) error {
				if hook == tc.hook && key == "bad" {
					return fault()
				}
				return nil
			}
			r.hooks = runner.Hooks{
				Collect: func(_ context.Context, result runner.Result) error { return in("Collect", result.Key) },
				Prepare: func(_ context.Context, s runner.Scan, _ *batchv1.Job) error { return in("Prepare", s.Key) },
				Created: func(_ context.Context, s runner.Scan, _ *batchv1.Job) error { return in("Created", s.Key) },
				Changed: func(ctx context.Context, s runner.State) error {
					return errors.Join(in("Changed", s.Key), r.changed(ctx, s))
				},
			}
			r.script = func(job *batchv1.Job) run {
				if subjectOf(job) == "bad" && tc.hook == "Created" {
					return hasNoPod
				}
				return succeeds
			}
			r.submit(scanOf("bad"), scanOf("a"), scanOf("b"), scanOf("c"))
			r.start()
			for _, key := range []string{"a", "b", "c"} {
				r.awaitTold(key, runner.Scanned, "")
			}
			if tc.reason != "" {
				assert.Contains(t, r.awaitTold("bad", runner.Retrying, tc.reason).Message, tc.says)
				r.await("no Job to be left", func() bool { return !slices.ContainsFunc(r.createdJobs(), r.exists) })
				assert.Equal(t, tc.reason, r.runner().State("bad").Reason)
			}
			r.stop() // returns even past a hook that hangs
		}))
	}
}

func TestSomeHungCallsOfChangedLeaveRoomForOthers(t *testing.T) {
	simulate(t, func(_ *testing.T, r *rig) {
		hang := r.hang()
		r.cfg.Limiter.Paused = true
		r.hooks.Changed = func(ctx context.Context, state runner.State) error {
			if state.Key != "last" {
				hang()
			}
			return r.changed(ctx, state)
		}
		for i := range 15 {
			r.submit(scanOf(fmt.Sprint(i)))
		}
		r.submit(scanOf("last"))
		r.start()
		r.awaitTold("last", runner.Queued, "Paused")
	})
}

func TestACreateThatMayHaveWorkedIsWaitedFor(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.ReservationTimeout = duration(300 * time.Millisecond)
		r.always(succeeds)
		r.refuse("create jobs", 1, apierrors.NewTimeoutError("too slow", 0))
		r.submit(scanOf("a"))
		r.start()
		r.awaitTold("a", runner.Scanned, "")
		assert.True(t, slices.ContainsFunc(r.told("a"), func(s runner.State) bool { return strings.Contains(s.Message, "too slow") }))
		assert.NotZero(t, r.runner().Summary().Limiter.ExpiredReservations)
	})
}

func TestANameThatIsTakenHoldsNoSlot(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		clashing := scanOf("a")
		r.cfg.Limiter.Max = 1
		other := r.createOther(ownJob("taken"))
		clashing.Spec, clashing.Job = jobspec.Config{}, ownJob("taken")
		r.submit(clashing, scanOf("b"))
		r.start()
		assert.Contains(t, r.awaitTold("a", runner.Retrying, "CreateRefused").Message, "not this runner's")
		assert.Equal(t, "b", subjectOf(r.awaitJob(2)))
		assert.True(t, r.exists(other))
	})
}

func TestAJobThatIsDeletedByHandIsReplaced(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.submit(scanOf("a"))
		r.start()
		r.awaitTold("a", runner.Running, "")
		require.NoError(t, r.client.BatchV1().Jobs(namespace).Delete(ctx, r.awaitJob(1).Name, metav1.DeleteOptions{}))
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitTold("a", runner.Scanned, "")
	})
}

func TestAJobThatIsDeletedDuringCollectIsNotRepeated(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(succeeds)
		r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
			err := r.client.BatchV1().Jobs(namespace).Delete(ctx, result.Job.Name, metav1.DeleteOptions{})
			time.Sleep(quiet)
			return err
		}
		r.submit(scanOf("a"))
		r.start()
		r.awaitRest()
		assert.Len(t, r.createdJobs(), 1)
		assert.Equal(t, runner.Scanned, r.runner().State("a").Stage)
	})
}

func TestAStaleCacheCostsNoHealthyScan(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Lifecycle.Grace.PodCreation = duration(time.Millisecond)
		// The Job moves on while its deletion is on the way, so a delete that names the version that the runner knows is refused.
		var refused atomic.Bool
		r.intercept("delete jobs", func(_ simcluster.Request, serve func() error) error {
			if refused.Load() {
				return serve()
			}
			r.SetRun(r.createdJobs()[0], runs)
			time.Sleep(time.Second)
			err := serve()
			refused.Store(apierrors.IsConflict(err))
			return err
		})
		r.submit(scanOf("a"))
		r.start()
		r.await("a refused delete", refused.Load)
		r.SetRun(r.awaitJob(1), succeeds)
		r.awaitRest()
		assert.Len(t, r.collected(), 1)
		assert.Len(t, r.createdJobs(), 1)
		assert.False(t, r.exists(r.awaitJob(1)))
	})
}

func TestAnEventAloneShowsAStall(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.submit(scanOf("a"))
		r.start()
		job := r.awaitJob(1)
		r.awaitTold("a", runner.Running, "Starting")
		_, err := r.client.CoreV1().Events(namespace).Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: "refusal", Namespace: namespace},
			InvolvedObject: corev1.ObjectReference{Kind: "Job", Namespace: namespace, Name: job.Name, UID: job.UID},
			Type:           corev1.EventTypeWarning, Reason: "FailedCreate", LastTimestamp: metav1.Now(),
			Message: "violates\nPodSecurity \x1b[2J" + strings.Repeat("x", 5000),
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		state := r.awaitTold("a", runner.Running, "PodRefused")
		assert.True(t, state.Stalled)
		assert.LessOrEqual(t, len(state.Message), 1024)
		assert.False(t, strings.ContainsFunc(state.Message, unicode.IsControl))
	})
}

// newPod returns job's pod as it is before the scheduler has seen it.
func newPod(job *batchv1.Job) *corev1.Pod {
	template := job.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}
	pod.Namespace, pod.Name = job.Namespace, job.Name+"-abcde"
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
	return pod
}

func TestAPodIsNotStalledUntilTheSchedulerRefusesIt(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(run{Manual: true})
		r.submit(scanOf("a"))
		r.start()
		pod := newPod(r.awaitJob(1))
		r.Put(pod)
		r.awaitTold("a", runner.Running, "Starting")
		time.Sleep(time.Second)
		assert.False(t, slices.ContainsFunc(r.told("a"), func(s runner.State) bool { return s.Stalled }))

		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "no free ports"}}
		r.Put(pod)
		assert.Contains(t, r.awaitTold("a", runner.Running, "Unschedulable").Message, "no free ports")
	})
}

func TestClassifyGetsTheScansTaintPolicy(t *testing.T) {
	simulate(t, func(_ *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Spec.Placement.Taints.Leaving = []string{"example.com/retired"}
		r.always(run{Manual: true})
		r.submit(scan)
		r.start()
		job := r.awaitJob(1)
		r.Put(newPod(job))
		r.Put(pt.Node("node-1", pt.Taint("example.com/retired", "", corev1.TaintEffectNoSchedule)))
		r.awaitTold("a", runner.Running, "NodeLeaving")
	})
}

func TestAStalledJobGivesWayAndIsTriedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max, r.cfg.Limiter.GiveWayAfter = 1, duration(20*time.Millisecond)
		r.submit(scanOf("stalls"))
		r.start()
		r.SetRun(r.awaitJob(1), cannotPull)
		r.awaitTold("stalls", runner.Running, "ImagePullFailed")
		r.never("a deletion while nobody waits", func() bool { return !r.exists(r.createdJobs()[0]) })

		r.submit(scanOf("healthy"))
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitTold("healthy", runner.Scanned, "")
		assert.Zero(t, r.awaitTold("stalls", runner.Retrying, "ImagePullFailed").Failures)
		assert.Equal(t, "stalls", subjectOf(r.awaitJob(3)))

		r.SetRun(r.awaitJob(3), cannotPull)
		time.Sleep(4 * time.Minute) // with nobody waiting, it is stuck for the same reason
		for _, state := range r.told("stalls") {
			assert.Equal(t, state.Stage == runner.Retrying && state.Failures == 0, state.GaveWay, "%+v", state)
		}
		assert.Equal(t, 1, r.runner().State("stalls").Failures)
	})
}

func TestSummaryNamesTheReasonThatAllShare(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Backoff = duration(time.Hour)
		skipped := scanOf("skipped")
		skipped.Target.Node = "gone"
		r.submit(scanOf("a"), scanOf("b"), skipped)
		r.start()
		first, second := r.awaitJob(1), r.awaitJob(2)
		r.SetRun(first, cannotPull)
		r.awaitTold(subjectOf(first), runner.Running, "ImagePullFailed")
		assert.Empty(t, r.runner().Summary().SharedReason, "one has not been tried")

		r.SetRun(second, cannotPull)
		r.awaitTold(subjectOf(second), runner.Running, "ImagePullFailed")
		sum := r.runner().Summary()
		assert.Equal(t, "ImagePullFailed", sum.SharedReason)
		assert.Contains(t, sum.SharedMessage, "Failed to pull image")
		assert.Equal(t, 2, sum.Stalled)

		r.SetRun(second, fails)
		r.awaitTold(subjectOf(second), runner.Retrying, "ScanFailed")
		assert.Empty(t, r.runner().Summary().SharedReason, "the reasons differ")
	})
}

func TestAnOOMKillIsRetriedWithMoreMemory(t *testing.T) {
	cases := map[string]struct {
		most string
		want []string // each try's request and limit
	}{
		"up to the most": {"300Mi", []string{"64Mi 64Mi", "128Mi 128Mi", "256Mi 256Mi", "300Mi 300Mi"}},
		"never":          {"0", []string{"64Mi 64Mi"}},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			r.cfg.MaxMemory = resource.MustParse(tc.most)
			memory := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")}
			resources := corev1.ResourceRequirements{Requests: memory, Limits: memory}
			scan.Spec.Template.Spec.Containers = []corev1.Container{
				{Name: "greedy", Image: "scanner:1", Resources: resources}, {Name: "modest", Image: "scanner:1", Resources: resources},
			}
			r.always(run{Containers: map[string]run{"greedy": {ExitCode: 137}}})
			r.submit(scan)
			r.start()
			r.awaitTold("a", runner.GivenUp, "OOMKilled")
			var got []string
			for _, job := range r.createdJobs() {
				greedy, modest := job.Spec.Template.Spec.Containers[0].Resources, job.Spec.Template.Spec.Containers[1].Resources
				got = append(got, greedy.Requests.Memory().String()+" "+greedy.Limits.Memory().String())
				assert.Equal(t, "64Mi", modest.Limits.Memory().String())
			}
			assert.Equal(t, tc.want, slices.Compact(got))
		}))
	}
}
