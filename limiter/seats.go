package limiter

import "slices"

// A seat is one Job name that is in use. It ties together the Job that bears the
// name, the reservation for it, and the keys that wait for the name to be free.
// After any change to those, settle brings all that follows from them up to date.
type seat[K comparable] struct {
	name        jobName
	job         *job[K]
	reservation *reservation[K]
	watches     []*watch[K]
	claim       claim
}

// A watch is a key that was refused because its Job's name is in use.
type watch[K comparable] struct {
	key      K
	revision string
	seat     *seat[K]
	// due says that the key needs a new scan whatever comes of the Job in its
	// way, so that Job should not be kept.
	due bool
}

func (l *Limiter[K]) seatFor(name jobName) *seat[K] {
	s := l.seats[name]
	if s == nil {
		s = &seat[K]{name: cloneName(name)}
		l.seats[s.name] = s
	}
	return s
}

// settle recounts a seat, and frees it if its name is no longer in use.
func (l *Limiter[K]) settle(s *seat[K]) {
	if before, after := s.claim, s.currentClaim(); before != after {
		s.claim = after
		l.slots.replace(before, after)
		for _, node := range [...]string{before.jobNode, before.reservedNode, after.jobNode, after.reservedNode} {
			if node != "" && l.cfg.MaxPerNode > 0 {
				l.queue.roomChanged(node)
			}
		}
	}
	if r := s.reservation; r != nil && r.job != nil && r.job.presence == unseen {
		l.finished.shelve(r.job, r.job.shelfFor(false))
	}
	switch {
	case s.job != nil:
		wanted := slices.ContainsFunc(s.watches, func(w *watch[K]) bool { return w.due })
		l.finished.shelve(s.job, s.job.shelfFor(wanted))
	case s.reservation == nil:
		for _, w := range s.watches {
			delete(l.watches, w.key)
			l.wakes = append(l.wakes, w.key)
		}
		s.watches = nil
		delete(l.seats, s.name)
	}
}

func (s *seat[K]) currentClaim() claim {
	var c claim
	if s.job != nil && s.job.holdsSlot() {
		c.running, c.jobNode = true, s.job.node
	}
	if r := s.reservation; r != nil && (r.job == nil || r.job.holdsSlot()) {
		c.reserved, c.reservedNode = true, r.node
	}
	return c
}

// jobChanged settles whatever j has a part in.
func (l *Limiter[K]) jobChanged(j *job[K]) {
	if s := l.seats[j.jobName]; s != nil {
		l.settle(s)
	}
}

// watch has key woken when s is free. A key has one watch at most.
func (l *Limiter[K]) watch(key K, revision string, s *seat[K], due bool) {
	w := l.watches[key]
	if w == nil || w.seat != s {
		l.unwatch(key)
		w = &watch[K]{key: key, seat: s}
		l.watches[key] = w
		s.watches = append(s.watches, w)
	}
	w.revision, w.due = revision, due
	l.settle(s)
}

func (l *Limiter[K]) unwatch(key K) {
	w := l.watches[key]
	if w == nil {
		return
	}
	delete(l.watches, key)
	w.seat.watches = slices.DeleteFunc(w.seat.watches, func(other *watch[K]) bool { return other == w })
	l.settle(w.seat)
}
