package runner

import (
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/scanjob/scanjob/limiter"
)

// shares reports whether job counts against the limits, whoever it belongs to.
func (r *Runner) shares(job *batchv1.Job) bool {
	return r.cfg.Limiter.Selector != nil && r.selector.Matches(labels.Set(job.Labels))
}

func (r *Runner) mayCount(job *batchv1.Job) bool {
	return r.Owns(job) || r.shares(job) || r.mayAdopt(job)
}

// jobChanged keeps the entries and the limiter in step with the Job informer. It waits
// for no hook, so the count is never behind the cache.
func (l *loop) jobChanged(before, after *batchv1.Job) {
	l.locked(func() {
		// A relist can show a new Job under an old name, and a Job's labels can change hands.
		if before != nil && (after == nil || before.UID != after.UID || l.Owns(before) != l.Owns(after) || l.mayCount(before) != l.mayCount(after)) {
			l.jobDeleted(before)
			before = nil
		}
		if after == nil {
			return
		}
		name := nameOf(after)
		switch {
		case before == nil && l.Owns(after):
			l.track(after, identityOfJob(after), inherited)
		case before == nil && l.mayAdopt(after):
			l.askAdopt(after)
		case l.unanswered[name] != nil:
			l.unanswered[name] = after
		}
		if j := l.jobs[name]; j != nil {
			j.object = after
			l.queue.addUrgent(j.entry.id)
		}
		if l.counts(after) {
			l.limiter.Handler().OnAdd(after, false)
		}
	})
}

// counts reports whether the limiter is shown job.
func (l *loop) counts(job *batchv1.Job) bool {
	return l.jobs[nameOf(job)] != nil || l.unanswered[nameOf(job)] != nil || l.shares(job)
}

// track starts to follow object. It has the given origin, unless it is the Job that its key has just created.
func (l *loop) track(object *batchv1.Job, id identity, origin origin) {
	e, now := l.entryFor(id.key), time.Now()
	if _, found := l.forgotten.Get(id.key); found {
		e.forgotten = true
	}
	j := &job{identity: id, entry: e, name: nameOf(object), origin: origin, phase: running, forgotten: e.forgotten}
	switch i := slices.IndexFunc(e.jobs, func(other *job) bool { return other.object == nil }); {
	case i >= 0 && e.jobs[i].isShownBy(object, id):
		j = e.jobs[i]
		j.nextCall = time.Time{}
	default:
		if i >= 0 && !e.jobs[i].busy { // the Job that the key awaits may have lost its name to this one
			e.jobs[i].nextCall = now
		}
		j.replaceAt = now.Add(e.replacementDelay())
		e.hadUnfinishedJob = e.hadUnfinishedJob || !l.synced && object.Status.CompletionTime == nil && object.Status.Failed == 0
		l.limiter.Adopt(limiter.Request[string]{Key: e.id, Job: object, Revision: id.revision, Group: id.group})
		newer := slices.IndexFunc(e.jobs, func(other *job) bool {
			return other.object == nil || object.CreationTimestamp.Before(&other.object.CreationTimestamp)
		})
		if newer < 0 {
			newer = len(e.jobs)
		}
		e.jobs = slices.Insert(e.jobs, newer, j)
	}
	j.object, j.seenAt, l.jobs[j.name] = object, now, j
	l.queue.addUrgent(e.id)
}

// isShownBy reports whether object is what j's create made. Another runner may have made one of the same name.
func (j *job) isShownBy(object *batchv1.Job, id identity) bool {
	awaits := object.Annotations[annotationAwaitsSecrets]
	ownSecrets := len(j.secrets) == 0 && awaits == "" || len(j.secrets) > 0 && strings.HasPrefix(awaits, j.secrets[0].Name)
	return j.name == nameOf(object) && j.identity == id && ownSecrets && !j.createdAt.IsZero()
}

// replacementDelay is how long another runner's Job of no use to e is left alone. The first
// is from before a restart. If there are more, that runner is alive and replaces ours in turn.
func (e *entry) replacementDelay() time.Duration {
	if e.setbacks == nil || e.setbacks.replaced == 0 {
		return 0
	}
	return min(5*time.Second<<min(e.setbacks.replaced, 6), 5*time.Minute)
}

func (l *loop) jobDeleted(object *batchv1.Job) {
	name := nameOf(object)
	if l.counts(object) {
		l.limiter.Handler().OnDelete(object)
	}
	delete(l.unanswered, name)
	j := l.jobs[name]
	if j == nil {
		return
	}
	delete(l.jobs, name)
	j.object, j.gone, j.live = asDeleted(object), true, nil
	if j.podPlacement >= podOnNode {
		l.noteRoom(j)
	}
	l.queue.addUrgent(j.entry.id)
}
