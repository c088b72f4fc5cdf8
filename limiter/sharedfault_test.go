package limiter_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

var brokenScanner = lifecycle.Status{
	Phase: lifecycle.Failed, Action: lifecycle.Delete, Reason: lifecycle.ReasonScanFailed, Message: "no database", Fault: lifecycle.FaultTarget, Retry: true,
}

// failTen makes k9 to k0 fail, so that k0 is the first probe.
func (r *rig) failTen() {
	r.t.Helper()
	for i := range 10 {
		require.Empty(r.t, r.Stats().SharedReason)
		r.fail(fmt.Sprint("k", 9-i), "", brokenScanner)
	}
	r.wakes = nil
}

func TestASharedFaultIsProbedAtGapsThatDouble(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 1})
	r.failTen()
	for i, seconds := range []time.Duration{15, 30, 60, 120, 120} {
		key := fmt.Sprint("k", i)
		r.pass(seconds*time.Second - 1)
		require.LessOrEqual(t, r.refuse(key, "", limiter.ReasonParked).RetryAfter, 2*time.Minute)
		r.woken()
		r.pass(1)
		r.woken(key)
		r.fail(key, "", brokenScanner)
		r.woken(key) // it is parked again
	}
}

func TestTheProbeIsTheKeyWithFewestFailuresThatStillAsks(t *testing.T) {
	r := newRig(t, limiter.Config{Backoff: duration(time.Minute), ParkAfter: 2})
	r.fail("k0", "", brokenScanner)
	r.Report(r.start("good", ""), collected)
	r.passUntilDue("k0")
	r.failTen()
	r.Cancel("k1")
	r.pass(time.Minute)
	r.refuse("k0", "", limiter.ReasonParked)
	r.admit("k2", "")
	r.refuse("k3", "", limiter.ReasonSharedFault)
}

func TestASilentKeyIsPassedOverAsTheProbe(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 1})
	r.failTen()
	r.pass(15 * time.Second)
	r.woken("k0")
	r.pass(10 * time.Second)
	r.woken("k1")
	r.admit("k1", "")
	require.True(t, r.History("k0").Parked)
}

func TestOneProbeTakesTheNextSlotAndNeverGivesWay(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 2, WaiterTimeout: duration(time.Hour)})
	r.failTen()
	first, second := r.start("first tries are not held", ""), r.start("second", "")
	r.refuse("third", "", limiter.ReasonFull)
	r.pass(15 * time.Second)
	r.refuse("k0", "", limiter.ReasonFull)
	r.Report(first, brokenScanner)
	r.stall("k0", unpullable)
	r.pass(5 * time.Minute)
	r.surplus()

	r.Cancel("third")
	r.Report(second, brokenScanner)
	require.Contains(t, r.refuse("k1", "", limiter.ReasonSharedFault).Message, "ScanFailed: no database")
}

func TestStatsAndRefusalsNameTheCommonestCause(t *testing.T) {
	r := newRig(t, limiter.Config{})
	for i := range 10 {
		r.Report(r.end(r.start(fmt.Sprint("k", i), ""), batchv1.JobFailed), brokenScanner)
	}
	r.fail("odd", "", afterGrace(unpullable))
	s := r.Stats()
	require.Equal(t, "ScanFailed: no database", fmt.Sprint(s.SharedReason, ": ", s.SharedMessage))
	require.Contains(t, r.refuse("odd", "", limiter.ReasonBackoff).Message, "no database")
}

func TestWhatEndsASharedFault(t *testing.T) {
	for name, tc := range map[string]struct {
		end    func(*rig)
		parked int
	}{
		"a retry's success":         {func(r *rig) { r.Report(r.start("k0", ""), collected) }, 0},
		"a retry's, never reported": {func(r *rig) { r.end(r.start("k0", ""), batchv1.JobComplete) }, 0},
		"a first try's success":     {func(r *rig) { r.Report(r.start("new", ""), collected) }, 10},
		"Forget":                    {func(r *rig) { r.Forget("k5") }, 9},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limiter.Config{ParkAfter: 1})
			r.failTen()
			r.pass(15 * time.Second)
			tc.end(r)
			require.Empty(t, r.Stats().SharedReason)
			require.Equal(t, tc.parked, r.Stats().Parked)
			if tc.parked == 0 {
				r.woken("k0", "k9", "k8", "k7", "k6", "k5", "k4", "k3", "k2", "k1")
				r.admit("k8", "")
				r.admit("k9", "")
			}
		})
	}
}

func TestACreateThatWasNeverSentIsNoSharedFaultAndMakesNoRetry(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 1})
	for i := range 20 {
		r.admit(fmt.Sprint("k", i), "")
		r.Created(fmt.Sprint("k", i), nil, errUnreachable)
	}
	require.Empty(t, r.Stats().SharedReason)
	job := r.start("a", "")
	r.pass(15 * time.Second)
	r.refuse("k0", "", limiter.ReasonFull)
	r.refuse("new", "", limiter.ReasonFull)
	r.Report(job, collected)
	r.admit("k0", "")
}

// A host may skip Acquire for a key that History shows as parked.
func TestHistoryShowsAKeyThatIsWokenToProbeAsDue(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 1})
	r.failTen()
	r.pass(15 * time.Second)
	r.woken("k0")
	require.Equal(t, limiter.History{Failures: 1, Due: r.clock.Now(), Reason: "ScanFailed", Message: "no database"}, r.History("k0"))
	require.True(t, r.History("k1").Parked)
}

func TestAfterAFirstTryEndsASharedFaultOneOfItsKeysShowsTheCure(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 2})
	r.fail("unrelated", "", brokenScanner)
	r.Cancel("unrelated") // so that it is not the probe
	r.Report(r.start("before", ""), collected)
	r.failTen()
	r.pass(15 * time.Second)
	r.fail("k0", "", brokenScanner)
	r.Report(r.start("new", ""), collected)
	r.fail("k1", "", brokenScanner) // after the fault, so it is bad in its own right
	r.Report(r.start("unrelated", ""), collected)
	require.Equal(t, 2, r.Stats().Parked)

	r.wakes = nil
	r.Report(r.start("k2", ""), collected)
	r.woken("k0")
	r.admit("k0", "")
	r.refuse("k1", "", limiter.ReasonParked)
}

func TestResultsWithAFailedConditionAreNoSharedFault(t *testing.T) {
	for name, tc := range map[string]struct {
		show     func(*rig, *batchv1.Job)
		failures uint64
	}{
		"the report comes first":    {func(r *rig, job *batchv1.Job) { r.Report(job, toCollect); r.end(job, batchv1.JobFailed) }, 0},
		"the condition comes first": {func(r *rig, job *batchv1.Job) { r.Report(r.end(job, batchv1.JobFailed), toCollect) }, 12},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limiter.Config{ParkAfter: 1})
			var job *batchv1.Job
			for i := range 12 {
				job = r.start(fmt.Sprint("k", i), "")
				tc.show(r, job)
				require.Zero(t, r.History(job.Name))
			}
			require.Equal(t, limiter.Stats{Max: 10, Uncollected: 12, Admissions: 12, Failures: tc.failures}, r.Stats())

			r.events.OnDelete(job)
			require.Equal(t, limiter.ReasonResultLost, r.History(job.Name).Reason)
			r.failures(job.Name, 1)
		})
	}
}

func TestAProbeWithAResultAndAFailedConditionShowsTheCure(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 1})
	r.failTen()
	r.pass(15 * time.Second)
	job := r.end(r.start("k0", ""), batchv1.JobFailed)
	r.Report(job, toCollect)
	r.failures("k0", 1)
	r.Report(job, collected)
	require.Zero(t, r.Stats().Parked)
}

func TestTheOrderOfProbes(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 1, ParkAfter: 1})
	requests := map[string]limiter.Request[string]{}
	fail := func(req limiter.Request[string]) {
		requests[req.Key] = req
		require.True(t, r.Acquire(req).Admitted, req.Key)
		r.Created(req.Key, nil, errForbidden)
		r.wakes = nil
	}
	fail(requestIn("quiet", "quiet", ""))
	urgent := request("urgent", "")
	urgent.Priority = 1
	fail(urgent)
	r.givesWayAfter(r.stall("gave way", unpullable), 10*time.Second)
	for i := range 6 {
		fail(request(fmt.Sprint("k", i), ""))
	}
	fail(request("gave way", ""))
	fail(request("last", ""))
	for _, key := range []string{"urgent", "quiet", "last", "quiet", "k5", "quiet", "k4"} {
		r.pass(2 * time.Minute)
		r.woken(key)
		fail(requests[key])
	}
}

func TestKeysThatCannotProbeCauseNoSearchForOne(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.failTen()
	for i := range 10 {
		r.Cancel(fmt.Sprint("k", i))
	}
	r.pass(time.Minute)
	searched := r.LastProbeSearch()
	for i := range 100 {
		r.pass(time.Second)
		if key := fmt.Sprint("unsent", i%5); r.Acquire(request(key, "")).Admitted {
			r.Created(key, nil, errUnreachable)
		}
	}
	require.Equal(t, searched, r.LastProbeSearch())
	r.admit("k3", "")
}
