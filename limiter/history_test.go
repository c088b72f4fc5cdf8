package limiter_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

func TestBackoffDoublesThenParksThenExpires(t *testing.T) {
	r := newRig(t, limiter.Config{})
	for _, seconds := range []time.Duration{15, 30, 60, 120, 240} {
		r.fail("a", "", stuck)
		require.Equal(t, seconds*time.Second, r.refuse("a", "", limiter.ReasonBackoff).RetryAfter)
		r.pass(seconds*time.Second - 1)
		r.woken()
		r.pass(1)
		r.woken("a")
	}
	for failures := 6; failures <= 7; failures++ {
		r.fail("a", "n1", lifecycle.Status{Phase: lifecycle.Failed, Action: lifecycle.Delete, Reason: "OOMKilled", Message: "out of memory"})
		r.woken("a") // so that the host can say that it has given up
		require.Contains(t, r.refuse("a", "", limiter.ReasonParked).Message, "out of memory")
		require.Equal(t, limiter.History{
			Failures: failures, Parked: true, Due: r.clock.Now().Add(time.Hour),
			Avoid: []string{"n1"}, Reason: "OOMKilled", Message: "out of memory",
		}, r.History("a"))
		require.Equal(t, 1, r.Stats().Parked)
		r.pass(time.Hour)
		r.woken("a")
		require.False(t, r.History("a").Parked)
	}
}

func TestJitterSpreadsKeysThatFailTogether(t *testing.T) {
	clock := newRig(t, limiter.Config{}).clock
	l, err := limiter.New[string](limiter.Config{}, nil, limiter.WithClock(clock))
	require.NoError(t, err)
	l.Open()
	waits := map[time.Duration]bool{}
	for i := range 50 {
		req := request(fmt.Sprint(i), "")
		l.Acquire(req)
		l.Created(req.Key, nil, errForbidden)
		wait := l.Acquire(req).RetryAfter
		require.GreaterOrEqual(t, wait, 15*time.Second)
		require.Less(t, wait, 15*time.Second*5/4)
		waits[wait] = true
	}
	require.Greater(t, len(waits), 40)
}

// Each case follows one earlier failure, so 0 is a success and 1 is neither.
func TestHowAJobCounts(t *testing.T) {
	statuses := map[string]lifecycle.Status{
		"running": running, "stuck": stuck, "failed": failed, "collect": toCollect, "collected": collected, "kept": keptGood,
		"partial":  {Phase: lifecycle.Failed, Action: lifecycle.Collect},
		"lost":     {Phase: lifecycle.Succeeded, Action: lifecycle.Delete, ResultLost: true, Retry: true},
		"deleting": {Phase: lifecycle.Deleting, Action: lifecycle.Wait},
		"savedInTime": {Phase: lifecycle.Deleting, Action: lifecycle.Wait,
			Containers: []lifecycle.ContainerStatus{{Outcome: lifecycle.ContainerSucceeded}}},
	}
	for steps, want := range map[string]int{
		"created add stuck stuck FailureTarget Failed failed delete": 2,
		"created add Failed delete":                                  2,
		"created add Complete failed delete":                         2,
		"created add Complete delete failed":                         2,
		"created add Complete collect lost delete":                   2,
		"created add Complete lost collected delete":                 2,
		"created add Complete collect delete":                        2,
		"created add Complete collect deleting delete":               2,
		"created add partial partial failed delete":                  2,
		"created stuck add delete":                                   2,
		"failed created add delete":                                  2,
		"add failed delete created":                                  2,
		"add Failed delete created failed":                           2,
		"created add delete stuck stuck":                             2,
		"created add Complete collect":                               1,
		"created add Complete":                                       1,
		"created add delete":                                         1,
		"created add running Complete delete":                        1,
		"created add Complete delete":                                0,
		"created add Complete deleting delete":                       0,
		"add Complete delete created":                                0,
		"created add Complete collect collected":                     0,
		"created add Complete collect kept":                          0,
		"created add Complete collect savedInTime delete":            0,
		"created add Complete collect delete collected":              0,
		"created add collect kept Failed failed delete":              0,
		"created add Failed collect collected delete":                0,
		"created collected add":                                      0,
	} {
		t.Run(steps, func(t *testing.T) {
			r := newRig(t, limiter.Config{})
			r.fail("a", "", stuck)
			r.passUntilDue("a")
			r.admit("a", "")
			job := r.stored("a", "")
			for _, step := range strings.Fields(steps) {
				switch status, isReport := statuses[step]; {
				case isReport:
					r.Report(job, status)
				case step == "created":
					r.Created("a", job, nil)
				case step == "add":
					r.add(job)
				case step == "delete":
					r.events.OnDelete(job)
				default:
					job = r.end(job, batchv1.JobConditionType(step))
				}
			}
			r.failures("a", want)
			r.inUse(0)
		})
	}
}

func TestAReportBeforeTheAddFreesTheSlotButNotTheName(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 1})
	job := r.create("a", "")
	r.refuse("b", "", limiter.ReasonFull)
	r.Report(job, toCollect)
	r.woken("b")
	r.refuse("a", "", limiter.ReasonJobExists)
	r.add(job)
	r.inUse(0)
	require.Equal(t, 1, r.Stats().Uncollected)
}

func TestAJobDeletedByHandIsScannedAgain(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.events.OnDelete(r.start("a", ""))
	require.Zero(t, r.History("a"))
	r.pass(15 * time.Second)
	r.woken("a")
	r.events.OnDelete(r.start("a", ""))
	r.events.OnDelete(r.start("a", ""))
	r.events.OnDelete(r.start("a", ""))
	r.refuse("a", "", limiter.ReasonBackoff)
	require.Equal(t, limiter.ReasonJobDeleted, r.History("a").Reason)
}

func TestAJobFromBeforeARestartCountsOnceItsKeyAsks(t *testing.T) {
	for _, asksFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("asks before the report: ", asksFirst), func(t *testing.T) {
			r := newRig(t, limiter.Config{})
			job := r.add(r.stored("a", "n1"))
			if asksFirst {
				r.refuse("a", "n1", limiter.ReasonJobExists)
			}
			r.Report(job, stuck)
			r.refuse("a", "n1", limiter.ReasonJobExists)
			r.refuse("a", "n1", limiter.ReasonJobExists)
			r.events.OnDelete(job)
			r.woken("a")
			r.refuse("a", "n1", limiter.ReasonBackoff)
			r.failures("a", 1)
			require.Equal(t, []string{"n1"}, r.History("a").Avoid)
		})
	}
}

func TestCancelKeepsFailures(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.fail("a", "", stuck)
	r.Cancel("a")
	r.pass(time.Minute)
	r.woken()
	job := r.start("a", "")
	r.Cancel("a")
	r.Report(job, stuck)
	r.failures("a", 2)
	r.passUntilDue("a")
	r.woken("a") // a Cancel before the failure mutes nothing
}

func TestKeysFailApart(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.fail("b", "", stuck)
	r.passUntilDue("b")
	r.fail("b", "", stuck)
	r.fail("a", "", stuck)
	r.passUntilDue("a")
	r.Report(r.start("a", ""), collected)
	r.refuse("b", "", limiter.ReasonBackoff)
	r.failures("b", 2)
}

func TestANewRevisionClearsFailures(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 1})
	r.fail("a", "n1", stuck)
	r.refuse("a", "", limiter.ReasonParked)
	require.True(t, r.Acquire(limiter.Request[string]{Key: "a", Job: newJob("a", ""), Revision: "2"}).Admitted)
	require.Zero(t, r.History("a"))
}

func TestAnOldRevisionsJobDoesNotTouchTheNewOnesHistory(t *testing.T) {
	for _, ending := range []lifecycle.Status{failed, collected} {
		t.Run(string(ending.Phase), func(t *testing.T) {
			r := newRig(t, limiter.Config{})
			old := r.start("a", "")
			require.True(t, r.Acquire(limiter.Request[string]{Key: "a", Job: newJob("a-2", ""), Revision: "2"}).Admitted)
			r.Created("a", nil, errForbidden)
			before := r.History("a")
			r.Report(old, ending)
			require.Equal(t, before, r.History("a"))
		})
	}
}

func TestFailuresOutliveALongScan(t *testing.T) {
	r := newRig(t, limiter.Config{})
	r.fail("a", "", stuck)
	r.passUntilDue("a")
	job := r.start("a", "")
	r.pass(5 * time.Hour)
	r.Report(job, failed)
	r.failures("a", 2)
}

func TestAHopelessFailureParksAtTheSecondTry(t *testing.T) {
	hopeless := lifecycle.Status{Phase: lifecycle.Failed, Action: lifecycle.Delete, Fault: lifecycle.FaultTarget}
	r := newRig(t, limiter.Config{})
	r.fail("a", "", hopeless)
	r.refuse("a", "", limiter.ReasonBackoff)
	r.passUntilDue("a")
	r.Report(r.end(r.start("a", ""), batchv1.JobFailed), hopeless)
	require.True(t, r.History("a").Parked)
	r.failures("a", 2)
}

func TestAQuotaDelaysButNeverParks(t *testing.T) {
	r := newRig(t, limiter.Config{})
	var wait time.Duration
	for range 100 {
		r.admit("a", "")
		r.Created("a", nil, errQuota)
		wait = r.refuse("a", "", limiter.ReasonBackoff).RetryAfter
		r.pass(wait)
	}
	require.Equal(t, 10*time.Minute, wait)
	r.fail("a", "", stuck)
	require.Equal(t, 15*time.Second, r.refuse("a", "", limiter.ReasonBackoff).RetryAfter)
}

func TestAPodThatTheClusterRefusesDoesNotCountAgainstItsTarget(t *testing.T) {
	for name, tc := range map[string]struct {
		event    string
		deadline bool
		failures int
	}{
		"a quota":                    {event: "exceeded quota: pods"},
		"a quota, then the deadline": {event: "exceeded quota: pods", deadline: true},
		"a webhook's outage":         {event: `Internal error occurred: failed calling webhook "policy"`},
		"no event":                   {},
		"a policy":                   {event: `violates PodSecurity "restricted:latest"`, failures: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limiter.Config{ParkAfter: 1})
			job := r.start("a", "")
			r.pass(5 * time.Minute)
			if tc.deadline {
				job = r.end(job, batchv1.JobFailed)
				job.Status.Conditions[0].Reason = batchv1.JobReasonDeadlineExceeded
			}
			o := lifecycle.Observation{Job: job, PodsKnown: true, Now: r.clock.Now()}
			if tc.event != "" {
				o.Events = []*corev1.Event{{InvolvedObject: corev1.ObjectReference{UID: job.UID}, Reason: "FailedCreate", Message: tc.event}}
			}
			r.Report(job, lifecycle.Classify(o, lifecycle.Config{}))
			r.failures("a", tc.failures)
			require.Equal(t, tc.failures == 1, r.History("a").Parked)
			require.True(t, r.History("a").Due.After(r.clock.Now()))
		})
	}
}

func TestAvoid(t *testing.T) {
	r := newRig(t, limiter.Config{})
	fail := func(pin string, s lifecycle.Status) []string {
		s.Phase, s.Retry = lifecycle.Failed, true
		job := r.end(r.start("a", pin), batchv1.JobFailed)
		r.Report(job, s)
		r.events.OnDelete(job)
		r.passUntilDue("a")
		return r.History("a").Avoid
	}
	require.Equal(t, []string{"n1"}, fail("n1", lifecycle.Status{Fault: lifecycle.FaultTarget}))
	require.Equal(t, []string{"n1", "n2"}, fail("", lifecycle.Status{Fault: lifecycle.FaultNode, AvoidNode: true, Node: "n2"}))
	require.Equal(t, []string{"n1", "n2", "n3"}, fail("n3", lifecycle.Status{}))
	fail("n2", lifecycle.Status{})[0] = "changed by the caller"
	require.Equal(t, []string{"n1", "n3", "n2"}, r.History("a").Avoid)
	for i := range 20 {
		require.LessOrEqual(t, len(fail(fmt.Sprint("m", i), lifecycle.Status{})), 8)
	}
}

// The host here asks for the bad target every second, far more than it is told to.
func TestATargetThatAlwaysFailsIsTriedBoundedlyWhileOthersGoOn(t *testing.T) {
	launched := func(then func(*rig, *batchv1.Job)) func(*rig) {
		return func(r *rig) {
			job := r.stored("bad", "")
			r.Created("bad", job, nil)
			then(r, r.add(job))
		}
	}
	reported := func(s lifecycle.Status) func(*rig) {
		return launched(func(r *rig, job *batchv1.Job) { r.Report(job, s); r.events.OnDelete(job) })
	}
	createFails := func(err error) func(*rig) { return func(r *rig) { r.Created("bad", nil, err) } }
	for name, try := range map[string]func(*rig){
		"stuck":          reported(stuck),
		"hopeless":       reported(lifecycle.Status{Phase: lifecycle.Stuck, Fault: lifecycle.FaultTarget}),
		"never read":     reported(toCollect),
		"never reported": launched(func(r *rig, job *batchv1.Job) { r.events.OnDelete(r.end(job, batchv1.JobFailed)) }),
		"always deleted": launched(func(r *rig, job *batchv1.Job) { r.events.OnDelete(job) }),
		"forbidden":      createFails(errForbidden),
		"over quota":     createFails(errQuota),
		"timing out":     createFails(errTimeout),
		"hidden twin":    createFails(errExists),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limiter.Config{Max: 2})
			tries := 0
			for ; r.clock.Since(epoch) < time.Hour; r.pass(time.Second) {
				if r.Acquire(request("bad", "")).Admitted {
					tries++
					try(r)
				}
				r.admit("good", "")
				r.Cancel("good")
			}
			t.Log(tries, "tries")
			require.GreaterOrEqual(t, tries, 2)
			require.LessOrEqual(t, tries, 15)
			require.True(t, slices.Contains(r.wakes, "bad"))
		})
	}
}
