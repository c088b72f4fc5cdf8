//go:build cluster

package scheduler_test

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/tolerations"
)

// checkRejectionsWithoutJob serves refusals and pinned scans, where no Job
// could go to the rejected nodes. For each reason it builds a pod from the
// case's input that has that constraint and no other, so the scheduler must
// refuse it for the very reason that Survey gave.
func (c *trial) checkRejectionsWithoutJob() error {
	byReason := map[placement.Reason][]placement.NodeVerdict{}
	for _, v := range c.verdicts {
		switch {
		case v.Eligible || v.Reason == placement.ReasonNotTargetNode:
		case c.schedulerCannotKnow(v):
			c.counts.add(class{ownRejections, string(v.Reason), string(c.decision.Mode)})
		default:
			byReason[v.Reason] = append(byReason[v.Reason], v)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		if err := c.expectRefusal(otherRejections, c.podFor(reason), byReason[reason]); err != nil {
			return err
		}
	}
	return nil
}

func (c *trial) pinned() bool {
	return c.decision.Mode == placement.OnNode || c.decision.Mode == placement.ImageLocal
}

// schedulerCannotKnow reports a rejection that rests on the target, or on a
// part of the node that the scheduler does not read.
func (c *trial) schedulerCannotKnow(v placement.NodeVerdict) bool {
	node := c.nodes[slices.IndexFunc(c.nodes, func(n *corev1.Node) bool { return n.Name == v.Node })]
	has := func(status corev1.ConditionStatus, types ...corev1.NodeConditionType) bool {
		return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Status == status && slices.Contains(types, condition.Type)
		})
	}
	// An unpinned refusal that counts no nodes was made without looking at them.
	aboutTarget := !c.pinned() && len(c.decision.Rejected) == 0
	switch v.Reason {
	case placement.ReasonPodNotStarted, placement.ReasonPodFinished, placement.ReasonImageNotRunning, placement.ReasonNoPod,
		placement.ReasonMountUnsupported, placement.ReasonRuntimeHandlerMissing, placement.ReasonNoRoom, placement.ReasonImagesExcluded:
		return true
	case placement.ReasonOSMismatch:
		needsTargetsBuild := c.decision.Mode == placement.ImagePull && c.Config.Placement.OS == "windows" && node.Labels[corev1.LabelOSStable] == "windows"
		return aboutTarget || needsTargetsBuild
	case placement.ReasonArchitectureMismatch, placement.ReasonConflictingConstraints:
		severalArchitectures := c.decision.Mode == placement.ImagePull && c.decision.Platform.Architecture == ""
		return severalArchitectures || aboutTarget && v.Reason == placement.ReasonArchitectureMismatch
	case placement.ReasonVirtualNode:
		return node.Labels["eks.amazonaws.com/compute-type"] == "fargate" || node.Labels["type"] == "virtual-kubelet" ||
			node.Labels["liqo.io/type"] == "virtual-node" ||
			c.pinned() && slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
				return c.Config.Placement.Taints.ClassOf(taint) == tolerations.Virtual
			})
	case placement.ReasonNodeLeaving:
		return c.pinned() && node.DeletionTimestamp != nil
	case placement.ReasonNodeNotReady:
		return c.pinned() && (!has(corev1.ConditionTrue, corev1.NodeReady) || has(corev1.ConditionTrue, corev1.NodeNetworkUnavailable, "KernelDeadlock")) ||
			onlyToleratedByDefault(node, c.podFor(v.Reason))
	case placement.ReasonNodePressure:
		return c.pinned() && has(corev1.ConditionTrue, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure)
	default:
		return false
	}
}

// onlyToleratedByDefault reports a node whose taints would let the pod in with
// the tolerations that admission adds. No scan is placed for such a node's sake.
func onlyToleratedByDefault(node *corev1.Node, pod *corev1.PodSpec) bool {
	byDefault := func(taint corev1.Taint) bool {
		return taint.Effect == corev1.TaintEffectNoExecute && (taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable)
	}
	return slices.ContainsFunc(node.Spec.Taints, byDefault) && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return !byDefault(taint) && taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerations.Tolerates(pod.Tolerations, taint)
	})
}

// podFor returns a pod that nothing but reason keeps off a node. An unknown
// reason gets a pod that fits anywhere, and so fails the test.
func (c *trial) podFor(reason placement.Reason) *corev1.PodSpec {
	pod := plainPod()
	switch reason {
	case placement.ReasonOSMismatch:
		c.requireOS(pod)
	case placement.ReasonArchitectureMismatch:
		c.requireArchitecture(pod)
	case placement.ReasonAffinityMismatch:
		c.requireUsersTerms(pod)
	case placement.ReasonConflictingConstraints:
		c.requireOS(pod)
		c.requireArchitecture(pod)
		c.requireUsersTerms(pod)
	case placement.ReasonNodeTooSmall:
		c.request(pod)
	case placement.ReasonUntoleratedTaint:
		pod.Tolerations = c.mostTolerations(tolerations.Reserved)
	case placement.ReasonNodeLeaving:
		pod.Tolerations = c.mostTolerations(tolerations.Leaving)
	case placement.ReasonVirtualNode:
		pod.Tolerations = c.mostTolerations(tolerations.Virtual)
	case placement.ReasonNodeCordoned, placement.ReasonNodeNotReady, placement.ReasonNodePressure, placement.ReasonTransientTaint:
		pod.Tolerations = c.mostTolerations(tolerations.Transient)
	default:
	}
	return pod
}

func (c *trial) requireOS(pod *corev1.PodSpec) {
	requireLabel(pod, corev1.LabelOSStable, cmp.Or(c.Config.Placement.OS, "linux"))
}

func (c *trial) requireArchitecture(pod *corev1.PodSpec) {
	if scanners := c.Config.Placement.Architectures; len(scanners) > 0 {
		requireLabel(pod, corev1.LabelArchStable, scanners...)
	}
	if c.decision.Mode == placement.ImagePull {
		requireLabel(pod, corev1.LabelArchStable, c.decision.Platform.Architecture)
	}
}

func (c *trial) requireUsersTerms(pod *corev1.PodSpec) {
	pod.NodeSelector = c.Config.Template.Spec.NodeSelector
	for key, value := range c.Config.Placement.NodeSelector {
		requireLabel(pod, key, value)
	}
	for _, affinity := range []*corev1.Affinity{c.Config.Template.Spec.Affinity, c.Config.Placement.Affinity} {
		if terms := requiredTerms(affinity); terms != nil {
			requireAny(pod, terms...)
		}
	}
}

func (c *trial) request(pod *corev1.PodSpec) {
	template := c.Config.Template.Spec.DeepCopy()
	pod.InitContainers, pod.Containers, pod.Resources = template.InitContainers, template.Containers, template.Resources
	scanned := map[string]bool{}
	for _, image := range c.decision.Images {
		if c.Config.OncePerImage {
			scanned[cmp.Or(image.Digest, image.Name)] = true
		} else {
			scanned[image.Container] = true
		}
	}
	for i := 0; c.Config.PerImage != nil && c.Target.Mode != placement.OnNode && i < max(1, len(scanned)); i++ {
		scan := *c.Config.PerImage
		scan.Name += string(rune('a' + i))
		pod.Containers = append(pod.Containers, scan)
	}
}

// mostTolerations returns all that the policy lets the scan tolerate of one
// class, and a toleration for every taint of the other classes.
func (c *trial) mostTolerations(class tolerations.Class) []corev1.Toleration {
	policy := c.Config.Placement.Taints
	var all, wildcards []corev1.Toleration
	for _, t := range slices.Concat(policy.Always, c.Config.Template.Spec.Tolerations) {
		if t.Key == "" {
			wildcards = append(wildcards, t)
		} else if t.Key != corev1.TaintNodeDiskPressure && t.Key != corev1.TaintNodePIDPressure {
			all = append(all, t)
		}
	}
	taints := []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
	for _, node := range c.nodes {
		taints = append(taints, node.Spec.Taints...)
	}
	for _, taint := range taints {
		derived := class == tolerations.Reserved && !policy.Denies(taint) && (tolerations.Tolerates(wildcards, taint) || c.derives(taint))
		if derived || policy.ClassOf(taint) != class {
			all = append(all, corev1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	return all
}

// derives reports whether a pinned scan may tolerate a Reserved taint beside any of its replicas.
func (c *trial) derives(taint corev1.Taint) bool {
	derive := c.Config.Placement.Taints.Derive
	if !c.pinned() || derive == tolerations.None {
		return false
	}
	return derive == tolerations.All || !slices.ContainsFunc(c.Target.Pods, func(pod *corev1.Pod) bool {
		return !tolerations.Tolerates(pod.Spec.Tolerations, taint)
	})
}
