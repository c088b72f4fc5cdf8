package limiter_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// These tests run in simulated time, with scans of 30 seconds and the default
// config unless they say otherwise. With -v they log what they measure.

func failsWith(reason lifecycle.Reason, fault lifecycle.Fault, retry bool) lifecycle.Status {
	return lifecycle.Status{Phase: lifecycle.Failed, Action: lifecycle.Delete, Reason: reason, Fault: fault, Retry: retry}
}

var (
	noImage     = &fault{stall: unpullable, grace: 3 * time.Minute}
	noCapacity  = &fault{stall: unschedulable, grace: 5 * time.Minute}
	fullNode    = &fault{stall: nodeIsFull, grace: 5 * time.Minute}
	fullCluster = &fault{stall: clusterIsFull, grace: 5 * time.Minute}
	scanFails   = &fault{failure: failsWith(lifecycle.ReasonScanFailed, lifecycle.FaultTarget, true), failsAfter: 2 * time.Second}

	// stalls have lifecycle's default graces.
	stalls = map[string]*fault{
		"unpullable":    noImage,
		"unschedulable": noCapacity,
		"no Secret":     {stall: stalledFor(lifecycle.ReasonContainerConfigError, lifecycle.FaultConfig), grace: time.Minute},
		"no volume":     {stall: stalledFor(lifecycle.ReasonVolumeFailed, lifecycle.FaultConfig), grace: 3 * time.Minute},
		"pod refused":   {stall: stalledFor(lifecycle.ReasonPodRefused, lifecycle.FaultConfig), grace: 2 * time.Minute},
	}
	// failures count against their target.
	failures = map[string]*fault{
		"fails at once":  scanFails,
		"fails late":     {failure: scanFails.failure, failsAfter: 30 * time.Second},
		"no command":     {failure: failsWith(lifecycle.ReasonStartError, lifecycle.FaultConfig, false), failsAfter: time.Second},
		"create refused": {createErr: errForbidden},
	}
	// outages only ever strike every target.
	outages = map[string]*fault{
		"Job quota":        {createErr: errQuota},
		"pod quota":        {stall: stalledFor(lifecycle.ReasonPodRefused, lifecycle.FaultCluster), grace: 2 * time.Minute},
		"webhook down":     {createErr: errWebhookDown},
		"stalled for good": {stall: unschedulable, grace: 5 * time.Minute, final: true},
	}
)

func forEachFault(t *testing.T, test func(*testing.T, *fault), kinds ...map[string]*fault) {
	for _, kind := range kinds {
		for _, name := range slices.Sorted(maps.Keys(kind)) {
			t.Run(name, func(t *testing.T) { test(t, kind[name]) })
		}
	}
}

func atMost[T int | time.Duration](t *testing.T, what string, got, limit T) {
	t.Helper()
	t.Logf("%s: %v, of at most %v", what, got, limit)
	if got > limit {
		t.Errorf("%s is over its limit", what)
	}
}

func TestHealthyScansBehindStalledOnes(t *testing.T) {
	for _, tc := range []struct {
		slots, bad, good int
		scan, limit      time.Duration
	}{
		{10, 10, 200, 30 * time.Second, 675 * time.Second},
		{10, 3, 200, 30 * time.Second, 675 * time.Second},
		{10, 40, 200, 30 * time.Second, 705 * time.Second},
		{1, 1, 20, 30 * time.Second, 675 * time.Second},
		// The drain benchmark: a scan of 2 seconds holds its slot for 3, so a clean run takes 36.
		{5, 5, 60, 3 * time.Second, 54 * time.Second},
	} {
		t.Run(fmt.Sprintf("%d behind %d in %d slots", tc.good, tc.bad, tc.slots), func(t *testing.T) {
			forEachFault(t, func(t *testing.T, f *fault) {
				s := newSimulator(t, limiter.Config{Max: tc.slots})
				s.scan = tc.scan
				s.add(tc.bad, s.always(f))
				_, last := s.finish(s.add(tc.good, nil))
				atMost(t, "the last result", last, tc.limit)
			}, stalls)
		})
	}
}

func TestAFewScansBehindManyStalledOnesOfHigherPriority(t *testing.T) {
	for _, tc := range []struct {
		slots, bad int
		limit      time.Duration
	}{{10, 250, 10 * time.Minute}, {10, 500, 15 * time.Minute}, {1, 50, time.Hour}} {
		t.Run(fmt.Sprintf("%d in %d slots", tc.bad, tc.slots), func(t *testing.T) {
			forEachFault(t, func(t *testing.T, f *fault) {
				s := newSimulator(t, limiter.Config{Max: tc.slots})
				s.add(tc.bad, func(tg *target) { s.always(f)(tg); tg.Priority = 1 })
				_, last := s.finish(s.add(10, nil))
				atMost(t, "the last result", last, tc.limit)
			}, stalls)
		})
	}
}

func TestAHostThatKeepsRestartingStillGetsPastStalledScans(t *testing.T) {
	for _, every := range []time.Duration{time.Minute, 45 * time.Second, 3 * time.Minute} {
		t.Run(every.String(), func(t *testing.T) {
			s := newSimulator(t, limiter.Config{})
			s.everySecond = func() {
				if s.now%every == 0 {
					s.restart()
				}
			}
			s.add(10, s.always(noImage))
			_, last := s.finish(s.add(200, nil))
			atMost(t, "the last result", last, 20*time.Minute)
		})
	}
}

func TestABrokenScannerIsProbedAndItsCureIsNoticed(t *testing.T) {
	for _, tc := range []struct {
		targets int
		outage  time.Duration
	}{{100, 20 * time.Minute}, {10, 20 * time.Minute}, {12, 3 * time.Hour}, {30, 7 * time.Minute}, {300, 40 * time.Minute}} {
		t.Run(fmt.Sprintf("%d targets for %s", tc.targets, tc.outage), func(t *testing.T) {
			forEachFault(t, func(t *testing.T, f *fault) {
				s := newSimulator(t, limiter.Config{})
				targets := s.add(tc.targets, s.until(tc.outage, f))
				s.runUntil(tc.outage)
				atMost(t, "creates", s.creates, tc.targets+20+int(tc.outage.Minutes()))
				require.NotEmpty(t, s.lim.Stats().SharedReason)

				first, last := s.finish(targets)
				atMost(t, "the first result", first-tc.outage, 6*time.Minute)
				atMost(t, "the last result", last-tc.outage, time.Duration(tc.targets)*s.scan/10+8*time.Minute)
			}, stalls, failures, outages)
		})
	}
}

// The first success after the cure is then a first try's, and the probes have parked their keys.
func TestACureIsNoticedWhileNewTargetsKeepComing(t *testing.T) {
	const outage = 30 * time.Minute
	s := newSimulator(t, limiter.Config{})
	broken := s.until(outage, failures["no command"])
	targets := s.add(100, broken)
	s.everySecond = func() {
		if s.now%time.Minute == 0 {
			s.add(1, broken)
		}
	}
	_, last := s.finish(targets)
	atMost(t, "the last result", last-outage, 130*s.scan/10+8*time.Minute)
}

func TestASmallTenantIsNotStuckBehindALargeOne(t *testing.T) {
	for _, others := range []int{1, 3} {
		t.Run(fmt.Sprint(others, " large"), func(t *testing.T) {
			s := newSimulator(t, limiter.Config{})
			for i := range others {
				s.add(1000, func(tg *target) { tg.Group = fmt.Sprint("large-", i) })
			}
			_, last := s.finish(s.add(5, func(tg *target) { tg.Group = "small" }))
			atMost(t, "the last result", last, 2*time.Minute)
		})
	}
}

func TestAKeyThatFailedOnceIsNotLeftToTheEnd(t *testing.T) {
	forEachFault(t, func(t *testing.T, f *fault) {
		s := newSimulator(t, limiter.Config{})
		unlucky := s.add(1, s.until(20*time.Second, f))
		s.add(999, nil)
		_, last := s.finish(unlucky)
		require.Equal(t, 2, unlucky[0].creates)
		atMost(t, "its result", last, 15*time.Minute)
	}, stalls, failures)
}

// forEachShortage runs test with a report that says that room is lacking, and with one that only says Unschedulable.
func forEachShortage(t *testing.T, test func(*testing.T, *fault)) {
	forEachFault(t, test, map[string]*fault{"unschedulable": noCapacity, "no room": fullCluster})
}

func TestEveryPodWaitsForAnAutoscaler(t *testing.T) { forEachShortage(t, everyPodWaitsForAnAutoscaler) }

func everyPodWaitsForAnAutoscaler(t *testing.T, f *fault) {
	for _, tc := range []struct {
		targets int
		wait    time.Duration
	}{{100, 3 * time.Minute}, {100, time.Minute}, {100, 8 * time.Minute}, {20, 3 * time.Minute}, {400, 3 * time.Minute}} {
		t.Run(fmt.Sprintf("%d targets for %s", tc.targets, tc.wait), func(t *testing.T) {
			s := newSimulator(t, limiter.Config{})
			_, last := s.finish(s.add(tc.targets, s.until(tc.wait, f)))
			atMost(t, "the last result", last, tc.wait+time.Duration(tc.targets)*s.scan/10+3*time.Minute)
			atMost(t, "creates", s.creates, 2*tc.targets+20)
		})
	}
}

func TestEveryScanStallsAndThenRuns(t *testing.T) { forEachShortage(t, everyScanStallsAndThenRuns) }

func everyScanStallsAndThenRuns(t *testing.T, f *fault) {
	t.Run("100 targets", func(t *testing.T) {
		s := newSimulator(t, limiter.Config{})
		_, last := s.finish(s.add(100, slowToStart(25*time.Second, f)))
		atMost(t, "the last result", last, 880*time.Second)
	})
	for name, tc := range map[string]struct {
		cfg              limiter.Config
		targets          int // or else a new one each minute
		stall, measuring time.Duration
	}{
		"1,500 targets":             {targets: 1500, stall: 25 * time.Second, measuring: 30 * time.Minute},
		"a stall of 2 minutes":      {targets: 1500, stall: 2 * time.Minute, measuring: time.Hour},
		"in a capped group":         {cfg: limiter.Config{MaxPerGroup: 4}, targets: 1500, stall: 25 * time.Second, measuring: time.Hour},
		"one slot, a key by minute": {cfg: limiter.Config{Max: 1}, stall: 90 * time.Second, measuring: 3 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			results := func(giveWayAfter time.Duration) int {
				tc.cfg.GiveWayAfter = duration(giveWayAfter)
				s := newSimulator(t, tc.cfg)
				slow := func(tg *target) { slowToStart(tc.stall, f)(tg); tg.Group = "all" }
				s.add(tc.targets, slow)
				s.everySecond = func() {
					if tc.targets == 0 && s.now%time.Minute == 0 {
						s.add(1, slow)
					}
				}
				s.runUntil(tc.measuring)
				return s.results
			}
			withoutGivingWay := results(24 * time.Hour)
			atMost(t, fmt.Sprint("results lost, of ", withoutGivingWay), withoutGivingWay-results(0), withoutGivingWay/10)
		})
	}
}

func TestBadTargetsAmongGoodOnesAreStillParked(t *testing.T) {
	for name, load := range map[string]struct {
		targets int
		every   time.Duration
	}{
		"once":      {200, 24 * time.Hour},
		"a trickle": {1, time.Minute},
		"bursts":    {30, 2 * time.Minute},
		"no pause":  {21, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			forEachFault(t, func(t *testing.T, f *fault) {
				s := newSimulator(t, limiter.Config{})
				bad := s.add(3, s.always(f))
				parked := map[string]bool{}
				s.everySecond = func() {
					if s.now%load.every == 0 {
						s.add(load.targets, nil)
					}
					if s.now%time.Minute == 0 {
						for _, tg := range bad {
							parked[tg.Key] = parked[tg.Key] || s.lim.History(tg.Key).Parked
						}
					}
				}
				s.runUntil(6 * time.Hour)
				require.Equal(t, map[string]bool{"t0": true, "t1": true, "t2": true}, parked)
				atMost(t, "creates", bad[0].creates+bad[1].creates+bad[2].creates, 45)
			}, map[string]*fault{"unpullable": noImage, "unschedulable": noCapacity, "failing": scanFails})
		})
	}
}

func TestAFullQuotaOrAWebhookOutageParksNoTarget(t *testing.T) {
	forEachFault(t, func(t *testing.T, f *fault) {
		s := newSimulator(t, limiter.Config{})
		targets := s.add(5, s.until(3*time.Hour, f))
		s.everySecond = func() { require.Zero(t, s.lim.Stats().Parked) }
		_, last := s.finish(targets)
		atMost(t, "the last result", last-3*time.Hour, 15*time.Minute)
	}, map[string]*fault{"Job quota": outages["Job quota"], "pod quota": outages["pod quota"], "webhook down": outages["webhook down"]})
}
