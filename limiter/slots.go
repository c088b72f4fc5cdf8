package limiter

import (
	"math"
	"time"
)

// slots is the count of the slots in use, and what else decides whether one may be given.
type slots struct {
	running  int // held by a Job that the handler has shown
	reserved int // held only by a reservation
	byPool   map[poolID]int

	// The last admission starts MinInterval. If its create is never sent, the one before it does.
	lastAdmission, previousAdmission time.Time
	lastAttempt                      uint64
	admitOne                         bool // the next admission may pass MaxUncollected
}

func (s *slots) used() int { return s.running + s.reserved }

// A slotUse is what one Job name adds to the count. A name is one slot, even
// while it has both a Job and a reservation. Those may differ in node or group,
// and it is not yet known which will run, so the name counts for both.
type slotUse struct {
	job, reservation  nodeAndGroup
	running, reserved bool
	named             bool // the name is in use
	podless           bool // a quota refuses its pod
}

// count adds u to the count, or with n = -1 takes it away.
func (l *Limiter[K]) count(namespace string, u slotUse, n int) {
	switch {
	case u.running:
		l.slots.running += n
	case u.reserved:
		l.slots.reserved += n
	}
	for kind := range podQuotaPool {
		l.countIn(poolID{kind, u.job[kind]}, n)
		if u.reservation[kind] != u.job[kind] {
			l.countIn(poolID{kind, u.reservation[kind]}, n)
		}
	}
	if u.running || u.reserved {
		l.countIn(poolID{podQuotaPool, namespace}, n)
	}
	if u.named {
		l.countIn(poolID{jobQuotaPool, namespace}, n)
	}
}

func (l *Limiter[K]) countIn(id poolID, n int) {
	if id.name == "" && id.kind < podQuotaPool {
		return
	}
	l.slots.byPool[id] += n
	if l.slots.byPool[id] == 0 {
		delete(l.slots.byPool, id)
	}
	if l.roomIn(id) < math.MaxInt {
		l.queue.roomChanged(id)
	}
}

// roomIn is how many more scans a pool's cap allows.
func (l *Limiter[K]) roomIn(id poolID) int {
	switch quota := l.quotas[id]; {
	case quota != nil && !quota.pausedUntil.IsZero():
		return 0
	case quota != nil:
		return quota.limit - l.slots.byPool[id]
	case id.kind == nodePool && id.name != "" && l.cfg.MaxPerNode > 0:
		return l.cfg.MaxPerNode - l.slots.byPool[id]
	case id.kind == groupPool && id.name != "" && l.cfg.MaxPerGroup > 0:
		return l.cfg.MaxPerGroup - l.slots.byPool[id]
	}
	return math.MaxInt
}

// freeSlots is how many slots could be offered now, if so many more Jobs had gone.
// It is negative if more are in use or on offer than may be.
func (l *Limiter[K]) freeSlots(gone int) int {
	free := l.cfg.Max - max(l.slots.used()-gone, 0)
	switch {
	case l.state != running, l.cfg.Paused, l.tooManyUncollected() && !l.slots.admitOne, !l.intervalEnd().IsZero():
		free = min(free, 0)
	case l.tooManyUncollected(), l.cfg.MinInterval.Duration > 0:
		free = min(free, 1)
	}
	return free - len(l.queue.offers)
}

func (l *Limiter[K]) tooManyUncollected() bool {
	return len(l.budgets[uncollectedBudget]) >= l.cfg.MaxUncollected
}

// AdmitOne lets the next admission pass MaxUncollected, so that results that can
// never be stored do not stop all scanning. Calls do not add up.
func (l *Limiter[K]) AdmitOne() {
	l.lock()
	defer l.unlock()
	l.slots.admitOne = true
}

// intervalEnd is when MinInterval allows the next admission, or zero if it does now.
func (l *Limiter[K]) intervalEnd() time.Time {
	end := l.slots.lastAdmission.Add(l.cfg.MinInterval.Duration)
	if l.cfg.MinInterval.Duration == 0 || l.slots.lastAdmission.IsZero() || l.reached(end) {
		return time.Time{}
	}
	return end
}
