package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// judgeActive is for an unfinished Job whose pods are known. A Job with several
// live pods is Stuck only once they all are, so it takes the verdict that ends last.
func (s *scan) judgeActive() verdict {
	var verdicts []verdict
	for _, a := range s.attempts {
		if v, alive := s.judgeAttempt(a); alive {
			verdicts = append(verdicts, v)
		}
	}
	if len(verdicts) == 0 {
		return s.judgeBetweenPods()
	}
	best := verdicts[0]
	for _, v := range verdicts[1:] {
		if !v.over() && (best.over() || outlasts(v, best)) {
			best = v
		}
	}
	return best
}

func outlasts(a, b verdict) bool {
	return !b.changes.IsZero() && (a.changes.IsZero() || a.changes.After(b.changes))
}

// judgeAttempt judges a pod that the Job controller will not replace. It reports
// false for one that has ended, or is about to.
func (s *scan) judgeAttempt(a attempt) (v verdict, alive bool) {
	if failedOrDeleted(a.pod) || allSucceeded(a.containers) || s.initFailure(a, false).found() {
		return verdict{}, false
	}
	if !a.failed() {
		return s.judgeProgress(a), true
	}
	failed := s.failedFor(s.failureOf(a))
	if !a.underway() {
		// The Job will not retry a pod that it takes for a success, or that a sidecar keeps alive.
		return failed, a.hiddenFailure().found() || anyRunning(a.pod.Status.ContainerStatuses)
	}
	if s.cfg.FailFast {
		return failed, true
	}
	v = s.judgeProgress(a)
	v.cause.detail += "; " + failed.cause.detail
	return v, true
}

func (s *scan) failureOf(a attempt) cause {
	return cmp.Or(s.causeOfAttempt(a), because(ReasonJobFailed, "pod %s failed, and its status does not say why", a.pod.Name))
}

func anyRunning(statuses []corev1.ContainerStatus) bool {
	return slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}

// judgeProgress judges a live pod with scan containers that have yet to end.
func (s *scan) judgeProgress(a attempt) verdict {
	v := s.progressOf(a)
	if a.pod.Status.Phase != corev1.PodRunning && ptr.Deref(s.Job.Status.Ready, 0) >= max(s.Job.Status.Active, 1) {
		// The Job has seen the pod ready, so the host's copy of it is stale.
		return verdict{phase: Running, cause: because(ReasonRunning, "the Job counts pod %s as ready", a.pod.Name)}
	}
	stalls := s.nodeStalls(a.pod)
	own := s.stallsOf(a)
	switch {
	case s.cfg.FailFast:
		stalls = append(stalls, own...)
	case v.phase == Running:
		if st, ok := soonest(own); ok {
			v.cause.detail += "; " + st.cause.detail
		}
	case len(own) > 0:
		stalls = append(stalls, lastToEnd(own))
	}
	if st, ok := soonest(stalls); ok {
		v = s.verdictOn(st, v.phase)
	}
	if v.phase == Pending && v.cause.reason == ReasonStarting {
		v.lookAgain = s.firstWarningDue(a)
	}
	return v
}

// firstWarningDue is when a host that reads events, but does not watch them,
// should look for the kubelet's first. It is zero if that is past or needless.
func (s *scan) firstWarningDue(a attempt) time.Time {
	due := after(s.readySince(a.pod), firstWarningDelay)
	readsEvents := a.events.last("Scheduled") != nil || s.lastCreatedPod() == a.pod.Name
	if !readsEvents || a.events.last("Pulling", "Pulled") != nil || s.reached(due) {
		return time.Time{}
	}
	return due
}

// progressOf says what runs in a pod.
func (s *scan) progressOf(a attempt) verdict {
	var running []string
	for _, c := range a.containers {
		if c.Outcome == ContainerRunning {
			running = append(running, c.Name)
		}
	}
	for _, status := range a.pod.Status.InitContainerStatuses {
		if status.State.Running != nil && !s.nativeSidecar(a.pod, status.Name) {
			running = append(running, "init container "+status.Name)
		}
	}
	if len(running) == 0 {
		return verdict{phase: Pending, cause: because(ReasonStarting, "pod %s is starting", a.pod.Name)}
	}
	return verdict{phase: Running, cause: because(ReasonRunning, "pod %s runs %s", a.pod.Name, strings.Join(running, ", "))}
}

// judgeBetweenPods is for an unfinished Job that has no live pod in sight.
func (s *scan) judgeBetweenPods() verdict {
	var last *attempt
	failures, ended := 0, time.Time{}
	for i, a := range s.attempts {
		ended = latest(ended, endOfPod(a.pod))
		if !allSucceeded(a.containers) {
			last = cmp.Or(last, &s.attempts[i])
			// A deleted pod may not count: suspending a Job deletes its pods.
			if a.pod.DeletionTimestamp == nil {
				failures++
			}
		}
	}
	if last != nil && failures > 0 && outOfRetries(s.Job, failures) {
		return verdict{phase: Failed, cause: s.failureOf(*last), ended: latest(s.lastEnd(), ended)}
	}
	if gone := s.nodeGone(); gone.found() && s.pinnedTo(s.nodeName) {
		return s.verdictOn(stall{cause: gone.withoutGrace()}, Pending)
	}
	if ptr.Deref(s.Job.Status.Ready, 0) > 0 && len(s.Pods) <= podsFailed(s.Job) {
		return verdict{phase: Running, cause: because(ReasonRunning, "the Job has a ready pod that was not observed")}
	}
	st := s.awaitPod(ended, max(podsFailed(s.Job), len(s.Pods)))
	if last != nil && st.cause.reason == ReasonAwaitingPod {
		previous := s.failureOf(*last)
		st.cause.detail += "; in the previous one, " + previous.detail
		if previous.lacks != "" && s.pinnedTo(s.nodeName) { // the next pod goes to the same full node
			st.cause = st.cause.owingTo(previous)
		}
	}
	return s.verdictOn(st, Pending)
}

// awaitPod times the wait for a Job's next pod, from the end of its last.
func (s *scan) awaitPod(ended time.Time, failures int) stall {
	since := latest(activeSince(s.Job), ended)
	created := s.jobEvents.last("SuccessfulCreate")
	if created != nil {
		since = latest(since, lastSeen(created))
	}
	backoff := podBackoff(failures)
	switch refused, changed := s.refusals().began(), lastJobChange(s.Job); {
	case !s.waitBeganUnseen():
		since = latest(since, changed)
		if s.Job.Status.StartTime == nil { // else the Job controller first asked for a pod then
			since = latest(since, refused)
		}
	case !refused.IsZero():
		since = latest(refused, changed)
	case changed.IsZero():
		since = time.Time{}
	default:
		since = latest(since, changed)
		if ignoresFailures(s.Job) { // the Job controller backs off after failures that it does not count
			backoff = maxPodBackoff
		}
	}
	since = after(since, backoff)
	refusal := s.podRefusal()
	if s.Job.Status.Active > 0 || created != nil && len(s.Pods) == 0 && !refusal.found() {
		// The host's cache may lack a healthy pod, so the wait is not cut short before the deadline.
		c := because(ReasonAwaitingPod, "the Job has had a pod that was not observed")
		return stall{cause: c, due: earliest(after(since, max(s.cfg.Grace.Start.Duration, s.cfg.Grace.CacheLag.Duration)), s.overdue())}
	}
	c := cmp.Or(refusal, because(ReasonAwaitingPod, "the Job is waiting for a pod"))
	return s.stalled(c, since, s.cfg.Grace.PodCreation.Duration)
}

// waitBeganUnseen reports whether the wait for a pod may have begun at a moment
// that no status records. Only a later refusal, or the Job's managedFields, can then date it.
func (s *scan) waitBeganUnseen() bool {
	job, last := s.Job, s.lastCreatedPod()
	lastGone := len(s.Pods) == 0 || last != "" && !slices.ContainsFunc(s.Pods, func(p *corev1.Pod) bool { return p.Name == last })
	switch {
	case podsFailed(job)+int(job.Status.Succeeded) > len(s.Pods):
		return true // a pod has ended and vanished
	case lastGone && (ptr.Deref(job.Status.Terminating, 0) > 0 || ignoresFailures(job) && job.Status.StartTime != nil):
		return true // a pod may have ended without being counted
	default:
		// Its spec was edited, perhaps to raise parallelism from 0. Suspending and
		// resuming account for two edits, and leave a timestamp.
		resumed := jobCondition(job, corev1.ConditionFalse, batchv1.JobSuspended) != nil
		return job.Generation > 1 && !resumed || job.Generation > 3
	}
}

// refusals are the Job's FailedCreate events since it last got a pod or was resumed.
func (s *scan) refusals() events {
	since := activeSince(s.Job)
	for _, pod := range s.Pods { // a host that watches only warnings has no SuccessfulCreate
		since = latest(since, pod.CreationTimestamp.Time)
	}
	if created := s.jobEvents.last("SuccessfulCreate"); created != nil {
		since = latest(since, after(lastSeen(created), time.Nanosecond))
	}
	return s.jobEvents.where(func(e *corev1.Event) bool {
		return e.Reason == "FailedCreate" && (lastSeen(e).IsZero() || !lastSeen(e).Before(since))
	})
}

func (s *scan) podRefusal() cause {
	e := s.refusals().last("FailedCreate")
	if e == nil {
		return cause{}
	}
	return causeOfFailedCreate(e)
}

// endOfPod is the last time that anything is known to have happened to a pod.
func endOfPod(pod *corev1.Pod) time.Time {
	end := latest(pod.CreationTimestamp.Time, timeOf(pod.Status.StartTime), timeOf(pod.DeletionTimestamp))
	for _, c := range pod.Status.Conditions {
		end = latest(end, c.LastTransitionTime.Time)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if exit := status.State.Terminated; exit != nil {
			end = latest(end, exit.FinishedAt.Time)
		}
	}
	return end
}
