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

// jobID tells a Job from others that have had its name. The UID is empty for
// the Jobs of a fake client.
type jobID struct {
	jobName
	uid types.UID
}

func nameOf(obj *batchv1.Job) jobName { return jobName{Namespace: obj.Namespace, Name: obj.Name} }

func idOf(obj *batchv1.Job) jobID { return jobID{nameOf(obj), obj.UID} }

// pinOf returns the node that a Job counts against, or "".
func pinOf(obj *batchv1.Job) string { return nodeName(lifecycle.NodeOf(obj, nil)) }

// nodeName truncates s to the longest valid node name, so that no large string is kept.
func nodeName(s string) string { return s[:min(len(s), validation.DNS1123SubdomainMaxLength)] }

// presence is what the handler has shown of a Job.
type presence uint8

const (
	unseen   presence = iota // known only from Created or Report
	present                  // added
	deleting                 // it has a deletionTimestamp
	gone                     // deleted
)

// jobPhase says whether a Job needs a slot. The first two do.
type jobPhase uint8

const (
	active       jobPhase = iota // pending, running or suspended
	dying                        // being deleted, or its outcome is fixed and only its pods remain
	dyingTooLong                 // for more than DyingTimeout
	ended                        // Complete or Failed, or reported Succeeded or Failed
)

// A job is what the limiter keeps of one Job. Its presence, phase and outcome
// only move forward, so that a late or repeated event cannot undo a newer one.
type job[K comparable] struct {
	jobID
	node    string
	created int64  // its creationTimestamp in Unix seconds, or 0
	version uint64 // its resourceVersion when it was deleted, or 0

	presence presence
	phase    jobPhase
	report   reportState
	outcome  outcome
	budget   budget

	attempt *attempt[K] // nil until the Job's key is known
	// uncounted is the failure of a Job whose key is not yet known.
	uncounted *failure
	stall     *stall // nil unless it has stalled, and not started since

	// since is when it began dying, or ended. It orders the heap of dying Jobs and
	// those of kept Jobs, and a Job is in one of them at most.
	since  time.Time
	index  int
	absent *link[*job[K]] // set while it is unseen or gone
}

// before breaks ties by name, so that Surplus names the same Jobs each time.
func (j *job[K]) before(other *job[K]) bool {
	if order := j.since.Compare(other.since); order != 0 {
		return order < 0
	}
	return compareNames(j.jobName, other.jobName) < 0
}

func compareNames(a, b jobName) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
}

func (j *job[K]) heapIndex() *int { return &j.index }

func (j *job[K]) holdsSlot() bool { return j.phase <= dying }

func (j *job[K]) poolNames() poolNames {
	if j.attempt == nil {
		return poolNames{nodePool: j.node}
	}
	return poolNames{j.node, j.attempt.group}
}

// jobs indexes what is known of Jobs, apart from those that are present, which
// are found through their names.
type jobs[K comparable] struct {
	// absent has Jobs before their Add and after their Delete. Events, Created and
	// Report come by different paths, so they arrive in any order.
	absent      map[jobID]*job[K]
	absentSince expiryList[*job[K]]
	dying       minHeap[*job[K]]
	byKey       multiMap[K, *job[K]] // those with an attempt
}

func (t *jobs[K]) markAbsent(j *job[K], as presence, now time.Time) {
	j.presence = as
	if j.absent == nil {
		j.absent = new(link[*job[K]])
	}
	t.absent[j.jobID] = j
	t.absentSince.touch(j.absent, j, now)
}

// forget drops all record of an absent Job.
func (t *jobs[K]) forget(j *job[K]) {
	t.unmarkAbsent(j)
	t.setAttempt(j, nil)
}

func (t *jobs[K]) setAttempt(j *job[K], a *attempt[K]) {
	if j.attempt != nil {
		t.byKey.remove(j.attempt.key, j)
	}
	if j.attempt = a; a != nil {
		t.byKey.add(a.key, j)
	}
}

func (t *jobs[K]) unmarkAbsent(j *job[K]) {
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

// retention is how long an absent Job, or an admission with no answer, is remembered.
func retention(cfg *Config) time.Duration {
	return max(10*time.Minute, cfg.ReservationTimeout.Duration)
}

// findJob returns what is known of a Job, or nil.
func (l *Limiter[K]) findJob(id jobID) *job[K] {
	if entry := l.names[id.jobName]; entry != nil && entry.job != nil && entry.job.uid == id.uid {
		return entry.job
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

// readStatus applies the Job's conditions and deletionTimestamp.
func (l *Limiter[K]) readStatus(j *job[K], obj *batchv1.Job) {
	for i := range obj.Status.Conditions {
		c := &obj.Status.Conditions[i]
		if c.Status != corev1.ConditionTrue {
			continue
		}
		switch c.Type {
		case batchv1.JobComplete:
			l.markComplete(j)
			l.markFinished(j, c.LastTransitionTime.Time)
		case batchv1.JobFailed:
			l.failedByCondition(j, c)
			l.markFinished(j, c.LastTransitionTime.Time)
		case batchv1.JobSuccessCriteriaMet:
			l.markComplete(j)
			l.markDying(j, c.LastTransitionTime.Time)
		case batchv1.JobFailureTarget:
			l.failedByCondition(j, c)
			l.markDying(j, c.LastTransitionTime.Time)
		default:
		}
	}
	if obj.DeletionTimestamp != nil {
		j.presence = max(j.presence, deleting)
		l.markDying(j, obj.DeletionTimestamp.Time)
	}
}

func (l *Limiter[K]) markFinished(j *job[K], at time.Time) {
	if j.phase != ended {
		l.jobs.dying.drop(j)
		j.phase, j.since = ended, l.notAfterNow(at)
	}
}

func (l *Limiter[K]) markDying(j *job[K], at time.Time) {
	if j.phase != active {
		return
	}
	j.phase, j.since = dyingTooLong, l.notAfterNow(at)
	if l.now.Sub(j.since) < l.cfg.DyingTimeout.Duration {
		j.phase = dying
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
		j.phase = dyingTooLong
		l.jobChanged(j)
	}
	for l.jobs.absentSince.deadline(retention(&l.cfg)).reached(l.now) {
		j := l.jobs.absentSince.first.item
		if entry := l.names[j.jobName]; entry != nil && entry.reservation != nil && entry.reservation.job == j {
			l.jobs.markAbsent(j, j.presence, l.now)
			continue
		}
		l.jobs.forget(j)
		if len(l.jobs.absent)+len(l.jobs.byKey) == 0 { // a map never shrinks, so drop those that a burst has grown
			l.jobs.absent, l.jobs.byKey = map[jobID]*job[K]{}, multiMap[K, *job[K]]{}
		}
	}
}
