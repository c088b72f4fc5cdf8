package limiter

import (
	"cmp"
	"iter"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/lifecycle"
)

const (
	// sparePatience is how long a Job with no room keeps its slot from a spare scan, which may have none either.
	sparePatience = 30 * time.Second
	// unhurriedAfter is how many unpinned Jobs give way for lack of room before one does not.
	// Otherwise, while first tries keep coming, none would wait long enough for an autoscaler.
	unhurriedAfter = 10

	forever = time.Duration(math.MaxInt64)
)

// A stall is kept for a Job from the first report of it as stalled until it starts.
type stall struct {
	since time.Time // zero while it is not stalled
	cause failure
	lacks lifecycle.Shortage
	// lasted is how long the Job had been stalled when each reason ended.
	lasted map[Reason]time.Duration

	unhurried bool // see unhurriedAfter
	named     bool // Surplus names the Job
	// inSurplus says that Surplus has returned the Job, so its deletion is a giving way.
	// patience is what it had toward a first try then.
	inSurplus bool
	patience  time.Duration
}

type stalls[K comparable] struct {
	jobs sets.Set[*job[K]] // those that have a stall, hold a slot and have been shown; they are few
	// learned has, for each reason, twice the longest stall that a Job has started after.
	learned map[Reason]time.Duration
	hurried int // unpinned Jobs that have given way for lack of room, since one was unhurried
}

func (j *job[K]) isStalled() bool {
	return j.stall != nil && !j.stall.since.IsZero() && j.phase == active && j.outcome < complete
}

func (j *job[K]) isPodless() bool {
	return j != nil && j.stall != nil && j.stall.lacks == lifecycle.ShortageQuota
}

// reportStall takes in what s says of j's stall. The caller must then recount j's name.
func (l *Limiter[K]) reportStall(j *job[K], s lifecycle.Status) {
	stalled := s.Stalled() && !s.Started()
	if j.stall == nil && !stalled {
		return
	}
	if j.stall == nil {
		j.stall = &stall{lasted: map[Reason]time.Duration{}}
	}
	st := j.stall
	if !st.since.IsZero() && st.lacks != lifecycle.ShortageNodeRoom { // a pinned scan starts by luck, which teaches nothing
		st.lasted[st.cause.reason] = max(st.lasted[st.cause.reason], l.now.Sub(st.since))
	}
	switch st.lacks = s.Lacks; {
	case stalled:
		st.since, st.cause = cmp.Or(st.since, l.now), failureOf(j.node, s)
		if st.lacks == lifecycle.ShortageClusterRoom && l.stalls.hurried >= unhurriedAfter && !l.anyUnhurried() {
			st.unhurried, l.stalls.hurried = true, 0
		}
	case s.Started():
		j.stall = nil
		for reason, d := range st.lasted {
			l.stalls.learned[reason] = max(l.stalls.learned[reason], doubled(d, 1, forever))
		}
	default:
		st.since, st.named = time.Time{}, false
	}
}

func (l *Limiter[K]) anyUnhurried() bool {
	for j := range l.stalls.jobs {
		if j.isStalled() && j.stall.unhurried {
			return true
		}
	}
	return false
}

// reviewStall must follow every change to j.
func (l *Limiter[K]) reviewStall(j *job[K]) {
	if j.stall != nil && j.stall.inSurplus && j.presence >= deleting && j.outcome < complete {
		j.outcome = gaveWay
	}
	if j.stall != nil && j.holdsSlot() && (j.presence == present || j.presence == deleting) {
		l.stalls.jobs.Insert(j)
	} else {
		delete(l.stalls.jobs, j)
	}
}

// patience is how long j may stall while a waiter of the given class could use its slot.
func (l *Limiter[K]) patience(j *job[K], toward class) time.Duration {
	onFullNode, inFullCluster := j.stall.lacks == lifecycle.ShortageNodeRoom, j.stall.lacks == lifecycle.ShortageClusterRoom
	switch {
	case onFullNode && toward.tier() != spares:
		return 0
	case onFullNode:
		return sparePatience
	case j.attempt != nil && j.attempt == l.shared.probe:
		return forever
	case inFullCluster && toward == pinnedSpare:
		return sparePatience
	case inFullCluster && j.stall.unhurried:
		return forever
	case toward == firstTry, inFullCluster && toward.tier() == retries:
		patience := max(l.cfg.GiveWayAfter.Duration, l.stalls.learned[j.stall.cause.reason])
		if j.attempt != nil && j.attempt.before != nil {
			return max(patience, j.attempt.before.patience)
		}
		return patience
	}
	return forever
}

// patienceEnds yields when each stalled Job's patience ends toward each class that has a waiter.
func (l *Limiter[K]) patienceEnds() iter.Seq2[*job[K], time.Time] {
	return func(yield func(*job[K], time.Time) bool) {
		for j := range l.stalls.jobs {
			for c := range classes {
				if l.queue.inLine[c] == 0 || !j.isStalled() {
					continue
				}
				if patience := l.patience(j, c); patience != forever && !yield(j, j.stall.since.Add(patience)) {
					return
				}
			}
		}
	}
}

// anyStallIsPressed reports whether a Job that is not yet named may have to give way.
func (l *Limiter[K]) anyStallIsPressed() bool {
	for j, end := range l.patienceEnds() {
		if !j.stall.named && l.reached(end) {
			return true
		}
	}
	for j := range l.stalls.jobs {
		if !j.stall.named && j.isStalled() && j.shortage == overQuota {
			return true
		}
	}
	return false
}

func (l *Limiter[K]) stallDeadline() (next time.Time) {
	for _, end := range l.patienceEnds() {
		if !l.reached(end) {
			next = earlier(next, end)
		}
	}
	return next
}
