package runner

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// queueAll has every key ask for a slot anew: by priority, and then in the order of
// submission, going on from where the last process was.
func (l *loop) queueAll() {
	from := l.lastPosition()
	priority := func(e *entry) int {
		if e.scan == nil {
			return 0
		}
		return e.scan.Priority
	}
	l.queue.clear()
	l.queue.addUrgent(surplusID)
	for _, e := range slices.SortedFunc(maps.Values(l.entries), func(a, b *entry) int {
		// The subtraction wraps, which puts the keys before from at the end.
		return cmp.Or(cmp.Compare(priority(b), priority(a)), cmp.Compare(a.order-from, b.order-from))
	}) {
		l.stopAsking(e)
		if len(e.jobs) > 0 {
			l.queue.addUrgent(e.id)
		} else {
			l.queue.add(e.id)
		}
	}
}

// lastPosition is how far in the order of submission the last process had come, as
// the Jobs that it left show. It takes the middle one, since a retry or a long scan
// may be anywhere.
func (l *loop) lastPosition() uint64 {
	var positions []uint64
	for _, e := range l.entries {
		if e.hadUnfinishedJob && e.scan != nil {
			positions = append(positions, e.order)
		}
	}
	if len(positions) == 0 {
		return 0
	}
	slices.Sort(positions)
	return positions[len(positions)/2]
}

// reorderSoon is for a host that submits its keys after Start. It leaves the host time to submit the rest.
func (l *loop) reorderSoon() {
	if l.reorderTimer != nil {
		l.reorderTimer.Stop()
	}
	l.reorderTimer = time.AfterFunc(resubmitWait, func() { l.locked(l.queueAll) })
}
