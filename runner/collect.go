package runner

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/lifecycle"
)

const (
	// storeDownTimeouts is how many times CollectTimeout a result waits while the store is down.
	storeDownTimeouts = 12
	// storeProbeGap is the time between the scans that pass MaxUncollected while the store is down.
	storeProbeGap = 2 * time.Minute
	// slowCollect is how long a Stuck Job holds its slot while its results are being stored.
	slowCollect = 5 * time.Second
)

var (
	errPodNotSeen = errors.New("the Job has finished, and no pod of it shows a result")
	errKeyUnknown = errors.New("the Job's key or revision was too long to keep on it, or has been removed, and no such scan is submitted")
)

// collection is how far the storing of a Job's results has come.
type collection struct {
	stored *lifecycle.Status // as it was when they were stored
	// collectSince is when the first attempt began, or the last that met an outage.
	collectSince time.Time
	collectErr   error // of the last attempt
	// storedBefore is resultStore.stored as it was when that attempt began, or when the first failed.
	storedBefore uint64
	givenUpFor   error // set once there is to be no further attempt
}

// resultStore is what the calls of Collect show about the host's store.
type resultStore struct {
	stored     uint64         // how many results it has taken
	unstored   sets.Set[*job] // offered since it last took one; a store that hangs has yet to refuse them
	probeTimer *time.Timer
}

func (s *resultStore) isDown() bool { return len(s.unstored) > 1 }

func (l *loop) publishCollecting(j *job) {
	message := "the scan has ended, and its result is being stored"
	if j.collectErr != nil {
		message = "storing the result failed, and will be tried again: " + j.collectErr.Error()
	}
	l.publishRunning(j, State{Reason: ReasonCollecting, Message: message})
}

// collect hands j's results to the host.
func (l *loop) collect(j *job, o lifecycle.Observation) {
	// An older result must not be stored over a newer one.
	older := j.entry.jobs[:slices.Index(j.entry.jobs, j)]
	if slices.ContainsFunc(older, func(other *job) bool { return other.phase == confirming || other.phase == collecting }) {
		return
	}
	status, timeout, name := j.status, l.cfg.Lifecycle.CollectTimeout.Duration, j.name
	result, unusable := l.resultOf(j, o)
	j.collectSince = earliest(j.collectSince, o.Now)
	// The store works, so a failure now is this result's own.
	storeWorks := j.collectErr != nil && l.stored > j.storedBefore
	j.storedBefore = l.stored
	// Looking for an outage costs a request, which is spared while nothing depends on it.
	mayBeLost := !l.isDown() || o.Now.Sub(j.collectSince) >= (storeDownTimeouts-1)*timeout
	outage := false
	if unusable == nil {
		l.unstored.Insert(j)
	}
	l.callFor(j, func() error {
		if unusable != nil {
			return unusable
		}
		err := callHook(l.ctx, "Collect", timeout, func(ctx context.Context) error { return l.hooks.Collect(ctx, result) })
		outage = err != nil && !isUnusable(err) && (mayBeLost || storeWorks) && l.isOutage(name)
		return err
	}, func(err error) {
		// The store may have come back during a first attempt, or failed during it.
		overtaken := j.collectErr == nil && l.stored > j.storedBefore
		if overtaken {
			j.storedBefore = l.stored
		}
		j.collectErr = err
		if err == nil {
			l.recordStored(j, status, endOf(o, status))
			return
		}
		if outage {
			j.collectSince = time.Now()
		}
		if unusable == nil && !isUnusable(err) {
			l.unstored.Insert(j) // again, if another was stored meanwhile
			l.probeStore()
		}
		l.retryOrGiveUp(j, storeWorks || unusable != nil || mayBeLost && !l.isDown() && !overtaken)
	})
}

// retryOrGiveUp follows a failed attempt. A result waits longer if the fault may be the store's and not its own.
func (l *loop) retryOrGiveUp(j *job, ownFault bool) {
	patience := l.cfg.Lifecycle.CollectTimeout.Duration
	if !ownFault {
		patience *= storeDownTimeouts
	}
	if isUnusable(j.collectErr) || time.Since(j.collectSince) >= patience {
		j.givenUpFor = j.collectErr
		l.unstored.Delete(j)
	}
	if !isUnusable(j.collectErr) {
		j.backOff()
	}
}

// probeStore lets a scan pass MaxUncollected now and then while the store is down.
// Results that can never be stored would otherwise stop all scanning.
func (l *loop) probeStore() {
	if l.probeTimer != nil || !l.isDown() {
		return
	}
	l.probeTimer = time.AfterFunc(storeProbeGap, func() {
		l.locked(func() {
			l.probeTimer = nil
			if l.isDown() {
				l.limiter.AdmitOne()
				l.probeStore()
			}
		})
	})
}

// recordStored takes in that the host has stored the results that s shows.
func (l *loop) recordStored(j *job, s lifecycle.Status, ended time.Time) {
	j.stored, j.givenUpFor = &s, nil
	l.stored++
	clear(l.unstored)
	if !s.Whole() || !j.isCurrent() {
		return
	}
	e, at := j.entry, time.Now()
	if j.origin != created && !ended.IsZero() { // a restart does not make a kept result any fresher
		at = earliest(at, ended)
	}
	if e.result != nil && e.result.revision == j.revision {
		at = latest(at, e.result.at)
	}
	e.result = &storedResult{revision: j.revision, at: at, node: text.Line(s.Node, text.MaxMessage)}
	e.scheduleResult()
	e.clearSetbacks()
}

// freeSlotOfSlowCollect keeps Collect from holding a slot. A Stuck Job has one until
// it is deleted, which waits for the results that it does have. It returns when to look again.
func (l *loop) freeSlotOfSlowCollect(j *job, now time.Time) time.Time {
	runs := func(c lifecycle.ContainerStatus) bool { return c.Outcome == lifecycle.ContainerRunning }
	if j.phase != collecting || j.status.Phase != lifecycle.Stuck || slices.ContainsFunc(j.status.Containers, runs) {
		return time.Time{}
	}
	if until := earliest(j.collectSince, now).Add(slowCollect); now.Before(until) {
		return until
	}
	l.limiter.FreeSlot(j.object)
	return time.Time{}
}

func (l *loop) resultOf(j *job, o lifecycle.Observation) (Result, error) {
	revision, known := j.entry.revisionText(j.revision)
	if j.entry.key == "" || !known {
		return Result{}, errKeyUnknown
	}
	result := Result{Key: j.entry.key, Revision: revision, Job: forHost(o.Job), Status: cloneStatus(j.status), Whole: j.status.Whole()}
	for _, c := range j.status.Containers {
		if c.Outcome != lifecycle.ContainerSucceeded {
			continue
		}
		end := terminationOf(o.Pods, c)
		if end == nil {
			return Result{}, errPodNotSeen
		}
		result.Outputs = append(result.Outputs, l.outputOf(o.Job, c.Pod, c.Name, end.Message))
	}
	if len(result.Outputs) == 0 {
		return Result{}, errPodNotSeen
	}
	return result, nil
}

// endedBeforeLastResult reports whether j is a kept Job that ended before the host's result was made.
func (j *job) endedBeforeLastResult(o lifecycle.Observation, s lifecycle.Status) bool {
	result := j.entry.result
	if j.origin == created || result == nil || j.entry.scan == nil && result.revision != j.revision {
		return false
	}
	ended := endOf(o, s)
	return !ended.IsZero() && !ended.After(result.at)
}
