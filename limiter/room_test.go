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

func spare(key, node string) limiter.Request[string] {
	req := request(key, node)
	req.Spare = true
	return req
}

func TestLackOfRoomIsNobodysFailure(t *testing.T) {
	for _, s := range []lifecycle.Status{nodeIsFull, clusterIsFull} {
		rejected := lacking(failsWith("PodRejected", lifecycle.FaultNode, true), s.Lacks)
		for name, end := range map[string]func(*rig, *batchv1.Job){
			"stuck":                     func(r *rig, job *batchv1.Job) { r.Report(job, s); r.Report(job, afterGrace(s)) },
			"rejected":                  func(r *rig, job *batchv1.Job) { r.Report(job, rejected) },
			"rejected, condition first": func(r *rig, job *batchv1.Job) { r.Report(r.end(job, batchv1.JobFailed), rejected) },
			"past its deadline":         func(r *rig, job *batchv1.Job) { r.Report(job, s); r.end(job, batchv1.JobFailed) },
			"deleted unasked":           func(r *rig, job *batchv1.Job) { r.Report(job, s); r.events.OnDelete(job); r.Report(job, failed) },
			"gives way":                 func(r *rig, job *batchv1.Job) { r.Report(job, s); r.yieldToNewcomer(job) },
		} {
			t.Run(fmt.Sprint(s.Lacks, ", ", name), func(t *testing.T) {
				r := newRig(t, limiter.Config{Max: 1, ParkAfter: 2})
				r.fail("k0", "n0", failed)
				r.passUntilDue("k0")
				want := r.History("k0")
				for i := range 60 {
					key := fmt.Sprint("k", i%12)
					job := r.start(key, "n1")
					r.wakes = nil
					end(r, job)
					r.events.OnDelete(job)
					require.Zero(t, r.Stats().BackingOff+r.Stats().Parked)
					r.pass(15 * time.Second)
					require.Contains(t, r.wakes, key)
				}
				got := r.History("k0")
				got.Due = want.Due
				require.Equal(t, want, got)
				require.Zero(t, r.History("k1"))
				require.Empty(t, r.Stats().SharedReason)
			})
		}
	}
}

// yieldToNewcomer has a first try wait until job is named or its grace is over.
func (r *rig) yieldToNewcomer(job *batchv1.Job) {
	r.refuse("newcomer", "", limiter.ReasonFull)
	r.pass(10 * time.Second)
	if len(r.Surplus()) == 0 {
		r.Report(job, afterGrace(clusterIsFull))
	}
	r.Cancel("newcomer")
}

func TestAJobThatFindsRoomAndThenFailsCounts(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.stall("a", nodeIsFull)
	r.Report(job, running)
	r.Report(job, failed)
	r.failures("a", 1)
}

func TestHowLongAJobWithNoRoomKeepsItsSlot(t *testing.T) {
	const never = 9 * time.Minute
	waiters := []limiter.Request[string]{request("first try", ""), request("retry", ""), spare("pinned", "n2"), spare("unpinned", "")}
	for name, tc := range map[string]struct {
		status   lifecycle.Status
		patience [4]time.Duration
	}{
		"on its node":    {nodeIsFull, [4]time.Duration{0, 0, 30 * time.Second, 30 * time.Second}},
		"in the cluster": {clusterIsFull, [4]time.Duration{10 * time.Second, 10 * time.Second, 30 * time.Second, never}},
		"another stall":  {unpullable, [4]time.Duration{10 * time.Second, never, never, never}},
	} {
		for i, waiter := range waiters {
			t.Run(name+", toward "+waiter.Key, func(t *testing.T) {
				r := newRig(t, oneSlot)
				r.fail("retry", "", failed)
				r.passUntilDue("retry")
				r.stall("a", tc.status)
				require.Equal(t, limiter.ReasonFull, r.Acquire(waiter).Reason)
				var waited time.Duration
				for ; r.surplusWakes == 0 && waited < never; waited += time.Second {
					r.pass(time.Second)
				}
				require.Equal(t, tc.patience[i], waited)
			})
		}
	}
}

func TestWaitingOnAFullNodeTeachesNoPatience(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.stall("lucky", nodeIsFull)
	r.pass(4 * time.Minute)
	r.Report(job, running)
	r.Report(job, collected)
	r.givesWayAfter(r.stall("a", clusterIsFull), 10*time.Second)
	r.givesWayAfter(r.stall("a", clusterIsFull), 10*time.Second)
}

func TestWhichAdmissionsSpareScansGet(t *testing.T) {
	for name, tc := range map[string]struct {
		node  string
		wait  time.Duration
		order string
	}{
		"pinned":               {"n1", 0, "ffffsffffsffss"},
		"unpinned":             {"", 0, "ffffffffffssss"},
		"unpinned and overdue": {"", 10 * time.Minute, "ffffsffffsffss"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newUnsyncedRig(t, oneSlot)
			for i := range 4 {
				r.Acquire(spare(fmt.Sprint("s", i), tc.node))
			}
			for i := range 10 {
				r.Acquire(request(fmt.Sprint("f", i), ""))
			}
			r.pass(tc.wait)
			r.Acquire(spare("s0", tc.node))
			r.Open()
			var order strings.Builder
			for i := 0; i < len(r.wakes); i++ {
				order.WriteByte(r.wakes[i][0])
				r.Cancel(r.wakes[i])
			}
			require.Equal(t, tc.order, order.String())
		})
	}
}

func TestARequestIsSpareWhereItsKeyJustLackedRoom(t *testing.T) {
	for node, next := range map[string]string{"n1": "b", "n2": "a"} {
		r := newRig(t, oneSlot)
		r.fail("a", "n1", afterGrace(nodeIsFull))
		job := r.start("running", "")
		r.refuse("a", node, limiter.ReasonFull)
		r.refuse("b", "", limiter.ReasonFull)
		r.Report(job, collected)
		r.woken("a", next)
	}
}

func TestAProbeWithNoRoomGivesWayAndIsNotTheNext(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 1, ParkAfter: 1})
	r.failTen()
	r.pass(15 * time.Second)
	job := r.stall("k0", nodeIsFull)
	r.refuse("new", "", limiter.ReasonFull)
	r.surplus(job)
	r.Cancel("new")
	r.events.OnDelete(job)
	require.Equal(t, limiter.ReasonSharedFault, r.Acquire(spare("k0", "")).Reason)
	r.pass(30 * time.Second)
	r.admit("k1", "")
}

// The host here knows nothing of Spare, and asks again for the same node whenever it is woken.
func TestScansWithNoRoomHoldUpNoHealthyOnes(t *testing.T) {
	for name, tc := range map[string]struct {
		fault *fault
		node  string
		limit time.Duration
	}{"on one node": {fullNode, "n1", 138 * time.Second}, "in the cluster": {fullCluster, "", 190 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			s := newSimulator(t, limiter.Config{})
			waiting := s.add(30, func(tg *target) { s.until(time.Hour, tc.fault)(tg); tg.Job = newJob(tg.Key, tc.node) })
			_, last := s.finish(s.add(40, nil))
			atMost(t, "the last healthy result, of 120 s of work", last, tc.limit)
			s.runUntil(time.Hour)
			atMost(t, "creates in an hour", s.creates, 70+10*3600/30)
			_, last = s.finish(waiting)
			atMost(t, "the last result once there is room", last-time.Hour, 2*time.Minute)
		})
	}
}

var rejectedForRoom = lacking(failsWith("PodRejected", lifecycle.FaultNode, true), lifecycle.ShortageNodeRoom)

func TestDeletingAKeptJobThatLackedRoomBringsNoFailuresBack(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.Restore("a", "", limiter.History{Failures: 2})
	old := r.start("a", "n1")
	r.Report(old, lacking(keptBad, lifecycle.ShortageNodeRoom))
	require.True(t, r.Acquire(limiter.Request[string]{Key: "a", Job: newJob("elsewhere", "n2")}).Admitted)
	job := r.add(r.stored("elsewhere", "n2"))
	r.Created("a", job, nil)
	r.Report(job, collected)
	r.events.OnDelete(old)
	r.pass(time.Minute)
	require.Zero(t, r.History("a"))
	r.woken()
}

// A kubelet refuses within a second, and many hosts ask again as soon as the Job has gone.
func TestAPodThatAKubeletRefusedIsNotRepeatedAtOnce(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.fail("a", "n1", rejectedForRoom)
	r.pass(time.Second)
	require.Equal(t, 14*time.Second, r.refuse("a", "n1", limiter.ReasonBackoff).RetryAfter)
	require.Zero(t, r.History("a"))
	r.pass(14 * time.Second)
	r.woken("a")

	r.fail("a", "n1", rejectedForRoom)
	r.fail("a", "n2", rejectedForRoom)
	require.True(t, r.Acquire(spare("a", "n2")).Admitted, "a host that knows of room sets its own pace")
}
