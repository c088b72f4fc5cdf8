package runner

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
)

// roomWait ties a key to the full nodes that it could be pinned to.
type roomWait struct {
	size      podSize
	shortages []*shortage
	blocked   bool      // it has nowhere else to go, and no Job
	turn      *shortage // the one whose node it may try now
	nextTurn  time.Time // the earliest
}

// turn returns the shortage whose node e may try now, or nil.
func (e *entry) turn() *shortage {
	if e.room == nil {
		return nil
	}
	return e.room.turn
}

// holdsNode reports whether e has the turn that other keys wait behind. Only then may its Job wait on the node.
func (e *entry) holdsNode() bool { return e.turn() != nil && e.turn().trying == e }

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
	p.target.Full = slices.Clone(p.target.Full)
	for _, node := range sets.List(sets.New(p.scan.possiblePins()...).Insert(pin)) {
		if s := l.shortageFor(e, node, size); s != nil {
			met = append(met, s)
			l.join(e, s, size)
			if s != e.turn() {
				p.target.Full = append(p.target.Full, node)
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
		w.nextTurn = time.Now().Add(2 * tryGap) // it cannot go there, so a larger scan gets the next turn
		l.endTurn(e)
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
			l.endTurn(s.trying)
		}
		l.giveTurn(s)
	}
}

// letOthersTry is for a key that is held back by something of its own, such as a backoff or a
// quota. It keeps its turn, and so its place in the queue, and another key gets one too.
func (l *loop) letOthersTry(e *entry) {
	if e.holdsNode() {
		l.release(e.turn())
	}
}

// endTurn has e wait for another turn. Its Job then leaves, if it has one that lacks room.
func (l *loop) endTurn(e *entry) {
	s := e.turn()
	if s == nil {
		return
	}
	e.room.turn, e.room.blocked, e.room.nextTurn = nil, false, latest(e.room.nextTurn, time.Now())
	l.queueForPlan(e)
	if s.trying == e {
		l.release(s)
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
	return e.turn() != nil && !e.turn().roomLikely
}

// publishNoRoom keeps a key that tries for room in the stage Waiting, and reports whether e is one.
func (l *loop) publishNoRoom(e *entry) bool {
	state := State{Stage: Waiting, Reason: string(placement.ReasonNoRoom)}
	switch {
	case e.turn() == nil && !e.place.spare:
		return false
	case e.state.isShortage() && e.state.Stage == Waiting:
		state.Message = e.state.Message
	case e.turn() != nil:
		state.Message = e.turn().message
	default:
		state.Message = e.ensureSetbacks().noRoomMessage
	}
	state.Failures = l.limiter.History(e.id).Failures
	l.publish(e, state)
	return true
}
