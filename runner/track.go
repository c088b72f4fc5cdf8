package runner

import (
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
)

// shares reports whether job counts against the limits, whoever it belongs to.
func (r *Runner) shares(job *batchv1.Job) bool {
	return r.cfg.Limiter.Selector != nil && r.selector.Matches(labels.Set(job.Labels))
}

func (r *Runner) mayAdopt(job *batchv1.Job) bool {
	_, hasRunner := job.Labels[LabelRunner]
	return r.hooks.Adopt != nil && !hasRunner && r.selector.Matches(labels.Set(job.Labels))
}

func (r *Runner) mayCount(job *batchv1.Job) bool {
	return r.Owns(job) || r.shares(job) || r.mayAdopt(job)
}

// jobChanged keeps the entries and the limiter in step with the Job informer.
func (l *loop) jobChanged(before, after *batchv1.Job) {
	// A relist can show a new Job under an old name, and a Job's labels can change hands.
	if before != nil && after != nil && (before.UID != after.UID || l.Owns(before) != l.Owns(after) || l.mayCount(before) != l.mayCount(after)) {
		l.jobChanged(before, nil)
		before = nil
	}
	if after == nil {
		l.locked(func() { l.jobDeleted(before) })
		return
	}
	var id identity
	if before == nil {
		id = l.identify(after)
	}
	l.locked(func() {
		j := l.jobs[nameOf(after)]
		if j != nil || id.key != "" || l.shares(after) {
			l.limiter.Handler().OnAdd(after, false)
		}
		if j == nil && id.key != "" {
			j = l.track(after, id)
		}
		if j != nil {
			j.object = after
			l.queue.addUrgent(j.entry.id)
		}
	})
}

// identify returns the key, revision and group of a Job. The key is empty if it is not the runner's to touch.
func (l *loop) identify(object *batchv1.Job) identity {
	if l.Owns(object) {
		return identityOfJob(object)
	}
	if !l.mayAdopt(object) {
		return identity{}
	}
	var id identity
	err := callHook(l.ctx, "Adopt", adoptTimeout, func(context.Context) error {
		if key, revision, ok := l.hooks.Adopt(object.DeepCopy()); ok {
			id = identity{key: encode(key), revision: encode(revision)}
		}
		return nil
	})
	if err != nil {
		klog.FromContext(l.ctx).Error(err, "Leaving a Job alone", "job", klog.KObj(object))
		return identity{}
	}
	return id
}

func (l *loop) track(object *batchv1.Job, id identity) *job {
	e := l.entryFor(id.key)
	j := &job{identity: id, entry: e, object: object, seenAt: time.Now(), adopted: !l.Owns(object)}
	if x := e.expected; x != nil && x.place.name == nameOf(object) {
		j.scan, j.forgotten, e.expected = x.scan, x.forgotten, nil
	} else {
		j.inherited, j.forgotten = true, e.forgotten
		if !e.creating {
			// Asking for its name tells the limiter whose Job it is.
			l.ask(e, id, place{name: nameOf(object)})
			l.stopAsking(e)
		}
	}
	l.jobs[nameOf(object)] = j
	e.jobs = append(e.jobs, j)
	slices.SortStableFunc(e.jobs, func(a, b *job) int { return a.object.CreationTimestamp.Compare(b.object.CreationTimestamp.Time) })
	return j
}

func (l *loop) jobDeleted(object *batchv1.Job) {
	j := l.jobs[nameOf(object)]
	if j != nil || l.shares(object) {
		l.limiter.Handler().OnDelete(object)
	}
	if j == nil {
		return
	}
	delete(l.jobs, nameOf(object))
	if j.gone = true; !j.collecting {
		l.untrack(j)
	}
	l.queue.addUrgent(j.entry.id)
}

func (l *loop) untrack(j *job) {
	j.entry.jobs = slices.DeleteFunc(j.entry.jobs, func(other *job) bool { return other == j })
}
