package limiter

import (
	"container/heap"
	"time"
)

// A timeline holds items in the order in which they were last stamped. All its
// items live equally long, so the first is always the next to expire, and every
// operation is O(1). The links sit inside the items, which saves an allocation.
type timeline[T any] struct {
	first, last *link[T]
	len         int
}

type link[T any] struct {
	item       T
	since      time.Time
	prev, next *link[T]
	on         *timeline[T]
}

// stamp moves k to the end of t, from wherever it is.
func (t *timeline[T]) stamp(k *link[T], item T, now time.Time) {
	k.unlink()
	*k = link[T]{item: item, since: now, prev: t.last, on: t}
	if t.last != nil {
		t.last.next = k
	} else {
		t.first = k
	}
	t.last = k
	t.len++
}

// unlink takes k off its timeline, if it is on one.
func (k *link[T]) unlink() {
	t := k.on
	if t == nil {
		return
	}
	if k.prev != nil {
		k.prev.next = k.next
	} else {
		t.first = k.next
	}
	if k.next != nil {
		k.next.prev = k.prev
	} else {
		t.last = k.prev
	}
	k.prev, k.next, k.on = nil, nil, nil
	t.len--
}

// deadline is when the first item expires.
func (t *timeline[T]) deadline(lifetime time.Duration) deadline {
	if t.first == nil {
		return deadline{}
	}
	return deadline{at: t.first.since.Add(lifetime), set: true}
}

// A deadline is a time, or never.
type deadline struct {
	at  time.Time
	set bool
}

func (d deadline) before(other deadline) bool {
	return d.set && (!other.set || d.at.Before(other.at))
}

func (d deadline) reached(now time.Time) bool {
	return d.set && !now.Before(d.at)
}

func earliest(deadlines ...deadline) deadline {
	var first deadline
	for _, d := range deadlines {
		if d.before(first) {
			first = d
		}
	}
	return first
}

// A ranking is a heap from which any item can be taken. An item is in at most one.
type ranking[T rankable[T]] []T

type rankable[T any] interface {
	outranks(other T) bool
	// position points to the item's index plus one, or to zero if it is not ranked.
	position() *int
}

// put adds item, or moves it after its rank has changed.
func (r *ranking[T]) put(item T) {
	if at := *item.position(); at > 0 {
		heap.Fix(r, at-1)
	} else {
		heap.Push(r, item)
	}
}

// drop removes item, if it is there.
func (r *ranking[T]) drop(item T) {
	if at := *item.position(); at > 0 {
		heap.Remove(r, at-1)
	}
}

func (r *ranking[T]) Len() int { return len(*r) }

func (r *ranking[T]) Less(i, j int) bool { return (*r)[i].outranks((*r)[j]) }

func (r *ranking[T]) Swap(i, j int) {
	items := *r
	items[i], items[j] = items[j], items[i]
	*items[i].position(), *items[j].position() = i+1, j+1
}

func (r *ranking[T]) Push(x any) {
	item := x.(T)
	*r = append(*r, item)
	*item.position() = len(*r)
}

func (r *ranking[T]) Pop() any {
	var none T
	last := len(*r) - 1
	item := (*r)[last]
	(*r)[last] = none
	*r = (*r)[:last]
	*item.position() = 0
	return item
}
