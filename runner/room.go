package runner

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// roomWait ties a key to the full nodes that it could be pinned to.
type roomWait struct {
	size      podSize
	shortages []*shortage
	blocked   bool      // it has nowhere else to go
	turn      *shortage // the one whose node it may try now
	nextTurn  time.Time // the earliest
}

// ruleOutFullNodes adds to p's target the nodes that have no room for its Job, and
// reports whether p has to be decided again.
func (l *loop) ruleOutFullNodes(e *entry, p *plan) bool {
	if p.job == nil || len(l.fullNodes) == 0 {
		return false
	}
	pin, size := lifecycle.NodeOf(p.job, nil), sizeOf(p.job)
	if pin == "" {
		return false
	}
	var met []*shortage
	for _, node := range sets.List(sets.New(p.scan.possiblePins()...).Insert(pin)) {
		if s := l.shortageFor(e, node, size); s != nil {
			met = append(met, s)
			l.join(e, s, size)
			if s.trying != e {
				p.target.Full = append(slices.Clip(p.target.Full), node)
			}
		}
	}
	l.leaveAllBut(e, met)
	return slices.Contains(p.target.Full, pin)
}

// settleRoom notes whether e, which has just been planned, has to wait for room.
func (l *loop) settleRoom(e *entry, p *plan) {
	w := e.room
	if w == nil {
		return
	}
	pin := lifecycle.NodeOf(p.job, nil)
	if i := slices.IndexFunc(w.shortages, func(s *shortage) bool { return s.node == pin && s != w.turn }); i >= 0 {
		// Its own template pins it, so placement could not rule the node out.
		p.job, p.decision = nil, placement.Decision{Outcome: placement.Wait, Reason: placement.ReasonNoRoom, Message: w.shortages[i].message}
	}
	if w.turn != nil && w.turn.node != pin {
		l.passTurnOn(e)
	}
	w.blocked = p.job == nil && p.decision.Rejected[placement.ReasonNoRoom] > 0 || p.decision.Reason == placement.ReasonNoRoom
	if !w.blocked {
		if p.job == nil {
			l.stopWaitingForRoom(e)
		}
		return
	}
	// The node that was tried longest ago comes first.
	slices.SortStableFunc(w.shortages, func(a, b *shortage) int { return a.nextTry.Compare(b.nextTry) })
	for _, s := range w.shortages {
		if s.trying != nil && w.size.compare(s.trying.room.size) < 0 && !time.Now().Before(w.nextTurn) {
			l.endTurn(s)
		}
		l.giveTurn(s)
	}
}

// passTurnOn is for a key that has the turn at a full node, and cannot use it.
func (l *loop) passTurnOn(e *entry) {
	if e.room != nil && e.room.turn != nil {
		e.room.nextTurn = time.Now().Add(2 * tryGap)
		l.endTurn(e.room.turn)
	}
}

func (l *loop) stopWaitingForRoom(e *entry) { l.leaveAllBut(e, nil) }

func (l *loop) leaveAllBut(e *entry, keep []*shortage) {
	if e.room == nil {
		return
	}
	for _, s := range e.room.shortages {
		if !slices.Contains(keep, s) {
			l.leave(e, s)
		}
	}
	e.room.shortages = keep
	if len(keep) == 0 {
		e.room = nil
	}
}

// probablyLacksRoom reports whether a Job on node, or on any if that is empty, would only try for room.
func (e *entry) probablyLacksRoom(node string) bool {
	if node == "" {
		return e.lacks() == lifecycle.ShortageClusterRoom
	}
	return e.room != nil && e.room.turn != nil && !e.room.turn.roomLikely
}

// publishNoRoom keeps a key that tries for room in the stage Waiting, and reports whether e is one.
func (l *loop) publishNoRoom(e *entry) bool {
	state := State{Stage: Waiting, Reason: string(placement.ReasonNoRoom)}
	switch {
	case e.room != nil && e.room.turn != nil:
		state.Message = e.room.turn.message
	case !e.place.spare:
		return false
	case e.place.node != "": // it has just passed its turn on, and its next plan gives its state
		return true
	default:
		state.Message = e.setbacks.noRoomMessage
	}
	if e.state.isShortage() && e.state.Stage == Waiting {
		state.Message = e.state.Message
	}
	state.Failures = l.limiter.History(e.id).Failures
	l.publish(e, state)
	return true
}

// roomUse is what a Job has shown about room.
type roomUse struct {
	podPlacement podPlacement
	// isTry says that its key was Waiting for room when it was created.
	isTry bool
	// leaveAt is when it ends its try, if it still lacks room. Zero means when it is Stuck.
	leaveAt time.Time
}

type podPlacement uint8

const (
	podNotPlaced podPlacement = iota
	podFoundNoRoom
	podOnNode
	podLeftNode
)

// tryUntil bounds the try of a key's Job. A key with several full nodes goes round them in
// a minute and a half. And the wait counts toward the Job's deadline, which the scan will need.
func (e *entry) tryUntil(deadlineSeconds *int64) time.Time {
	const shortest, round = 5 * time.Second, 90 * time.Second
	var until time.Time
	if n := len(e.room.shortages); n > 1 {
		until = time.Now().Add(max(shortest, round/time.Duration(n)))
	}
	if deadlineSeconds != nil {
		until = earliest(until, time.Now().Add(max(shortest, time.Duration(*deadlineSeconds)*time.Second/4)))
	}
	return until
}

// mustLeaveNode reports whether j lacks room on its node, and it is not its turn to wait there.
func (j *job) mustLeaveNode(s lifecycle.Status, now time.Time) bool {
	w := j.entry.room
	hasTurn := j.isTry && w != nil && w.turn != nil && (j.leaveAt.IsZero() || now.Before(j.leaveAt))
	return s.Lacks == lifecycle.ShortageNodeRoom && !hasTurn
}

// isWaitingForRoom reports whether j is a try that has shown nothing new, so that its key stays Waiting.
func (j *job) isWaitingForRoom(s lifecycle.Status, pods []*corev1.Pod, now time.Time) bool {
	lacksRoom := s.Lacks == lifecycle.ShortageNodeRoom || s.Lacks == lifecycle.ShortageClusterRoom
	return j.isTry && j.podPlacement < podOnNode && (lacksRoom || j.isStartingAsUsual(s, pods, now))
}

// noteRoomUse tells the other keys what j's pod has found on its node.
func (l *loop) noteRoomUse(j *job, o lifecycle.Observation) {
	e, s := j.entry, j.status
	switch {
	case s.Lacks == lifecycle.ShortageNodeRoom:
		if j.podPlacement != podFoundNoRoom && j.isCurrent() && e.scan != nil {
			size := sizeOf(o.Job)
			exact := len(o.Pods) > 0 && !sameRequests(size.requests, requestsOf(&o.Pods[0].Spec))
			l.noteShortage(e, shortage{node: s.Node, size: size, exact: exact, message: s.Message})
		}
		j.podPlacement = podFoundNoRoom
	case j.podPlacement < podOnNode && len(o.Pods) > 0 && o.Pods[0].Spec.NodeName != "":
		j.podPlacement = podOnNode
		if e.room != nil && e.room.turn != nil {
			e.room.turn.roomLikely, e.room.turn.nextTry = true, time.Time{}
		}
		l.stopWaitingForRoom(e)
		fallthrough
	case j.podPlacement == podOnNode:
		if hasFinished(s) {
			j.podPlacement = podLeftNode
			l.noteRoom(s.Node)
		}
	}
}

// noteNoRoom is for a Job that has ended for lack of room or quota.
func (l *loop) noteNoRoom(j *job) {
	e, s := j.entry, j.status
	past := e.ensureSetbacks()
	past.noRoomMessage = s.Message
	if e.room == nil {
		return
	}
	if hasFinished(s) { // a kubelet can refuse again and again what the scheduler binds
		past.refusals++
		e.room.nextTurn = time.Now().Add(inform.RetryDelay(past.refusals))
	}
	if e.room.turn != nil {
		l.endTurn(e.room.turn)
	}
}
