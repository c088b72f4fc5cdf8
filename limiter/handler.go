package limiter

import (
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/scanjob/scanjob/lifecycle"
)

// Handler returns the event handler to add to a Job informer, or to several if
// each watches its own namespace. It accepts resyncs and tombstones, and passes
// over objects that are not a *batchv1.Job.
func (l *Limiter[K]) Handler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: l.onAdd, UpdateFunc: l.onUpdate, DeleteFunc: l.onDelete}
}

func asJob(obj any) (*batchv1.Job, bool) {
	job, ok := obj.(*batchv1.Job)
	return job, ok && job != nil && job.Name != ""
}

func (l *Limiter[K]) onAdd(added any) {
	obj, ok := asJob(added)
	if !ok {
		return
	}
	l.lock()
	defer l.unlock()
	// A filtered informer deletes a Job that loses a label, and adds it again if
	// the label comes back. With no UID, every Add is believed.
	if j := l.jobs.absent[idOf(obj)]; j != nil && j.presence == gone {
		if j.uid == "" || j.version != 0 && versionOf(obj) > j.version {
			l.forgetJob(j)
		}
	}
	l.observe(obj)
}

// onUpdate needs only the new object: if a relist has changed the UID, observe
// finds another Job under the name.
func (l *Limiter[K]) onUpdate(_, updated any) {
	if obj, ok := asJob(updated); ok {
		l.lock()
		defer l.unlock()
		l.observe(obj)
	}
}

func (l *Limiter[K]) onDelete(deleted any) {
	if tombstone, ok := deleted.(cache.DeletedFinalStateUnknown); ok {
		if tombstone.Obj == nil {
			l.onDeleteKey(tombstone.Key)
			return
		}
		deleted = tombstone.Obj
	}
	obj, ok := asJob(deleted)
	if !ok {
		return
	}
	l.lock()
	defer l.unlock()
	j := l.findJob(idOf(obj))
	if j == nil && !l.counts(obj, nil) || j != nil && j.presence == gone {
		return
	}
	j = l.expectJob(obj)
	j.version = versionOf(obj)
	l.readStatus(j, obj)
	l.markDeleted(j)
	if entry := l.names[j.jobName]; entry != nil {
		if entry.reservation != nil && entry.reservation.job == j {
			l.release(entry.reservation)
		} else {
			l.recount(entry)
		}
	}
}

// onDeleteKey serves a tombstone that has lost its object. It can only mean the
// Job that the informer last showed, never one that is just reserved.
func (l *Limiter[K]) onDeleteKey(key string) {
	name, err := cache.ParseObjectName(key)
	if err != nil {
		return
	}
	l.lock()
	defer l.unlock()
	if entry := l.names[name.AsNamespacedName()]; entry != nil && entry.job != nil {
		l.markDeleted(entry.job)
		l.recount(entry)
	}
}

// observe takes in a Job that exists.
func (l *Limiter[K]) observe(obj *batchv1.Job) {
	j := l.findJob(idOf(obj))
	if j != nil && j.presence == gone {
		return
	}
	entry := l.names[nameOf(obj)]
	arrives := j == nil || j.presence == unseen
	if arrives && entry != nil && entry.job != nil && creationOf(obj) != 0 && creationOf(obj) < entry.job.created {
		return // a late event for the Job's predecessor
	}
	if !l.counts(obj, j) {
		if entry != nil && entry.job != nil {
			l.stopCounting(entry, arrives)
		}
		return
	}
	if arrives {
		entry = l.entryFor(nameOf(obj))
		if j == nil {
			j = newJob[K](entry.name, obj)
		}
		j.created = creationOf(obj)
		if entry.job != nil {
			l.markDeleted(entry.job)
		}
		entry.job = j
		l.setPresence(j, present)
		if l.state != running && obj.CreationTimestamp.After(l.slots.lastAdmission) { // so that MinInterval spans a restart
			l.slots.lastAdmission, l.slots.lastAttempt = l.notAfterNow(obj.CreationTimestamp.Time), 0
		}
	}
	if node := pinOf(obj); node != j.node { // a suspended Job can be moved
		j.node = strings.Clone(node)
	}
	l.readStatus(j, obj)
	if arrives {
		l.claimReservation(entry)
		if len(entry.waiters) > 0 && j.attempt == nil {
			l.tie(j, l.newAttempt(entry.waiters[0].Request))
		}
	}
	l.recount(entry)
}

// counts reports whether obj is one of this limiter's Jobs. One that it admitted
// always is, whatever labels it turns out to have.
func (l *Limiter[K]) counts(obj *batchv1.Job, j *job[K]) bool {
	if l.scope.has(obj) || j != nil && j.attempt != nil {
		return true
	}
	entry := l.names[nameOf(obj)]
	return entry != nil && entry.reservation != nil
}

// stopCounting drops a Job that has left the selector, or been replaced by one outside it.
func (l *Limiter[K]) stopCounting(entry *nameEntry[K], replaced bool) {
	j := entry.job
	l.markDeleted(j)
	if !replaced {
		l.forgetJob(j) // it may come back
	}
	l.recount(entry)
}

// markDeleted records that j was deleted. The caller must then recount its name.
func (l *Limiter[K]) markDeleted(j *job[K]) {
	if entry := l.names[j.jobName]; entry != nil && entry.job == j {
		entry.job = nil
		for _, w := range entry.waiters {
			w.due = false
		}
	}
	l.setBudget(j, noBudget)
	l.setPresence(j, gone)
	if l.reviewStall(j); j.outcome == gaveWay {
		l.totals.GaveWay++
		if j.stall.lacks == lifecycle.ShortageClusterRoom {
			l.stalls.hurried++
		}
	}
	l.countDeletion(j)
}

func creationOf(obj *batchv1.Job) int64 {
	if obj.CreationTimestamp.IsZero() {
		return 0
	}
	return obj.CreationTimestamp.Unix()
}

// versionOf returns the resourceVersion as a number, or 0 if it is not one.
func versionOf(obj *batchv1.Job) uint64 {
	version, err := strconv.ParseUint(obj.ResourceVersion, 10, 64)
	if err != nil {
		return 0
	}
	return version
}
