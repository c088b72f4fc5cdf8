package simcluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// podState is what the controllers remember of a pod that they run.
type podState struct {
	owner      *jobState
	events     map[note]*corev1.Event
	containers map[string]*containerState

	scheduled bool // by the scheduler, which has found room for it
	dismissed bool // by the Job controller, which has deleted it

	created, admitted, stopping, nodeLost time.Time
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// syncPod runs the pod of a Job. Of any other pod it only completes the deletion.
func (c *controllers) syncPod(pod *corev1.Pod) {
	state, node, atOnce := c.pods[pod.UID], c.cache.nodes[pod.Spec.NodeName], ptr.To[int64](0)
	switch {
	case state == nil || hasEnded(pod):
		if ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 {
			c.delete(pod, atOnce)
		}
	case pod.Spec.NodeName == "":
		if pod.DeletionTimestamp == nil {
			c.schedule(pod, state)
		}
	case node == nil:
		if c.await(pod, firstTime(&state.nodeLost).Add(c.Pace.PodGC)) {
			c.delete(pod, atOnce)
		}
	case pod.DeletionTimestamp != nil:
		c.stopPod(pod, state, "", "")
	case state.admitted.IsZero():
		c.admit(pod, state, node)
	case pod.Spec.ActiveDeadlineSeconds != nil && c.await(pod, state.admitted.Add(seconds(*pod.Spec.ActiveDeadlineSeconds))):
		c.stopPod(pod, state, "DeadlineExceeded", "Pod was active on the node longer than the specified deadline")
	default:
		c.runPod(pod, state)
	}
}

// admit rejects a pod that has named a node with no room for it.
func (c *controllers) admit(pod *corev1.Pod, state *podState, node *corev1.Node) {
	var short []corev1.ResourceName
	if !state.scheduled {
		short = c.shortages(pod, node)
	}
	if len(short) == 0 {
		state.admitted = time.Now()
		c.wake(pod.UID, 0)
		return
	}
	reason, message := "OutOf"+string(short[0]), "Node didn't have enough resource: "+string(short[0])
	c.recordOnce(pod, warning(fromKubelet, reason, message))
	c.setPodStatus(pod, &corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: "Pod was rejected: " + message, StartTime: ptr.To(now())})
}

// runPod writes the status that the script gives pod by now.
func (c *controllers) runPod(pod *corev1.Pod, state *podState) {
	status := pod.Status.DeepCopy()
	status.StartTime = cmp.Or(status.StartTime, ptr.To(stamp(state.admitted)))
	sandboxReady := c.prepareSandbox(pod, state)
	initialized := true
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for i := range pod.Spec.InitContainers {
		container := container{Container: &pod.Spec.InitContainers[i], pod: pod, init: true}
		s := c.runContainer(container, state, sandboxReady && initialized)
		initialized = initialized && (container.isSidecar() && s.State.Running != nil || s.State.Terminated != nil && s.State.Terminated.ExitCode == 0)
		status.InitContainerStatuses = append(status.InitContainerStatuses, s)
	}
	for i := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, c.runContainer(container{Container: &pod.Spec.Containers[i], pod: pod}, state, sandboxReady && initialized))
	}
	status.Phase = phaseOf(pod, status)
	if status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed {
		terminate(status.InitContainerStatuses, 143) // the sidecars
		sandboxReady = false
	}
	setPodConditions(status, sandboxReady, initialized)
	c.setPodStatus(pod, status)
}

// prepareSandbox reports whether the pod's volumes and sandbox are ready.
func (c *controllers) prepareSandbox(pod *corev1.Pod, state *podState) bool {
	if !c.await(pod, state.admitted.Add(c.Pace.Start)) {
		return false
	}
	stall, stalled := kubeletStalls[state.owner.run.Stall]
	if !stalled || stall.waiting != "" {
		return true
	}
	if stall.event != "" {
		c.keepRecording(pod, warning(fromKubelet, stall.event, stall.message))
	}
	return false
}

// stopPod kills the containers of a pod that is deleted or past its deadline.
func (c *controllers) stopPod(pod *corev1.Pod, state *podState, reason, message string) {
	for i, s := range pod.Status.ContainerStatuses {
		if s.State.Running != nil {
			c.recordOnce(pod, container{Container: &pod.Spec.Containers[i]}.note(normal(fromKubelet, "Killing", "Stopping container "+s.Name)))
		}
	}
	if !c.await(pod, firstTime(&state.stopping).Add(c.Pace.Stop)) {
		return
	}
	status := pod.Status.DeepCopy()
	status.Phase, status.Reason, status.Message = corev1.PodFailed, reason, message
	terminate(status.InitContainerStatuses, 143)
	terminate(status.ContainerStatuses, 143)
	setPodConditions(status, false, true)
	c.setPodStatus(pod, status)
}

// terminate ends the containers that run.
func terminate(statuses []corev1.ContainerStatus, code int32) {
	for i := range statuses {
		if s := &statuses[i]; s.State.Running != nil {
			s.State = corev1.ContainerState{Terminated: exit(code, "", s.State.Running.StartedAt.Time, time.Now())}
			s.Ready, s.Started = false, ptr.To(false)
		}
	}
}

func phaseOf(pod *corev1.Pod, status *corev1.PodStatus) corev1.PodPhase {
	failed := func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.ExitCode != 0
	}
	unstarted := func(s corev1.ContainerStatus) bool {
		return s.State.Waiting != nil && s.LastTerminationState.Terminated == nil
	}
	unfinished := func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil }
	final := pod.Spec.RestartPolicy == corev1.RestartPolicyNever
	switch {
	case final && slices.ContainsFunc(status.InitContainerStatuses, failed):
		return corev1.PodFailed
	case slices.ContainsFunc(status.ContainerStatuses, unstarted):
		return corev1.PodPending
	case slices.ContainsFunc(status.ContainerStatuses, unfinished):
		return corev1.PodRunning
	case !slices.ContainsFunc(status.ContainerStatuses, failed):
		return corev1.PodSucceeded
	case final:
		return corev1.PodFailed
	}
	return corev1.PodRunning
}

func setPodConditions(status *corev1.PodStatus, sandboxReady, initialized bool) {
	var unready []string
	for _, s := range status.ContainerStatuses {
		if !s.Ready {
			unready = append(unready, s.Name)
		}
	}
	var reason, message string
	switch {
	case status.Phase == corev1.PodSucceeded:
		reason = "PodCompleted"
	case status.Phase == corev1.PodFailed:
		reason = "PodFailed"
	case len(unready) > 0:
		reason, message = "ContainersNotReady", fmt.Sprint("containers with unready status: ", unready)
	}
	setPodCondition(status, corev1.PodScheduled, true, "", "")
	setPodCondition(status, corev1.PodReadyToStartContainers, sandboxReady, "", "")
	setPodCondition(status, corev1.PodInitialized, initialized, "", "")
	setPodCondition(status, corev1.PodReady, reason == "", reason, message)
	setPodCondition(status, corev1.ContainersReady, reason == "", reason, message)
}

func setPodCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool, reason, message string) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		status.Conditions = append(status.Conditions, condition)
		return
	}
	if status.Conditions[i].Status == condition.Status {
		condition.LastTransitionTime = status.Conditions[i].LastTransitionTime
	}
	status.Conditions[i] = condition
}

func (c *controllers) setPodStatus(pod *corev1.Pod, status *corev1.PodStatus) {
	if !equality.Semantic.DeepEqual(status, &pod.Status) {
		next := *pod // the rest is shared, since neither copy is changed
		next.Status = *status
		c.update(&next, "status")
	}
}
