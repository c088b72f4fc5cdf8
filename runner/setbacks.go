package runner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// setbacks is what a key has learned from Jobs that came to nothing. The limiter counts them.
type setbacks struct {
	// failure is the state after the last one. It has more detail than the limiter's History.
	failure State
	// held is the limiter's History while the key waits for NotBefore. The limiter forgets a key that does not ask.
	held          *limiter.History
	lacks         lifecycle.Shortage // its last try
	noRoomMessage string
	nextTry       time.Time // the earliest, after the last of these:
	refusals      int       // unpinned pods that a kubelet had no room for
	replaced      int       // Jobs of another runner that were deleted
	// secretWarnings are from the last try that read pull secrets. They may explain why later ones fail.
	secretWarnings []string

	// These change the next try.
	memory          map[string]memorySize // by container; it outlasts a success
	uncached        []string
	refusedOn       string // the node of that kubelet
	triedNamespaces []string
}

// ensureSetbacks is for writing. Most keys never have any.
func (e *entry) ensureSetbacks() *setbacks {
	if e.setbacks == nil {
		e.setbacks = new(setbacks)
	}
	return e.setbacks
}

func (e *entry) clearSetbacks() {
	e.given = nil
	if e.setbacks != nil {
		e.setbacks = &setbacks{memory: e.setbacks.memory}
	}
}

// lacks returns what e's present Job lacks, or else what its last try did.
func (e *entry) lacks() lifecycle.Shortage {
	if i := slices.IndexFunc(e.jobs, (*job).blocksKey); i >= 0 && e.jobs[i].status.Lacks != "" {
		return e.jobs[i].status.Lacks
	}
	if e.setbacks == nil {
		return ""
	}
	return e.setbacks.lacks
}

// changeNextTry notes how the Job after j, which has failed or gives way, is to differ.
// If it will, it may do better, and the status says so. A second call changes nothing.
func (l *loop) changeNextTry(j *job, o lifecycle.Observation, s lifecycle.Status) lifecycle.Status {
	past := j.entry.ensureSetbacks()
	if s.Reason == lifecycle.ReasonErrImageNeverPull && s.Node != "" && !slices.Contains(past.uncached, s.Node) {
		past.uncached = append(past.uncached, s.Node)
	}
	if past.raiseMemory(o, s.OutOfMemory, l.cfg.MaxMemory) {
		s.Retry, s.Message = true, "the next try gets a memory limit of "+describeMemory(past.memory)+"; "+s.Message
	}
	if l.cfg.CopyPullSecrets && j.made != nil && j.mayBlameCredentials(s) && past.passOverCredentials(o.Job, j.made.triedNamespaces) {
		s.Retry = true
	}
	return s
}

// mayBlameCredentials is false for a failure that is known to have another cause.
func (j *job) mayBlameCredentials(s lifecycle.Status) bool {
	hookFailed := j.givenUpFor != nil && !isUnusable(j.givenUpFor) || j.setUpFailure != nil && j.setUpFailure.reason == ReasonCreatedFailed
	clusterFailed := s.Fault == lifecycle.FaultNode || s.Fault == lifecycle.FaultCluster || s.Phase == lifecycle.Deleting
	return !hookFailed && !clusterFailed && len(s.OutOfMemory) == 0
}

// passOverCredentials has the next try take another namespace's credentials than
// job's, and reports whether job had any. After a try with none, they are all tried again.
func (past *setbacks) passOverCredentials(job *batchv1.Job, tried []string) bool {
	record, _ := jobspec.RecordOf(job) // a Job that was not placed has no source
	if len(record.Source.ImagePullSecrets) == 0 {
		past.triedNamespaces = nil
		return false
	}
	past.triedNamespaces = append(slices.Clip(tried), record.Source.Namespace)
	return true
}

// givenFailures returns the failures that s brings from before this process, or nil.
// They have no Due, since the latest NotBefore gives that.
func givenFailures(s *Scan) *limiter.History {
	if s.Failures == 0 && !s.GivenUp {
		return nil
	}
	return &limiter.History{
		Failures: s.Failures, Parked: s.GivenUp,
		Reason: ReasonFailedEarlier, Message: fmt.Sprintf("its failures before this process started: %d", s.Failures),
	}
}

// history returns e's failures, wherever they are kept.
func (l *loop) history(e *entry) limiter.History {
	if e.setbacks != nil && e.setbacks.held != nil {
		return *e.setbacks.held
	}
	return l.limiter.History(e.id)
}

// restoreFailures gives the limiter the failures that it does not have, once it may need them.
func (l *loop) restoreFailures(e *entry) {
	if e.scan == nil || e.forgotten {
		return
	}
	if e.given != nil && !e.tookGiven {
		given := *e.given
		e.ensureSetbacks().held, e.tookGiven = &given, true
	}
	if e.setbacks == nil || e.setbacks.held == nil || e.phase(time.Now()) == putOff {
		return
	}
	held := *e.setbacks.held
	e.setbacks.held = nil
	held.Due = cmp.Or(held.Due, e.scan.NotBefore)
	if held.Reason == ReasonFailedEarlier || l.limiter.History(e.id).Reason == "" {
		l.limiter.Restore(e.id, e.revision, held)
	}
}

// publishFailure shows e as Retrying or GivenUp, and reports whether it has a failure to show.
func (l *loop) publishFailure(e *entry) bool {
	history := l.history(e)
	if history.Reason != "" {
		l.publish(e, e.failureState(history))
	}
	return history.Reason != ""
}

// failureState adds e's detail to history, if both are about the same failure.
func (e *entry) failureState(history limiter.History) State {
	state := State{Reason: string(history.Reason), Message: history.Message}
	if e.setbacks != nil && e.setbacks.failure.Reason == state.Reason {
		state = e.setbacks.failure
	}
	state.Stage, state.Failures, state.Due = Retrying, history.Failures, history.Due
	if history.Parked {
		state.Stage, state.GaveWay = GivenUp, false
	}
	if e.scan != nil && e.scan.NotBefore.After(state.Due) {
		state.Due = e.scan.NotBefore
	}
	return state
}
