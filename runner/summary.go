package runner

import (
	"slices"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
)

// Summary is the state of a whole runner.
type Summary struct {
	// Stages counts the keys in each stage.
	Stages map[Stage]int
	// Stalled counts the Running keys whose pod cannot start.
	Stalled int
	// Limiter has the limiter's counts, which begin afresh with each Start.
	Limiter limiter.Stats
	// UnderWay says that a scan is Queued, Running or Retrying or waits for room, that
	// a Job is yet to be collected or deleted, that a hook is yet to be told something,
	// or that Start has not yet read the cluster.
	UnderWay bool
	// SharedReason is set when every scan that is under way or GivenUp has been tried,
	// and all fail or stall for this one reason. It is also set when all that are under
	// way wait for room or for a quota, since those waits never end in GivenUp. A stall
	// counts from its first moment, so see it last before you act on it.
	// SharedMessage is the message of one of them.
	SharedReason, SharedMessage string
	// Warnings say what the runner cannot see.
	Warnings []string
}

// Summary counts the keys, at a cost that grows with their number.
func (r *Runner) Summary() Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.loop
	sum := Summary{Stages: map[Stage]int{}, Limiter: l.limiter.Stats(), UnderWay: !l.synced || l.endedCalls > 0, Warnings: slices.Clone(l.warnings)}
	var failing, lacking leastKey
	allFail, allLack := true, true
	for _, e := range r.entries {
		stage := e.state.Stage
		if stage != "" {
			sum.Stages[stage]++
		}
		if e.state.Stalled {
			sum.Stalled++
		}
		unfinished := (e.scan != nil || e.hasBlockingJob()) && (stage == Queued || stage == Running || stage == Retrying || e.state.isShortage())
		sum.UnderWay = sum.UnderWay || unfinished || e.hasWorkLeft()
		if !unfinished && (e.scan == nil || stage != GivenUp) {
			continue
		}
		own := e.failingState()
		allFail = allFail && own.Reason != "" && (failing.Key == "" || own.Reason == failing.Reason)
		failing.offer(own)
		if unfinished {
			allLack = allLack && own.Reason != "" && (own.isShortage() || e.lacks() != "")
			lacking.offer(own)
		}
	}
	switch {
	case allFail:
		sum.SharedReason, sum.SharedMessage = failing.Reason, failing.Message
	case allLack:
		sum.SharedReason, sum.SharedMessage = lacking.Reason, lacking.Message
	}
	return sum
}

// leastKey keeps the state of the least key that it is offered, so that a summary's message is steady.
type leastKey struct{ State }

func (k *leastKey) offer(s State) {
	if k.Key == "" || s.Key < k.Key {
		k.State = s
	}
}

// isShortage reports whether the key waits for room or behind a quota.
func (s *State) isShortage() bool {
	return s.Stage == Waiting && s.Reason == string(placement.ReasonNoRoom) || s.Stage == Queued && s.Reason == string(limiter.ReasonQuotaFull)
}

// failingState returns the state in which e fails or stalls, or the zero State if it may yet succeed.
func (e *entry) failingState() State {
	switch reason := lifecycle.Reason(e.state.Reason); {
	case e.state.Stalled, e.state.Stage == Retrying, e.state.Stage == GivenUp, e.state.isShortage():
		return e.state
	case e.setbacks != nil && (reason == lifecycle.ReasonAwaitingPod || reason == lifecycle.ReasonStarting):
		return e.setbacks.failure // a retry has shown nothing new until its pod starts
	}
	return State{}
}
