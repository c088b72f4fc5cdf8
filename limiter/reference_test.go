package limiter_test

import (
	"cmp"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// reference is the limiter's count and queue, written for plainness: it recounts
// and re-sorts at every step, and forgets no Job. A key is its Job's name.
// Whether a key is backing off is told to it; the model checks that apart.
type reference struct {
	cfg    limiter.Config
	now    time.Time
	synced bool

	jobs         map[types.UID]*refJob
	shown        map[string]*refJob
	reservations map[string]*refReservation
	waiters      []*refWaiter // by age
	offers       []*refWaiter // by the age of the offer
	watched      map[string]bool
	wakes        []string
	neverShown   []types.UID
}

type refJob struct {
	uid                           types.UID
	node                          string
	gone, over, uncollected, kept bool
	deleting, overdue             bool
	dyingSince                    time.Time
}

type refReservation struct {
	node     string
	since    time.Time
	answered bool
	job      *refJob
}

type refWaiter struct {
	key, node        string
	priority         int
	asked, offeredAt time.Time
	lapsed           bool
}

func newReference(cfg limiter.Config, now time.Time) *reference {
	return &reference{
		cfg: cfg.WithDefaults(), now: now, jobs: map[types.UID]*refJob{}, shown: map[string]*refJob{},
		reservations: map[string]*refReservation{}, watched: map[string]bool{},
	}
}

// do wraps one call to the limiter.
func (r *reference) do(call func()) {
	r.expire()
	call()
	r.noticeFreeNames()
	r.dispatch()
}

func (r *reference) expire() {
	for _, j := range r.shown {
		r.checkOverdue(j)
	}
	maps.DeleteFunc(r.reservations, func(_ string, res *refReservation) bool {
		expired := r.now.Sub(res.since) >= r.cfg.ReservationTimeout.Duration
		if expired && res.job != nil {
			r.neverShown = append(r.neverShown, res.job.uid)
		}
		return expired
	})
	r.noticeFreeNames()
	for _, w := range slices.Clone(r.waiters) {
		if r.now.Sub(w.asked) >= r.cfg.WaiterTimeout.Duration {
			r.leave(w.key)
		} else if slices.Contains(r.offers, w) && r.now.Sub(w.offeredAt) >= r.cfg.OfferTimeout.Duration {
			r.revoke(w)
			w.lapsed = true
		}
	}
}

func (r *reference) checkOverdue(j *refJob) {
	j.overdue = j.overdue || !j.dyingSince.IsZero() && r.now.Sub(j.dyingSince) >= r.cfg.DyingTimeout.Duration
}

func (r *reference) taken(name string) bool {
	return r.shown[name] != nil || r.reservations[name] != nil
}

func (r *reference) noticeFreeNames() {
	for name := range r.watched {
		if !r.taken(name) {
			delete(r.watched, name)
			r.wakes = append(r.wakes, name)
		}
	}
}

// used counts the names that hold a slot on node, or anywhere for "".
func (r *reference) used(node string) int {
	names := map[string]bool{}
	for name, j := range r.shown {
		if !j.over && !j.overdue && (node == "" || j.node == node) {
			names[name] = true
		}
	}
	for name, res := range r.reservations {
		if (res.job == nil || !res.job.over) && (node == "" || res.node == node) {
			names[name] = true
		}
	}
	return len(names)
}

func (r *reference) nodeHasRoom(node string, countOffers bool) bool {
	n := r.used(node)
	for _, w := range r.offers {
		if countOffers && w.node == node {
			n++
		}
	}
	return node == "" || r.cfg.MaxPerNode == 0 || n < r.cfg.MaxPerNode
}

func (r *reference) finished() (uncollected, kept int) {
	for _, j := range r.jobs {
		shown := slices.Contains(slices.Collect(maps.Values(r.shown)), j)
		reserved := slices.ContainsFunc(slices.Collect(maps.Values(r.reservations)), func(res *refReservation) bool { return res.job == j })
		switch {
		case j.uncollected && (shown || reserved):
			uncollected++
		case j.kept && shown && !j.deleting:
			kept++
		}
	}
	return uncollected, kept
}

// closed says why nothing at all is admitted, if so.
func (r *reference) closed() limiter.Reason {
	switch uncollected, _ := r.finished(); {
	case !r.synced:
		return limiter.ReasonNotSynced
	case r.cfg.Paused:
		return limiter.ReasonPaused
	case uncollected >= r.cfg.MaxUncollected:
		return limiter.ReasonUncollected
	}
	return ""
}

func (r *reference) dispatch() {
	free := 0
	if r.closed() == "" {
		free = max(r.cfg.Max-r.used(""), 0)
	}
	r.offers = r.offers[:min(len(r.offers), free)]
	line := slices.Clone(r.waiters)
	slices.SortStableFunc(line, func(a, b *refWaiter) int { return cmp.Compare(b.priority, a.priority) })
	for _, w := range line {
		if len(r.offers) < free && !w.lapsed && !slices.Contains(r.offers, w) && r.nodeHasRoom(w.node, true) {
			w.offeredAt = r.now
			r.offers = append(r.offers, w)
			r.wakes = append(r.wakes, w.key)
		}
	}
}

func (r *reference) revoke(w *refWaiter) {
	r.offers = slices.DeleteFunc(r.offers, func(other *refWaiter) bool { return other == w })
}

func (r *reference) leave(key string) {
	is := func(w *refWaiter) bool { return w.key == key }
	r.waiters, r.offers = slices.DeleteFunc(r.waiters, is), slices.DeleteFunc(r.offers, is)
}

// acquire returns the reason of a refusal, or "". held is the key's backoff or parking, if any.
func (r *reference) acquire(key, node string, priority int, held limiter.Reason) limiter.Reason {
	if res := r.reservations[key]; res != nil && !res.answered && r.shown[key] == nil {
		res.since = r.now
		return ""
	}
	if r.taken(key) {
		r.leave(key)
		r.watched[key] = true
		return limiter.ReasonJobExists
	}
	if held != "" {
		r.leave(key)
		return held
	}
	at := slices.IndexFunc(r.waiters, func(w *refWaiter) bool { return w.key == key })
	if at < 0 {
		at, r.waiters = len(r.waiters), append(r.waiters, &refWaiter{key: key})
	}
	w := r.waiters[at]
	if w.node != node || !r.nodeHasRoom(node, false) {
		r.revoke(w)
	}
	w.node, w.priority, w.asked, w.lapsed = node, priority, r.now, false
	r.dispatch()
	switch {
	case slices.Contains(r.offers, w):
		r.leave(key)
		r.reservations[key] = &refReservation{node: node, since: r.now}
		return ""
	case r.closed() != "":
		return r.closed()
	case r.used("")+len(r.offers) >= r.cfg.Max:
		return limiter.ReasonFull
	}
	return limiter.ReasonNodeFull
}

func (r *reference) cancel(key string) {
	r.leave(key)
	delete(r.watched, key)
	if res := r.reservations[key]; res != nil && !res.answered {
		delete(r.reservations, key)
	}
}

func (r *reference) job(obj *batchv1.Job) *refJob {
	if r.jobs[obj.UID] == nil {
		r.jobs[obj.UID] = &refJob{uid: obj.UID, node: lifecycle.NodeOf(obj, nil)}
	}
	return r.jobs[obj.UID]
}

// created takes the stored Job, or nil after an error.
func (r *reference) created(key, node string, obj *batchv1.Job, refused bool) {
	consumed := r.reservations[key] == nil
	delete(r.reservations, key)
	res := &refReservation{node: node, since: r.now, answered: true}
	switch {
	case refused:
	case obj != nil:
		res.job = r.job(obj)
		if !res.job.gone && r.shown[key] != res.job {
			r.reservations[key] = res
		}
	case r.shown[key] == nil && !consumed:
		r.reservations[key] = res
	}
}

func (r *reference) show(obj *batchv1.Job) {
	j, last := r.job(obj), r.shown[obj.Name]
	if j.gone {
		return
	}
	j.over = j.over || hasCondition(obj, batchv1.JobComplete) || hasCondition(obj, batchv1.JobFailed)
	if hasCondition(obj, batchv1.JobFailureTarget) { // which is always its first
		j.dyingSince = cmp.Or(j.dyingSince, obj.Status.Conditions[0].LastTransitionTime.Time)
	}
	if obj.DeletionTimestamp != nil {
		j.deleting, j.dyingSince = true, cmp.Or(j.dyingSince, obj.DeletionTimestamp.Time)
	}
	r.checkOverdue(j)
	if last == j {
		return
	}
	if last != nil {
		last.gone = true
	}
	r.shown[obj.Name] = j
	switch res := r.reservations[obj.Name]; {
	case res == nil:
	case res.job == j, res.job == nil && res.answered,
		!res.answered && !j.over && j.dyingSince.IsZero() && obj.CreationTimestamp.Unix() >= res.since.Unix():
		delete(r.reservations, obj.Name)
	}
}

func (r *reference) remove(obj *batchv1.Job) {
	j := r.job(obj)
	j.gone = true
	if r.shown[obj.Name] == j {
		delete(r.shown, obj.Name)
	}
	if res := r.reservations[obj.Name]; res != nil && res.job == j {
		delete(r.reservations, obj.Name)
	}
}

func (r *reference) report(obj *batchv1.Job, s lifecycle.Status) {
	j := r.job(obj)
	over := s.Phase == lifecycle.Succeeded || s.Phase == lifecycle.Failed
	j.over, j.uncollected, j.kept = j.over || over, s.Action == lifecycle.Collect, over && s.Action == lifecycle.Wait
}

func hasCondition(job *batchv1.Job, kind batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
}
