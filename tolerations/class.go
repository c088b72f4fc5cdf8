package tolerations

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Class is what a taint means for a scan that is pinned to its node.
type Class string

const (
	// Reserved keeps a node for some use, as on a control plane or a GPU pool.
	// A scan may get an exact toleration for it. Any unknown key is Reserved.
	Reserved Class = "Reserved"
	// Transient passes, as a cordon, pressure or a starting agent does. The scan waits.
	Transient Class = "Transient"
	// Leaving marks a node that is being removed. The scan is skipped.
	Leaving Class = "Leaving"
	// Virtual marks a node with no host that pods share. The scan is skipped.
	Virtual Class = "Virtual"
)

// ClassOf returns a taint's class, from the built-in catalogue and the
// policy's additions. Virtual wins over Leaving, and Leaving over Transient.
// The effect plays no part, though PreferNoSchedule never blocks a scan.
func (p Policy) ClassOf(taint corev1.Taint) Class {
	class := catalogued(taint)
	switch {
	case class == Virtual:
		return Virtual
	case matchesAny(p.Leaving, taint.Key):
		return Leaving
	case class == Reserved && matchesAny(p.Transient, taint.Key):
		return Transient
	}
	return class
}

func catalogued(taint corev1.Taint) Class {
	switch taint.Key {
	case "virtual-kubelet.io/provider":
		return Virtual
	case "eks.amazonaws.com/compute-type":
		if taint.Value == "fargate" {
			return Virtual
		}
	case corev1.TaintNodeOutOfService,
		"node.cloudprovider.kubernetes.io/shutdown",
		"karpenter.sh/disrupted",
		"karpenter.sh/disruption",
		"ToBeDeletedByClusterAutoscaler",
		"DeletionCandidateOfClusterAutoscaler",
		"cloud.google.com/impending-node-termination":
		return Leaving
	case corev1.TaintNodeNotReady,
		corev1.TaintNodeUnreachable,
		corev1.TaintNodeUnschedulable,
		corev1.TaintNodeMemoryPressure,
		corev1.TaintNodeDiskPressure,
		corev1.TaintNodePIDPressure,
		corev1.TaintNodeNetworkUnavailable,
		"node.cloudprovider.kubernetes.io/uninitialized",
		"karpenter.sh/unregistered",
		"node.cilium.io/agent-not-ready",
		"cni.istio.io/not-ready",
		"ebs.csi.aws.com/agent-not-ready",
		"efs.csi.aws.com/agent-not-ready":
		return Transient
	}
	switch domain, _, _ := strings.Cut(taint.Key, "/"); domain {
	case "aws-node-termination-handler":
		return Leaving
	case "startup-taint.cluster-autoscaler.kubernetes.io",
		"ignore-taint.cluster-autoscaler.kubernetes.io",
		"status-taint.cluster-autoscaler.kubernetes.io",
		"readiness.k8s.io":
		return Transient
	}
	return Reserved
}
