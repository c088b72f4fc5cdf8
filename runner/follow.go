package runner

import (
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
)

// follow moves j to its next phase, and starts what that phase needs. It returns
// when to look again if nothing changes.
func (l *loop) follow(j *job) time.Time {
	now := time.Now()
	switch {
	case j.busy && j.phase == creating:
		if !j.isWanted(now) {
			j.made.stop(errUnwanted)
		}
		return time.Time{}
	case j.busy:
		return l.freeSlotOfSlowCollect(j, now)
	case j.object == nil && now.Before(j.nextCall):
		return j.nextCall
	case j.object == nil:
		l.lookForCreated(j)
		return time.Time{}
	}

	o, s := l.assess(j, now)
	previous := j.phase
	j.phase = nextPhase(j.phase, s, now)
	recheck := firstAfter(now, j.seenAt.Add(resubmitWait), j.seenAt.Add(usualStart), j.replaceAt, now.Add(s.status.RecheckAfter))
	if j.phase != confirming && previous != deleted {
		j.status = s.status
		l.limiter.Report(j.object, s.status)
		l.noteRoomUse(j, o.Pods)
	}

	var start func(*job, lifecycle.Observation)
	switch j.phase {
	case settingUp:
		l.publishProgress(j, o)
		start = l.startSetUp
	case running:
		j.resume()
		l.publishProgress(j, o)
	case confirming:
		if j.failures == 0 && s.status.Whole() && !showsEveryEnd(o, s.status) {
			j.backOff() // the pod's watch is usually only an instant behind the Job's
		}
		start = l.confirm
	case collecting:
		l.publishCollecting(j)
		recheck, start = earliest(recheck, l.freeSlotOfSlowCollect(j, now)), l.collect
	case reporting:
		if j.reported != s.outcome {
			l.reportEnd(j, o, s.outcome)
		}
		recheck = earliest(recheck, latest(now, j.hooksDeadline()))
	case kept:
		if previous != kept {
			l.wakeNameWaiters()
		}
	case deleting:
		start = l.delete
	case creating, awaited, deleted:
		return time.Time{}
	}
	switch {
	case start == nil:
	case now.Before(j.nextCall):
		recheck = earliest(recheck, j.nextCall)
	default:
		start(j, o)
	}
	return recheck
}

// assess classifies j from the newest that is known of it.
func (l *loop) assess(j *job, now time.Time) (lifecycle.Observation, situation) {
	o := l.observe(j, now)
	j.eventKeys = lifecycle.EventKeys(o.Job, o.Pods)
	status := l.classify(j, o)
	if status.Phase == lifecycle.Deleting && !status.Started() {
		status.Lacks = j.lacked // its pod no longer shows it
	}
	if j.surplus {
		l.markSurplus() // no wake comes when the limiter stops naming a Job
	}
	s := situation{
		needsSetUp: l.needsSetUp(j, status, now), outcome: j.outcomeOf(status, now), proven: j.isProven(o, status),
		reported: j.reported, hooksDeadline: j.hooksDeadline(), surplus: j.surplus, beingDeleted: o.Job.DeletionTimestamp != nil,
	}
	if s.proven && j.reported == "" && j.isCurrent() && (s.outcome == Failed || s.outcome == GaveWay) {
		status = l.changeNextTry(j, o, status)
	}
	s.status = j.blameRaisedMemory(status)
	return o, s
}

// classify adds what has become of j's results to what the cluster shows.
func (l *loop) classify(j *job, o lifecycle.Observation) lifecycle.Status {
	cfg := l.cfg.Lifecycle
	if scan := j.entry.scan; scan != nil && !reflect.ValueOf(scan.Spec.Placement.Taints).IsZero() {
		cfg.Taints = scan.Spec.Placement.Taints
	}
	o.CollectErr, o.CollectErrFinal = j.givenUpFor, isUnusable(j.givenUpFor)
	s := lifecycle.Classify(o, cfg)
	if j.stored == nil && s.Action == lifecycle.Collect && j.endedBeforeLastResult(o, s) {
		j.stored = ptr.To(s)
	}
	// A container that was stuck may have given its result since the others were stored.
	if j.stored == nil || s.Action == lifecycle.Collect && countResults(s) > countResults(*j.stored) {
		return s
	}
	o.Collected = true
	s = lifecycle.Classify(o, cfg)
	if s.Whole() == j.stored.Whole() {
		return s
	}
	// The pods that showed what was stored have gone, so only the action is new.
	stored := *j.stored
	stored.Phase, stored.Action, stored.RecheckAfter = lifecycle.Failed, lifecycle.Delete, s.RecheckAfter
	if j.stored.Whole() {
		stored.Phase = lifecycle.Succeeded
	}
	if hasFinished(s) {
		stored.Action = s.Action
	}
	return stored
}

// usualStart is how long a new Job shows as Starting while its pod is created,
// scheduled and started. A state for each step would cost a host a status write.
const usualStart = 5 * time.Second

// publishProgress shows a Job that goes on.
func (l *loop) publishProgress(j *job, o lifecycle.Observation) {
	switch s := j.status; {
	case j.showsNothingNew(s, o.Pods, o.Now):
	case j.isStartingAsUsual(s, o.Pods, o.Now):
		l.publishRunning(j, State{Reason: string(lifecycle.ReasonStarting), Message: "the Job's pod is starting"})
	default:
		l.publishRunning(j, State{Reason: string(s.Reason), Message: s.Message, Stalled: s.Stalled(), Fault: s.Fault})
	}
}

func (j *job) isStartingAsUsual(s lifecycle.Status, pods []*corev1.Pod, now time.Time) bool {
	if !now.Before(j.seenAt.Add(usualStart)) {
		return false
	}
	refused := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
		})
	})
	// A Job is suspended until its Secrets exist.
	return s.Phase == lifecycle.Suspended || s.Phase == lifecycle.Pending && !refused && (s.Fault == "" || s.Reason == lifecycle.ReasonUnschedulable)
}

// decidesState reports whether the key's state comes from j. Of two live Jobs, it comes from the older.
func (j *job) decidesState() bool {
	e := j.entry
	older := e.jobs[:slices.Index(e.jobs, j)]
	return j.isCurrent() && !e.isScanned(time.Now()) && !slices.ContainsFunc(older, (*job).blocksKey)
}

func (l *loop) publishRunning(j *job, state State) {
	if e := j.entry; j.decidesState() {
		state.Stage, state.Job, state.Node, state.Failures = Running, j.name, j.status.Node, l.limiter.History(e.id).Failures
		state.Revision, _ = e.revisionText(j.revision)
		l.publish(e, state)
	}
}
