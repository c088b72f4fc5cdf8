package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

var fallback = placement.Config{PullFallback: true}

func withFull(target placement.Target, nodes ...string) placement.Target {
	target.Full = nodes
	return target
}

func withUncached(target placement.Target, nodes ...string) placement.Target {
	target.Uncached = nodes
	return target
}

func withAvoid(target placement.Target, nodes ...string) placement.Target {
	target.Avoid = nodes
	return target
}

func reporting(kind corev1.NodeConditionType, status corev1.ConditionStatus) pt.NodeOption {
	return func(node *corev1.Node) {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: kind, Status: status})
	}
}

// scores returns what the scheduler's own code makes of a decision's preferred affinity.
func scores(t *testing.T, d placement.Decision, nodes []*corev1.Node) map[string]int64 {
	terms, err := nodeaffinity.NewPreferredSchedulingTerms(d.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	require.NoError(t, err)
	byNode := map[string]int64{}
	for _, node := range nodes {
		byNode[node.Name] = terms.Score(node)
	}
	return byNode
}

func TestFullAndUncachedNodes(t *testing.T) {
	nodes, both := list(pt.Node("a"), pt.Node("b"), pt.Node("c")), local(web("a"), web("b"))
	cordoned := list(pt.Node("a"), pt.Node("b", pt.Cordoned()))
	const held, pulled, waits = "Place ImageOnNode", "Place PullFallback", "Wait NoRoom"
	checkAll(t, map[string]situation{
		"a is full":                     {target: withFull(both, "a"), nodes: nodes, cfg: fallback, want: held, landsOn: list("b")},
		"b is full":                     {target: withFull(both, "b"), nodes: nodes, want: held, landsOn: list("a")},
		"an avoided holder has room":    {target: withAvoid(withFull(both, "a"), "b"), nodes: nodes, want: held, landsOn: list("b")},
		"both are full":                 {target: withFull(both, "a", "b"), nodes: nodes, want: waits, says: list("2 NoRoom", "requests of zero", "pullFallback", "evicts")},
		"both are full, with a pull":    {target: withFull(both, "a", "b"), nodes: nodes, cfg: fallback, want: pulled, landsOn: list("a", "b", "c")},
		"the other is cordoned":         {target: withFull(both, "a"), nodes: cordoned, want: waits},
		"a node scan":                   {target: withFull(nodeScan("a"), "a"), nodes: nodes, cfg: fallback, want: waits, says: list("node a has no room")},
		"room is not all that it lacks": {target: withFull(nodeScan("b"), "b"), nodes: cordoned, want: "Wait NodeCordoned"},
		"a lacks the image":             {target: withAvoid(withUncached(both, "a"), "b"), nodes: nodes, cfg: fallback, want: held, landsOn: list("b")},
		"b lacks the image":             {target: withUncached(both, "b"), nodes: nodes, want: held, landsOn: list("a")},
		"the only holder lacks it":      {target: withUncached(local(web("a")), "a"), nodes: nodes, want: held, landsOn: list("a")},
		"one lacks it and one is full": {
			target: withFull(withUncached(both, "a"), "b"), nodes: nodes, cfg: fallback, want: pulled, landsOn: list("a", "b", "c"), says: list("ErrImageNeverPull"),
		},
	})
	assert.NotContains(t, decide(t, withFull(nodeScan("a"), "a"), nodes, placement.Config{}).Message, "pullFallback")
	for _, mode := range list(placement.Anywhere, placement.ImagePull) {
		target := scanOf(mode, web("a"))
		assertSame(t, decide(t, target, nodes, placement.Config{}), decide(t, withUncached(withFull(target, "a", "b", "c"), "a"), nodes, placement.Config{}))
	}
}

func TestRetryPrefersAnotherNode(t *testing.T) {
	terminating := func(pod *corev1.Pod) { pod.DeletionTimestamp = &pod.CreationTimestamp }
	tolerant := web("pool", pt.Tolerating(exists("pool")))
	pool := list(pt.Node("sick"), pt.Node("pool", pt.Taint("pool", "", noSchedule)))
	checkAll(t, map[string]situation{
		"the other holder's pod is ending": {
			target: withAvoid(local(web("a"), web("b", terminating)), "a"), nodes: list(pt.Node("a"), pt.Node("b")), want: "Place ImageOnNode", landsOn: list("b"),
		},
		"a first pull needs no toleration": {target: scanOf(placement.ImagePull, tolerant), nodes: pool, want: "Place Eligible", landsOn: list("sick")},
		"its retry takes the target's": {
			target: withAvoid(scanOf(placement.ImagePull, tolerant), "sick"), nodes: pool, want: "Place Eligible",
			landsOn: list("pool", "sick"), tolerations: list(exact("pool", "", noSchedule)),
		},
		"unless that node failed too": {target: withAvoid(scanOf(placement.ImagePull, tolerant), "sick", "pool"), nodes: pool, want: "Place Eligible", landsOn: list("sick")},
	})

	nodes := list(pt.Node("sick", pt.Label("ssd", "true"), pt.Label("spot", "true")), pt.Node("well"))
	likesSick := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
		{Weight: 100, Preference: term("ssd", "Exists")}, {Weight: 60, Preference: term("spot", "Exists")},
	}}}
	for _, mode := range list(placement.Anywhere, placement.ImagePull) {
		score := scores(t, decide(t, withAvoid(scanOf(mode, web("sick")), "sick"), nodes, placement.Config{Affinity: likesSick}), nodes)
		assert.Greater(t, score["well"], 2*score["sick"], mode)
	}
}

func TestNodeProblemDetectorsConditions(t *testing.T) {
	const yes, no = corev1.ConditionTrue, corev1.ConditionFalse
	deadlocked, both := reporting("KernelDeadlock", yes), local(web("n"), web("m"))
	checkAll(t, map[string]situation{
		"a node scan":      {target: nodeScan("n"), nodes: n(deadlocked, reporting("XfsShutdown", yes)), want: "Wait NodeNotReady", says: list("KernelDeadlock, XfsShutdown")},
		"the only holder":  {target: local(web("n")), nodes: n(deadlocked), cfg: always(wildcard), want: "Wait NodeNotReady"},
		"another holder":   {target: withAvoid(both, "m"), nodes: append(n(deadlocked), pt.Node("m")), want: "Place ImageOnNode", landsOn: list("m")},
		"false or unknown": {target: nodeScan("n"), nodes: n(reporting("KernelDeadlock", no), reporting("KubeletProblem", corev1.ConditionUnknown), reporting("EtcdIsVoter", yes)), want: "Place Eligible", landsOn: list("n")},
		"named by the admin": {
			target: nodeScan("n"), nodes: n(deadlocked), cfg: always(exists("KernelDeadlock")), want: "Place Eligible", landsOn: list("n"), tolerations: list(exists("KernelDeadlock")),
		},
		"restarts stop no scan": {target: nodeScan("n"), nodes: n(reporting("FrequentKubeletRestart", yes)), want: "Place Eligible", landsOn: list("n")},
	})
	for shaky, other := range map[string]string{"n": "m", "m": "n"} {
		assert.Equal(t, other, decide(t, both, list(pt.Node(shaky, reporting("FrequentKubeletRestart", yes)), pt.Node(other)), placement.Config{}).Node)
	}
	nodes := append(n(deadlocked), pt.Node("m"))
	assert.Equal(t, map[string]int64{"n": 0, "m": 100}, scores(t, decide(t, local(web("n")), nodes, fallback), nodes), "a pull keeps off the broken holder")
}
