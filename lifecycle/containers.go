package lifecycle

import (
	"cmp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// container is one scan container in one pod.
type container struct {
	ContainerStatus
	status  corev1.ContainerStatus
	ended   time.Time
	failure cause // why it failed, unless the cause lies with the whole pod
	lost    bool  // it ended well, but its logs are gone
}

// attempt is one pod of the Job.
type attempt struct {
	pod        *corev1.Pod
	events     events
	containers []container
	// kubeletStop is set if the kubelet has evicted, preempted or shut down the pod.
	kubeletStop kubeletStop
	// wrongInput is set if an init container or a sidecar ran another image than
	// the planned one. No scan container of the pod then has a result.
	wrongInput cause
}

func count(containers []container, outcome ContainerOutcome) int {
	n := 0
	for i := range containers {
		if containers[i].Outcome == outcome {
			n++
		}
	}
	return n
}

func allSucceeded(containers []container) bool {
	return len(containers) > 0 && count(containers, ContainerSucceeded) == len(containers)
}

func (a attempt) failed() bool { return count(a.containers, ContainerFailed) > 0 }

// underway reports whether the pod is alive, with a scan container that may yet give a result.
func (a attempt) underway() bool {
	return !failedOrDeleted(a.pod) && count(a.containers, ContainerRunning)+count(a.containers, ContainerWaiting) > 0
}

// stillScans is like underway, but includes a pod whose output will be no result.
func (a attempt) stillScans() bool {
	return a.underway() || a.wrongInput.found() && !failedOrDeleted(a.pod) && a.pod.Status.Phase != corev1.PodSucceeded
}

// scanNames lists the scan containers. A config that would leave none is taken
// to be meant for other Jobs.
func scanNames(job *batchv1.Job, sidecars []string) []string {
	var all, scanning []string
	for _, c := range job.Spec.Template.Spec.Containers {
		all = append(all, c.Name)
		if !slices.Contains(sidecars, c.Name) {
			scanning = append(scanning, c.Name)
		}
	}
	if len(scanning) == 0 {
		return all
	}
	return scanning
}

func statusNamed(statuses []corev1.ContainerStatus, name string) corev1.ContainerStatus {
	for i := range statuses {
		if statuses[i].Name == name {
			return statuses[i]
		}
	}
	return corev1.ContainerStatus{Name: name}
}

// containerNamed finds a regular or an init container. It is nil if there is none.
func containerNamed(spec *corev1.PodSpec, name string) *corev1.Container {
	for _, list := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range list {
			if list[i].Name == name {
				return &list[i]
			}
		}
	}
	return nil
}

func (s *scan) attemptOf(pod *corev1.Pod) attempt {
	a := attempt{pod: pod, events: s.eventsOfPod(pod), wrongInput: s.wrongHelperDigest(pod)}
	a.kubeletStop = s.kubeletStopOf(pod, a.events)
	for _, name := range s.names {
		a.containers = append(a.containers, s.containerOf(a, name))
	}
	return a
}

func (s *scan) containerOf(a attempt, name string) container {
	pod := a.pod
	c := container{
		ContainerStatus: ContainerStatus{Name: name, Pod: pod.Name, Outcome: ContainerWaiting},
		status:          statusNamed(pod.Status.ContainerStatuses, name),
	}
	switch state, last := c.status.State, c.status.LastTerminationState.Terminated; {
	case state.Terminated != nil:
		s.judgeExit(a, &c, state.Terminated)
	case backingOff(c.status) && last != nil && last.ExitCode != 0 && s.exitHasResult(last):
		s.judgeExit(a, &c, last) // the kubelet serves that run's log until it starts the next
	case pod.Status.Phase == corev1.PodSucceeded && !a.kubeletStop.cause.found():
		c.Outcome = ContainerSucceeded
	case pod.Status.Phase == corev1.PodFailed, pod.Status.Phase == corev1.PodSucceeded:
		c.Outcome, c.Reason = ContainerFailed, pod.Status.Reason
	case state.Waiting != nil:
		c.Reason = state.Waiting.Reason
	case state.Running != nil, pod.Status.Phase == corev1.PodRunning:
		c.Outcome = ContainerRunning
	}
	if a.wrongInput.found() {
		c.Outcome, c.Reason, c.failure, c.lost = ContainerFailed, string(ReasonDigestMismatch), a.wrongInput, false
	}
	return c
}

func backingOff(status corev1.ContainerStatus) bool {
	return status.State.Waiting != nil && status.State.Waiting.Reason == "CrashLoopBackOff"
}

func (s *scan) judgeExit(a attempt, c *container, exit *corev1.ContainerStateTerminated) {
	c.Outcome, c.Reason, c.ExitCode = ContainerFailed, exit.Reason, exit.ExitCode
	c.ended = latest(exit.FinishedAt.Time)
	kill, wrongDigest := a.killOf(c.status, exit), s.wrongDigest(c.status)
	switch {
	case exit.Reason == "OOMKilled" && exit.ExitCode == 0: // a child process was killed, and the main one still exited with 0
		c.failure = s.causeOfExit(a, c.status, exit)
	case s.interrupted(a, exit): // a scanner may well answer SIGTERM with exit code 0
		if s.exitHasResult(exit) {
			c.Reason = reasonInterrupted
		}
	case s.restarts(a.pod, c.Name, exit) && !backingOff(c.status): // the next run is about to replace its log
		c.Outcome, c.failure = ContainerWaiting, s.causeOfExit(a, c.status, exit)
	case !s.exitHasResult(exit):
		c.failure = s.causeOfExit(a, c.status, exit)
	case kill != nil:
		c.Reason, c.failure = reasonInterrupted, a.causeOfKill(kill)
	case wrongDigest.found():
		c.Reason, c.failure = string(ReasonDigestMismatch), wrongDigest
	case a.kubeletStop.cause.reason == ReasonEvicted && !s.Collected: // a request for its logs gets an error text with HTTP 200
		c.Reason, c.lost = string(ReasonEvicted), true
	default:
		c.Outcome = ContainerSucceeded
	}
}

// exitHasResult reports whether the scanner itself chose an exit code that comes with a result.
func (s *scan) exitHasResult(exit *corev1.ContainerStateTerminated) bool {
	byScanner := (exit.Reason == "Error" || exit.Reason == "Completed" || exit.Reason == "") && !neverRan(exit)
	return exit.ExitCode == 0 || byScanner && slices.Contains(s.cfg.ResultExitCodes, exit.ExitCode)
}

// containersOf lists the scan containers for a Status. If the Job needs one pod,
// each is taken from the current pod, unless only an earlier one has its result.
func (s *scan) containersOf(attempts []attempt) []container {
	if len(attempts) == 0 {
		return s.unobserved(ContainerUnknown)
	}
	if podsNeeded(s.Job) > 1 {
		var all []container
		for _, a := range attempts {
			all = append(all, a.containers...)
		}
		return all
	}
	best := slices.Clone(attempts[0].containers)
	for _, a := range attempts[1:] {
		for i, c := range a.containers {
			if c.Outcome == ContainerSucceeded && best[i].Outcome != ContainerSucceeded {
				best[i] = c
			}
		}
	}
	return best
}

func (s *scan) unobserved(outcome ContainerOutcome) []container {
	var containers []container
	for _, name := range s.names {
		containers = append(containers, container{ContainerStatus: ContainerStatus{Name: name, Outcome: outcome}})
	}
	return containers
}

// specOf finds a container in the pod, or in the Job's template if the host has
// trimmed the pod. It is never nil.
func (s *scan) specOf(pod *corev1.Pod, name string) *corev1.Container {
	return cmp.Or(containerNamed(&pod.Spec, name), containerNamed(&s.Job.Spec.Template.Spec, name), &corev1.Container{})
}
