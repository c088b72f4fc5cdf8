package limiter_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

const jobCount, podCount = "count/jobs.batch", "pods"

// A simulatedQuota is a ResourceQuota on one resource in the namespace "scans". A nil one allows all.
type simulatedQuota struct {
	resource string
	hard     int
	others   int           // used by what is not a scan
	lag      time.Duration // before its usage falls
	until    map[*target]time.Duration
}

func (q *simulatedQuota) charge(resource string, tg *target, now time.Duration) error {
	if q == nil || q.resource != resource || tg.Job.Namespace != "scans" {
		return nil
	}
	maps.DeleteFunc(q.until, func(_ *target, until time.Duration) bool { return until <= now })
	used := q.others
	for user := range q.until {
		used += user.size
	}
	if used+tg.size > q.hard {
		return apierrors.NewForbidden(jobsResource, tg.Key,
			fmt.Errorf("exceeded quota: q, requested: %[1]s=%[2]d, used: %[1]s=%[3]d, limited: %[1]s=%[4]d", resource, tg.size, used, q.hard))
	}
	q.until[tg] = 1000 * time.Hour
	return nil
}

func (q *simulatedQuota) release(resource string, tg *target, now time.Duration) {
	if q != nil && q.resource == resource && q.until[tg] > 0 {
		q.until[tg] = min(q.until[tg], now+q.lag)
	}
}

func podRefusedBy(err error, age time.Duration) lifecycle.Status {
	s := lacking(stalledFor(lifecycle.ReasonPodRefused, lifecycle.FaultCluster), lifecycle.ShortageQuota)
	if s.Message, s.PodRefused = err.Error()+". Raise the quota.", true; age > 2*time.Minute {
		return afterGrace(s)
	}
	return s
}

// forEachQuota runs test under a quota of 2 Jobs and one of 2 pods, with one worker and with many.
func forEachQuota(t *testing.T, test func(*testing.T, *simulator)) {
	for _, resource := range []string{jobCount, podCount} {
		for _, concurrent := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, concurrent %t", resource, concurrent), func(t *testing.T) {
				s := newSimulator(t, limiter.Config{})
				s.concurrent, s.quota = concurrent, &simulatedQuota{resource: resource, hard: 2, lag: time.Second, until: map[*target]time.Duration{}}
				test(t, s)
			})
		}
	}
}

func TestAQuotaOfTwoDrainsAsFastAsAMaxOfTwo(t *testing.T) {
	for _, tc := range []struct{ scan, lag, linger time.Duration }{{8, 0, 0}, {8, 1, 0}, {30, 1, 2}, {30, 3, 1}, {300, 8, 20}} {
		t.Run(fmt.Sprintf("scans of %d s, a lag of %d, gone after %d", tc.scan, tc.lag, tc.linger), func(t *testing.T) {
			capped := newSimulator(t, limiter.Config{Max: 2})
			capped.scan = tc.scan * time.Second
			_, best := capped.finish(capped.add(20, nil))
			forEachQuota(t, func(t *testing.T, s *simulator) {
				s.scan, s.quota.lag, s.linger = capped.scan, tc.lag*time.Second, tc.linger*time.Second
				targets := s.add(20, nil)
				s.everySecond = func() {
					for _, tg := range targets {
						require.Zero(t, s.lim.History(tg.Key))
					}
				}
				_, last := s.finish(targets)
				atMost(t, "the last result", last, best*12/10)
				atMost(t, "creates", s.creates, 20*4+int(last/(15*time.Second)))
				for i := 2; i < len(targets); i++ {
					require.LessOrEqual(t, targets[i-2].doneAt, targets[i].doneAt, "a refused key does not go to the back")
				}
			})
		})
	}
}

func TestAQuotaThatIsRaisedIsFound(t *testing.T) {
	for _, hard := range []int{5, 100} {
		t.Run(fmt.Sprint("to ", hard), func(t *testing.T) {
			forEachQuota(t, func(t *testing.T, s *simulator) {
				s.add(500, nil)
				s.runUntil(5 * time.Minute)
				s.quota.hard = hard
				s.runUntil(6 * time.Minute)
				before := s.results
				s.runUntil(16 * time.Minute)
				ideal := min(hard, 10) * 20
				atMost(t, fmt.Sprint("results lost, of ", ideal), ideal-(s.results-before), ideal/8)
			})
		})
	}
}

func TestAQuotaThatIsLoweredIsNotTriedInVain(t *testing.T) {
	forEachQuota(t, func(t *testing.T, s *simulator) {
		s.quota.hard = 8
		s.add(500, nil)
		s.runUntil(5 * time.Minute)
		s.quota.hard = 2
		s.runUntil(7 * time.Minute)
		creates, results := s.creates, s.results
		s.runUntil(17 * time.Minute)
		atMost(t, "results lost, of 40", 40-(s.results-results), 5)
		atMost(t, "creates", s.creates-creates, 100)
	})
}

func TestAQuotaHoldsNoOtherNamespace(t *testing.T) {
	for name, q := range map[string]simulatedQuota{"of two": {hard: 2}, "of zero": {}, "that others have used up": {hard: 2, others: 2}} {
		t.Run(name, func(t *testing.T) {
			forEachQuota(t, func(t *testing.T, s *simulator) {
				s.quota.hard, s.quota.others = q.hard, q.others
				held := s.add(20, nil)
				_, last := s.finish(s.add(80, func(tg *target) { tg.Job.Namespace = "other" }))
				atMost(t, "the last result elsewhere", last, 330*time.Second)
				s.runUntil(time.Hour)
				atMost(t, "creates in an hour", s.creates-80, 150)
				require.Zero(t, s.lim.Stats().Parked)

				s.quota.hard = 100
				_, last = s.finish(held)
				atMost(t, "the last result after the quota is lifted", max(last-time.Hour, 0), 5*time.Minute)
			})
		})
	}
}

func TestScansLargerThanTheQuotaStarveNobody(t *testing.T) {
	forEachQuota(t, func(t *testing.T, s *simulator) {
		small := s.add(1, nil)
		large := s.add(3, func(tg *target) { tg.size, tg.Priority = 3, 1 })
		_, last := s.finish(append(small, s.add(19, nil)...))
		atMost(t, "the last result", last, 360*time.Second)
		require.Contains(t, s.lim.History(large[0].Key).Message, "exceeded quota")
		require.Zero(t, s.lim.History(large[0].Key).Failures)
	})
}

func TestAScanThatDoesNotFitBesideOtherPodsStarvesNobody(t *testing.T) {
	forEachQuota(t, func(t *testing.T, s *simulator) {
		s.quota.hard, s.quota.others = 4, 2
		small := s.add(1, nil)
		s.add(1, func(tg *target) { tg.size = 3 })
		_, last := s.finish(append(small, s.add(19, nil)...))
		atMost(t, "the last result", last, 420*time.Second)
	})
}

func TestAKeyKeepsItsPlaceBehindAQuota(t *testing.T) {
	refusal := func(used int) error {
		return apierrors.NewForbidden(jobsResource, "b", fmt.Errorf("exceeded quota: q, requested: pods=1, used: pods=%d, limited: pods=9", used))
	}
	r := newRig(t, limiter.Config{})
	job := r.start("a", "")
	r.admit("b", "")
	r.Created("b", nil, refusal(9))
	r.woken("b")
	r.refuse("c", "", limiter.ReasonQuotaFull)
	v := r.refuse("b", "", limiter.ReasonQuotaFull)
	require.Equal(t, `a quota in namespace "scans" has no room until another scan has left: exceeded quota: q, requested: pods=1, limited: pods=9`, v.Message)

	r.pass(time.Second)
	r.Report(job, collected)
	r.woken() // the finished Job still counts
	r.events.OnDelete(job)
	r.woken("b")
	r.admit("b", "")
	r.Created("b", nil, refusal(10)) // the usage has yet to fall
	require.Equal(t, v.Message, r.refuse("b", "", limiter.ReasonQuotaFull).Message)
	r.pass(time.Second)
	r.admit("b", "")
	require.Zero(t, r.History("b"))
	require.Zero(t, r.Stats().Failures)

	r.pass(10 * time.Second)
	r.Created("b", nil, refusal(9)) // none of ours explains this one
	r.refuse("b", "", limiter.ReasonBackoff)
	r.admit("c", "")
}

func TestAPodlessJobIsNamedAtOnceOnlyWhileOurScansUseTheQuota(t *testing.T) {
	podless := podRefusedBy(errors.New("exceeded quota: q"), 0)
	r := newRig(t, limiter.Config{})
	alone := r.stall("alone", podless)
	r.surplus()
	r.start("running", "")
	job := r.stall("behind", podless)
	require.Equal(t, 1, r.surplusWakes)
	r.surplus(job)
	r.Report(job, starting)
	r.surplus()
	r.Report(job, podless)
	r.surplus(job)
	r.events.OnDelete(job)
	r.woken("behind")
	require.Zero(t, r.History("behind"))

	r.Report(alone, afterGrace(podless))
	require.Equal(t, 1, r.Stats().BackingOff)
}

// Such a quota refuses a scan only because its usage falls late.
func TestAQuotaAsLargeAsMaxCostsOnlyItsLag(t *testing.T) {
	for _, size := range []int{1, 2, 5} {
		t.Run(fmt.Sprint("of ", size), func(t *testing.T) {
			forEachQuota(t, func(t *testing.T, s *simulator) {
				require.NoError(t, s.lim.SetConfig(limiter.Config{Max: size}))
				s.scan, s.quota.hard = time.Minute, size
				targets := s.add(10*size, nil)
				s.everySecond = func() {
					for _, tg := range targets {
						require.Zero(t, s.lim.History(tg.Key))
					}
				}
				_, last := s.finish(targets)
				atMost(t, "the last result, of 600 s of work", last, 660*time.Second)
			})
		})
	}
}
