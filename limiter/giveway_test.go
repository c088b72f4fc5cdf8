package limiter_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// oneSlot lets a waiter stay silent, so that a test need not keep asking for it.
var oneSlot = limiter.Config{Max: 1, WaiterTimeout: duration(time.Hour)}

func (r *rig) stall(key string, s lifecycle.Status) *batchv1.Job {
	r.t.Helper()
	job := r.start(key, "")
	r.Report(job, s)
	return job
}

// givesWayAfter requires that job is named for a new first try after exactly patience, and deletes it.
func (r *rig) givesWayAfter(job *batchv1.Job, patience time.Duration) {
	r.t.Helper()
	r.refuse("newcomer", "", limiter.ReasonFull)
	r.pass(patience - 1)
	r.surplus()
	r.pass(1)
	r.surplus(job)
	r.Cancel("newcomer")
	r.events.OnDelete(job)
}

func TestAStalledJobGivesWayToAFirstTry(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.stall("bad", unpullable)
	r.refuse("good", "", limiter.ReasonFull)
	r.pass(10*time.Second - 1)
	require.Zero(t, r.surplusWakes)
	r.pass(1)
	r.surplus(job)
	require.Equal(t, 1, r.surplusWakes)
	r.refuse("good", "", limiter.ReasonFull)

	r.events.OnDelete(job)
	r.woken("bad", "good")
	r.Report(job, failed) // its pod was deleted with it
	require.Equal(t, limiter.History{GaveWay: 1, Due: r.clock.Now(), Reason: "ImagePullFailed", Message: unpullable.Message}, r.History("bad"))
	require.Equal(t, limiter.Stats{Max: 1, Offered: 1, Admissions: 1, GaveWay: 1}, r.Stats())
}

func TestWhichJobsNeverGiveWay(t *testing.T) {
	with := func(outcome lifecycle.ContainerOutcome) lifecycle.Status {
		s := unpullable
		s.Containers = []lifecycle.ContainerStatus{{Outcome: lifecycle.ContainerWaiting}, {Outcome: outcome}}
		return s
	}
	for name, s := range map[string]lifecycle.Status{
		"one container has a result": with(lifecycle.ContainerSucceeded),
		"one container is scanning":  with(lifecycle.ContainerRunning),
		"a slow pull":                starting,
		"running on a sick node":     {Phase: lifecycle.Running, Action: lifecycle.Wait, Fault: lifecycle.FaultNode},
		"suspended":                  {Phase: lifecycle.Suspended, Action: lifecycle.Wait},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, oneSlot)
			job := r.stall("a", unpullable)
			r.refuse("b", "", limiter.ReasonFull)
			r.pass(10 * time.Second)
			r.surplus(job)
			r.Report(job, s)
			r.surplus()
			r.pass(30 * time.Minute)
			r.surplus()
		})
	}
}

func TestAJobGivesWayOnlyToAFirstTryThatCouldUseItsSlot(t *testing.T) {
	for name, tc := range map[string]struct {
		key, node, group string
		paused, named    bool
	}{
		"unpinned":              {key: "new", named: true},
		"on its node":           {key: "new", node: "n1", named: true},
		"in its group":          {key: "new", group: "g1", named: true},
		"on another full node":  {key: "new", node: "n2"},
		"in another full group": {key: "new", group: "g2"},
		"paused":                {key: "new", paused: true},
		"a retry":               {key: "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := limiter.Config{Max: 2, MaxPerNode: 1, MaxPerGroup: 1}
			r := newRig(t, cfg)
			r.fail("failed", "", failed)
			job := r.startIn("g1", "bad", "n1")
			r.startIn("g2", "healthy", "n2")
			r.Report(job, unpullable)
			r.pass(time.Minute)
			cfg.Paused = tc.paused
			require.NoError(t, r.SetConfig(cfg))
			require.False(t, r.Acquire(requestIn(tc.group, tc.key, tc.node)).Admitted)
			require.Equal(t, tc.named, r.surplusWakes == 1)
			require.Equal(t, tc.named, len(r.Surplus()) == 1)
		})
	}
}

func TestNoMoreJobsGiveWayThanThereAreWaiters(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 3})
	a, b := r.stall("a", unpullable), r.stall("b", unpullable)
	r.stall("c", unpullable)
	r.pass(time.Minute)
	r.surplus()
	r.refuse("x", "", limiter.ReasonFull)
	r.surplus(a)

	dying := a.DeepCopy()
	dying.DeletionTimestamp = &metav1.Time{Time: r.clock.Now()}
	r.events.OnUpdate(a, dying)
	r.surplus() // its slot is for x, once it is gone
	r.inUse(3)
	r.refuse("y", "", limiter.ReasonFull)
	r.surplus(b)
	r.Cancel("y")
	r.surplus()
	r.events.OnDelete(dying)
	r.surplus()
	require.Equal(t, 1, r.History("a").GaveWay)
}

func TestEachGivingWayDoublesTheKeysPatienceAndNeverParks(t *testing.T) {
	cfg := oneSlot
	cfg.ParkAfter = 1
	r := newRig(t, cfg)
	for i := range 8 {
		r.givesWayAfter(r.stall("a", unpullable), 10*time.Second<<i)
		r.failures("a", 0)
	}
	r.givesWayAfter(r.stall("b", unpullable), 10*time.Second)
}

func TestAStallThatEndsInAStartTeachesPatienceForItsReason(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.stall("slow", unschedulable)
	r.pass(25 * time.Second)
	r.Report(job, starting)
	r.pass(time.Minute) // a long pull is no part of the stall
	r.Report(job, running)
	r.Report(job, collected)

	r.givesWayAfter(r.stall("a", unschedulable), 50*time.Second)
	r.givesWayAfter(r.stall("a", unschedulable), 100*time.Second)
	r.givesWayAfter(r.stall("b", unpullable), 10*time.Second)
	r.fail("c", "", afterGrace(unpullable))
	r.givesWayAfter(r.stall("d", unschedulable), 50*time.Second)
	r.fail("e", "", afterGrace(unschedulable))
	r.givesWayAfter(r.stall("f", unschedulable), 10*time.Second)
}

func TestAHostThatNeverCallsSurplusLosesNoJob(t *testing.T) {
	r := newRig(t, oneSlot)
	job := r.stall("a", unpullable)
	r.refuse("b", "", limiter.ReasonFull)
	r.pass(3 * time.Minute)
	r.refuse("b", "", limiter.ReasonFull)
	r.Report(job, afterGrace(unpullable))
	r.events.OnDelete(job)
	r.failures("a", 1)
	require.Zero(t, r.Stats().GaveWay)
}

func TestAJobFromBeforeARestartGivesWay(t *testing.T) {
	for _, asks := range []bool{true, false} {
		t.Run(fmt.Sprint("its key asks: ", asks), func(t *testing.T) {
			r := newRig(t, oneSlot)
			job := r.add(r.stored("a", "n1"))
			r.Report(job, stalledFor(lifecycle.ReasonSandboxFailed, lifecycle.FaultNode))
			var avoid []string
			if asks {
				r.refuse("a", "n1", limiter.ReasonJobExists)
				avoid = []string{"n1"}
			}
			r.givesWayAfter(job, 10*time.Second)
			require.Equal(t, avoid, r.History("a").Avoid)
		})
	}
}

func TestAfterGivingWayAKeyAvoidsTheNodeWhateverTheFault(t *testing.T) {
	r := newRig(t, oneSlot)
	s := unpullable
	s.Node = "n1"
	r.givesWayAfter(r.stall("a", s), 10*time.Second)
	require.Equal(t, []string{"n1"}, r.History("a").Avoid)
}

// The older Job is of use to a waiter only once the newer is named. Each new naming
// wakes the host, so an answer that alternated would keep it spinning.
func TestTheSurplusIsSteadyWhenOneNamingRestsOnAnother(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 2, MaxPerNode: 1, MaxPerGroup: 1, WaiterTimeout: duration(time.Hour)})
	r.Report(r.start("older", "n2"), unpullable)
	r.pass(time.Second)
	r.Report(r.startIn("g", "newer", "n1"), unpullable)
	r.pass(time.Minute)
	r.refuse("needs-one", "n1", limiter.ReasonFull)
	require.False(t, r.Acquire(requestIn("g", "needs-both", "n2")).Admitted)

	r.Surplus()
	wakes := r.surplusWakes
	for range 3 {
		require.Len(t, r.Surplus(), 2)
	}
	require.Equal(t, wakes, r.surplusWakes)
}
