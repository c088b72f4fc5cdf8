package lifecycle

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Observation is what a host knows of one Job. Only Job and Now are needed;
// each further field makes the answer sooner or more exact. A host that trims
// cached objects must keep their volumes, mounts, resources, probes and selectors.
type Observation struct {
	Job *batchv1.Job
	// Pods may hold any pods. Those of another Job UID are ignored.
	Pods []*corev1.Pod
	// PodsKnown says that if Pods has none of the Job's, it has none. Leave it
	// false until the pod cache has synced.
	PodsKnown bool
	// Node is the node that NodeOf names, if the host has it.
	Node *corev1.Node
	// NodeGone says that the host looked for that node, and there is none. If it
	// can, the host should also look for a node with that hostname label.
	//
	// For a Job that is pinned by that label, NodeGone counts at once if the pod was bound to
	// a node of that name, or the scheduler's refusal is one that a missing node would give.
	// It counts after Grace.NodeLeaving if the scheduler is silent, and otherwise not at all.
	NodeGone bool
	// Events may hold any events. Those about the Job and its pods are read.
	// Only they show an evicted scanner that exits with 0. A host that reads events
	// without watching them should look again within seconds while the reason is
	// AwaitingPod, since nothing else prompts it for a refused pod.
	Events []*corev1.Event
	// Collected says that the host has stored this Job's result. A pod that is
	// gone is then taken to have been read. It has to outlive a restart of
	// the host, so derive it from the stored result.
	Collected bool
	// CollectErr is the error of the host's last attempt to collect, if it failed.
	CollectErr error
	// CollectErrFinal says that no further attempt can do better, as when the
	// output was read and cannot be parsed. The result is then lost at once.
	CollectErrFinal bool
	// Now is the host's clock. While it is zero, no period ever ends. A clock that
	// is ahead of the cluster's shortens every period by as much. That is safe while
	// it and the lag of the host's caches stay under the shortest grace period; at two
	// minutes, a new Job is deleted as AwaitingPod. A clock that is behind only delays
	// a verdict, though from 10 seconds the Job's deadline may come first.
	Now time.Time
}

// Classify says what became of a scan Job and what to do with it. It keeps no
// state and changes no argument, so call it whenever the Job, its pods or its
// node change, when an event about them arrives, and when Status.RecheckAfter has passed.
func Classify(o Observation, cfg Config) Status {
	if o.Job == nil {
		return Status{Phase: Pending, Reason: ReasonNoJob, Message: "the observation has no Job", Action: Wait}
	}
	s := newScan(o, cfg)
	return s.statusFor(s.judge())
}

// scan is an observation, narrowed to the Job's own pods and events.
type scan struct {
	Observation
	cfg        Config
	complete   bool              // the Job's status says that it has succeeded
	names      []string          // of the scan containers
	digests    map[string]string // planned, by container name
	attempts   []attempt         // the current one first
	containers []container
	jobEvents  events
	nodeName   string
}

func newScan(o Observation, cfg Config) *scan {
	s := &scan{
		Observation: o,
		cfg:         cfg.WithDefaults(),
		complete:    jobComplete(o.Job),
		names:       scanNames(o.Job, cfg.Sidecars),
		digests:     expectedDigests(o.Job),
		jobEvents:   eventsOfJob(o.Events, o.Job),
	}
	s.Pods = PodsOf(o.Job, o.Pods)
	s.PodsKnown = o.PodsKnown && !managedElsewhere(o.Job) || len(s.Pods) > 0
	s.nodeName = NodeOf(o.Job, s.Pods)
	for _, pod := range s.Pods {
		s.attempts = append(s.attempts, s.attemptOf(pod))
	}
	s.containers = s.containersOf(s.attempts)
	return s
}

// verdict is the state of a scan as the cluster shows it, whether or not it was collected.
type verdict struct {
	phase Phase
	cause cause
	// ended is when a scan that is over ended.
	ended time.Time
	// changes is when time alone will give another verdict.
	changes time.Time
	// lookAgain is an earlier time by which an event may have come.
	lookAgain time.Time
	// unseen says that there may be a result which the observation does not show.
	unseen bool
	// lost says that there was a result, and it is gone.
	lost bool
}

func (v verdict) over() bool { return v.phase == Stuck || v.phase == Succeeded || v.phase == Failed }

// judge reads the scan containers before the Job's status, which is updated
// later and takes some failures for success.
func (s *scan) judge() verdict {
	if dropped := s.droppedImageVolume(); dropped.found() {
		for i := range s.containers {
			c := &s.containers[i]
			c.Outcome, c.Reason, c.lost = ContainerFailed, string(dropped.reason), false
		}
		return s.failedFor(dropped)
	}
	switch failure := jobFailure(s.Job); {
	case s.wholeResult(s.attempts):
		return s.succeeded()
	case s.complete:
		return s.judgeComplete()
	case failure != nil:
		return s.judgeFailed(failure)
	case ptr.Deref(s.Job.Spec.Suspend, false):
		return verdict{phase: Suspended, cause: because(ReasonSuspended, "the Job is suspended")}
	case ptr.Deref(s.Job.Spec.Parallelism, 1) == 0:
		return verdict{phase: Suspended, cause: because(ReasonSuspended, "the Job is paused: its parallelism is 0")}
	case jobCondition(s.Job, corev1.ConditionTrue, batchv1.JobSuspended) != nil:
		// The Job controller has yet to reset the start time, from which the grace periods count.
		return verdict{phase: Pending, cause: because(ReasonAwaitingPod, "the Job has just been resumed")}
	case !s.PodsKnown:
		return s.judgeWithoutPods()
	default:
		return s.withDeadline(s.judgeActive())
	}
}

func (s *scan) judgeWithoutPods() verdict {
	v := verdict{phase: Pending, cause: because(ReasonPodsUnknown, "the Job is unfinished, and its pods were not observed")}
	if managedElsewhere(s.Job) {
		v.cause.detail += ": it is managed by " + *s.Job.Spec.ManagedBy
	}
	if ptr.Deref(s.Job.Status.Ready, 0) > 0 {
		v.phase = Running
	} else if refusal := s.podRefusal(); refusal.found() && s.Job.Status.Active == 0 {
		v.cause = refusal
	}
	return v
}

// overdue is when the Job controller should long have enforced the deadline.
func (s *scan) overdue() time.Time {
	start := latest(timeOf(s.Job.Status.StartTime))
	if start.IsZero() && len(s.Pods) > 0 { // it had started by the time that it had a pod
		start = latest(s.Pods[0].CreationTimestamp.Time)
	}
	length, ok := deadlineOf(s.Job)
	if !ok || start.IsZero() {
		return time.Time{}
	}
	return latest(start, activeSince(s.Job)).Add(length).Add(s.cfg.Grace.CacheLag.Duration)
}

// withDeadline ends a Job that is overdue.
func (s *scan) withDeadline(v verdict) verdict {
	switch overdue := s.overdue(); {
	case v.over():
		return v
	case s.reached(overdue):
		c := because(ReasonDeadlineExceeded, "the Job is past its deadline of %ds, and %s", *s.Job.Spec.ActiveDeadlineSeconds, v.cause.detail)
		if v.cause.fault != "" && !v.cause.routine {
			c = c.owingTo(v.cause)
		}
		return verdict{phase: Failed, cause: c, ended: overdue}
	default:
		v.changes = earliest(v.changes, overdue)
		return v
	}
}
