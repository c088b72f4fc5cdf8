package limiter

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/scanjob/scanjob/internal/quota"
)

const (
	// quotaLag is how long a quota may go on counting a scan that has left.
	quotaLag = 10 * time.Second
	// maxLateBy bounds the wait after a departure, since a refusal soon after one may have another cause.
	maxLateBy = time.Second
	// minQuotaPause is the least time from a refusal to the next try.
	minQuotaPause = 250 * time.Millisecond
	// A cap is raised by one after firstRaise with no refusal, and then by twice as much after each nextRaise.
	firstRaise, nextRaise = 30 * time.Second, 5 * time.Second
)

// A quotaCap is how many scans a namespace's ResourceQuota has been seen to allow.
type quotaCap[K comparable] struct {
	timing[K]
	pool  poolID
	words string // of the last refusal

	limit  int // in force
	proven int // known to have fitted, so a refusal goes back to it
	step   int // of the next raise

	departures           []time.Time // of our scans, within quotaLag
	raiseAt, pausedUntil time.Time
	// lateBy is how long the quota has lately gone on refusing after a departure, so how long the next scan waits.
	lateBy time.Duration
}

// learnQuota takes in a quota's refusal of the named Job, or of its pod. If our own scans
// explain it, it caps the namespace and returns overQuota. Otherwise waiting for them would not help.
func (l *Limiter[K]) learnQuota(kind poolKind, refused jobName, message string) shortage {
	id := poolID{kind, refused.Namespace}
	q := l.quotas[id]
	if q == nil {
		q = &quotaCap[K]{pool: id, proven: math.MaxInt}
	}
	q.forgetOldDepartures(l.now)
	users := l.quotaUsers(id, refused)
	if users+len(q.departures) == 0 || exceedsWholeQuota(message) {
		return noShortage
	}
	q.proven = min(q.proven, users+len(q.departures))
	q.limit, q.step, q.words = max(q.proven, users), 1, brief(quota.Words(message))
	q.raiseAt, l.quotas[id] = l.now.Add(firstRaise), q
	pause := minQuotaPause
	if n := len(q.departures); n > 0 { // wait for the usage to fall, longer each time
		since := l.now.Sub(q.departures[n-1])
		pause, q.lateBy = max(pause, since/2), min(since, maxLateBy)
	}
	l.pauseQuota(id, pause)
	return overQuota
}

// pauseQuota holds a capped namespace for at least d, or until a scan leaves it.
func (l *Limiter[K]) pauseQuota(id poolID, d time.Duration) {
	if q := l.quotas[id]; q != nil {
		q.pausedUntil = l.now.Add(max(d, q.pausedUntil.Sub(l.now)))
		l.quotaChanged(q)
	}
}

// quotaUsers counts the scans that a quota charges for, apart from one.
func (l *Limiter[K]) quotaUsers(id poolID, except jobName) (n int) {
	for name, entry := range l.names {
		hasPod := (entry.use.running || entry.use.reserved) && !entry.use.podless
		if name.Namespace == id.name && name != except && (id.kind == jobQuotaPool || hasPod) {
			n++
		}
	}
	return n
}

// leftQuota notes that a scan no longer uses a quota, so that the next may start.
func (l *Limiter[K]) leftQuota(id poolID) {
	if q := l.quotas[id]; q != nil {
		q.forgetOldDepartures(l.now)
		q.departures, q.pausedUntil = append(q.departures, l.now), earlier(q.pausedUntil, l.now.Add(q.lateBy))
		q.lateBy -= q.lateBy / 4
		if l.reached(q.pausedUntil) {
			q.pausedUntil = time.Time{}
		}
		l.quotaChanged(q)
	}
}

func (q *quotaCap[K]) forgetOldDepartures(now time.Time) {
	q.departures = slices.DeleteFunc(q.departures, func(at time.Time) bool { return now.Sub(at) >= quotaLag })
}

func (l *Limiter[K]) quotaChanged(q *quotaCap[K]) {
	l.schedule(q)
	l.queue.roomChanged(q.pool)
}

func (q *quotaCap[K]) Deadline(*Limiter[K]) time.Time { return earlier(q.pausedUntil, q.raiseAt) }

// Expire ends a pause, or tries for more. A cap that could no longer hold a scan back is dropped.
func (q *quotaCap[K]) Expire(l *Limiter[K]) {
	q.pausedUntil = time.Time{}
	if l.reached(q.raiseAt) {
		users := l.quotaUsers(q.pool, jobName{})
		q.proven, q.raiseAt = max(q.proven, users), q.raiseAt.Add(nextRaise)
		q.limit, q.step = q.limit+q.step, 2*q.step
		if q.limit-users > min(l.cfg.Max, math.MaxInt/4) {
			q.raiseAt = time.Time{}
			delete(l.quotas, q.pool)
		}
	}
	l.quotaChanged(q)
}

var requestAndLimit = regexp.MustCompile(`requested: (\S+), .*limited: (\S*\w)`)

// exceedsWholeQuota reports whether a refusal shows that the scan would not fit even into an unused quota.
func exceedsWholeQuota(message string) bool {
	lists := requestAndLimit.FindStringSubmatch(message)
	if lists == nil {
		return false
	}
	requested := quantities(lists[1])
	for name, limit := range quantities(lists[2]) {
		if limit.Cmp(requested[name]) < 0 {
			return true
		}
	}
	return false
}

// quantities reads a list such as "pods=2,requests.cpu=500m".
func quantities(list string) map[string]resource.Quantity {
	byName := map[string]resource.Quantity{}
	for _, pair := range strings.Split(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if quantity, err := resource.ParseQuantity(value); err == nil {
			byName[name] = quantity
		}
	}
	return byName
}
