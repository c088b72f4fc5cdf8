//go:build go1.25

package runner_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/scanjob/scanjob/runner"
)

func TestPrepareFinishesTheJobButCannotDisownOrRenameIt(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.hooks.Prepare = func(_ context.Context, scan runner.Scan, job *batchv1.Job) error {
			job.Labels, job.Spec.Template.Spec.Containers[0].Args = map[string]string{"mine": "yes"}, []string{"--db"}
			if scan.Key == "renamed" {
				job.Name = "other"
			}
			return nil
		}
		r.submit(scanOf("renamed"), scanOf("a"))
		r.start()
		job := r.awaitJob(1)
		assert.Equal(t, map[string]string{"mine": "yes", runner.LabelRunner: "test"}, job.Labels)
		assert.Equal(t, []string{"--db"}, job.Spec.Template.Spec.Containers[0].Args)
		assert.Contains(t, r.awaitTold("renamed", runner.Retrying, runner.ReasonPrepareFailed).Message, "renamed")
	})
}

func TestASlowPrepareDoesNotBreakTheCap(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max, r.cfg.Limiter.ReservationTimeout = 1, duration(time.Second)
		r.hooks.Prepare = func(context.Context, runner.Scan, *batchv1.Job) error {
			time.Sleep(1500 * time.Millisecond)
			return nil
		}
		r.submit(scanOf("a"), scanOf("b"))
		r.start()
		first := r.awaitJob(1)
		r.awaitTold(subjectOf(first), runner.Running, "")
		time.Sleep(1500 * time.Millisecond)
		require.Len(t, r.createdJobs(), 1)
		r.SetRun(first, succeeds)
		r.awaitJob(2)
	})
}

func TestAHungPrepareIsLeftBehindOnceItsScanIsNotWanted(t *testing.T) {
	for name, change := range map[string]func(*runner.Runner, *runner.Scan){
		"a new revision": func(_ *runner.Runner, s *runner.Scan) { s.Revision = "2" },
		"Forget":         func(r *runner.Runner, _ *runner.Scan) { r.Forget("a") },
	} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			r.cfg.Limiter.Max, r.cfg.Limiter.Backoff = 1, duration(time.Hour)
			var calls atomic.Int32
			hang := r.hang()
			r.hooks.Prepare = func(context.Context, runner.Scan, *batchv1.Job) error {
				if calls.Add(1) == 1 {
					hang()
				}
				return nil
			}
			r.submit(scan)
			r.start()
			r.await("Prepare", func() bool { return calls.Load() == 1 })
			change(r.runner(), &scan)
			r.submit(scan)
			assert.Equal(t, scan.Revision, r.awaitTold("a", runner.Running, "").Revision)
		}))
	}
}

// recordCreated has Created return what answer does, and returns the scans that it has been given.
func (r *rig) recordCreated(answer func(runner.Scan) error) func() []runner.Scan {
	var scans []runner.Scan
	r.hooks.Created = func(_ context.Context, scan runner.Scan, _ *batchv1.Job) error {
		r.mu.Lock()
		scans = append(scans, scan)
		r.mu.Unlock()
		return answer(scan)
	}
	return func() []runner.Scan {
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.Clone(scans)
	}
}

func TestCreatedIsRepeatedAfterARestart(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Group = "shop"
		var made atomic.Bool
		calls := r.recordCreated(func(s runner.Scan) error {
			if s.Target.Mode == "" {
				return errors.New("it needs the target")
			}
			if made.Swap(true) {
				return apierrors.NewAlreadyExists(corev1.Resource("secrets"), "login")
			}
			return nil
		})
		r.submit(scan)
		r.start()
		r.await("Created", made.Load)
		r.crash()

		r.start()
		r.await("Created with what the Job records", func() bool { return len(calls()) == 2 })
		r.submit(scan)
		r.await("Created with the whole scan", func() bool { return len(calls()) == 3 })
		job := r.awaitJob(1)
		r.SetRun(job, runs)
		r.never("a deletion", func() bool { return !r.exists(job) })
		assert.Empty(t, cmp.Diff([]runner.Scan{scan, {Key: "a", Revision: "1", Group: "shop"}, scan}, calls()))
	})
}

// What an earlier Job of the same name owned is about to be garbage-collected.
func TestAlreadyExistsFromCreatedFailsANewJob(t *testing.T) {
	simulate(t, func(_ *testing.T, r *rig) {
		r.recordCreated(func(runner.Scan) error { return apierrors.NewAlreadyExists(corev1.Resource("secrets"), "login") })
		r.submit(scanOf("a"))
		r.start()
		r.awaitTold("a", runner.Retrying, runner.ReasonCreatedFailed)
	})
}

func TestCreatedGetsTheScanThatTheJobWasMadeFor(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		moved := scanOf("a")
		moved.Target.Node = "node-2"
		r.hooks.Prepare = func(context.Context, runner.Scan, *batchv1.Job) error { return r.built.Submit(moved) }
		r.always(succeeds) // even so
		calls := r.recordCreated(func(runner.Scan) error { return nil })
		r.submit(scanOf("a"))
		r.start()
		r.await("Created", func() bool { return len(calls()) == 1 })
		assert.Equal(t, "node-1", calls()[0].Target.Node)
	})
}

func twoContainers() runner.Scan {
	scan := scanOf("a")
	scan.Spec.Template.Spec.Containers = []corev1.Container{{Name: "first", Image: "scanner:1"}, {Name: "second", Image: "scanner:1"}}
	return scan
}

func TestAHungCollectOfAStuckJobHoldsNoSlot(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 1
		hang := r.hang()
		r.hooks.Collect = func(context.Context, runner.Result) error { hang(); return nil }
		r.submit(twoContainers(), scanOf("b"))
		r.start()
		r.SetRun(r.awaitJob(1), run{Containers: map[string]run{"second": lacksImage}})
		assert.Equal(t, "b", subjectOf(r.awaitJob(2)))
		assert.True(t, r.exists(r.awaitJob(1)))
	})
}

func TestAResultThatComesDuringCollectIsCollectedToo(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Backoff = duration(time.Hour)
		// The Job outlasts the pod's change, since it waits for Changed to take its failure.
		r.hooks.Changed = func(context.Context, runner.State) error { return errors.New("not now") }
		r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
			r.SetRun(result.Job, succeeds)
			return r.collect(ctx, result)
		}
		r.submit(twoContainers())
		r.start()
		r.SetRun(r.awaitJob(1), run{Containers: map[string]run{"second": lacksImage}})
		r.await("Scanned", func() bool { return r.runner().State("a").Stage == runner.Scanned })
		require.Len(t, r.collected(), 2)
		assert.Len(t, r.collected()[1].Outputs, 2)
		assert.Len(t, r.createdJobs(), 1)
	})
}
