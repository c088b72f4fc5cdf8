package lifecycle

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/tolerations"
)

func (s *scan) pinnedTo(node string) bool {
	pinned, _ := scheduling.PinnedNode(&s.Job.Spec.Template.Spec)
	return pinned != "" && pinned == node
}

// observedNode is the observation's node if that is the scan's, and otherwise nil.
func (s *scan) observedNode() *corev1.Node {
	if node := s.Node; node != nil && s.nodeName != "" && (node.Name == s.nodeName || node.Labels[corev1.LabelHostname] == s.nodeName) {
		return node
	}
	return nil
}

// namingWindows adds the likely cause to the stall of a pod that is on a Windows node
// without having asked for one. It changes no verdict, since the image may be for Windows.
func (s *scan) namingWindows(pod *corev1.Pod, st stall) stall {
	node := s.observedNode()
	if node == nil || cmp.Or(node.Labels[corev1.LabelOSStable], node.Status.NodeInfo.OperatingSystem) != string(corev1.Windows) {
		return st
	}
	asked := pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows || s.Job.Annotations[keys.OS] == string(corev1.Windows) ||
		pod.Spec.NodeSelector[corev1.LabelOSStable] != "" || scheduling.Mentions(scheduling.Required(pod.Spec.Affinity), corev1.LabelOSStable)
	if asked || !slices.Contains([]Reason{ReasonStarting, ReasonSandboxFailed, ReasonNodeCannotPull, ReasonRuntimeError}, st.cause.reason) {
		return st
	}
	st.cause.detail = quote(st.cause.detail) + "; the node runs Windows, which the pod does not ask for"
	st.cause.hint = strings.TrimSpace("If the scanner is for Linux, add the node selector kubernetes.io/os=linux. " + st.cause.hint)
	return st
}

// nodeNotFound is set if the host looked for the node and found none.
func (s *scan) nodeNotFound() cause {
	if !s.NodeGone || s.Node != nil || s.nodeName == "" {
		return cause{}
	}
	return because(ReasonNodeGone, "node %s no longer exists", s.nodeName)
}

// nodeGone is nodeNotFound, unless the host may have looked up a hostname label
// as if it were a node's name. Then the pod's status must confirm it.
func (s *scan) nodeGone() cause {
	gone := s.nodeNotFound()
	hostname, byHostname := scheduling.PinnedNode(&s.Job.Spec.Template.Spec)
	switch {
	case !byHostname:
		return gone
	case len(s.Pods) == 0:
		if jobFailure(s.Job) != nil {
			return gone // the Job has already failed, so a wrong guess deletes no healthy scan
		}
	case s.Pods[0].Spec.NodeName == hostname:
		return gone
	case s.Pods[0].Spec.NodeName == "" && matchesNoNode(s.Pods[0]):
		return gone
	}
	return cause{}
}

// matchesNoNode reports whether the scheduler's refusal is one that a missing node
// would give. Its message counts nodes by the first filter that each failed.
// Cordons and taints are filtered before labels, so any node in the cluster may
// add those, while a later filter shows that some node had the pod's labels.
func matchesNoNode(pod *corev1.Pod) bool {
	refusal := podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse)
	if refusal == nil || refusal.Reason != corev1.PodReasonUnschedulable || pod.Status.NominatedNodeName != "" {
		return false
	}
	return !laterFilters.in(filtersOf(refusal.Message))
}

// awaitsScheduler reports whether a pod is free to be placed, and has had no answer.
func awaitsScheduler(pod *corev1.Pod) bool {
	refusal := podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse)
	return pod.Spec.NodeName == "" && len(pod.Spec.SchedulingGates) == 0 &&
		(refusal == nil || refusal.Reason == corev1.PodReasonSchedulerError)
}

// nodeStalls lists the problems of the node that hold up a live pod.
func (s *scan) nodeStalls(pod *corev1.Pod) []stall {
	if pod.Spec.NodeName != s.nodeName && pod.Spec.NodeName != "" {
		return nil
	}
	if gone := s.nodeGone(); gone.found() {
		if refusal := podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse); refusal != nil {
			gone.detail = quote(gone.detail, refusal.Reason, refusal.Message)
		}
		return []stall{{cause: gone.withoutGrace()}}
	}
	if gone := s.nodeNotFound(); gone.found() && awaitsScheduler(pod) {
		// If a node has the hostname label, the scheduler is about to show it.
		return []stall{s.stalled(gone, latest(pod.CreationTimestamp.Time, activeSince(s.Job)), s.cfg.Grace.NodeLeaving.Duration)}
	}
	node := s.observedNode()
	if node == nil {
		if markedUnreachable(pod) { // without the node, that is too little to end a scan on
			return []stall{{cause: because(ReasonNodeNotReady, "the node controller has marked pod %s as not ready", pod.Name)}}
		}
		return nil
	}
	if len(pod.Spec.SchedulingGates) > 0 {
		return nil
	}
	return slices.Concat(s.leaving(node, pod), s.notReady(node, pod))
}

// leaving concerns only a pod that waits for the node. One that is already
// there may well finish in time.
func (s *scan) leaving(node *corev1.Node, pod *corev1.Pod) []stall {
	if pod.Spec.NodeName != "" {
		return nil
	}
	var stalls []stall
	for _, taint := range node.Spec.Taints {
		blocks := taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerations.Tolerates(pod.Spec.Tolerations, taint)
		if blocks && s.cfg.Taints.ClassOf(taint) == tolerations.Leaving {
			c := because(ReasonNodeLeaving, "node %s is being removed: it has the taint %s", node.Name, taint.ToString())
			since := latest(pod.CreationTimestamp.Time, taintedAt(taint, s.eventsOfPod(pod)))
			stalls = append(stalls, s.stalled(c, since, s.cfg.Grace.NodeLeaving.Duration))
		}
	}
	slices.SortFunc(stalls, func(a, b stall) int { return strings.Compare(a.cause.detail, b.cause.detail) })
	return stalls
}

// taintedAt is when a taint was added. Only NoExecute taints must say, but the
// cluster autoscaler gives the Unix time as its taint's value, and the scheduler
// may name the taint in a pod's events.
func taintedAt(taint corev1.Taint, podEvents events) time.Time {
	if seconds, err := strconv.ParseInt(taint.Value, 10, 64); err == nil && taint.Key == "ToBeDeletedByClusterAutoscaler" {
		return time.Unix(seconds, 0)
	}
	if taint.TimeAdded != nil {
		return taint.TimeAdded.Time
	}
	return podEvents.where(func(e *corev1.Event) bool {
		return e.Reason == "FailedScheduling" && strings.Contains(e.Message, taint.Key)
	}).began()
}

func (s *scan) notReady(node *corev1.Node, pod *corev1.Pod) []stall {
	for _, ready := range node.Status.Conditions {
		if ready.Type != corev1.NodeReady || ready.Status == corev1.ConditionTrue {
			continue
		}
		c := because(ReasonNodeNotReady, "%s", quote("node "+node.Name+" is not ready", ready.Reason, ready.Message))
		since := latest(ready.LastTransitionTime.Time)
		if !since.IsZero() {
			since = latest(since, pod.CreationTimestamp.Time)
		}
		return []stall{s.stalled(c, since, s.cfg.Grace.NodeNotReady.Duration)}
	}
	return nil
}

// markedUnreachable spots the node controller's mark on the pods of a node that
// is not ready. A kubelet would never call a pod with ready containers unready.
func markedUnreachable(pod *corev1.Pod) bool {
	return len(pod.Spec.ReadinessGates) == 0 &&
		podCondition(pod, corev1.PodReady, corev1.ConditionFalse) != nil &&
		podCondition(pod, corev1.ContainersReady, corev1.ConditionTrue) != nil
}
