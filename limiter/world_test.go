package limiter_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// world is an API server, and an informer that lags behind it.
type world struct {
	server, cache map[string]*batchv1.Job
	watch         []event // not yet delivered
	version       int
}

// An event is an add (no old), a delete (no job) or an update.
type event struct {
	old, job  *batchv1.Job
	tombstone bool
	at        time.Time
}

func (e event) String() string {
	if e.job == nil {
		return fmt.Sprint("delete ", e.old.Name, " ", e.old.UID)
	}
	return fmt.Sprint("show ", e.job.Name, " ", e.job.UID, " ", len(e.job.Status.Conditions), " ", e.job.DeletionTimestamp != nil)
}

func (e event) sendTo(h cache.ResourceEventHandler) {
	switch {
	case e.old == nil:
		h.OnAdd(e.job, false)
	case e.job != nil:
		h.OnUpdate(e.old, e.job)
	case e.tombstone:
		h.OnDelete(cache.DeletedFinalStateUnknown{Key: "scans/" + e.old.Name, Obj: e.old})
	default:
		h.OnDelete(e.old)
	}
}

// create returns nil if the name is taken.
func (w *world) create(name, node string, now time.Time) *batchv1.Job {
	if w.server[name] != nil {
		return nil
	}
	job := newJob(name, node)
	job.UID, job.CreationTimestamp = types.UID(fmt.Sprint("uid-", w.version)), metav1.NewTime(now)
	w.write(job, now)
	return job
}

func (w *world) write(job *batchv1.Job, now time.Time) {
	w.version++
	job.ResourceVersion = strconv.Itoa(w.version)
	w.watch = append(w.watch, event{old: w.server[job.Name], job: job, at: now})
	w.server[job.Name] = job
}

func (w *world) delete(name string, now time.Time) {
	w.watch = append(w.watch, event{old: w.server[name], at: now})
	delete(w.server, name)
}

// next takes the oldest event that is not yet delivered.
func (w *world) next() event {
	e := w.watch[0]
	w.watch = w.watch[1:]
	if e.job != nil {
		w.cache[e.job.Name] = e.job
	} else {
		delete(w.cache, e.old.Name)
	}
	return e
}

// relist drops the events that are under way, for those that a new list gives.
func (w *world) relist(now time.Time) {
	w.watch = nil
	for _, name := range slices.Sorted(maps.Keys(w.server)) {
		w.watch = append(w.watch, event{old: w.cache[name], job: w.server[name], at: now})
	}
	for _, name := range slices.Sorted(maps.Keys(w.cache)) {
		if w.server[name] == nil {
			w.watch = append(w.watch, event{old: w.cache[name], tombstone: true, at: now})
		}
	}
}
