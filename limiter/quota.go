package limiter

import (
	"cmp"
	"math"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/scanjob/scanjob/internal/quota"
)

const (
	// quotaLag is how long a quota may go on counting a scan that has left.
	quotaLag = 10 * time.Second
	// maxDepartures bounds the departures that are remembered.
	maxDepartures = 256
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

	raiseAt, pausedUntil time.Time
	// lateBy is how long the quota has lately gone on refusing after a departure, so how long the next scan waits.
	lateBy time.Duration
}

// A departure is when one of our scans stopped using a quota. They are noted with or without
// a cap, since a quota as large as Max refuses a scan only just after one.
type departure struct {
	kind poolKind
	job  jobName
	at   time.Time
}

// learnQuota takes in a quota's refusal of the named Job, or of its pod. If our own scans
// explain it, it caps the namespace and returns overQuota. Otherwise waiting for them would not help.
func (l *Limiter[K]) learnQuota(kind poolKind, refused jobName, message string) shortage {
	id := poolID{kind, refused.Namespace}
	users := l.quotaUsers(id, refused)
	departed, sinceLast := l.recentDepartures(kind, refused)
	charged := users + departed
	if charged == 0 || exceedsWholeQuota(message) {
		return noShortage
	}
	q := cmp.Or(l.quotas[id], &quotaCap[K]{pool: id, proven: charged})
	q.proven = min(q.proven, charged)
	q.limit, q.step, q.words = max(q.proven, users), 1, brief(quota.Words(message))
	q.raiseAt, l.quotas[id] = l.now.Add(firstRaise), q
	pause := minQuotaPause
	if departed > 0 { // wait for the usage to fall, longer each time
		pause, q.lateBy = max(pause, sinceLast/2), min(sinceLast, maxLateBy)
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

// recentDepartures counts the scans that have left a quota, and that it may still charge for.
func (l *Limiter[K]) recentDepartures(kind poolKind, refused jobName) (n int, sinceLast time.Duration) {
	for _, d := range l.departures {
		itself := kind == podQuotaPool && d.job == refused // it may have ended before it was known to have no pod
		if since := l.now.Sub(d.at); d.kind == kind && d.job.Namespace == refused.Namespace && since < quotaLag && !itself {
			n, sinceLast = n+1, since
		}
	}
	return n, sinceLast
}

// leftQuota notes that a scan no longer uses a quota, so that the next may start.
func (l *Limiter[K]) leftQuota(kind poolKind, name jobName) {
	l.departures = append(l.departures[max(len(l.departures)-maxDepartures+1, 0):], departure{kind, name, l.now})
	if q := l.quotas[poolID{kind, name.Namespace}]; q != nil {
		q.pausedUntil = earlier(q.pausedUntil, l.now.Add(q.lateBy))
		q.lateBy -= q.lateBy / 4
		if l.reached(q.pausedUntil) {
			q.pausedUntil = time.Time{}
		}
		l.quotaChanged(q)
	}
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
