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
	timing[K]
	node    string
	created int64  // its creationTimestamp in Unix seconds, or 0
	version uint64 // its resourceVersion when it was deleted, or 0

	presence presence
	phase    jobPhase
	report   reportState
	outcome  outcome
	budget   budget
	shortage shortage

	attempt *attempt[K] // nil until the Job's key is known
	// uncounted is the failure of a Job whose key is not yet known.
	uncounted *failure
	stall     *stall // nil unless it has stalled, and not started since

	since time.Time // when it began dying, or ended
}

// compareName breaks ties, so that Surplus names the same Jobs each time.
func (j *job[K]) compareName(other *job[K]) int {
	return cmp.Or(cmp.Compare(j.Name, other.Name), cmp.Compare(j.Namespace, other.Namespace))
}

func (j *job[K]) holdsSlot() bool { return j.phase <= dying }

func (j *job[K]) nodeAndGroup() nodeAndGroup {
	if j.attempt == nil {
		return nodeAndGroup{nodePool: j.node}
	}
	return nodeAndGroup{j.node, j.attempt.group}
}

// jobs indexes what is known of Jobs. Those that are present are found through their names.
type jobs[K comparable] struct {
	// absent has Jobs before their Add and after their Delete. Events, Created and
	// Report come by different paths, so they arrive in any order.
	absent map[jobID]*job[K]
	byKey  map[K][]*job[K] // those with an attempt, oldest first
}

func newJobs[K comparable]() jobs[K] { return jobs[K]{map[jobID]*job[K]{}, map[K][]*job[K]{}} }

func (l *Limiter[K]) setPresence(j *job[K], to presence) {
	j.presence = to
	if to == present {
		delete(l.jobs.absent, j.jobID)
	} else {
		l.jobs.absent[j.jobID] = j
	}
	l.stopTimer(j)
	l.schedule(j)
}

// forgetJob drops all record of an absent Job.
func (l *Limiter[K]) forgetJob(j *job[K]) {
	delete(l.jobs.absent, j.jobID)
	l.stopTimer(j)
	l.setAttempt(j, nil)
	if len(l.jobs.absent)+len(l.jobs.byKey) == 0 { // a map never shrinks, so drop those that a burst has grown
		l.jobs = newJobs[K]()
	}
}

func (l *Limiter[K]) setAttempt(j *job[K], a *attempt[K]) {
	byKey := l.jobs.byKey
	if old := j.attempt; old != nil {
		byKey[old.key] = without(byKey[old.key], j)
		if len(byKey[old.key]) == 0 {
			delete(byKey, old.key)
		}
	}
	j.attempt = a
	if a != nil {
		byKey[a.key] = append(byKey[a.key], j)
	}
}

// tie gives j to a, unless it has an attempt, and counts any outcome that it already has.
func (l *Limiter[K]) tie(j *job[K], a *attempt[K]) {
	if j.attempt != nil {
		return
	}
	l.setAttempt(j, a)
	switch f := j.uncounted; {
	case j.outcome == success:
		l.jobSucceeded(j)
	case f != nil:
		j.uncounted = nil
		l.countFailure(a, *f, l.now)
	case j.presence == gone:
		l.countDeletion(j)
	}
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
		l.setPresence(j, unseen)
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
	for i, c := range obj.Status.Conditions {
		phase := phaseAfter[c.Type]
		if c.Status != corev1.ConditionTrue || phase == active {
			continue
		}
		if c.Type == batchv1.JobComplete || c.Type == batchv1.JobSuccessCriteriaMet {
			l.markComplete(j)
		} else {
			l.failedByCondition(j, &obj.Status.Conditions[i])
		}
		l.advance(j, phase, c.LastTransitionTime.Time)
	}
	if obj.DeletionTimestamp != nil {
		j.presence = max(j.presence, deleting)
		l.advance(j, dying, obj.DeletionTimestamp.Time)
	}
}

var phaseAfter = map[batchv1.JobConditionType]jobPhase{
	batchv1.JobSuccessCriteriaMet: dying, batchv1.JobFailureTarget: dying, batchv1.JobComplete: ended, batchv1.JobFailed: ended,
}

// advance moves j on to a phase that began at the given time, unless it is already there or beyond.
func (l *Limiter[K]) advance(j *job[K], to jobPhase, at time.Time) {
	if to > j.phase {
		j.phase, j.since = to, l.notAfterNow(at)
		l.schedule(j)
	}
}

// notAfterNow reads a time from the cluster, which may be missing or ahead of this clock.
func (l *Limiter[K]) notAfterNow(t time.Time) time.Time {
	if t.IsZero() || t.After(l.now) {
		return l.now
	}
	return t
}

func (j *job[K]) Deadline(l *Limiter[K]) time.Time {
	switch absent := j.presence == unseen || j.presence == gone; {
	case absent && j.timer != nil:
		return j.timer.at
	case absent:
		return l.now.Add(retention(&l.cfg))
	case j.phase == dying:
		return j.since.Add(l.cfg.DyingTimeout.Duration)
	}
	return time.Time{}
}

// Expire takes the slot from a dying Job, or forgets an absent one that no reservation waits for.
func (j *job[K]) Expire(l *Limiter[K]) {
	switch entry := l.names[j.jobName]; {
	case entry != nil && entry.job == j:
		j.phase = dyingTooLong
		l.stopTimer(j)
		l.recount(entry)
	case l.reservationFor(j) != nil:
		l.setPresence(j, j.presence)
	default:
		l.forgetJob(j)
	}
}
