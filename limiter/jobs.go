package limiter

import (
	"cmp"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/scanjob/scanjob/lifecycle"
)

type jobName = types.NamespacedName

// jobID tells a Job from others that have borne its name. The UID is empty for
// the Jobs of a fake client.
type jobID struct {
	jobName
	uid types.UID
}

func nameOf(obj *batchv1.Job) jobName { return jobName{Namespace: obj.Namespace, Name: obj.Name} }

func idOf(obj *batchv1.Job) jobID { return jobID{nameOf(obj), obj.UID} }

// pinOf returns the node that a Job counts against, or "".
func pinOf(obj *batchv1.Job) string { return nodeName(lifecycle.NodeOf(obj, nil)) }

// nodeName cuts what is too long to be one, so that no large string is kept.
func nodeName(s string) string { return s[:min(len(s), validation.DNS1123SubdomainMaxLength)] }

// presence is what the handler has shown of a Job.
type presence uint8

const (
	unseen  presence = iota // known only from Created or Report
	present                 // added
	gone                    // deleted
)

// A job is the little that is kept of one Job. Its facts only ever move
// forward, so that a late or repeated event cannot undo a newer one.
type job[K comparable] struct {
	jobID
	node     string
	presence presence
	born     int64  // its creationTimestamp in Unix seconds, or 0
	version  uint64 // its resourceVersion when it was deleted, or 0

	over     bool // finished, or reported so
	complete bool // its conditions say that it succeeded
	dying    bool
	deleting bool
	overdue  bool // dying for too long

	outcome
	attempt *attempt[K] // nil until it is known whose Job it is

	shelf shelf
	// since orders the one ranking that the job may be in: the dying, which are
	// not over, or the kept, which are.
	since  time.Time
	index  int
	absent *link[*job[K]] // set unless it is present
}

// outranks breaks ties by name, so that Surplus names the same Jobs each time.
func (j *job[K]) outranks(other *job[K]) bool {
	if order := j.since.Compare(other.since); order != 0 {
		return order < 0
	}
	return cmp.Or(cmp.Compare(j.Name, other.Name), cmp.Compare(j.Namespace, other.Namespace)) < 0
}

func (j *job[K]) position() *int { return &j.index }

func (j *job[K]) holdsSlot() bool { return !j.over && !j.overdue }

// jobs indexes what is known of Jobs, apart from those that are present, which
// are found through their names' seats.
type jobs[K comparable] struct {
	// absent has Jobs before their Add and after their Delete. Events, Created and
	// Report come by different paths, so they arrive in any order.
	absent      map[jobID]*job[K]
	absentSince timeline[*job[K]]
	dying       ranking[*job[K]]
}

func (t *jobs[K]) markAbsent(j *job[K], as presence, now time.Time) {
	j.presence = as
	if j.absent == nil {
		j.absent = new(link[*job[K]])
	}
	t.absent[j.jobID] = j
	t.absentSince.stamp(j.absent, j, now)
}

func (t *jobs[K]) forgetAbsent(j *job[K]) {
	if j.absent != nil {
		j.absent.unlink()
		j.absent = nil
		delete(t.absent, j.jobID)
	}
}

func (t *jobs[K]) dyingDeadline(cfg *Config) deadline {
	if len(t.dying) == 0 {
		return deadline{}
	}
	return deadline{at: t.dying[0].since.Add(cfg.DyingTimeout.Duration), set: true}
}

// memory is how long an absent Job, or an admission with no answer, is remembered.
func memory(cfg *Config) time.Duration {
	return max(10*time.Minute, cfg.ReservationTimeout.Duration)
}

// findJob returns what is known of a Job, or nil.
func (l *Limiter[K]) findJob(id jobID) *job[K] {
	if s := l.seats[id.jobName]; s != nil && s.job != nil && s.job.uid == id.uid {
		return s.job
	}
	return l.jobs.absent[id]
}

// newJob copies each string, since it may be a slice of a larger one.
func newJob[K comparable](name jobName, obj *batchv1.Job) *job[K] {
	return &job[K]{jobID: jobID{name, types.UID(strings.Clone(string(obj.UID)))}, node: strings.Clone(pinOf(obj))}
}

// expectJob returns what is known of obj, starting a record if the handler has not shown it yet.
func (l *Limiter[K]) expectJob(obj *batchv1.Job) *job[K] {
	j := l.findJob(idOf(obj))
	if j == nil {
		j = newJob[K](cloneName(nameOf(obj)), obj)
		l.jobs.markAbsent(j, unseen, l.now)
	}
	return j
}

// cloneName copies both parts in one allocation.
func cloneName(name jobName) jobName {
	both := name.Namespace + "/" + name.Name
	return jobName{Namespace: both[:len(name.Namespace)], Name: both[len(name.Namespace)+1:]}
}

// readStatus takes in what the Job object says of its own ending.
func (l *Limiter[K]) readStatus(j *job[K], obj *batchv1.Job) {
	for i := range obj.Status.Conditions {
		c := &obj.Status.Conditions[i]
		if c.Status != corev1.ConditionTrue {
			continue
		}
		switch c.Type {
		case batchv1.JobComplete:
			j.complete = true
			l.markOver(j, c.LastTransitionTime.Time)
		case batchv1.JobFailed:
			l.failedByCondition(j, c)
			l.markOver(j, c.LastTransitionTime.Time)
		case batchv1.JobSuccessCriteriaMet:
			j.complete = true
			l.markDying(j, c.LastTransitionTime.Time)
		case batchv1.JobFailureTarget:
			l.failedByCondition(j, c)
			l.markDying(j, c.LastTransitionTime.Time)
		default:
		}
	}
	if obj.DeletionTimestamp != nil {
		j.deleting = true
		l.markDying(j, obj.DeletionTimestamp.Time)
	}
}

func (l *Limiter[K]) markOver(j *job[K], at time.Time) {
	if !j.over {
		l.jobs.dying.drop(j)
		j.over, j.since = true, l.notAfterNow(at)
	}
}

func (l *Limiter[K]) markDying(j *job[K], at time.Time) {
	if j.dying || !j.holdsSlot() {
		return
	}
	j.dying, j.since = true, l.notAfterNow(at)
	if j.overdue = l.now.Sub(j.since) >= l.cfg.DyingTimeout.Duration; !j.overdue {
		l.jobs.dying.put(j)
	}
}

// notAfterNow reads a time from the cluster, which may be missing or ahead of this clock.
func (l *Limiter[K]) notAfterNow(t time.Time) time.Time {
	if t.IsZero() || t.After(l.now) {
		return l.now
	}
	return t
}

func (l *Limiter[K]) expireJobs() {
	for l.jobs.dyingDeadline(&l.cfg).reached(l.now) {
		j := l.jobs.dying[0]
		l.jobs.dying.drop(j)
		j.overdue = true
		l.jobChanged(j)
	}
	for l.jobs.absentSince.deadline(memory(&l.cfg)).reached(l.now) {
		l.jobs.forgetAbsent(l.jobs.absentSince.first.item)
	}
}
