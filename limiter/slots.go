package limiter

// slots is the count of the slots in use, in total and by node.
type slots struct {
	running  int // held by a Job that the handler has shown
	reserved int // held only by a reservation
	byNode   map[string]int
}

// A claim is what one Job name adds to the count. A name is one slot, even
// while both a Job and a reservation stand for it. They may be pinned to
// different nodes, and it is not yet known which will run, so it counts on both.
type claim struct {
	running, reserved     bool
	jobNode, reservedNode string
}

func (s *slots) used() int { return s.running + s.reserved }

func (s *slots) usedOn(node string) int { return s.byNode[node] }

// replace swaps one name's claim for another.
func (s *slots) replace(before, after claim) {
	s.add(after, +1)
	s.add(before, -1)
}

func (s *slots) add(c claim, n int) {
	switch {
	case c.running:
		s.running += n
	case c.reserved:
		s.reserved += n
	}
	s.addOn(c.jobNode, n)
	if c.reservedNode != c.jobNode {
		s.addOn(c.reservedNode, n)
	}
}

func (s *slots) addOn(node string, n int) {
	if node == "" {
		return
	}
	if used := s.byNode[node] + n; used > 0 {
		s.byNode[node] = used
	} else {
		delete(s.byNode, node)
	}
}
