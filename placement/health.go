package placement

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// health is what a condition that node-problem-detector has set to True says of a
// node. Such a node stays Ready and gets no taint, so the scheduler still uses it.
type health uint8

const (
	healthy health = iota
	// shaky means that pods still start, but less reliably.
	shaky
	// broken means that a new pod is unlikely to start.
	broken
)

// healthOf takes a condition that it does not know as healthy, since True may as well be its good state.
func healthOf(condition *corev1.NodeCondition) health {
	if condition.Status != corev1.ConditionTrue {
		return healthy
	}
	switch string(condition.Type) {
	case "ReadonlyFilesystem", "KernelDeadlock", "XfsShutdown", "ContainerRuntimeUnhealthy", "KubeletUnhealthy",
		// These three are the names on AKS.
		"FilesystemCorruptionProblem", "ContainerRuntimeProblem", "KubeletProblem":
		return broken
	case "FrequentKubeletRestart", "FrequentContainerdRestart", "FrequentDockerRestart", "FrequentUnregisterNetDevice", "CorruptDockerOverlay2":
		return shaky
	}
	return healthy
}

// problems yields the node's conditions that are at least as bad as least. A
// condition can outlive its cause, so a toleration with its type as the key gets past it.
func (rules *taintRules) problems(node *corev1.Node, least health) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range node.Status.Conditions {
			condition := &node.Status.Conditions[i]
			named := func(t corev1.Toleration) bool { return t.Key == string(condition.Type) }
			if healthOf(condition) >= least && !slices.ContainsFunc(rules.given, named) && !yield(string(condition.Type)) {
				return
			}
		}
	}
}

func (rules *taintRules) hasProblem(node *corev1.Node, least health) bool {
	for range rules.problems(node, least) {
		return true
	}
	return false
}

// toAvoid returns the nodes that an unpinned scan prefers to keep off: Target.Avoid,
// and the broken ones among the target's own, which the scheduler favours for
// having the image. Other nodes' conditions are not worth a pass over the cluster.
func (q *question) toAvoid(rules *taintRules) []string {
	var nodes []*corev1.Node
	for _, node := range q.named {
		if node != nil && rules.hasProblem(node, broken) {
			nodes = append(nodes, node)
		}
	}
	names := sortedNames(nodes)
	return slices.Concat(q.target.Avoid, names[:min(len(names), maxNamedNodes)])
}
