package tolerations

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// builtInClass goes by a taint's key, then by its domain, and then by the words
// that projects share when they name such taints.
func builtInClass(taint corev1.Taint) Class {
	switch taint.Key {
	case "eks.tke.cloud.tencent.com/eklet", "kwok.x-k8s.io/node", "vci.vke.volcengine.com/node-type":
		return Virtual
	case "eks.amazonaws.com/compute-type":
		if taint.Value == "fargate" {
			return Virtual
		}
	case corev1.TaintNodeOutOfService,
		"karpenter.sh/disrupted",
		"karpenter.sh/disruption",
		"ToBeDeletedByClusterAutoscaler",
		"DeletionCandidateOfClusterAutoscaler",
		"node.cluster.x-k8s.io/outdated-revision",
		"atlassian.com/escalator":
		return Leaving
	case corev1.TaintNodeUnreachable,
		corev1.TaintNodeMemoryPressure,
		corev1.TaintNodeDiskPressure,
		corev1.TaintNodePIDPressure,
		corev1.TaintNodeNetworkUnavailable,
		"cloud.google.com/maintenance-window-started",
		"node.gke.io/balloon-pod-resize",
		"medik8s.io/remediation",
		"NodeReadiness":
		return Transient
	}
	domain, _, _ := strings.Cut(taint.Key, "/")
	switch subdomain, _, _ := strings.Cut(domain, "."); {
	case subdomain == "virtual-kubelet" || subdomain == "virtual-node":
		return Virtual
	case domain == "aws-node-termination-handler":
		return Leaving
	case subdomain == "startup-taint",
		domain == "ignore-taint.cluster-autoscaler.kubernetes.io",
		domain == "status-taint.cluster-autoscaler.kubernetes.io",
		domain == "readiness.k8s.io",
		domain == "nidhogg.uswitch.com":
		return Transient
	}
	return classByName(taint.Key)
}

// classByName looks for most words only at the end of a key. Elsewhere, as in
// "startup-team", they more often name a pool's purpose than a node's state.
func classByName(key string) Class {
	name := key[strings.IndexByte(key, '/')+1:]
	endsInAny := func(endings ...string) bool {
		return slices.ContainsFunc(endings, func(ending string) bool {
			before, found := cutEnding(name, ending)
			return found && !endsInPolicyWord(before)
		})
	}
	switch {
	case endsInAny("virtualnode", "virtualkubelet"):
		return Virtual
	case endsInAny("terminating", "nodetermination", "instancetermination", "spottermination", "shutdown", "shuttingdown", "draining",
		"deleting", "tobedeleted", "toberemoved", "decommissioning", "fordeletion", "forremoval", "fortermination", "pendingdeletion", "pendingtermination"):
		return Leaving
	case endsInAny("notready", "unready", "uninitialized", "notinitialized", "initializing", "unregistered", "notbootstrapped", "bootstrapping",
		"startup", "startuptaint", "unschedulable", "drain"),
		strings.Contains(name, "not-ready"), strings.Contains(name, "uninitialized"):
		return Transient
	}
	return Reserved
}

// endsInPolicyWord reports a word that turns the next one into a pool's policy,
// as in "do-not-drain" or "auto-shutdown".
func endsInPolicyWord(name string) bool {
	name = strings.TrimRight(name, separators)
	word := name[strings.LastIndexAny(name, separators)+1:]
	return slices.ContainsFunc([]string{"no", "non", "not", "donot", "never", "skip", "auto"}, func(policy string) bool { return strings.EqualFold(word, policy) })
}

const separators = "-._"

// cutEnding is strings.CutSuffix for a lower-case ending, ignoring the name's letter
// case and separators. It runs for each taint of each node, so it does not allocate.
func cutEnding(name, ending string) (before string, found bool) {
	for ; name != "" && ending != ""; name = name[:len(name)-1] {
		switch c, want := name[len(name)-1], ending[len(ending)-1]; c {
		case want, want - 'a' + 'A':
			ending = ending[:len(ending)-1]
		case '-', '.', '_':
		default:
			return "", false
		}
	}
	return name, ending == ""
}
