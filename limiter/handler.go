package limiter

import (
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/client-go/tools/cache"
)

// Handler returns the event handler to add to a Job informer, or to several if
// each watches its own namespace. It accepts resyncs and tombstones, and passes
// over objects that are not a *batchv1.Job.
func (l *Limiter[K]) Handler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { l.withJob(obj, l.onAdd) },
		// If a relist has changed the UID, observe finds another Job under the name.
		UpdateFunc: func(_, obj any) { l.withJob(obj, l.observe) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); !ok {
				l.withJob(obj, l.onDelete)
			} else if tombstone.Obj != nil {
				l.withJob(tombstone.Obj, l.onDelete)
			} else if name, err := cache.ParseObjectName(tombstone.Key); err == nil {
				l.onDeleteName(name.AsNamespacedName())
			}
		},
	}
}

// withJob calls do under the lock, if obj is a Job with a name.
func (l *Limiter[K]) withJob(obj any, do func(*batchv1.Job)) {
	if job, ok := obj.(*batchv1.Job); ok && job != nil && job.Name != "" {
		l.lock()
		defer l.unlock()
		do(job)
	}
}

func (l *Limiter[K]) onAdd(obj *batchv1.Job) {
	// A filtered informer deletes a Job that loses a label, and adds it again if
	// the label comes back. With no UID, every Add is believed.
	if j := l.jobs.absent[idOf(obj)]; j != nil && j.presence == gone && (j.uid == "" || j.version != 0 && versionOf(obj) > j.version) {
		l.forgetJob(j)
	}
	l.observe(obj)
}

func (l *Limiter[K]) onDelete(obj *batchv1.Job) {
	if j := l.findJob(idOf(obj)); j == nil && !l.counts(obj, nil) || j != nil && j.presence == gone {
		return
	}
	j := l.expectJob(obj)
	j.version = versionOf(obj)
	l.readStatus(j, obj)
	l.markDeleted(j)
	if r := l.reservationFor(j); r != nil {
		l.release(r)
	}
	l.jobChanged(j)
}

// onDeleteName serves a tombstone that has lost its object. It can only mean the
// Job that the informer last showed, never one that is just reserved.
func (l *Limiter[K]) onDeleteName(name jobName) {
	l.lock()
	defer l.unlock()
	if entry := l.names[name]; entry != nil && entry.job != nil {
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
	entry, created := l.names[nameOf(obj)], createdAt(obj)
	arrives := j == nil || j.presence == unseen
	if arrives && entry != nil && entry.job != nil && created > 0 && created < entry.job.created {
		return // a late event for the Job's predecessor
	}
	if !l.counts(obj, j) {
		if entry != nil && entry.job != nil { // it has left the selector, or been replaced by one outside it
			l.markDeleted(entry.job)
			if !arrives {
				l.forgetJob(j) // it may come back
			}
			l.recount(entry)
		}
		return
	}
	if arrives {
		entry = l.entryFor(nameOf(obj))
		if j == nil {
			j = newJob[K](entry.name, obj)
		}
		j.created = created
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
	entry := l.names[nameOf(obj)]
	return l.scope.has(obj) || j != nil && j.attempt != nil || entry != nil && entry.reservation != nil
}

// markDeleted records that j was deleted. The caller must then recount its name.
func (l *Limiter[K]) markDeleted(j *job[K]) {
	if entry := l.names[j.jobName]; entry != nil && entry.job == j {
		entry.job = nil
		l.leftQuota(jobQuotaPool, j.jobName)
		for _, w := range entry.waiters {
			w.due = false
		}
	}
	l.setBudget(j, noBudget)
	l.setPresence(j, gone)
	l.reviewStall(j)
	if j.outcome == gaveWay {
		l.totals.GaveWay++
	}
	l.countDeletion(j)
}

// createdAt returns the creationTimestamp in Unix seconds, or 0 if there is none.
func createdAt(obj *batchv1.Job) int64 { return max(obj.CreationTimestamp.Unix(), 0) }

// versionOf returns the resourceVersion as a number, or 0 if it is not one.
func versionOf(obj *batchv1.Job) uint64 {
	if version, err := strconv.ParseUint(obj.ResourceVersion, 10, 64); err == nil {
		return version
	}
	return 0
}
