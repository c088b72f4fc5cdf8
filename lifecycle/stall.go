package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// persistentWarning is how long a pod's warnings must have gone on to be taken
// for its obstacle. Healthy pods get a FailedMount or two as they start.
const persistentWarning = 30 * time.Second

// stall is something that keeps a scan from going on.
type stall struct {
	cause    cause
	due      time.Time // when its grace ends
	hopeless bool      // it has no grace
}

// stalled starts a grace period, never before the Job was last resumed.
func (s *scan) stalled(c cause, since time.Time, grace time.Duration) stall {
	if !since.IsZero() {
		since = latest(since, activeSince(s.Job))
	}
	return stall{cause: c, due: earliest(after(since, grace), lastCall(s.Job))}
}

func (s *scan) verdictOn(st stall, meanwhile Phase) verdict {
	if st.hopeless || s.reached(st.due) {
		return verdict{phase: Stuck, cause: st.cause, ended: latest(s.lastEnd(), st.due)}
	}
	return verdict{phase: meanwhile, cause: st.cause, changes: st.due}
}

// byDue orders stalls by how soon they make a Job Stuck.
func byDue(a, b stall) int {
	rank := func(st stall) int {
		switch {
		case st.hopeless:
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

// longest lets each container of a pod have its full grace, and names the worst
// of their causes.
func longest(stalls []stall) stall {
	st := slices.MaxFunc(stalls, byDue)
	st.cause = slices.MinFunc(stalls, byDue).cause
	return st
}

// stallsOf lists what holds up a pod: one stall for the whole of it, or one for
// each scan container that waits.
func (s *scan) stallsOf(a attempt) []stall {
	pod := a.pod
	if pod.Spec.NodeName == "" && pod.Status.Phase != corev1.PodRunning && len(pod.Status.ContainerStatuses) == 0 {
		return []stall{s.schedulingStall(pod)}
	}
	if !a.started() {
		for _, status := range pod.Status.InitContainerStatuses {
			if st, ok := s.containerStall(pod, status); ok {
				st.cause.detail = "init " + st.cause.detail
				return []stall{st}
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
		st, ok := s.containerStall(pod, c.status)
		if !ok {
			st = s.startStall(pod, c.status)
		}
		stalls = append(stalls, st)
	}
	return stalls
}

// started reports whether the pod has got past its init containers.
func (a attempt) started() bool {
	return slices.ContainsFunc(a.containers, func(c container) bool {
		return c.Outcome == ContainerRunning || c.status.State.Terminated != nil || c.status.RestartCount > 0
	})
}

func (s *scan) schedulingStall(pod *corev1.Pod) stall {
	since := latest(pod.CreationTimestamp.Time, activeSince(s.Job))
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		var names []string
		for _, gate := range gates {
			names = append(names, gate.Name)
		}
		c := because(ReasonSchedulingGated, "pod %s is held by scheduling gate %s", pod.Name, strings.Join(names, ", "))
		return s.stalled(c, since, s.cfg.Grace.SchedulingGate.Duration)
	}
	c := because(ReasonUnschedulable, "no scheduler has placed pod %s yet", pod.Name)
	gated := len(s.Job.Spec.Template.Spec.SchedulingGates) > 0
	if refusal := podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse); refusal != nil {
		c.detail = quote("pod "+pod.Name+" has no node", refusal.Reason, refusal.Message)
		since = latest(since, refusal.LastTransitionTime.Time)
		gated = gated || refusal.Reason == corev1.PodReasonSchedulingGated
	} else if e := s.eventsOfPod(pod).last("FailedScheduling"); e != nil {
		c = causeOfEvent(e)
	}
	if gated { // nothing records when the gate was lifted, so allow for the latest that it can have been
		since = after(since, s.cfg.Grace.SchedulingGate.Duration)
	}
	if s.nodeName != "" {
		c = c.blame(FaultNode)
	}
	return s.stalled(c, since, s.cfg.Grace.Scheduling.Duration)
}

// containerStall reads an error from the status of a container that is not running.
func (s *scan) containerStall(pod *corev1.Pod, status corev1.ContainerStatus) (stall, bool) {
	if status.State.Running != nil {
		return stall{}, false
	}
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	words := quote("container "+status.Name, waiting.Reason, waiting.Message)
	crash := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	since := s.readySince(pod)
	if crash != nil {
		since = latest(since, crash.FinishedAt.Time)
	}
	grace := s.cfg.Grace
	switch waiting.Reason {
	case "ErrImageNeverPull":
		return stall{cause: because(ReasonErrImageNeverPull, "%s", words), hopeless: true}, true
	case "InvalidImageName":
		return stall{cause: because(ReasonInvalidImageName, "%s", words).blame(s.ownerOfImage(status.Name)), hopeless: true}, true
	case "ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
		c := because(ReasonImagePullFailed, "%s", s.withPullError(pod, words)).blame(s.ownerOfImage(status.Name))
		return s.stalled(c, since, grace.ImagePull.Duration), true
	case "CreateContainerConfigError", "CreateContainerError", "PreCreateHookError", "PreStartHookError":
		return s.stalled(because(ReasonContainerConfigError, "%s", words), since, grace.ContainerConfig.Duration), true
	case "ContainerCreating", "PodInitializing":
		return stall{}, false
	}
	if waiting.Reason != "CrashLoopBackOff" && (crash == nil || crash.ExitCode == 0) {
		return stall{}, false
	}
	c := because(ReasonCrashLoop, "%s", words)
	if !slices.Contains(s.names, status.Name) {
		c = c.blame(FaultConfig)
	}
	if crash != nil {
		exit := s.causeOfExit(pod, status.Name, crash)
		c.detail = quote(exit.detail, waiting.Reason, waiting.Message)
		if exit.reason != ReasonScanFailed {
			c = c.blame(exit.fault)
		}
	}
	return s.stalled(c, since, grace.CrashLoop.Duration), true
}

// withPullError adds the registry's answer, which older kubelets leave out of
// the status during the back-off.
func (s *scan) withPullError(pod *corev1.Pod, words string) string {
	if !strings.Contains(words, "ErrImagePull") {
		if _, c := s.eventsOfPod(pod).obstacle(); c.reason == ReasonImagePullFailed {
			return words + "; " + c.detail
		}
	}
	return words
}

// startStall is for a container whose status shows no known error. Trouble with
// volumes and the sandbox shows only in events.
func (s *scan) startStall(pod *corev1.Pod, status corev1.ContainerStatus) stall {
	since, list := s.readySince(pod), s.eventsOfPod(pod)
	for _, e := range list {
		if e.Reason == "Pulled" || e.Reason == "Started" { // images are pulled one at a time
			since = latest(since, firstSeen(e))
		}
	}
	if exit := status.LastTerminationState.Terminated; exit != nil {
		since = latest(since, exit.FinishedAt.Time)
	}
	if e, c := list.obstacle(); c.reason == ReasonVolumeFailed || c.reason == ReasonSandboxFailed {
		grace := s.cfg.Grace.Volume
		if c.reason == ReasonSandboxFailed {
			grace = s.cfg.Grace.Sandbox
		}
		if lastSeen(e).Sub(since) < min(persistentWarning, grace.Duration/2) {
			grace = s.cfg.Grace.Start
		}
		return s.stalled(c, since, grace.Duration)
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

// readySince is when a container's turn came: its pod had been bound, and the
// init containers before it were done.
func (s *scan) readySince(pod *corev1.Pod) time.Time {
	since := latest(activeSince(s.Job), pod.CreationTimestamp.Time, timeOf(pod.Status.StartTime))
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized} {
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
