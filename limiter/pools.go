package limiter

import (
	"cmp"
	"strings"
)

// A pool is a set of scans that may have a cap of its own.
type pool[K comparable] struct {
	poolID
	waiters int // the pool is dropped with its last
	offers  int
	turns   [tiers]uint64 // order groups, lowest first
	heaps   [classes]*poolHeap[K]
}

type poolKind uint8

const (
	nodePool poolKind = iota
	groupPool
	podQuotaPool // the scans of a namespace that hold a slot
	jobQuotaPool // all of its Jobs, since a quota on Jobs counts finished ones too
	poolKinds
)

type poolID struct {
	kind poolKind
	name string // empty for unpinned scans, and for those with no group
}

type (
	nodeAndGroup [podQuotaPool]string
	poolNames    [poolKinds]string // the pools that a scan counts against
)

func (ng nodeAndGroup) in(namespace string) poolNames {
	return poolNames{ng[nodePool], ng[groupPool], namespace, namespace}
}

// A poolHeap has the buckets of one class that are filed under a pool.
type poolHeap[K comparable] struct {
	rank // of buckets[0]
	heapIndex
	buckets minHeap[*bucket[K]]
}

// A bucket has the waiters that share a class and all their pools. A full pool
// blocks all of them, so they are passed over together.
type bucket[K comparable] struct {
	// rank is that of waiters[0]. Its turn is the group's as of the filing, or zero
	// under the group itself, where all buckets share a turn.
	rank
	heapIndex
	bucketID[K]
	waiters    minHeap[*waiter[K]]
	filedUnder *pool[K]
}

type bucketID[K comparable] struct {
	class class
	pools [poolKinds]*pool[K]
}

func (id bucketID[K]) groupTurn() uint64 { return id.pools[groupPool].turns[id.class.tier()] }

// rank orders waiters of one class: by priority, then by their group's turn, then by age.
type rank struct {
	priority int
	turn     uint64
	ticket   uint64 // the serial number of its first request, so lower is older
}

func (r rank) precedes(other rank) bool {
	return cmp.Or(cmp.Compare(other.priority, r.priority), cmp.Compare(r.turn, other.turn), cmp.Compare(r.ticket, other.ticket)) < 0
}

func (h *poolHeap[K]) Before(other *poolHeap[K]) bool { return h.precedes(other.rank) }
func (b *bucket[K]) Before(other *bucket[K]) bool     { return b.precedes(other.rank) }
func (w *waiter[K]) Before(other *waiter[K]) bool     { return w.precedes(other.rank) }

// pools finds the best waiter whose pools all have room, without looking at those
// that are blocked. Waiters can be many thousands, and every call looks for the best.
//
// Each bucket is filed under one of its pools, and only pools with room are searched.
// A bucket that comes first, but has another pool that is full, is filed under that
// one, and costs nothing more until that pool has room.
type pools[K comparable] struct {
	byID     map[poolID]*pool[K]
	buckets  map[bucketID[K]]*bucket[K]
	open     [classes]minHeap[*poolHeap[K]] // of the pools with room
	inLine   [classes]int
	room     func(poolID) int // how many more slots a pool could give if it had no offers
	lastTurn uint64
}

// move takes w out of its pools, and into the named ones unless names is nil. A new group takes the last turn.
func (ps *pools[K]) move(w *waiter[K], names *poolNames) {
	for kind, old := range w.pools {
		if names != nil {
			id := poolID{poolKind(kind), names[kind]}
			if ps.byID[id] == nil {
				if id.kind == groupPool {
					ps.lastTurn++
				}
				id.name = strings.Clone(id.name)
				ps.byID[id] = &pool[K]{poolID: id, turns: [tiers]uint64{ps.lastTurn, ps.lastTurn, ps.lastTurn}}
			}
			w.pools[kind] = ps.byID[id]
			w.pools[kind].waiters++
		}
		if old != nil {
			old.waiters--
			if old.waiters == 0 {
				delete(ps.byID, old.poolID)
			}
		}
	}
}

// hasRoom reports whether p could give a slot beyond those on offer.
func (ps *pools[K]) hasRoom(p *pool[K]) bool { return ps.room(p.poolID) > p.offers }

// firstFull returns one of the pools that has no room, or nil.
func (ps *pools[K]) firstFull(among [poolKinds]*pool[K]) *pool[K] {
	for _, p := range among {
		if !ps.hasRoom(p) {
			return p
		}
	}
	return nil
}

// addOffers counts n more slots as offered in each of the named pools.
func (ps *pools[K]) addOffers(names poolNames, n int) {
	for kind := range poolKinds {
		if p := ps.byID[poolID{kind, names[kind]}]; p != nil {
			p.offers += n
			ps.refresh(p)
		}
	}
}

// roomChanged must follow every change to what room gives for id.
func (ps *pools[K]) roomChanged(id poolID) {
	if p := ps.byID[id]; p != nil {
		ps.refresh(p)
	}
}

// add puts w in line.
func (ps *pools[K]) add(w *waiter[K]) {
	w.bucket = ps.buckets[w.bucketID]
	if w.bucket == nil {
		w.bucket = &bucket[K]{bucketID: w.bucketID}
		ps.buckets[w.bucketID] = w.bucket
	}
	w.bucket.waiters.put(w)
	ps.inLine[w.class]++
	ps.file(w.bucket)
}

// remove takes w out of line, if it is in line.
func (ps *pools[K]) remove(w *waiter[K]) {
	b := w.bucket
	if b == nil {
		return
	}
	w.bucket = nil
	b.waiters.drop(w)
	ps.inLine[b.class]--
	if len(b.waiters) > 0 {
		ps.file(b)
		return
	}
	ps.unfile(b)
	delete(ps.buckets, b.bucketID)
}

// best returns the first waiter of a class whose pools all have room, or nil.
func (ps *pools[K]) best(c class) *waiter[K] {
	for len(ps.open[c]) > 0 {
		first := ps.open[c][0]
		b := first.buckets[0]
		// Turns only grow, so an outdated one ranks a bucket too early and never too late.
		if ps.firstFull(b.pools) == nil && first.turn == b.groupTurn() {
			return b.waiters[0]
		}
		ps.file(b)
	}
	return nil
}

// file ranks b under a pool that is full, and otherwise under its group.
func (ps *pools[K]) file(b *bucket[K]) {
	under := cmp.Or(ps.firstFull(b.pools), b.pools[groupPool])
	if b.filedUnder != nil && b.filedUnder != under {
		ps.unfile(b)
	}
	b.filedUnder, b.rank = under, b.waiters[0].rank
	if under.kind != groupPool {
		b.turn = b.groupTurn()
	}
	if under.heaps[b.class] == nil {
		under.heaps[b.class] = &poolHeap[K]{}
	}
	under.heaps[b.class].buckets.put(b)
	ps.refresh(under)
}

func (ps *pools[K]) unfile(b *bucket[K]) {
	b.filedUnder.heaps[b.class].buckets.drop(b)
	ps.refresh(b.filedUnder)
}

// refresh ranks p among the open pools of each class, or takes it out of them.
func (ps *pools[K]) refresh(p *pool[K]) {
	for c, h := range p.heaps {
		switch {
		case h == nil:
		case len(h.buckets) == 0 || !ps.hasRoom(p):
			ps.open[c].drop(h)
		default:
			h.rank = h.buckets[0].rank
			if p.kind == groupPool {
				h.turn = h.buckets[0].groupTurn()
			}
			ps.open[c].put(h)
		}
	}
}
