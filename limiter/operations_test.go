package limiter_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

func TestAnAdoptedJobCountsForItsKeyAndGroup(t *testing.T) {
	for _, steps := range []string{"adopt add stuck", "add adopt adopt stuck", "add stuck adopt", "stuck adopt add"} {
		t.Run(steps, func(t *testing.T) {
			r := newRig(t, limiter.Config{MaxPerGroup: 1})
			job := r.stored("scan-a", "n1")
			for _, step := range strings.Fields(steps) {
				map[string]func(){
					"adopt": func() { r.Adopt(limiter.Request[string]{Key: "a", Job: job, Group: "g"}) },
					"add":   func() { r.add(job) },
					"stuck": func() { r.Report(job, stuck) },
				}[step]()
			}
			require.Equal(t, limiter.ReasonGroupFull, r.Acquire(requestIn("g", "b", "")).Reason)
			r.Cancel("b")
			r.events.OnDelete(job)
			r.woken()
			r.failures("a", 1)
			require.Zero(t, r.Stats().Admissions)
		})
	}
}

func TestAdoptCorrectsAJobThatWasTiedByItsName(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.Restore("a", "", limiter.History{Failures: 3})
	r.admit("a", "")
	r.Created("a", nil, errExists)
	job := r.add(r.stored("a", ""))
	r.Adopt(limiter.Request[string]{Key: "a", Job: job, Revision: "an older one"})
	r.Report(job, collected)
	r.failures("a", 3)
}

func TestFail(t *testing.T) {
	for name, tc := range map[string]struct {
		before func(*rig)
		inUse  int
	}{
		"after an admission":           {func(r *rig) { r.admit("a", "") }, 0},
		"after a create that may work": {func(r *rig) { r.admit("a", ""); r.Created("a", nil, errTimeout) }, 1},
		"before the Job is shown":      {func(r *rig) { r.create("a", "") }, 1},
		"with a Job that lacks room":   {func(r *rig) { r.stall("a", nodeIsFull) }, 1},
		"with a Job that has failed":   {func(r *rig) { r.end(r.start("a", ""), batchv1.JobFailed) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limiter.Config{})
			tc.before(r)
			r.Fail("a", "NoSecret", "it cannot be read")
			r.inUse(tc.inUse)
			r.pass(5 * time.Minute)
			require.Equal(t, limiter.History{Failures: 1, Due: epoch.Add(15 * time.Second), Reason: "NoSecret", Message: "it cannot be read"}, r.History("a"))
		})
	}
	t.Run("is the Job's one failure", func(t *testing.T) {
		r := newRig(t, oneSlot)
		job := r.start("a", "")
		r.refuse("b", "", limiter.ReasonFull)
		r.Fail("a", "NoSecret", "")
		r.Fail("b", "NoSecret", "")
		r.woken()
		r.events.OnDelete(job)
		r.Report(job, failed)
		r.woken("b")
		require.EqualValues(t, "NoSecret", r.History("a").Reason)
		require.EqualValues(t, 1, r.Stats().Failures)
	})
}

func TestFreeSlotLeavesAStuckJobUncollected(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.stall("a", lifecycle.Status{Phase: lifecycle.Stuck, Action: lifecycle.Collect})
	r.refuse("b", "", limiter.ReasonFull)
	r.FreeSlot(job)
	r.woken("b")
	require.Equal(t, 1, r.Stats().Uncollected)
	r.failures("a", 1)
}

func TestWithConfirmedAbsenceOnlyTheHostEndsAReservation(t *testing.T) {
	r := newRig(t, limiter.Config{}, limiter.WithConfirmedAbsence())
	r.admit("slow", "")
	late := r.create("late", "")
	r.create("deleted", "")
	r.admit("bad", "")
	r.Created("bad", nil, errTimeout)
	r.Report(r.start("good", ""), collected)
	r.admit("outage", "")
	r.Created("outage", nil, errTimeout)
	r.pass(time.Hour)
	r.pass(time.Hour)
	r.Report(r.start("after the outage", ""), collected)
	r.NotFound("slow") // its create is under way
	r.inUse(5)

	r.Cancel("slow")
	r.Report(r.add(late), failed)
	for key, failures := range map[string]int{"deleted": 1, "bad": 1, "outage": 0} {
		require.True(t, r.Reserved(key))
		r.NotFound(key)
		require.False(t, r.Reserved(key))
		require.Contains(t, r.wakes, key)
		r.failures(key, failures)
		require.Equal(t, limiter.ReasonJobNotSeen, r.History(key).Reason)
	}
	r.failures("late", 1)
	r.inUse(0)
	require.EqualValues(t, 3, r.Stats().ExpiredReservations)
}

func TestReservedSaysWhetherACreateMayHaveWorked(t *testing.T) {
	r := newRig(t, limiter.Config{})
	for err, want := range map[error]bool{errTimeout: true, errExists: true, errForbidden: false, errUnreachable: false} {
		r.admit(err.Error(), "")
		r.Created(err.Error(), nil, err)
		require.Equal(t, want, r.Reserved(err.Error()), err)
	}
}

func TestAdmitOnePassesMaxUncollectedOnce(t *testing.T) {
	r := newRig(t, limiter.Config{MaxUncollected: 1})
	r.Report(r.start("a", ""), toCollect)
	r.refuse("b", "", limiter.ReasonUncollected)
	r.refuse("c", "", limiter.ReasonUncollected)
	r.AdmitOne()
	r.AdmitOne()
	r.woken("b")
	r.refuse("c", "", limiter.ReasonUncollected)
	r.admit("b", "")
	r.refuse("c", "", limiter.ReasonUncollected)
}

func TestRestore(t *testing.T) {
	soon := epoch.Add(time.Minute)
	for name, tc := range map[string]struct {
		h       limiter.History
		refusal limiter.Reason
		due     time.Time
	}{
		"due":              {h: limiter.History{Failures: 2}},
		"parking is over":  {h: limiter.History{Failures: 2, Parked: true, Due: epoch.Add(-time.Hour)}},
		"backing off":      {limiter.History{Failures: 2, Due: soon}, limiter.ReasonBackoff, soon},
		"parked":           {limiter.History{Failures: 2, Parked: true, Due: soon}, limiter.ReasonParked, soon},
		"parked, no limit": {limiter.History{Failures: 2, Parked: true}, limiter.ReasonParked, epoch.Add(time.Hour)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limiter.Config{})
			tc.h.Reason, tc.h.Message = "OOMKilled", "out of memory"
			for i := range 20 {
				r.Restore(fmt.Sprint("k", i), "", tc.h)
			}
			require.Empty(t, r.Stats().SharedReason)
			if tc.refusal != "" {
				require.Contains(t, r.refuse("k0", "", tc.refusal).Message, "OOMKilled: out of memory")
				require.Equal(t, tc.due, r.History("k0").Due)
				r.passUntilDue("k0")
				require.Len(t, r.wakes, 20)
			}
			r.fail("k0", "", failed)
			r.Restore("k0", "", tc.h)
			r.failures("k0", 3)
		})
	}
}

func TestMakeDuePassesParkingAndASharedFaultOnce(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 2})
	r.failTen()
	r.pass(15 * time.Second)
	r.refuse("k5", "", limiter.ReasonSharedFault)
	for failures := 2; failures <= 3; failures++ {
		r.wakes = nil
		r.MakeDue("k5")
		r.MakeDue("unknown")
		r.woken("k5")
		r.fail("k5", "", brokenScanner)
		r.failures("k5", failures)
		r.refuse("k5", "", limiter.ReasonParked)
	}
}

func TestFailLeavesAJobThatIsDoneWithAlone(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.Report(r.start("kept", ""), keptGood)
	r.fail("succeeded", "", collected)
	r.fail("failed", "", brokenScanner)
	for _, key := range []string{"kept", "succeeded", "failed"} {
		want := r.History(key)
		r.Fail(key, "NoSecret", "")
		require.Equal(t, want, r.History(key), key)
	}

	r.events.OnDelete(r.start("deleted first", ""))
	r.Fail("deleted first", "NoSecret", "")
	r.failures("deleted first", 1)

	r.start("two Jobs", "")
	old := r.end(r.add(r.stored("old", "")), batchv1.JobFailed)
	r.Adopt(limiter.Request[string]{Key: "two Jobs", Job: old, Revision: "an older one"})
	r.Fail("two Jobs", "NoSecret", "")
	require.EqualValues(t, "NoSecret", r.History("two Jobs").Reason)
	r.failures("two Jobs", 1)
}

func TestAnAdoptedJobOfAnOldRevisionHidesNoLaterFailure(t *testing.T) {
	r := newRig(t, limiter.Config{})
	job, old := r.start("a", ""), r.add(r.stored("old", ""))
	r.Adopt(limiter.Request[string]{Key: "a", Job: old, Revision: "an older one"})
	r.events.OnDelete(old)
	r.Report(job, failed)
	r.failures("a", 1)
}

func TestAJobOfAnOldRevisionLeavesRestoredFailuresAlone(t *testing.T) {
	for _, s := range []lifecycle.Status{running, failed, collected} {
		r := newRig(t, limiter.Config{})
		job := r.start("a", "")
		r.Restore("a", "new", limiter.History{Failures: 3})
		r.Report(job, s)
		r.events.OnDelete(job)
		r.failures("a", 3)
	}
}

func TestFreeSlotLeavesARunningJobItsSlot(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.start("a", "")
	r.Report(job, running)
	r.FreeSlot(job)
	r.inUse(1)
}

// The host has seen a Job of the name, so it will never ask the API server.
func TestWithConfirmedAbsenceAReservationDoesNotOutliveAShownJob(t *testing.T) {
	for name, show := range map[string]func(*rig) *batchv1.Job{
		"a timeout, and the server's clock is behind": func(r *rig) *batchv1.Job {
			job := r.stored("a", "")
			r.pass(5 * time.Second)
			r.admit("a", "")
			r.Created("a", nil, errTimeout)
			r.pass(time.Hour)
			return r.add(job)
		},
		"a relist shows its successor": func(r *rig) *batchv1.Job {
			r.create("a", "")
			r.pass(time.Hour)
			return r.add(r.stored("a", ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, oneSlot, limiter.WithConfirmedAbsence())
			job := show(r)
			r.Report(job, collected)
			r.events.OnDelete(job)
			r.inUse(1)
			r.pass(2 * time.Minute)
			r.inUse(0)
		})
	}
}
