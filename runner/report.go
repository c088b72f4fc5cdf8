package runner

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// How long a Job waits for Ended and Changed before it is deleted anyway. The wait is
// short while the Job holds a slot, which other scans need.
const (
	reportTimeout         = time.Minute
	reportTimeoutWithSlot = 10 * time.Second
)

// report is how far the telling of a Job's end has come.
type report struct {
	reported   Outcome // empty until the hooks are given one
	reportedAt time.Time
	inEnded    bool
	// notice is the key's state that told of the failure, or nil.
	notice *State
}

// hooksDeadline is until when j waits for the hooks, or zero if they have taken its end.
func (j *job) hooksDeadline() time.Time {
	switch {
	case !j.inEnded && !slices.Contains(j.entry.unsent, j.notice):
		return time.Time{}
	case hasFinished(j.status):
		return j.reportedAt.Add(reportTimeout)
	default:
		return j.reportedAt.Add(reportTimeoutWithSlot)
	}
}

// resume is for a Job that goes on. It may have been about to end, and have recovered.
func (j *job) resume() {
	j.doubt()
	if j.reported != "" {
		j.reported, j.surplus = "", false
	}
}

// reportEnd tells the key, and then the hooks, how j has ended.
func (l *loop) reportEnd(j *job, o lifecycle.Observation, outcome Outcome) {
	e, s := j.entry, cloneStatus(j.status)
	j.reported, j.reportedAt = outcome, o.Now
	l.unstored.Delete(j)
	if step := j.setUpFailure; step != nil && outcome == Failed && !isOver(s) {
		s.Reason, s.Message, s.Fault = lifecycle.Reason(step.reason), step.Error(), lifecycle.FaultUnknown
		if j.isCurrent() {
			l.limiter.Fail(e.id, limiter.Reason(step.reason), step.Error())
		}
	}
	switch {
	case outcome == Replaced && j.origin != created:
		e.ensureSetbacks().replaced++
	case outcome == Succeeded, outcome == Replaced, !j.isCurrent():
	case outcome == NoRoom:
		l.noteNoRoom(j)
	default:
		e.ensureSetbacks().lacks = ""
		l.stopWaitingForRoom(e)
		l.publishJobFailure(j, s, outcome)
	}
	l.callEnded(j, o, s)
}

// publishJobFailure shows that j has failed or gives way. The limiter counts the
// latter only once the Job has gone, so this does not wait for its History.
func (l *loop) publishJobFailure(j *job, s lifecycle.Status, outcome Outcome) {
	e := j.entry
	// A Job that someone else has deleted is no failure, unless the limiter finds that it keeps happening.
	if !j.decidesState() || s.Phase == lifecycle.Deleting && !s.ResultLost {
		return
	}
	state := j.failureState(s)
	if outcome == GaveWay {
		state.GaveWay = true
		state.Message = "gave its slot to a scan that has not been tried: " + s.Message
	}
	e.ensureSetbacks().failure = state
	history := l.history(e)
	history.Reason = limiter.Reason(s.Reason)
	l.publish(e, e.failureState(history))
	j.notice = e.last
	l.backlog.addUrgent(e.id)
	l.callChanged()
}

// failureState has the detail of j's failure that the limiter's History lacks.
func (j *job) failureState(s lifecycle.Status) State {
	revision, _ := j.entry.revisionText(j.revision)
	return State{Key: j.entry.key, Revision: revision, Reason: string(s.Reason), Message: s.Message, Fault: s.Fault, Job: j.name, Node: s.Node}
}

// callEnded calls the hook until it takes the attempt, even after the Job has gone.
func (l *loop) callEnded(j *job, o lifecycle.Observation, s lifecycle.Status) {
	revision, _ := j.entry.revisionText(j.revision)
	if l.hooks.Ended == nil || j.entry.key == "" {
		return
	}
	attempt := Attempt{Key: j.entry.key, Revision: revision, Outcome: j.reported, Outputs: l.outputsOfAll(o)}
	attempt.Queued, attempt.Created = earliest(j.queuedAt, j.createdAt), cmp.Or(j.createdAt, o.Job.CreationTimestamp.Time)
	if start := startOf(o, s); !start.IsZero() {
		attempt.Started = latest(start, attempt.Created)
	}
	attempt.Ended = o.Now
	if end := endOf(o, s); hasFinished(s) && !end.IsZero() {
		attempt.Ended = end
	}
	attempt.Ended = latest(attempt.Ended, latest(attempt.Started, attempt.Created))

	j.inEnded = true
	l.endedCalls++
	l.async(j.entry, func() (err error) {
		for refusals := 1; refusals <= maxRefusals && l.ctx.Err() == nil; refusals++ {
			own := attempt
			own.Job, own.Status, own.Outputs = forHost(o.Job), cloneStatus(s), slices.Clone(attempt.Outputs)
			err = callHook(l.ctx, "Ended", hookTimeout, func(ctx context.Context) error { return l.hooks.Ended(ctx, own) })
			if err == nil {
				break
			}
			inform.Sleep(l.ctx, inform.RetryDelay(refusals))
		}
		return err
	}, func(err error) {
		j.inEnded = false
		l.endedCalls--
		if err != nil {
			klog.FromContext(l.ctx).Error(err, "The Ended hook keeps failing; giving up", "job", klog.KObj(o.Job))
		}
	})
}

// outputsOfAll returns the output of every container that has run, with the init containers last.
func (l *loop) outputsOfAll(o lifecycle.Observation) (outputs []Output) {
	for _, pod := range o.Pods {
		for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
			if end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); end != nil || c.State.Running != nil {
				outputs = append(outputs, l.outputOf(o.Job, pod.Name, c.Name, ptr.Deref(end, corev1.ContainerStateTerminated{}).Message))
			}
		}
	}
	return outputs
}
