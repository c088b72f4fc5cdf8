//go:build go1.25

package runner_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/runner"
)

// startsAt sleeps until at, and requires that exactly one Job is created then and none before.
func (r *rig) startsAt(at time.Time) {
	r.t.Helper()
	before := len(r.createdJobs())
	time.Sleep(time.Until(at) - time.Second)
	require.Equal(r.t, before, len(r.createdJobs()), "a Job came early")
	time.Sleep(2 * time.Second)
	require.Equal(r.t, before+1, len(r.createdJobs()), "%+v", r.runner().States())
}

func TestNextIsFollowedWithNoJitter(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan, first := scanOf("a"), time.Now().Add(2*time.Hour)
		second := first.Add(24 * time.Hour)
		scan.Last, scan.Next = time.Now(), func(last time.Time) time.Time {
			for _, at := range []time.Time{first, second} {
				if at.After(last) {
					return at
				}
			}
			return time.Time{}
		}
		r.always(succeeds)
		r.submit(scan)
		r.start()
		for _, at := range []time.Time{first, second} {
			assert.Equal(t, at, r.runner().State("a").Due)
			r.startsAt(at)
			r.submit(scan) // from a cache that lacks the new result
		}
		time.Sleep(48 * time.Hour)
		assert.Len(t, r.createdJobs(), 2)
		assert.Equal(t, runner.State{Key: "a", Revision: "1", Stage: runner.Scanned, Node: "node-1"}, r.runner().State("a"))
	})
}

func TestRescan(t *testing.T) {
	t.Run("is not undone by the same Last", simulated(func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Last = time.Now().Add(-time.Hour)
		r.always(succeeds)
		r.submit(scan)
		r.runner().Rescan("a")
		r.runner().Rescan("not known")
		r.submit(scan)
		assert.Equal(t, []runner.State{{Key: "a", Revision: "1", Stage: runner.Queued}}, r.runner().States())
		r.start()
		r.awaitTold("a", runner.Scanned, "")
		r.submit(scan)
		r.noMoreJobsThan(1)
		assert.Len(t, r.collected(), 1)
	}))
	t.Run("passes a kept Job", simulated(func(t *testing.T, r *rig) {
		r.cfg.Lifecycle.KeepSucceeded = duration(time.Hour)
		r.always(succeeds)
		r.submit(scanOf("a"))
		r.start()
		r.awaitRest()
		r.runner().Rescan("a")
		r.awaitRest()
		assert.Len(t, r.collected(), 2)
	}))
	t.Run("leaves a running Job to finish", simulated(func(t *testing.T, r *rig) {
		r.always(run{For: 5 * time.Second})
		r.submit(scanOf("a"))
		r.start()
		for n := 1; n <= 2; n++ { // with no earlier result, and with one
			r.runner().Rescan("a")
			r.awaitJob(n)
			r.runner().Rescan("a")
			r.awaitRest()
			r.noMoreJobsThan(n)
			assert.Len(t, r.collected(), n)
		}
	}))
	t.Run("ends parking and keeps the count", simulated(func(t *testing.T, r *rig) {
		r.cfg.Limiter.ParkAfter = 1
		r.always(fails)
		r.submit(scanOf("a"))
		r.start()
		r.awaitRest()
		r.runner().Rescan("a")
		r.awaitGone(r.awaitJob(2))
		r.noMoreJobsThan(2)
		assert.Equal(t, 2, r.runner().State("a").Failures)
	}))
	t.Run("ends parking from before this process", simulated(func(t *testing.T, r *rig) {
		for _, key := range []string{"before Start", "after Start"} {
			scan := scanOf(key)
			scan.Failures, scan.GivenUp = 6, true
			r.submit(scan)
		}
		r.runner().Rescan("before Start")
		r.start()
		r.noMoreJobsThan(1)
		r.runner().Rescan("after Start")
		assert.Equal(t, 6, r.awaitTold("after Start", runner.Running, "").Failures)
	}))
	t.Run("waits for NotBefore", simulated(func(_ *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Last, scan.NotBefore = time.Now(), time.Now().Add(time.Hour)
		r.submit(scan)
		r.start()
		r.awaitRest()
		r.runner().Rescan("a")
		r.startsAt(scan.NotBefore)
	}))
}

func TestNotBeforeHoldsBackAFirstScan(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.NotBefore = time.Now().Add(time.Hour)
		r.submit(scan)
		r.start()
		assert.Equal(t, scan.NotBefore, r.awaitTold("a", runner.Queued, runner.ReasonNotBefore).Due)
		r.startsAt(scan.NotBefore)
	})
}

func TestAHostCanPutOffARetryFromEnded(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan, due := scanOf("a"), time.Now().Add(3*time.Hour) // longer than the limiter remembers a key
		r.always(fails)
		r.recordEnded(func(context.Context, runner.Attempt) error {
			later := scan
			later.NotBefore = due
			return r.built.Submit(later)
		})
		r.cfg.Limiter.Backoff = duration(time.Minute)
		r.submit(scan)
		r.start()
		time.Sleep(2 * time.Hour)
		state := r.runner().State("a")
		assert.Equal(t, []string{"Retrying", "ScanFailed"}, []string{string(state.Stage), state.Reason})
		assert.Equal(t, due, state.Due)
		r.startsAt(due)
		assert.Equal(t, 2, r.runner().State("a").Failures)
	})
}

func TestNotBeforeDoesNotHideTheFailureOfAKeyWithAnOldResult(t *testing.T) {
	overdue := func() runner.Scan {
		scan := scanOf("a")
		scan.Last, scan.Every = time.Now().Add(-48*time.Hour), 24*time.Hour
		return scan
	}
	check := func(t *testing.T, r *rig, scan runner.Scan) {
		r.submit(scan)
		time.Sleep(quiet)
		state := r.runner().State("a")
		assert.Equal(t, runner.Retrying, state.Stage)
		assert.Equal(t, 1, state.Failures)
		assert.Equal(t, scan.NotBefore, state.Due)
		r.startsAt(scan.NotBefore)
		assert.Equal(t, 2, r.runner().State("a").Failures)
	}
	t.Run("in this process", simulated(func(t *testing.T, r *rig) {
		scan := overdue()
		r.cfg.Limiter.Backoff = duration(10 * time.Minute)
		r.always(fails)
		r.submit(scan)
		r.start()
		r.awaitTold("a", runner.Retrying, "ScanFailed")
		scan.NotBefore = time.Now().Add(3 * time.Hour)
		check(t, r, scan)
	}))
	t.Run("before this process", simulated(func(t *testing.T, r *rig) {
		scan := overdue()
		r.cfg.Limiter.Backoff = duration(10 * time.Minute)
		r.always(fails)
		r.start()
		scan.Failures, scan.NotBefore = 1, time.Now().Add(3*time.Hour)
		check(t, r, scan)
	}))
}

func TestFailuresFromBeforeThisProcess(t *testing.T) {
	for stage, givenUp := range map[runner.Stage]bool{runner.Retrying: false, runner.GivenUp: true} {
		t.Run(string(stage), simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			scan.Failures, scan.GivenUp, scan.NotBefore = 5, givenUp, time.Now().Add(5*time.Hour)
			r.always(fails)
			r.submit(scan)
			assert.Equal(t, stage, r.runner().State("a").Stage)
			r.start()
			state := r.awaitTold("a", stage, runner.ReasonFailedEarlier)
			assert.Equal(t, 5, state.Failures)
			assert.Equal(t, scan.NotBefore, state.Due)

			scan.Failures, scan.NotBefore = 1, time.Now().Add(3*time.Hour) // only the time is read again
			r.submit(scan)
			time.Sleep(quiet)
			assert.Equal(t, scan.NotBefore, r.runner().State("a").Due)
			r.startsAt(scan.NotBefore)
			assert.Equal(t, 6, r.awaitTold("a", runner.GivenUp, "ScanFailed").Failures)

			scan.Revision, scan.Failures, scan.GivenUp = "2", 0, false
			r.submit(scan)
			r.SetRun(r.awaitJob(2), succeeds)
			assert.Zero(t, r.runner().State("a").Failures)
		}))
	}
}

func TestAKeyThatWasGivenUpWithNoTimeIsParked(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		scan.GivenUp = true
		r.always(succeeds)
		r.submit(scan)
		r.start()
		due := r.awaitTold("a", runner.GivenUp, runner.ReasonFailedEarlier).Due
		assert.WithinRange(t, due, time.Now().Add(59*time.Minute), time.Now().Add(76*time.Minute))
		r.startsAt(due)
		r.stop()
		r.start()
		r.runner().Rescan("a")
		r.awaitJob(2) // a success has cleared them for good
	})
}

func TestAKeptFailureIsNotCountedAgainAfterARestart(t *testing.T) {
	for name, submitLate := range map[string]bool{"submitted before Start": false, "submitted after Start": true} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			r.cfg.Lifecycle.KeepFailed, r.cfg.Limiter.Backoff = duration(time.Hour), duration(10*time.Minute)
			r.always(fails)
			scan.Failures = 2
			r.submit(scan)
			r.start()
			time.Sleep(quiet)
			want := r.runner().State("a")
			require.Equal(t, 3, want.Failures)
			r.crash()

			scan.Failures, scan.NotBefore = want.Failures, want.Due
			if !submitLate {
				r.submit(scan)
			}
			r.start()
			time.Sleep(quiet)
			r.submit(scan)
			time.Sleep(quiet)
			assert.Equal(t, 3, r.runner().State("a").Failures)
			r.startsAt(want.Due)
			assert.Equal(t, 4, r.runner().State("a").Failures)
		}))
	}
}

func TestAStandbyDropsFailuresOnceTheLeaderHasAResult(t *testing.T) {
	simulate(t, func(_ *testing.T, r *rig) {
		scan := scanOf("a")
		scan.Every, scan.Failures, scan.GivenUp = time.Hour, 6, true
		r.submit(scan)
		time.Sleep(time.Hour)
		scan.Last, scan.Failures, scan.GivenUp = time.Now(), 0, false
		r.submit(scan)
		time.Sleep(2 * time.Hour)
		r.start()
		r.awaitJob(1)
	})
}
