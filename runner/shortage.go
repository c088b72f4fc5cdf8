package runner

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// tryGap is the time between a try that found no room on a node and the next.
	tryGap = 15 * time.Second
	// shortageLasts is how long a refusal turns away a key that has not met it, if no try renews it.
	shortageLasts = 2 * time.Minute
)

// A shortage says that the scheduler has found no room on a node for a pod of some
// size. Keys that ask for as much there go elsewhere, or wait with no Job and no slot.
// The runner watches no tenant's pods, so one of those keys at a time tries the node.
type shortage struct {
	node string
	size podSize
	// exact says that Prepare or admission changed the pod's requests. The shortage
	// then says nothing about another template or namespace.
	exact     bool
	message   string
	refusedAt time.Time

	keys    sets.Set[*entry] // those that it has turned away; it ends with the last
	trying  *entry           // the one whose turn the others wait behind, or nil
	nextTry time.Time
	timer   *time.Timer // gives the next turn, or ends the present one
	// roomLikely says that a scan of ours has found room there, or has left, since the last refusal.
	roomLikely bool
}

func (s *shortage) covers(size podSize) bool {
	return size.atLeast(s.size) && (!s.exact || size.namespace == s.size.namespace && sameRequests(size.requests, s.size.requests))
}

// shortageFor returns what keeps e's pod of this size off node, or nil.
func (l *loop) shortageFor(e *entry, node string, size podSize) *shortage {
	for _, s := range l.fullNodes[node] {
		if s.covers(size) && (s.keys.Has(e) || s.trying != nil || time.Since(s.refusedAt) < shortageLasts) {
			return s
		}
	}
	return nil
}

// noteShortage takes in that the scheduler or the kubelet has refused e's pod.
func (l *loop) noteShortage(e *entry, refused shortage) {
	s := l.shortageFor(e, refused.node, refused.size)
	switch {
	case s == nil:
		s = &refused
		s.keys, l.fullNodes[s.node] = sets.New[*entry](), slices.Insert(l.fullNodes[s.node], 0, s)
		l.planAgain(s.node, l.queue.add)
	case s.trying == e && (s.exact != refused.exact || !sameRequests(s.size.requests, refused.size.requests)):
		// The size that it was about may have found room since, and so may those between.
		s.size, s.exact = refused.size, refused.exact
		for other := range s.keys {
			l.queueForPlan(other)
		}
	}
	s.message, s.refusedAt, s.roomLikely, s.nextTry = refused.message, time.Now(), false, time.Now().Add(tryGap)
	l.join(e, s, refused.size)
	for _, larger := range l.fullNodes[s.node] {
		if larger != s && larger.trying != nil && s.covers(larger.size) {
			l.endTurn(larger.trying)
		}
	}
}

// noteRoom takes in that j's pod has left its node. One that was smaller than a refused pod says little about that.
func (l *loop) noteRoom(j *job) {
	for _, s := range l.fullNodes[j.status.Node] {
		if j.size.atLeast(s.size) {
			l.expectRoom(s)
		}
	}
}

// expectRoom has the next key for s's node start at once.
func (l *loop) expectRoom(s *shortage) {
	s.roomLikely, s.nextTry = true, time.Time{}
	if s.trying != nil {
		l.queueForPlan(s.trying) // its request is no longer spare
	}
	l.giveTurn(s)
}

// giveTurn chooses the key that tries the node next, if it is time for that: the
// smallest, and among those the one whose last turn is longest ago.
func (l *loop) giveTurn(s *shortage) {
	now := time.Now()
	if s.trying != nil {
		return
	}
	if now.Before(s.nextTry) {
		l.setTimer(s, s.nextTry, l.giveTurn)
		return
	}
	var best *entry
	var soonest time.Time
	for e := range s.keys {
		switch w := e.room; {
		case !w.blocked || w.turn != nil:
		case now.Before(w.nextTurn):
			soonest = earliest(soonest, w.nextTurn)
		case best == nil || cmp.Or(w.size.compare(best.room.size), w.nextTurn.Compare(best.room.nextTurn), cmp.Compare(e.order, best.order)) < 0:
			best = e
		}
	}
	if best == nil {
		l.setTimer(s, soonest, l.giveTurn)
		return
	}
	s.trying, best.room.turn = best, s
	l.setTimer(s, time.Time{}, nil)
	l.queueForPlan(best)
}

// setTimer replaces s's timer. The zero time stops it.
func (l *loop) setTimer(s *shortage, at time.Time, f func(*shortage)) {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	if at.IsZero() {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(at), func() {
		l.locked(func() {
			if s.timer == timer { // Stop is too late for one that waits for the lock
				f(s)
			}
		})
	})
	s.timer = timer
}

// release ends the wait behind the key that is trying.
func (l *loop) release(s *shortage) {
	s.trying = nil
	if !s.roomLikely {
		s.nextTry = time.Now().Add(tryGap)
	}
	l.giveTurn(s)
}

func (l *loop) queueForPlan(e *entry) {
	e.planned = false
	l.queue.addUrgent(e.id)
}

func (l *loop) join(e *entry, s *shortage, size podSize) {
	if e.room == nil {
		e.room = new(roomWait)
	}
	e.room.size = size
	if !s.keys.Has(e) {
		s.keys.Insert(e)
		e.room.shortages = append(e.room.shortages, s)
	}
}

func (l *loop) leave(e *entry, s *shortage) {
	s.keys.Delete(e)
	if e.turn() == s {
		l.endTurn(e)
	}
	if len(s.keys) > 0 {
		return
	}
	l.setTimer(s, time.Time{}, nil)
	l.fullNodes[s.node] = slices.DeleteFunc(l.fullNodes[s.node], func(other *shortage) bool { return other == s })
	if len(l.fullNodes[s.node]) == 0 {
		delete(l.fullNodes, s.node)
	}
}
