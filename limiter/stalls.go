package limiter

import (
	"cmp"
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

	named bool // Surplus names the Job
	// namedAs orders the Jobs that are named, since one may be of use only with an earlier one gone.
	namedAs uint64
	// inSurplus says that Surplus has returned the Job, so its deletion is a giving way.
	// patience is what it had toward a first try then.
	inSurplus bool
	patience  time.Duration
}

type stalls[K comparable] struct {
	jobs sets.Set[*job[K]] // those that have a stall, hold a slot and have been shown; they are few
	// learned has, for each reason, twice the longest stall that a Job has started after.
	learned map[Reason]time.Duration
	// hurried counts the unpinned Jobs that have given way for lack of room since unhurried was let off.
	hurried   int
	unhurried *job[K]
}

func (j *job[K]) isStalled() bool {
	return j != nil && j.stall != nil && !j.stall.since.IsZero() && j.presence == present && j.phase == active && j.outcome < complete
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
	st.lacks = s.Lacks
	switch {
	case stalled:
		st.since, st.cause = cmp.Or(st.since, l.now), failureOf(j.node, s)
		if st.lacks == lifecycle.ShortageClusterRoom && l.stalls.hurried >= unhurriedAfter && !l.stalls.unhurried.isStalled() {
			l.stalls.unhurried, l.stalls.hurried = j, 0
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

// reviewStall must follow every change to j.
func (l *Limiter[K]) reviewStall(j *job[K]) {
	if j.stall != nil && j.stall.inSurplus && j.presence >= deleting && j.outcome < complete {
		j.outcome = gaveWay
		if j.stall.lacks == lifecycle.ShortageClusterRoom {
			l.stalls.hurried++
		}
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
	case inFullCluster && j == l.stalls.unhurried:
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

// checkPatience says whether a Job that is not yet named may have to give way
// to one of the present waiters, and when that may next become so.
func (l *Limiter[K]) checkPatience() (pressed bool, next time.Time) {
	for j := range l.stalls.jobs {
		for c := range classes {
			if !j.isStalled() || l.queue.inLine[c] == 0 && j.shortage != overQuota {
				continue
			}
			switch patience := l.patience(j, c); {
			case l.now.Sub(j.stall.since) >= patience, j.shortage == overQuota:
				pressed = pressed || !j.stall.named
			case patience != forever:
				next = earlier(next, j.stall.since.Add(patience))
			}
		}
	}
	return pressed, next
}
