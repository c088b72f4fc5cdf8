package runner

import (
	"context"
	"reflect"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

const (
	// maxChangedCalls bounds the calls of Changed at once, since thousands of keys can change
	// together. At client-go's default rate, the runner's own requests wait three seconds behind them.
	maxChangedCalls = 16
	// maxUnsent bounds the states that wait for Changed, for one key.
	maxUnsent = 32
)

// notifications holds one key's states on their way to Changed.
type notifications struct {
	last     *State   // the last that was announced
	unsent   []*State // oldest first; the first may be in a call
	calling  bool     // a call is under way, or waits to be repeated
	refusals int32    // of the first
}

// notifier limits how many calls of Changed run at once.
type notifier struct {
	changedCalls int
	backlog      *queue // keys with unsent states
}

// publish fills in what every state of e has, and makes it e's state.
func (l *loop) publish(e *entry, state State) {
	if e.scan != nil {
		state.Revision = e.scan.Revision
	}
	state.Key, state.Warnings = e.key, e.warnings
	state.Reason, state.Message = text.Line(state.Reason, text.MaxMessage), text.Line(state.Message, text.MaxMessage)
	state.Node = text.Line(state.Node, text.MaxMessage)
	l.publishState(e, state)
}

// publishState makes state e's, and announces it if more than its message has changed.
func (l *loop) publishState(e *entry, state State) {
	if e.key == "" {
		return
	}
	e.state = state
	if e.last != nil && sameButForMessage(*e.last, state) {
		return
	}
	e.last = &state
	if l.hooks.Changed == nil {
		return
	}
	if len(e.unsent) == maxUnsent {
		e.unsent = slices.Delete(e.unsent, 1, 2)
	}
	e.unsent = append(e.unsent, &state)
	l.backlog.add(e.id)
	l.callChanged()
}

func sameButForMessage(a, b State) bool {
	a.Message = b.Message
	return reflect.DeepEqual(a, b)
}

// callChanged starts as many calls as there is room for.
func (l *loop) callChanged() {
	for l.changedCalls < maxChangedCalls {
		id, ok := l.backlog.pop()
		if !ok {
			return
		}
		if e := l.entries[id]; e != nil && !e.calling && len(e.unsent) > 0 {
			l.announce(e, e.unsent[0])
		}
	}
}

// announce makes one call. It stops counting at its timeout. To keep the order, the
// key's next call waits even for one that outlives its context.
func (l *loop) announce(e *entry, state *State) {
	e.calling = true
	l.changedCalls++
	ctx, cancel := context.WithTimeout(l.ctx, hookTimeout)
	context.AfterFunc(ctx, func() {
		l.locked(func() {
			l.changedCalls--
			l.callChanged()
		})
	})
	l.spawn(func() {
		defer cancel()
		err := recovering(ctx, "Changed", func(ctx context.Context) error { return l.hooks.Changed(ctx, state.clone()) })
		l.locked(func() { l.recordAnnounced(e, state, err) })
	})
}

func (l *loop) recordAnnounced(e *entry, state *State, err error) {
	goOn := func() {
		e.calling = false
		if len(e.unsent) > 0 {
			l.backlog.addUrgent(e.id)
			l.callChanged()
		}
		if e.hasBlockingJob() || e.scan == nil { // a Job's deletion, or the entry's, may have waited for this
			l.queue.addUrgent(e.id)
		}
	}
	if err == nil || e.refusals >= maxRefusals && len(e.unsent) > 1 {
		e.unsent, e.refusals = slices.DeleteFunc(e.unsent, func(s *State) bool { return s == state }), 0
		goOn()
		return
	}
	e.refusals++
	if e.refusals == 1 {
		klog.FromContext(l.ctx).Error(err, "The Changed hook failed; will try again", "key", text.Line(state.Key, text.MaxMessage))
	}
	time.AfterFunc(inform.RetryDelay(int(e.refusals)), func() {
		l.locked(func() {
			e.calling = false
			l.backlog.add(e.id) // behind the others, so that keys which are always refused starve none
			l.callChanged()
			l.queue.add(e.id)
		})
	})
}
