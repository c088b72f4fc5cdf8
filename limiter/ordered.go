package limiter

import (
	"slices"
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
// It is not a container/heap, which would allocate for an item that is no pointer.
type ranking[T rankable[T]] []T

// fanOut keeps a large heap shallow: each level costs a cache miss.
const fanOut = 4

type rankable[T any] interface {
	outranks(other T) bool
	// position points to the item's index plus one, or to zero if it is not ranked.
	position() *int
}

// put adds item, or moves it after its rank has changed.
func (r *ranking[T]) put(item T) {
	at := *item.position()
	if at == 0 {
		*r = append(*r, item)
		at = len(*r)
	}
	r.sift(at-1, item)
}

// drop removes item, if it is there.
func (r *ranking[T]) drop(item T) {
	at := *item.position()
	if at == 0 {
		return
	}
	*item.position() = 0
	n := len(*r) - 1
	last := (*r)[n]
	*r = slices.Delete(*r, n, n+1)
	if at <= n {
		r.sift(at-1, last)
	}
}

// sift moves the hole at i up or down to where item belongs, and fills it.
func (r ranking[T]) sift(i int, item T) {
	for i > 0 && item.outranks(r[(i-1)/fanOut]) {
		parent := (i - 1) / fanOut
		r.set(i, r[parent])
		i = parent
	}
	for first := i*fanOut + 1; first < len(r); first = i*fanOut + 1 {
		best := first
		for child := first + 1; child < min(first+fanOut, len(r)); child++ {
			if r[child].outranks(r[best]) {
				best = child
			}
		}
		if !r[best].outranks(item) {
			break
		}
		r.set(i, r[best])
		i = best
	}
	r.set(i, item)
}

func (r ranking[T]) set(i int, item T) {
	r[i] = item
	*item.position() = i + 1
}
