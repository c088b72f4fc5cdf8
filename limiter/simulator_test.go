package limiter_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// A fault is what goes wrong with a scan: one of a create error, a stall and a failure.
type fault struct {
	createErr error

	stall lifecycle.Status
	grace time.Duration
	// final says that a pod which has stalled does not start when the fault is cured.
	final bool

	failure    lifecycle.Status
	failsAfter time.Duration
}

// A target is one key, and what the simulation has seen of it.
type target struct {
	limiter.Request[string]
	// fault is asked each second until the target's Job starts. age is the Job's.
	fault   func(age time.Duration) *fault
	size    int // in a quota
	creates int
	askAt   time.Duration
	doneAt  time.Duration // zero until it has a result
}

type simulatedJob struct {
	*batchv1.Job
	target           *target
	created, started time.Duration
	fault            *fault
	phase            lifecycle.Phase // as last reported
	deleted          bool
	podless          bool
	deleteAt         time.Duration // once its result is stored
}

// A simulator is a cluster and a host in steps of one second. The host uses only
// Acquire, Created, Cancel, Report and Surplus. A stall shows a second after the
// create, and a deleted Job is gone a second later.
type simulator struct {
	t    *testing.T
	cfg  limiter.Config
	scan time.Duration
	// linger is how long a finished Job stays, and quota bounds the namespace "scans".
	linger time.Duration
	quota  *simulatedQuota
	// concurrent has each second's admissions all made before any create returns.
	concurrent bool
	inFlight   []*target

	clock   *clocktesting.FakeClock
	now     time.Duration
	lim     *limiter.Limiter[string]
	targets map[string]*target
	order   []*target
	jobs    []*simulatedJob
	woken   []string
	timers  map[time.Duration][]*target
	surplus bool

	creates, results int
	starts           []time.Duration
	peak             int // Jobs at once
	// everySecond, if set, adds targets or restarts the host.
	everySecond func()
}

func newSimulator(t *testing.T, cfg limiter.Config) *simulator {
	s := &simulator{t: t, cfg: cfg, scan: 30 * time.Second, clock: clocktesting.NewFakeClock(epoch), targets: map[string]*target{}}
	s.restart()
	return s
}

// restart gives the host a new limiter, and has it ask for every target again.
func (s *simulator) restart() {
	var err error
	s.lim, err = limiter.New(s.cfg, func(key string) { s.woken = append(s.woken, key) },
		limiter.WithClock(s.clock), limiter.WithSurplusWake(func() { s.surplus = true }))
	require.NoError(s.t, err)
	s.lim.SetJitter(rand.New(rand.NewPCG(1, uint64(s.now))).Float64)
	s.woken, s.timers = nil, map[time.Duration][]*target{}
	for _, j := range s.jobs {
		s.lim.Handler().OnAdd(j.Job, true)
		j.phase = ""
	}
	s.lim.Open()
	for _, tg := range s.order {
		s.woken = append(s.woken, tg.Key)
	}
}

// add submits n targets, which edit may change first.
func (s *simulator) add(n int, edit func(*target)) []*target {
	for range n {
		tg := &target{Request: request(fmt.Sprint("t", len(s.order)), ""), size: 1, fault: func(time.Duration) *fault { return nil }}
		if edit != nil {
			edit(tg)
		}
		s.targets[tg.Key], s.order, s.woken = tg, append(s.order, tg), append(s.woken, tg.Key)
	}
	return slices.Clone(s.order[len(s.order)-n:])
}

// until gives a target f up to the time cure.
func (s *simulator) until(cure time.Duration, f *fault) func(*target) {
	return func(tg *target) {
		tg.fault = func(time.Duration) *fault {
			if s.now < cure {
				return f
			}
			return nil
		}
	}
}

func (s *simulator) always(f *fault) func(*target) { return s.until(1000*time.Hour, f) }

// slowToStart gives each Job of a target f for its first while.
func slowToStart(while time.Duration, f *fault) func(*target) {
	return func(tg *target) {
		tg.fault = func(age time.Duration) *fault {
			if age < while {
				return f
			}
			return nil
		}
	}
}

func (s *simulator) runUntil(end time.Duration) {
	for s.now < end {
		s.step()
	}
}

// finish runs until each of targets has its result, and returns the times of the first and the last.
func (s *simulator) finish(targets []*target) (first, last time.Duration) {
	s.t.Helper()
	first = 1000 * time.Hour
	for _, tg := range targets {
		for tg.doneAt == 0 {
			if s.step(); s.now > 24*time.Hour {
				s.t.Fatalf("%s has no result after a day: %+v", tg.Key, s.lim.History(tg.Key))
			}
		}
		first, last = min(first, tg.doneAt), max(last, tg.doneAt)
	}
	return first, last
}

func (s *simulator) step() {
	if s.everySecond != nil {
		s.everySecond()
	}
	s.lim.Stats() // as Run's timer would
	s.jobs = slices.DeleteFunc(s.jobs, s.advance)
	for _, tg := range s.timers[s.now] {
		if tg.askAt == s.now {
			s.woken = append(s.woken, tg.Key)
		}
	}
	delete(s.timers, s.now)
	for len(s.woken) > 0 {
		for i := 0; i < len(s.woken); i++ {
			s.reconcile(s.targets[s.woken[i]])
		}
		s.woken = s.woken[:0]
		for _, tg := range s.inFlight {
			s.create(tg)
		}
		s.inFlight = nil
	}
	if s.surplus {
		s.surplus = false
		for _, named := range s.lim.Surplus() {
			j := s.jobs[slices.IndexFunc(s.jobs, func(j *simulatedJob) bool { return j.UID == named.UID })]
			require.Equal(s.t, lifecycle.Pending, j.phase, "a Job that gives way")
			j.deleted = true
		}
	}
	unfinished := len(slices.DeleteFunc(slices.Clone(s.jobs), func(j *simulatedJob) bool { return j.deleteAt > 0 }))
	if s.peak = max(s.peak, unfinished); s.peak > cmp.Or(s.cfg.Max, 10) {
		s.t.Fatalf("%d Jobs at once", s.peak)
	}
	s.now += time.Second
	s.clock.Step(time.Second)
}

func (s *simulator) reconcile(tg *target) {
	if tg.doneAt > 0 {
		s.lim.Cancel(tg.Key)
		return
	}
	if v := s.lim.Acquire(tg.Request); !v.Admitted {
		tg.askAt = s.now + v.RetryAfter.Truncate(time.Second) + time.Second
		s.timers[tg.askAt] = append(s.timers[tg.askAt], tg)
		return
	}
	if !s.concurrent {
		s.create(tg)
	} else if !slices.Contains(s.inFlight, tg) {
		s.inFlight = append(s.inFlight, tg)
	}
}

func (s *simulator) create(tg *target) {
	s.creates, tg.creates, tg.askAt, s.starts = s.creates+1, tg.creates+1, 0, append(s.starts, s.now)
	f := tg.fault(0)
	if f != nil && f.createErr != nil {
		s.lim.Created(tg.Key, nil, f.createErr)
		return
	}
	if err := s.quota.charge(jobCount, tg, s.now); err != nil {
		s.lim.Created(tg.Key, nil, err)
		return
	}
	j := &simulatedJob{Job: tg.Job.DeepCopy(), target: tg, created: s.now, started: s.now, fault: f}
	j.podless = s.quota.charge(podCount, tg, s.now) != nil
	j.UID, j.CreationTimestamp = types.UID(fmt.Sprint("uid-", s.creates)), metav1.NewTime(s.clock.Now())
	s.lim.Created(tg.Key, j.Job, nil)
	s.lim.Handler().OnAdd(j.Job, false)
	s.jobs = append(s.jobs, j)
}

// advance reports any change in j, and says whether j is gone.
func (s *simulator) advance(j *simulatedJob) (gone bool) {
	if j.deleted || j.deleteAt > 0 {
		if gone = s.now >= j.deleteAt; gone {
			s.remove(j)
		}
		return gone
	}
	age := s.now - j.created
	if j.podless {
		err := s.quota.charge(podCount, j.target, s.now)
		if j.podless, j.started = err != nil, s.now; j.podless {
			s.report(j, podRefusedBy(err, age))
			return false
		}
	}
	if j.fault != nil && j.fault.grace > 0 && !j.fault.final {
		j.fault, j.started = j.target.fault(age), s.now
	}
	status := running
	switch f := j.fault; {
	case f == nil && s.now-j.started >= s.scan:
		s.lim.Report(j.Job, toCollect)
		status, j.target.doneAt = collected, s.now
		s.results++
		s.quota.release(podCount, j.target, s.now)
	case f == nil:
	case f.grace > 0 && age > f.grace:
		status = afterGrace(f.stall)
	case f.grace > 0:
		status = f.stall
	case s.now-j.started >= f.failsAfter:
		status = f.failure
	}
	s.report(j, status)
	if status.Action != lifecycle.Delete || j.deleted {
		return false
	}
	if j.deleteAt = s.now + s.linger; s.linger == 0 {
		s.remove(j)
	}
	return s.linger == 0
}

func (s *simulator) report(j *simulatedJob, status lifecycle.Status) {
	if status.Phase != j.phase {
		j.phase, j.deleted = status.Phase, status.Phase == lifecycle.Stuck
		s.lim.Report(j.Job, status)
	}
}

func (s *simulator) remove(j *simulatedJob) {
	s.quota.release(podCount, j.target, s.now)
	s.quota.release(jobCount, j.target, s.now)
	s.lim.Handler().OnDelete(j.Job)
}
