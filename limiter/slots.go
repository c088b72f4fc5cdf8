package limiter

import "math"

// slots is the count of the slots in use: in total, by node and by group.
type slots struct {
	running  int // held by a Job that the handler has shown
	reserved int // held only by a reservation
	byPool   map[poolID]int
}

// A slotUse is what one Job name adds to the count. A name is one slot, even
// while it has both a Job and a reservation. Those may differ in node or group,
// and it is not yet known which will run, so the name counts for both.
type slotUse struct {
	running, reserved bool
	job, reservation  poolNames
}

func (s *slots) used() int { return s.running + s.reserved }

// add counts u once more, or with n = -1 once less.
func (s *slots) add(u slotUse, n int) {
	switch {
	case u.running:
		s.running += n
	case u.reserved:
		s.reserved += n
	}
	for kind := range poolKinds {
		s.addTo(poolID{kind, u.job[kind]}, n)
		if u.reservation[kind] != u.job[kind] {
			s.addTo(poolID{kind, u.reservation[kind]}, n)
		}
	}
}

func (s *slots) addTo(id poolID, n int) {
	if id.name == "" {
		return
	}
	if used := s.byPool[id] + n; used > 0 {
		s.byPool[id] = used
	} else {
		delete(s.byPool, id)
	}
}

// freeSlots is how many slots could be offered now. It is negative if more are in use or on offer than may be.
func (l *Limiter[K]) freeSlots() int {
	return min(l.cfg.Max-l.slots.used(), l.admissible()) - l.queue.offers.len
}

// admissible is how many admissions may be made now, whatever the caps.
func (l *Limiter[K]) admissible() int {
	switch {
	case l.state != running, l.cfg.Paused, l.finished.uncollected >= l.cfg.MaxUncollected && !l.admitOne, l.interval.deadline(&l.cfg, l.now).set:
		return 0
	case l.cfg.MinInterval.Duration > 0, l.finished.uncollected >= l.cfg.MaxUncollected:
		return 1
	}
	return math.MaxInt
}

// capOf returns the cap of a node or a group, or zero if it has none.
func (l *Limiter[K]) capOf(id poolID) int {
	switch {
	case id.name == "":
		return 0
	case id.kind == nodePool:
		return l.cfg.MaxPerNode
	}
	return l.cfg.MaxPerGroup
}

// roomIn is how many more scans the cap of a node or a group allows.
func (l *Limiter[K]) roomIn(id poolID) int {
	if limit := l.capOf(id); limit > 0 {
		return limit - l.slots.byPool[id]
	}
	return math.MaxInt
}
