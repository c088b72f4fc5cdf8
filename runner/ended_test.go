//go:build go1.25

package runner_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// recordEnded has Ended call also, and returns the attempts that it has taken.
func (r *rig) recordEnded(also func(context.Context, runner.Attempt) error) func() []runner.Attempt {
	var attempts []runner.Attempt
	r.hooks.Ended = func(ctx context.Context, attempt runner.Attempt) error {
		if also != nil {
			if err := also(ctx, attempt); err != nil {
				return err
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		attempts = append(attempts, attempt)
		return nil
	}
	return func() []runner.Attempt {
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.Clone(attempts)
	}
}

func TestEndedGetsEachOutcomeOnceWhileItsJobExists(t *testing.T) {
	cases := map[string]struct {
		run     run
		before  func(*rig)
		then    func(*rig)
		outcome runner.Outcome
		reason  lifecycle.Reason
	}{
		"a result":  {run: succeeds, outcome: runner.Succeeded},
		"a failure": {run: fails, outcome: runner.Failed, reason: lifecycle.ReasonScanFailed},
		"stuck":     {run: lacksImage, outcome: runner.Failed, reason: lifecycle.ReasonErrImageNeverPull},
		"an unusable result": {run: succeeds, outcome: runner.Failed, reason: lifecycle.ReasonResultLost, before: func(r *rig) {
			r.hooks.Collect = func(context.Context, runner.Result) error { return runner.ErrUnusable }
		}},
		"Created fails": {run: runs, outcome: runner.Failed, reason: runner.ReasonCreatedFailed, before: func(r *rig) {
			r.recordCreated(func(runner.Scan) error { return errors.New("it broke") })
		}},
		"giving way": {run: cannotPull, outcome: runner.GaveWay, reason: lifecycle.ReasonImagePullFailed, then: func(r *rig) { r.submit(scanOf("b")) }},
		"no room": {run: succeeds, outcome: runner.NoRoom, reason: lifecycle.ReasonUnschedulable, before: func(r *rig) {
			r.Put(pt.Node("node-1", pt.Allocatable(corev1.ResourcePods, resource.MustParse("1"))), pt.Pod("shop", "web", "node-1", "web:1"))
		}},
		"Forget": {run: runs, outcome: runner.Replaced, then: func(r *rig) { r.runner().Forget("a") }},
		"a new revision": {run: runs, outcome: runner.Replaced, then: func(r *rig) {
			scan := scanOf("a")
			scan.Revision = "2"
			r.submit(scan)
		}},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Max, r.cfg.Limiter.Backoff = 1, duration(time.Hour)
			r.always(tc.run)
			attempts := r.recordEnded(func(_ context.Context, attempt runner.Attempt) error {
				time.Sleep(time.Second)
				assert.True(t, r.exists(attempt.Job))
				assert.Equal(t, attempt.Outcome == runner.Succeeded, len(r.collected()) == 1, "Collect comes first")
				return nil
			})
			if tc.before != nil {
				tc.before(r)
			}
			r.submit(scanOf("a"))
			r.start()
			job := r.awaitJob(1)
			if time.Sleep(time.Second); tc.then != nil {
				tc.then(r)
			}
			time.Sleep(time.Minute)
			assert.False(t, r.exists(job))
			own := slices.DeleteFunc(attempts(), func(a runner.Attempt) bool { return a.Job.UID != job.UID })
			require.Len(t, own, 1)
			assert.Equal(t, []string{"a", "1", string(tc.outcome)}, []string{own[0].Key, own[0].Revision, string(own[0].Outcome)})
			if tc.reason != "" {
				assert.Equal(t, tc.reason, own[0].Status.Reason)
			}
		}))
	}
}

func TestEndedIsToldOfAJobThatSomeoneElseDeletes(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(runs)
		attempts := r.recordEnded(nil)
		r.submit(scanOf("a"))
		r.start()
		r.awaitTold("a", runner.Running, "Running")
		r.Remove(r.awaitJob(1))
		time.Sleep(quiet)
		require.Len(t, attempts(), 1)
		assert.Equal(t, runner.Failed, attempts()[0].Outcome)
	})
}

func TestForgettingAKeyDoesNotEndItsAttemptTwice(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 1
		r.always(cannotPull)
		attempts := r.recordEnded(func(_ context.Context, attempt runner.Attempt) error {
			r.built.Forget(attempt.Key)
			return nil
		})
		r.submit(scanOf("a"), scanOf("b"))
		r.start()
		time.Sleep(time.Minute)
		require.Len(t, attempts(), 1)
		assert.Equal(t, runner.GaveWay, attempts()[0].Outcome)
	})
}

func TestEndedIsRetriedBeforeTheDeletion(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(succeeds)
		var calls atomic.Int32
		attempts := r.recordEnded(func(_ context.Context, attempt runner.Attempt) error {
			assert.True(t, r.exists(attempt.Job))
			switch calls.Add(1) {
			case 1:
				attempt.Job.Name = "changed by the hook"
				return errors.New("conflict")
			case 2:
				panic("it broke")
			}
			return nil
		})
		r.submit(scanOf("a"))
		r.start()
		r.awaitRest()
		require.Len(t, attempts(), 1)
		assert.Equal(t, r.awaitJob(1).Name, attempts()[0].Job.Name)
		assert.False(t, r.exists(r.awaitJob(1)))
	})
}

func TestTheDeletionWaitsOnlySoLongForEnded(t *testing.T) {
	cases := map[string]struct {
		run  run
		wait time.Duration
	}{"a finished Job": {fails, time.Minute}, "one that holds a slot": {lacksImage, 10 * time.Second}}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.ParkAfter = 1
			r.always(tc.run)
			var calls atomic.Int32
			r.recordEnded(func(context.Context, runner.Attempt) error { calls.Add(1); return errors.New("conflict") })
			r.submit(scanOf("a"))
			r.start()
			r.await("Ended", func() bool { return calls.Load() > 0 })
			time.Sleep(tc.wait - time.Second)
			assert.True(t, r.exists(r.awaitJob(1)))
			time.Sleep(2 * time.Second)
			assert.False(t, r.exists(r.awaitJob(1)))
			assert.True(t, r.runner().Summary().UnderWay, "the hook is still being tried")
			time.Sleep(2 * time.Minute)
			assert.False(t, r.runner().Summary().UnderWay)
			assert.EqualValues(t, 10, calls.Load())
		}))
	}
}

func TestEndedDoesNotQueueBehindChanged(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(succeeds)
		hang, attempts := r.hang(), r.recordEnded(nil)
		r.hooks.Changed = func(context.Context, runner.State) error { hang(); return nil }
		r.submitMany("", 20)
		r.start()
		time.Sleep(quiet)
		assert.Len(t, attempts(), 20)
	})
}

func TestAnAttemptHasItsTimes(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Paused = true
		r.always(run{Stall: lifecycle.ReasonStarting})
		attempts, begin := r.recordEnded(nil), time.Now()
		r.submit(scanOf("a"))
		r.start()
		time.Sleep(time.Minute)
		require.NoError(t, r.runner().SetLimits(limiter.Config{}))
		time.Sleep(time.Minute)
		r.SetRun(r.awaitJob(1), run{For: time.Minute})
		time.Sleep(2 * time.Minute)
		require.Len(t, attempts(), 1)
		a := attempts()[0]
		for i, at := range []time.Time{a.Queued, a.Created, a.Started, a.Ended} {
			assert.WithinDuration(t, begin.Add(time.Duration(i)*time.Minute), at, time.Second, i)
		}

		r.submit(scanOf("never starts"))
		job := r.awaitJob(2)
		r.crash()
		r.start()
		time.Sleep(time.Minute)
		r.SetRun(job, lacksImage)
		time.Sleep(quiet)
		require.Len(t, attempts(), 2)
		a = attempts()[1]
		assert.True(t, a.Queued.IsZero() && a.Started.IsZero())
		assert.WithinDuration(t, job.CreationTimestamp.Time, a.Created, 0)
		assert.WithinDuration(t, a.Created.Add(time.Minute), a.Ended, time.Second)
	})
}

func TestAnAttemptHasTheOutputOfEveryContainerThatRan(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := twoContainers()
		scan.Spec.Template.Spec.InitContainers = []corev1.Container{{Name: "database", Image: "db:1"}}
		r.cfg.Limiter.ParkAfter = 1
		r.always(run{Containers: map[string]run{"database": {Log: "fetched"}, "first": {Log: "panic", Message: "broke", ExitCode: 2}, "second": {Log: "report"}}})
		var got []string
		attempts := r.recordEnded(func(ctx context.Context, attempt runner.Attempt) error {
			for _, output := range attempt.Outputs {
				log, err := readLog(ctx, output)
				assert.NoError(t, err)
				got = append(got, output.Container+":"+output.Message+":"+log)
			}
			return nil
		})
		r.submit(scan)
		r.start()
		r.awaitRest()
		require.Len(t, attempts(), 1)
		assert.Equal(t, []string{"first:broke:panic", "second::report", "database::fetched"}, got)
	})
}
