package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// persistentWarning is how long a pod's warnings must have gone on to be taken
// for a lasting failure. Healthy pods get a FailedMount or two as they start.
const persistentWarning = 30 * time.Second

// schedulerDelay is how long the scheduler may take to answer before that is a fault.
const schedulerDelay = 5 * time.Second

// eventLead is how much earlier than the status the kubelet may report an error as an event.
const eventLead = 10 * time.Second

// firstWarningDelay is ample time for the kubelet to report a missing volume.
const firstWarningDelay = 3 * time.Second

// stall is something that keeps a scan from going on.
type stall struct {
	cause cause
	due   time.Time // when its grace ends
}

// stalled starts a grace period, never before the Job was last resumed.
func (s *scan) stalled(c cause, since time.Time, grace time.Duration) stall {
	if !since.IsZero() {
		since = latest(since, activeSince(s.Job))
	}
	if c.hopeless {
		return stall{cause: c}
	}
	return stall{cause: c, due: earliest(after(since, grace), lastChanceToReport(s.Job))}
}

func (s *scan) verdictOn(st stall, meanwhile Phase) verdict {
	if st.cause.hopeless || s.reached(st.due) {
		return verdict{phase: Stuck, cause: st.cause, ended: latest(s.lastEnd(), st.due)}
	}
	return verdict{phase: meanwhile, cause: st.cause, changes: st.due}
}

// byDue orders stalls by how soon they make a Job Stuck.
func byDue(a, b stall) int {
	rank := func(st stall) int {
		switch {
		case st.cause.hopeless:
			return 0
		case st.due.IsZero():
			return 2
		default:
			return 1
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.due.Compare(b.due))
}

func soonest(stalls []stall) (stall, bool) {
	if len(stalls) == 0 {
		return stall{}, false
	}
	return slices.MinFunc(stalls, byDue), true
}

// lastToEnd merges the stalls of a pod's containers. It is due when the last grace
// period ends, and has the cause of the error whose grace period ends first.
func lastToEnd(stalls []stall) stall {
	st := slices.MaxFunc(stalls, byDue)
	withErrors := slices.DeleteFunc(slices.Clone(stalls), func(st stall) bool { return st.cause.routine })
	if first, ok := soonest(withErrors); ok {
		first.cause.hopeless = st.cause.hopeless
		st.cause = first.cause
	}
	return st
}

// stallsOf lists what holds up a pod: one stall for the whole of it, or one for
// each scan container that waits.
func (s *scan) stallsOf(a attempt) []stall {
	pod := a.pod
	if pod.Spec.NodeName == "" && pod.Status.Phase != corev1.PodRunning && len(pod.Status.ContainerStatuses) == 0 {
		return []stall{s.schedulingStall(a)}
	}
	if !a.started() {
		for _, status := range pod.Status.InitContainerStatuses {
			if st, ok := s.containerStall(a, status); ok {
				st.cause.detail = "init " + st.cause.detail
				return []stall{s.namingWindows(pod, st)}
			}
		}
		if s.progressOf(a).phase == Running {
			return nil
		}
	}
	var stalls []stall
	for _, c := range a.containers {
		if c.Outcome != ContainerWaiting {
			continue
		}
		st, ok := s.containerStall(a, c.status)
		if !ok {
			st = s.startStall(a, c.status)
		}
		stalls = append(stalls, s.namingWindows(pod, st))
	}
	return stalls
}

// started reports whether the pod has got past its init containers.
func (a attempt) started() bool {
	return slices.ContainsFunc(a.containers, func(c container) bool {
		return c.Outcome == ContainerRunning || c.status.State.Terminated != nil || c.status.RestartCount > 0
	})
}

func (s *scan) schedulingStall(a attempt) stall {
	pod := a.pod
	since := latest(pod.CreationTimestamp.Time, activeSince(s.Job))
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		var names []string
		for _, gate := range gates {
			names = append(names, gate.Name)
		}
		c := because(ReasonSchedulingGated, "pod %s is held by scheduling gate %s", pod.Name, strings.Join(names, ", "))
		return s.stalled(c, since, s.cfg.Grace.SchedulingGate.Duration)
	}
	words := "no scheduler has placed pod " + pod.Name + " yet"
	refusals := a.events.where(func(e *corev1.Event) bool { return e.Reason == "FailedScheduling" })
	// Lifting a gate edits the pod's spec, which raises its generation from Kubernetes 1.34.
	wasGated := len(s.Job.Spec.Template.Spec.SchedulingGates) > 0 || pod.Generation > 1
	refused := false
	if c := podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse); c != nil {
		words = quote("pod "+pod.Name+" has no node", c.Reason, c.Message)
		since = latest(since, c.LastTransitionTime.Time)
		refused = c.Reason != corev1.PodReasonSchedulingGated
		setAtCreation := c.LastTransitionTime.Sub(pod.CreationTimestamp.Time) <= schedulerDelay
		wasGated = wasGated && setAtCreation || !refused
	} else if e := refusals.last("FailedScheduling"); e != nil {
		words = quote(e.Reason, e.Message)
	}
	// A gated pod's condition is False from its creation, so it does not date the
	// scheduler's first refusal. If nothing else does, allow for the longest gate.
	longestGate := after(since, s.cfg.Grace.SchedulingGate.Duration)
	switch began, written := refusals.began(), lastWrite(pod, "status"); {
	case !began.IsZero():
		since = latest(since, began)
	case refused && !written.IsZero(): // the limit is for a message that keeps changing
		since = latest(since, earliest(written, longestGate))
	case wasGated:
		since = longestGate
	}
	c := s.causeOfUnschedulable(words)
	if !refused {
		c.lacks = "" // the event comes before the pod's status, which may yet name a nominated node
	}
	// Every pod waits a moment for the scheduler's answer. One of another name may not be installed.
	c.routine = !refused && len(refusals) == 0 && !s.reached(after(since, schedulerDelay)) &&
		cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName
	if node := pod.Status.NominatedNodeName; node != "" {
		c = because(ReasonUnschedulable, "the scheduler is making room on node %s: %s", node, words).blame(c.fault)
		c.routine = true
	}
	return s.stalled(c, since, s.cfg.Grace.Scheduling.Duration)
}

// containerStall reads an error from the status of a container that is not running.
func (s *scan) containerStall(a attempt, status corev1.ContainerStatus) (stall, bool) {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	if status.State.Running != nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing" {
		return stall{}, false
	}
	crash := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	since := s.readySince(a.pod)
	if crash != nil {
		since = latest(since, crash.FinishedAt.Time)
	}
	if st, ok := s.waitingStall(a, status.Name, waiting, since); ok {
		return st, true
	}
	if !backingOff(status) && (crash == nil || crash.ExitCode == 0) {
		return stall{}, false
	}
	c := because(ReasonCrashLoop, "%s", quote("container "+status.Name, waiting.Reason, waiting.Message))
	if !slices.Contains(s.names, status.Name) {
		c = c.blame(FaultConfig)
	}
	if crash != nil {
		exit := s.causeOfExit(a, status, crash)
		c.detail = quote(exit.detail, waiting.Reason, waiting.Message)
		if exit.reason != ReasonScanFailed {
			c = c.blame(exit.fault).hinting(exit.hint)
		}
	}
	return s.stalled(c, since, s.cfg.Grace.CrashLoop.Duration), true
}

// waitingStall is for an error in pulling or creating a container that the kubelet
// could first try at since. A waiting state has no timestamp, so its events date the error.
func (s *scan) waitingStall(a attempt, name string, waiting *corev1.ContainerStateWaiting, since time.Time) (stall, bool) {
	list, message := a.events.about(name), waiting.Message
	if e := list.where(isPullFailure).last("Failed"); e != nil && waiting.Reason == "ImagePullBackOff" && !strings.Contains(message, "ErrImagePull") {
		message = quote(message, e.Message) // older kubelets leave out the registry's answer
	}
	c := s.causeOfWaiting(name, waiting.Reason, message)
	if !c.found() {
		return stall{}, false
	}
	list = list.where(func(e *corev1.Event) bool { return lastSeen(e).IsZero() || !lastSeen(e).Before(since.Add(-eventLead)) })
	inPull := isImageError(waiting.Reason)
	grace, began := s.cfg.Grace.ContainerConfig.Duration, list.firstCreateError()
	if inPull {
		grace, began = s.cfg.Grace.ImagePull.Duration, list.firstPullError()
	}
	if c.reason == ReasonRuntimeError && c.fault == FaultNode {
		grace = s.cfg.Grace.Sandbox.Duration
	}
	if !began.IsZero() {
		return s.stalled(c, latest(since, began), grace), true
	}
	since = latest(since, list.lastVolumeOrSandboxEvent())
	switch written, policy := lastWrite(a.pod, "status"), s.specOf(a.pod, name).ImagePullPolicy; {
	case !inPull && !written.IsZero():
		// The limit is for a message that keeps changing, as that of a failing pull always does.
		since = latest(since, earliest(written, after(since, s.cfg.Grace.Start.Duration)))
	case list.last("Pulling") != nil: // the pull has only just ended, or the event that says so was dropped
		grace = max(grace, s.cfg.Grace.Start.Duration)
	case !inPull && (policy == corev1.PullAlways || policy == corev1.PullIfNotPresent): // a pull may have come first
		grace = max(grace, s.cfg.Grace.ImagePull.Duration)
	}
	return s.stalled(c, since, grace), true
}

// startStall is for a container whose status shows no known error. Trouble with
// volumes and the sandbox shows only in events.
func (s *scan) startStall(a attempt, status corev1.ContainerStatus) stall {
	pod, list := a.pod, a.events
	since := s.readySince(pod)
	for _, e := range list {
		if e.Reason == "Pulled" || e.Reason == "Started" { // images are pulled one at a time
			since = latest(since, firstSeen(e))
		}
	}
	if exit := status.LastTerminationState.Terminated; exit != nil {
		since = latest(since, exit.FinishedAt.Time)
	}
	if e, c := s.unresolvedWarning(list); e != nil && (isVolumeWarning(e) || isSandboxWarning(e)) && !sandboxReadyAfter(pod, e) {
		grace, alike := s.cfg.Grace.Volume.Duration, isVolumeWarning
		if isSandboxWarning(e) {
			grace, alike = s.cfg.Grace.Sandbox.Duration, isSandboxWarning
		}
		if began := latest(since, list.where(alike).began()); lastSeen(e).Sub(began) >= min(persistentWarning, grace/2) {
			return s.stalled(c, began, grace)
		}
		return s.stalled(c, since, s.cfg.Grace.Start.Duration)
	}
	c := because(ReasonStarting, "pod %s has not started on node %s", pod.Name, pod.Spec.NodeName)
	if waiting := status.State.Waiting; waiting != nil {
		c.detail = quote(c.detail, waiting.Reason, waiting.Message)
	}
	if e := list.last("Pulling", "Pulled"); e != nil && e.Reason == "Pulling" {
		c.detail = quote(c.detail, e.Message)
	}
	return s.stalled(c, since, s.cfg.Grace.Start.Duration)
}

// sandboxReadyAfter reports whether the pod got its volumes and its sandbox after a warning.
func sandboxReadyAfter(pod *corev1.Pod, e *corev1.Event) bool {
	ready := podCondition(pod, corev1.PodReadyToStartContainers, corev1.ConditionTrue)
	return ready != nil && !ready.LastTransitionTime.Time.Before(lastSeen(e))
}

// readySince is when the kubelet could first try the pod's next container: the pod
// was bound and had its sandbox, and the earlier init containers were done.
func (s *scan) readySince(pod *corev1.Pod) time.Time {
	since := latest(activeSince(s.Job), pod.CreationTimestamp.Time, timeOf(pod.Status.StartTime))
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodReadyToStartContainers, corev1.PodInitialized} {
		if c := podCondition(pod, kind, corev1.ConditionTrue); c != nil {
			since = latest(since, c.LastTransitionTime.Time)
		}
	}
	for _, status := range pod.Status.InitContainerStatuses {
		switch state := status.State; {
		case state.Terminated != nil && state.Terminated.ExitCode == 0:
			since = latest(since, state.Terminated.FinishedAt.Time)
		case state.Running != nil && status.RestartCount == 0:
			since = latest(since, state.Running.StartedAt.Time)
		}
	}
	return since
}
