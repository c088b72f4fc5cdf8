package limiter

import (
	"cmp"
	"container/heap"
	"time"
)

// A timed item has work to do at a deadline. Throughout the package, the zero time means never.
type timed[K comparable] interface {
	Deadline(*Limiter[K]) time.Time
	// Expire is called at the deadline. It must move the deadline, or stop the timer.
	Expire(*Limiter[K])
	TimerField() **timer[K]
}

// timing is embedded in each timed item.
type timing[K comparable] struct{ timer *timer[K] }

func (t *timing[K]) TimerField() **timer[K] { return &t.timer }

type timer[K comparable] struct {
	item timed[K]
	at   time.Time
	heapIndex
	serial uint32 // so that timers of one instant fire in the order in which they were set
}

func (t *timer[K]) Before(other *timer[K]) bool {
	return cmp.Or(t.at.Compare(other.at), cmp.Compare(t.serial, other.serial)) < 0
}

// schedule must follow every change to item's deadline.
func (l *Limiter[K]) schedule(item timed[K]) {
	t, at := item.TimerField(), item.Deadline(l)
	switch {
	case at.IsZero():
		l.stopTimer(item)
		return
	case *t == nil:
		*t = &timer[K]{item: item}
	case (*t).at.Equal(at):
		return
	}
	(*t).at, (*t).serial = at, uint32(l.nextSerial())
	l.timers.put(*t)
}

func (l *Limiter[K]) stopTimer(item timed[K]) {
	if t := item.TimerField(); *t != nil {
		l.timers.drop(*t)
		*t = nil
	}
}

func (l *Limiter[K]) fireTimers() {
	for len(l.timers) > 0 && l.reached(l.timers[0].at) {
		l.timers[0].item.Expire(l)
	}
}

func (l *Limiter[K]) reached(t time.Time) bool { return !t.IsZero() && !l.now.Before(t) }

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// A minHeap is a container/heap in which any item can be moved or removed.
type minHeap[T interface {
	Before(other T) bool
	Position() *heapIndex
}] []T

// heapIndex is embedded in each item. It is the item's index plus one, or zero if it is in no heap.
type heapIndex int32

func (i *heapIndex) Position() *heapIndex { return i }

// put adds item, or moves it after its order has changed.
func (h *minHeap[T]) put(item T) {
	if at := *item.Position(); at > 0 {
		heap.Fix(h, int(at-1))
	} else {
		heap.Push(h, item)
	}
}

// drop removes item, if it is there.
func (h *minHeap[T]) drop(item T) {
	if at := *item.Position(); at > 0 {
		heap.Remove(h, int(at-1))
	}
}

func (h minHeap[T]) Len() int           { return len(h) }
func (h minHeap[T]) Less(i, j int) bool { return h[i].Before(h[j]) }

func (h minHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	*h[i].Position(), *h[j].Position() = heapIndex(i+1), heapIndex(j+1)
}

func (h *minHeap[T]) Push(item any) {
	*h = append(*h, item.(T))
	*item.(T).Position() = heapIndex(len(*h))
}

func (h *minHeap[T]) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	clear((*h)[last:])
	*h, *item.Position() = (*h)[:last], 0
	return item
}
