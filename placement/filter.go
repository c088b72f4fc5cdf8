package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/scheduling"
)

// filter judges nodes for one scan, without allocating.
//
// For an unpinned scan it is a prediction of the scheduler, and rejects only
// what the Job's affinity, tolerations and requests exclude. A pinned scan has
// no other node to go to, so it also heeds what the scheduler does not read.
type filter struct {
	taintRules
	pinned        bool
	os            string
	architectures []string // sorted; empty means any
	windowsBuilds []string // likewise
	virtual       []virtualKind
	terms         *corev1.NodeSelector // the user's
	// termsFirst checks terms before all else, which rejects most nodes cheaply. It
	// is off if terms mention the OS, since OSMismatch is then the clearer reason.
	termsFirst bool
	needs      []need
	mount      *mountCheck
	handler    handlerCheck
	// full is Target.Full for a pinned scan, and couldPull says that pullFallback would get it past them.
	full      []string
	couldPull bool
	// avoid has the nodes that an unpinned scan prefers to keep off.
	avoid []string
}

func (q *question) newFilter(mode Mode) (f filter, warnings []string) {
	f = filter{
		pinned:        mode == OnNode || mode == ImageLocal,
		os:            q.cfg.os(),
		architectures: slices.Compact(slices.Sorted(slices.Values(q.cfg.Architectures))),
		terms:         userTerms(q.cfg, q.scanPod),
		needs:         needsOf(q.scanPod),
		mount:         q.newMountCheck(mode),
	}
	f.taintRules, warnings = newTaintRules(&q.cfg.Taints, q.scanPod.Tolerations, !f.pinned && q.cfg.Autoscaled)
	if f.pinned {
		f.virtual = virtualKinds()
		f.full, f.couldPull = q.target.Full, mode == ImageLocal && !q.cfg.PullFallback
	} else {
		f.termsFirst = !scheduling.Mentions(f.terms, corev1.LabelOSStable)
		f.virtual = unwantedVirtualKinds(f.given)
		f.avoid = q.toAvoid(&f.taintRules)
	}
	return f, warnings
}

// judge returns why the scan cannot use a node, or none. An obstacle that means
// Skip comes before one that means Wait. Among those, a pinned scan gets the
// hardest to cure. An unpinned one may judge thousands of nodes, so it gets the
// cheapest to find.
func (f *filter) judge(node *corev1.Node) obstacle {
	if f.termsFirst && !scheduling.Match(f.terms, node) {
		return affinityMismatch
	}
	if node.Labels[corev1.LabelOSStable] != f.os || !allowsLabel(f.windowsBuilds, node, corev1.LabelWindowsBuild) {
		return osMismatch
	}
	worst := max(f.worstTaint(node), f.runtimeObstacle(node))
	switch {
	case !f.pinned && worst.outcome() == Skip && worst != mountUnsupported && worst != runtimeHandlerMissing:
		return worst
	case f.virtualMark(node) != "":
		return virtualNode
	case !allowsLabel(f.architectures, node, corev1.LabelArchStable):
		return architectureMismatch
	case !f.termsFirst && !scheduling.Match(f.terms, node):
		return affinityMismatch
	case f.pinned && node.DeletionTimestamp != nil:
		return nodeLeaving
	case f.pinned && f.hasProblem(node, broken):
		worst = max(worst, nodeNotReady)
	}
	if _, tooSmall := unmet(f.needs, node); tooSmall {
		return max(worst, nodeTooSmall)
	}
	if slices.Contains(f.full, node.Name) {
		return max(worst, noRoom)
	}
	return worst
}

// allowsLabel takes an empty list to allow any value.
func allowsLabel(values []string, node *corev1.Node, key string) bool {
	return len(values) == 0 || slices.Contains(values, node.Labels[key])
}

// runtimeObstacle returns what keeps the node's kubelet or runtime from starting the scan.
func (f *filter) runtimeObstacle(node *corev1.Node) obstacle {
	switch {
	case !f.handler.accepts(node):
		return runtimeHandlerMissing
	case !f.mount.accepts(node):
		return mountUnsupported
	}
	return none
}

func (f *filter) worstTaint(node *corev1.Node) obstacle {
	worst := none
	for taint := range taintsOf(node, f.pinned) {
		o, _ := f.obstacleOf(&taint)
		worst = max(worst, o)
	}
	return worst
}
