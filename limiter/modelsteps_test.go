package limiter_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// maxLag bounds how late an event or a call to Created is. The cap is promised
// only while that is less than the reservation timeout.
const maxLag = 50 * time.Second

func pick[T any](m *model, from ...T) T { return from[m.rand.IntN(len(from))] }

// withOne calls do with a random key of from, if it has any.
func withOne[T any](m *model, from map[string]T, do func(key string)) {
	if len(from) > 0 {
		do(pick(m, slices.Sorted(maps.Keys(from))...))
	}
}

func (m *model) step() {
	switch roll := m.rand.IntN(110) - 10; {
	case roll < -8:
		m.deleteSurplus()
	case roll < 0:
		withOne(m, m.cache, func(name string) { m.reportAs(m.cache[name], pick(m, unpullable, unpullable, unschedulable)) })
	case roll < 26:
		m.acquire()
	case roll < 42:
		withOne(m, m.flights, m.fly)
	case roll < 56:
		if len(m.watch) > 0 {
			m.deliver(m.next())
		}
	case roll < 68:
		withOne(m, m.server, m.changeJob)
	case roll < 77:
		withOne(m, pick(m, m.server, m.cache), m.report)
	case roll < 81:
		m.replay()
	case roll < 83:
		m.cancel(pick(m, m.keys...), m.rand.IntN(4) == 0)
	case roll < 94:
		m.passTime(pick(m, time.Second, time.Second, 4*time.Second, 10*time.Second, 25*time.Second, 95*time.Second))
	case roll < 96:
		m.log = append(m.log, "relist")
		m.relist(m.clock.Now())
		m.catchUp()
	case roll < 97:
		m.createForeignJob()
	case roll < 99:
		m.cfg = m.randomConfig()
		m.call(fmt.Sprintf("config %+v", m.cfg),
			func() { m.require(m.lim.SetConfig(m.cfg) == nil, "SetConfig") },
			func() { m.ref.cfg = m.cfg.WithDefaults(); m.ref.expire() })
	default:
		if m.rand.IntN(3) == 0 {
			m.restart()
		}
	}
}

func (m *model) randomConfig() limiter.Config {
	parkFor := 3 * time.Minute
	if m.broken {
		parkFor = 30 * time.Minute
	}
	return limiter.Config{
		Max: 1 + m.rand.IntN(4), MaxPerNode: m.rand.IntN(3), Paused: m.rand.IntN(12) == 0,
		MaxUncollected: pick(m, 1, 2, 0), MaxKept: pick(m, 1, 0), ParkAfter: pick(m, 2, 3),
		Backoff: duration(5 * time.Second), ParkFor: duration(parkFor),
		MaxPerGroup: pick(m, 0, 1, 2), MinInterval: duration(pick(m, 0, 0, 0, 4*time.Second)), GiveWayAfter: duration(pick(m, 0, time.Second)),
		OfferTimeout: duration(pick(m, 0, 3*time.Second)), DyingTimeout: duration(pick(m, 0, 20*time.Second)),
	}
}

// restart loses all but the cluster. A create that was sent has landed, or never will.
func (m *model) restart() {
	var err error
	m.lim, err = limiter.New(m.cfg, func(key string) { m.wakes = append(m.wakes, key) }, limiter.WithClock(m.clock),
		limiter.WithSurplusWake(func() { m.surplusWoken = true }))
	m.require(err == nil, "New: %v", err)
	m.lim.SetJitter(rand.New(rand.NewPCG(m.seed, 1)).Float64)
	m.ref = newReference(m.cfg, m.clock.Now(), m.seen)
	m.admitted, m.everNamed, m.probe = map[types.UID]bool{}, map[string]bool{}, ""
	m.cache, m.flights, m.delivered = map[string]*batchv1.Job{}, map[string]*flight{}, nil
	m.latest, m.setbacks, m.tried = map[string]types.UID{}, map[string]bool{}, map[string]bool{}
	m.owedAt, m.waivedAt = map[string]time.Time{}, map[string]time.Time{}
	m.log = append(m.log, "restart")
	m.relist(m.clock.Now())
	for m.acquire(); len(m.watch) > 0; m.acquire() {
		m.deliver(m.next())
	}
	m.call("sync", m.lim.Open, func() { m.ref.synced = true })
}

func (m *model) randomRequest() limiter.Request[string] {
	key := pick(m, m.keys...)
	if len(m.ref.offers) > 0 && m.rand.IntN(2) == 0 {
		key = pick(m, m.ref.offers...).key
	}
	req := request(key, modelNodes[int(key[0])%len(modelNodes)])
	if m.rand.IntN(8) == 0 {
		req = request(key, pick(m, modelNodes...))
	}
	req.Group = groupOf(key)
	req.Priority = pick(m, 0, 0, 0, 0, 1, -1)
	return req
}

func (m *model) acquire() {
	req := m.randomRequest()
	key := req.Key
	held := m.ref.reservations[key]
	repeat := held != nil && !held.answered && m.clock.Since(held.since) < m.ref.cfg.ReservationTimeout.Duration
	if repeat {
		req.Job = newJob(key, held.node)
	}
	if f := m.flights[key]; f != nil && (f.sent || !repeat) {
		return // a work queue does not run one key twice at once
	}
	node := lifecycle.NodeOf(req.Job, nil)
	revised := !repeat && m.rand.IntN(25) == 0
	if revised {
		m.revisions[key]++
		delete(m.latest, key)
	}
	req.Revision = fmt.Sprint(m.revisions[key])
	delete(m.owedAt, key) // the verdict takes the place of a wake
	delete(m.waivedAt, key)

	var got limiter.Verdict
	var hold limiter.Reason
	probeBefore := m.ref.probe
	m.call(fmt.Sprint("acquire ", key, " on ", node, " priority ", req.Priority), func() {
		got = m.lim.Acquire(req)
		if h := m.lim.History(key); h.Parked {
			hold = limiter.ReasonParked
		} else if h.Due.After(m.clock.Now()) {
			hold = limiter.ReasonBackoff
		}
	}, func() {
		asks := refWaiter{key: key, node: node, priority: req.Priority, retry: m.lim.IsRetry(key), due: m.lim.DueSince(key)}
		if got.Admitted && !repeat && asks.retry && m.ref.shared {
			m.checkProbe(key)
			m.ref.probe = key
		}
		probe := m.ref.probe
		if got.Admitted && !asks.retry {
			m.hideLateProbe(probeBefore)
		}
		want := m.ref.acquire(asks, hold)
		m.ref.probe = probe
		m.require(got.Reason == want && got.Admitted == (want == ""), "got %+v, want reason %q", got, want)
		m.ref.wakes = slices.DeleteFunc(m.ref.wakes, func(woken string) bool { return woken == key })
	})
	m.seen[cmp.Or(string(got.Reason), "Admitted")]++
	if revised && got.Reason != limiter.ReasonJobExists { // else it may have taken on that Job's failure
		m.checkCleared(key, "a new revision")
	}
	if !got.Admitted {
		m.require(got.RetryAfter > 0 && (hold != "" || got.RetryAfter <= time.Minute), "RetryAfter is %s", got.RetryAfter)
		m.tried[key] = m.tried[key] || got.Reason == limiter.ReasonJobExists
		return
	}
	m.flights[key] = &flight{node: node, at: m.clock.Now()}
	if !repeat {
		m.checkCaps(node, req.Group)
	}
}

// fly takes an admission one stage on: the create, and later its answer.
func (m *model) fly(key string) {
	f := m.flights[key]
	if f.sent {
		m.land(key)
		return
	}
	f.sent, m.tried[key] = true, true
	switch roll := m.rand.IntN(20); {
	case roll == 0:
		delete(m.flights, key) // the host forgets it
	case roll == 1:
		f.err = errTimeout
	case roll < 4, m.broken && roll < 12:
		f.err, f.refused = pick[error](m, errForbidden, errForbidden, errNoQuota, errUnreachable), true
	default:
		f.job = m.create(key, f.node, m.clock.Now())
		if f.job == nil {
			f.err = errExists
		} else if m.admitted[f.job.UID] = true; roll%4 == 0 {
			f.job, f.err = nil, errTimeout // though it was stored
		}
	}
	m.log = append(m.log, fmt.Sprint("create ", key, ": ", f.err))
}

func (m *model) land(key string) {
	f := m.flights[key]
	if !f.sent {
		m.cancel(key, false)
		return
	}
	before := m.settledHistory(key)
	wasRetry := m.lim.IsRetry(key)
	delete(m.flights, key)
	delete(m.latest, key)
	if f.job != nil {
		m.latest[key] = f.job.UID
	} else {
		m.setbacks[fmt.Sprint("create ", len(m.log))] = true
	}
	created := func() { m.lim.Created(key, f.job, f.err) }
	m.call("created "+key, created, func() { m.ref.created(key, f) })
	if errors.Is(f.err, errForbidden) {
		m.checkFailure(key, before)
	} else if f.refused {
		m.checkDelay(key)
	}
	if f.refused && before.Reason != "" || f.refused && !errors.Is(f.err, errUnreachable) {
		m.require(m.lim.IsRetry(key) == (wasRetry || !errors.Is(f.err, errUnreachable)), "retry is %t after %v", m.lim.IsRetry(key), f.err)
	}
	if m.rand.IntN(4) == 0 {
		m.unchangedBy(func() { m.call("created again", created, func() {}) })
	}
}

func (m *model) cancel(key string, forget bool) {
	if f := m.flights[key]; f != nil && f.sent {
		return
	}
	delete(m.flights, key)
	delete(m.owedAt, key)
	call := m.lim.Cancel
	if forget {
		call = m.lim.Forget
		delete(m.latest, key)
	}
	m.call(fmt.Sprint("cancel ", key, ", forget ", forget), func() { call(key); m.waivedAt[key] = m.lim.History(key).Due }, func() {
		m.require(!forget || m.lim.History(key).Reason == "", "Forget left %+v", m.lim.History(key))
		m.ref.cancel(key)
		m.ref.wakes = slices.DeleteFunc(m.ref.wakes, func(woken string) bool { return woken == key })
	})
}

func (m *model) deliver(e event) {
	e.at = m.clock.Now()
	m.delivered = append(m.delivered, e)
	if e.job != nil && e.old != nil && e.job.UID != e.old.UID {
		m.seen["Replaced"]++
		m.setbacks[string(e.old.UID)] = true
	}
	job := cmp.Or(e.job, e.old)
	before := m.settledHistory(job.Name)
	undecided := m.undecided(job)
	gaveWay := undecided && e.job == nil && m.ref.jobs[job.UID] != nil && m.ref.jobs[job.UID].named && len(job.Status.Conditions) == 0
	m.send(e)
	switch {
	case gaveWay:
		h := m.lim.History(job.Name)
		m.require(h.GaveWay > before.GaveWay && (h.Failures == before.Failures || before.Reason == ""), "giving way left %+v, after %+v", h, before)
		m.seen["GaveWay"]++
	case undecided && hasFailed(job):
		m.checkFailure(job.Name, before)
	case undecided && e.job == nil && hasCondition(job, batchv1.JobComplete) && !m.reported[job.UID]:
		m.checkCleared(job.Name, "a Complete Job's deletion")
	}
}

func hasFailed(job *batchv1.Job) bool {
	return hasCondition(job, batchv1.JobFailed) || hasCondition(job, batchv1.JobFailureTarget)
}

func (m *model) send(e event) {
	if job := cmp.Or(e.job, e.old); e.job == nil || hasFailed(job) {
		m.setbacks[string(job.UID)] = true
	}
	m.call(e.String(), func() { e.sendTo(m.lim.Handler()) }, func() {
		if e.job != nil {
			m.ref.show(e.job)
		} else {
			m.ref.remove(e.old)
		}
	})
}

func (m *model) catchUp() {
	for len(m.watch) > 0 {
		m.deliver(m.next())
	}
}

func (m *model) replay() {
	m.delivered = slices.DeleteFunc(m.delivered, func(e event) bool { return m.clock.Since(e.at) > 5*time.Minute })
	if len(m.delivered) > 0 {
		m.unchangedBy(func() { m.send(pick(m, m.delivered...)) })
	}
}

func (m *model) changeJob(name string) {
	job, now := m.server[name].DeepCopy(), m.clock.Now()
	switch roll := m.rand.IntN(10); {
	case roll < 5 && m.broken && len(job.Status.Conditions) == 0 && m.rand.IntN(10) > 0:
		m.write(withCondition(job, batchv1.JobFailed, now), now)
	case roll < 5 && len(job.Status.Conditions) == 0:
		m.write(withCondition(job, pick(m, batchv1.JobComplete, batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget), now), now)
	case roll < 5 && hasFailed(job) && !hasCondition(job, batchv1.JobFailed):
		m.write(withCondition(job, batchv1.JobFailed, now), now)
	case roll == 5 && job.DeletionTimestamp == nil:
		job.DeletionTimestamp = &metav1.Time{Time: now}
		m.write(job, now)
	default:
		m.delete(name, now)
	}
}

// createForeignJob makes one under a key's name only where it cannot be mistaken
// for that key's own, since no limiter can tell those two apart.
func (m *model) createForeignJob() {
	name := pick(m, append([]string{"x", "y"}, m.keys...)...)
	if res := m.ref.reservations[name]; res != nil && res.job == nil {
		return
	}
	if job := m.create(name, pick(m, modelNodes...), m.clock.Now()); job != nil {
		m.foreign[job.UID] = true
		m.log = append(m.log, fmt.Sprint("foreign ", name, " ", job.UID))
		m.passTime(time.Second)
	}
}

// report classifies the server's Job, which may be ahead of the informer, or one
// that the informer has shown, which may be gone.
func (m *model) report(name string) {
	job := cmp.Or(pick(m, m.server, m.cache)[name], m.cache[name], m.server[name])
	if last := len(m.delivered) - 1; last >= 0 && m.delivered[last].job == nil && m.clock.Since(m.delivered[last].at) < time.Minute {
		job = pick(m, job, m.delivered[last].old)
	}
	s := pick(m, running, starting, stuck, afterGrace(unpullable), failed, keptBad, toCollect, toCollect, collected, keptGood)
	if m.broken && s.Phase == lifecycle.Succeeded && m.rand.IntN(10) > 0 {
		s = failed
	}
	m.reportAs(job, s)
}

func (m *model) reportAs(job *batchv1.Job, s lifecycle.Status) {
	bad := s.Phase == lifecycle.Failed || s.Phase == lifecycle.Stuck
	before := m.settledHistory(job.Name)
	fresh := m.undecided(job)
	m.reported[job.UID] = true
	if bad {
		m.setbacks[string(job.UID)] = true
	}
	m.ended[job.UID] = m.ended[job.UID] || s.Phase == lifecycle.Failed || s.Phase == lifecycle.Succeeded

	report := func() {
		m.call(fmt.Sprint("report ", job.UID, " ", s.Phase, " ", s.Action), func() { m.lim.Report(job, s) }, func() { m.ref.report(job, s) })
	}
	report()
	switch {
	case fresh && bad:
		m.checkFailure(job.Name, before)
	case fresh && s.Phase == lifecycle.Succeeded && s.Action != lifecycle.Collect:
		m.checkCleared(job.Name, "a success")
		m.require(m.lim.Stats().SharedReason == "", "a success left the fault shared")
	case fresh:
		m.require(m.lim.History(job.Name).Failures == before.Failures, "no outcome, yet %+v", m.lim.History(job.Name))
	}
	m.unchangedBy(report)
}

// passTime makes no call itself, so the next one comes before any timer.
func (m *model) passTime(d time.Duration) {
	for _, key := range slices.Sorted(maps.Keys(m.flights)) {
		if m.clock.Since(m.flights[key].at)+d > maxLag {
			m.land(key)
		}
	}
	for len(m.watch) > 0 && m.clock.Since(m.watch[0].at)+d > maxLag {
		m.deliver(m.next())
	}
	m.clock.Step(d)
}
