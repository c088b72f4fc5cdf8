package limiter

import (
	"cmp"
	"fmt"
	"slices"
)

// sharedFaultKeys is how many keys must fail with no success between for the fault to count as shared.
const sharedFaultKeys = 10

// sharedFault notices that every scan fails, as when the scanner or a registry
// is broken. Retries are then held back, but for one probe at a time.
type sharedFault[K comparable] struct {
	// streak numbers the time since the last success. keys have failed or given way in it, for these causes.
	streak uint32
	keys   int
	causes map[Reason]sharedCause
	// suspect is the streak of the last shared fault that a first try's success ended, or zero.
	// A success of one of its keys shows that the fault is cured.
	suspect uint32
	probing[K]
}

type sharedCause struct {
	keys    int
	message string // the latest
}

func (f *sharedFault[K]) active() bool { return f.keys >= sharedFaultKeys }

// count adds a key with the tally t, or with n = -1 takes it away.
func (f *sharedFault[K]) count(t tally, n int) {
	if t.streak != f.streak {
		return
	}
	c := f.causes[t.reason]
	if n > 0 {
		c.message = t.message
	}
	f.keys, c.keys = f.keys+n, c.keys+n
	f.causes[t.reason] = c
	if c.keys == 0 {
		delete(f.causes, t.reason)
	}
}

func (f *sharedFault[K]) commonestCause() (reason Reason, message string) {
	for other, c := range f.causes {
		if cmp.Or(cmp.Compare(c.keys, f.causes[reason].keys), cmp.Compare(reason, other)) > 0 {
			reason, message = other, c.message
		}
	}
	return reason, message
}

func (f *sharedFault[K]) describe() string {
	reason, message := f.commonestCause()
	return fmt.Sprintf("%d targets have failed or given way since the last success, so retries go one at a time; the shared cause is %s: %s",
		f.keys, reason, message)
}

// endSharedFault takes in a success. a is nil if the Job's key is unknown. If a first try
// ends a fault whose keys are all parked, none can show the cure before ParkFor is over.
func (l *Limiter[K]) endSharedFault(a *attempt[K]) {
	f := &l.shared
	if f.active() {
		f.suspect = f.streak
	}
	// A first try's success does not show that what failed before works again.
	if a != nil && a.before != nil && a.before.setbacks > 0 && f.suspect != 0 {
		if r := l.records[a.key]; f.active() || r != nil && r.streak == f.suspect {
			l.releaseStreak(f.suspect)
			f.suspect = 0
		}
	}
	f.streak, f.keys, f.probing = f.streak+1, 0, probing[K]{}
	clear(f.causes)
}

// releaseStreak makes the keys that last failed in a streak due, and wakes them, oldest attempt first.
func (l *Limiter[K]) releaseStreak(streak uint32) {
	var held []*record[K]
	for _, r := range l.records {
		if r.streak == streak && r.isHeld() {
			held = append(held, r)
		}
	}
	slices.SortFunc(held, func(a, b *record[K]) int { return cmp.Compare(a.serial, b.serial) })
	for _, r := range held {
		if r.wake {
			l.wakes = append(l.wakes, r.key)
		}
		l.setDue(r)
	}
}
