package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/tolerations"
)

// attempt is one way to run an unpinned scan: as which replica, on which
// platform and with which tolerations. It holds what a pass over the nodes found.
type attempt struct {
	filter
	replica   *replica
	platforms platforms

	// obstacle is none if a node is eligible. Otherwise it rules out every node,
	// or is that of closest, the rejected node that is easiest to cure.
	obstacle obstacle
	closest  *corev1.Node
	rejected tally
	derived  taintSet
	// onlyAvoided says that there are eligible nodes, and that all of them are to be avoided.
	onlyAvoided bool
	// leadingMismatches counts the nodes at the start of the list that the user's
	// terms exclude, which a second pass can skip.
	leadingMismatches int
}

// unpinned decides an Anywhere or ImagePull scan.
func (q *question) unpinned(mode Mode) answer {
	base, warnings := q.newFilter(mode)
	sources, notes := q.sources()
	warnings = append(warnings, notes...)
	if first := sources[0].replica; first.stale {
		a := q.describe(first, mode, sources[0].platforms.certain(), warnings)
		if first.pod == nil && q.target.Image == "" {
			return a.refuse(noPod, "only a running pod can tell which image a scanned container has; wait for one")
		}
		return a.refuse(imageNotRunning, q.explainStale(first))
	}
	best := q.bestAttempt(base, sources, mode)
	if best.obstacle.outcome() == Skip && best.rejected[runtimeHandlerMissing] > 0 && len(best.handler.candidates) > 1 {
		// The class names only one of the candidates, so a node that lacks the others may do.
		base.handler.anyCandidate = true
		best = q.bestAttempt(base, sources, mode)
	}
	a := q.describe(best.replica, mode, best.platforms.certain(), warnings)
	if problem := checkImages(best.replica); problem != "" {
		return a.refuse(invalidImage, problem)
	}
	if !best.possible() {
		return a.refuse(best.obstacle, best.explainRefusal())
	}
	if mode == ImagePull && len(best.platforms.architectures) == 0 {
		a.Warnings = append(a.Warnings, "the target's architecture is not known, so the scan may land on one that its image lacks")
	}
	able, unable := best.splitByRuntime(q.nodes)
	// A new node is expected to have the same runtime as the nodes with its labels.
	newNodeCouldHelp := len(able) > 0 || len(unable) == 0
	var preferences []*corev1.Affinity
	switch {
	case best.obstacle == none:
		a.conclude(none, "an eligible node exists, and the scheduler chooses among them")
		// Only here, since some Karpenter releases add no node for a pod with matchFields.
		preferences = append(preferences, avoiding(best.avoid, q.cfg.Affinity, q.scanPod.Affinity), best.preferProvenHandler(q.nodes, &a.Decision))
		a.Warnings = append(a.Warnings, best.limitWarnings(q.scanPod, q.nodes)...)
	case q.cfg.Autoscaled && newNodeCouldHelp:
		a.conclude(none, "the scan is left to the autoscaler, since "+best.explainRefusal())
		a.Reason = ReasonAutoscaled
		a.Warnings = append(a.Warnings, "no node is eligible today, so the scan stays Pending unless one is added")
	default:
		a.conclude(best.obstacle, best.explainRefusal())
		if a.Outcome == Skip && newNodeCouldHelp {
			a.Message += "; if a pool that could run it is scaled to zero, set autoscaled"
		}
		a.Rejected = best.rejected.byReason()
		a.survey = func() nodeJudge { return best.verdict }
		return a
	}
	if len(unable) > 0 {
		a.Warnings = append(a.Warnings, "the Job is kept off some nodes by name, because of their runtime, and an autoscaler may add no node for such a pod; "+
			"a nodeSelector that leaves those nodes out avoids that")
	}
	best.virtual = best.virtualKindsAmong(q.nodes[best.leadingMismatches:])
	required := scheduling.And(best.required(""), best.excludeByName(able, unable, hashOfSubject(a.Subject)))
	a.Affinity = mergeAffinity(required, append([]*corev1.Affinity{q.cfg.Affinity, q.scanPod.Affinity}, preferences...)...)
	a.Tolerations = best.jobTolerations(best.derived)
	a.survey = best.asAdmitted
	return a
}

// preferProvenHandler covers eligible nodes that may lack the handler of the
// scan's runtime class. It warns of them, and prefers the replica's own node.
func (a *attempt) preferProvenHandler(nodes []*corev1.Node, d *Decision) *corev1.Affinity {
	if !a.handler.inherited && !a.handler.anyCandidate || !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return a.handler.unsure(node) && a.judge(node) == none }) {
		return nil
	}
	d.Warnings = append(d.Warnings, fmt.Sprintf("nothing shows that every eligible node has the handler of runtime class %s, so the scan may land on one that cannot start it", a.handler.class))
	if !a.handler.proven[a.replica.nodeName()] {
		return nil
	}
	// Half the weight of Target.Avoid, which must win.
	return preferring(maxWeight/2, nameIs(a.replica.nodeName()))
}

func (a *attempt) verdict(node *corev1.Node) (obstacle, string) {
	o := a.judge(node)
	return o, a.explain(node, o)
}

// asAdmitted judges nodes for a placed scan's pod, to which admission adds
// tolerations. A scan is not placed for a node that needs those, but once it is
// placed the scheduler may choose such a node.
func (a *attempt) asAdmitted() nodeJudge {
	admitted := a.filter
	admitted.taintRules = taintRules{policy: a.policy, given: scheduling.AdmittedTolerations(a.jobTolerations(a.derived))}
	return func(node *corev1.Node) (obstacle, string) {
		o, message := a.verdict(node)
		if o == nodeNotReady && admitted.judge(node) == none {
			return none, "node " + node.Name + " is not ready, but has only the NoExecute taint, which every pod tolerates for a while"
		}
		return o, message
	}
}

// bestAttempt returns the first attempt that finds an eligible node, or else
// the one that is easiest to cure. Only ImagePull has more than one. It tries each
// replica's platform with no derived toleration, then with those that the replica
// has, and then, under derive All, with any. If it finds only nodes to be avoided,
// it goes on with the replicas that make the same scan, in case they reach another.
func (q *question) bestAttempt(base filter, sources []source, mode Mode) *attempt {
	handlerFor := func(r *replica) handlerCheck {
		class, inherited := q.runtimeClass(mode, r)
		h := q.newHandlerCheck(class, inherited, q.nodes)
		h.anyCandidate = base.handler.anyCandidate && len(h.candidates) > 1
		return h
	}
	if mode == Anywhere {
		base.handler = handlerFor(sources[0].replica)
		return (&attempt{filter: base, replica: sources[0].replica, platforms: sources[0].platforms}).run(q.nodes)
	}
	tiers := []func(*replica) []corev1.Toleration{func(*replica) []corev1.Toleration { return nil }}
	if q.cfg.Taints.Derive != tolerations.None {
		tiers = append(tiers, func(r *replica) []corev1.Toleration { return r.spec.Tolerations })
	}
	if q.cfg.Taints.Derive == tolerations.All {
		tiers = append(tiers, func(*replica) []corev1.Toleration { return everyTaint() })
	}
	var tried []*attempt
	var lastResort *attempt
	for tier := range tiers {
		for _, s := range sources {
			if lastResort != nil && (s.replica.revision != lastResort.replica.revision || !s.platforms.equal(lastResort.platforms) ||
				q.target.credentialsOf(s.replica) > q.target.credentialsOf(lastResort.replica)) {
				continue
			}
			class, inherited := q.runtimeClass(mode, s.replica)
			derivable := tiers[tier](s.replica)
			if tier == 0 && len(tiers) > 1 && inherited && s.replica.node != nil && len(s.replica.node.Status.RuntimeHandlers) == 0 {
				// Its node lists no handlers and may be the only one with the
				// class's, so the scan must tolerate its taints from the start.
				derivable = s.replica.spec.Tolerations
			}
			if repeats(tried, s.platforms, class, derivable) {
				continue
			}
			next := &attempt{filter: base, replica: s.replica, platforms: s.platforms}
			next.derivable, next.handler = derivable, handlerFor(s.replica)
			if base.os == string(corev1.Windows) {
				// A Windows container starts only on a host of its image's build.
				next.windowsBuilds = s.platforms.windowsBuilds
			}
			if shared, o := s.platforms.sharedWith(base.os, base.architectures); o != none {
				next.obstacle = o
			} else if next.architectures = shared; next.run(q.nodes).obstacle == none {
				if !next.onlyAvoided {
					return next
				}
				lastResort = cmp.Or(lastResort, next)
			}
			tried = append(tried, next)
		}
	}
	if lastResort != nil {
		return lastResort
	}
	return slices.MinFunc(tried, func(a, b *attempt) int {
		return cmp.Or(falseFirst(!a.possible(), !b.possible()), cmp.Compare(a.obstacle, b.obstacle))
	})
}

// repeats reports whether a pass over the nodes would find nothing new: it was
// made already, or one with no derived toleration met no Reserved taint.
func repeats(tried []*attempt, p platforms, class string, derivable []corev1.Toleration) bool {
	return slices.ContainsFunc(tried, func(a *attempt) bool {
		if !a.platforms.equal(p) || a.handler.class != class {
			return false
		}
		return len(a.derivable) == 0 && a.rejected[untoleratedTaint] == 0 ||
			slices.EqualFunc(a.derivable, derivable, func(x, y corev1.Toleration) bool { return compareTolerations(x, y) == 0 })
	})
}

// run makes the pass over the nodes.
func (a *attempt) run(nodes []*corev1.Node) *attempt {
	if !scheduling.Possible(a.required("")) {
		a.obstacle = conflictingConstraints
		return a
	}
	a.obstacle = noNodes
	firstEligible := len(nodes)
	for i, node := range nodes {
		o := a.judge(node)
		if o == none {
			firstEligible = min(firstEligible, i)
			if a.onlyAvoided = slices.Contains(a.avoid, node.Name); a.onlyAvoided {
				continue
			}
			break
		}
		a.rejected[o]++
		if o == affinityMismatch && i == a.leadingMismatches {
			a.leadingMismatches++
		}
		if a.closest == nil || o < a.obstacle || o == a.obstacle && node.Name < a.closest.Name {
			a.obstacle, a.closest = o, node
		}
	}
	if firstEligible < len(nodes) {
		a.obstacle = none
		a.deriveFrom(nodes[firstEligible:])
	}
	return a
}

// deriveFrom gathers the taints of the eligible nodes, and of no other: a
// Windows node's taint must not end up on a Linux scan.
func (a *attempt) deriveFrom(nodes []*corev1.Node) {
	if len(a.wildcards) == 0 && len(a.derivable) == 0 {
		return
	}
	a.derived = taintSet{}
	for _, node := range nodes {
		if a.needsMoreTolerations(node, a.derived) && a.judge(node) == none {
			a.collectDerived(node, a.derived)
		}
	}
}

// possible reports whether some node, if not one of today's, could run the scan.
func (a *attempt) possible() bool {
	return a.closest != nil || a.obstacle == none || a.obstacle == noNodes
}

func (a *attempt) explainRefusal() string {
	switch {
	case a.closest != nil:
		return a.rejected.summarize(a.explain(a.closest, a.obstacle))
	case a.obstacle == noNodes:
		return "the list of nodes is empty; pass the cluster's nodes, or set autoscaled if it scales from zero"
	case a.obstacle == conflictingConstraints:
		return fmt.Sprintf("no real node with os %s and architecture %s could match the scan's nodeSelector and affinity; correct them",
			a.os, cmp.Or(strings.Join(a.architectures, " or "), "of any kind"))
	}
	return a.explainPlatform(a.platforms, a.obstacle)
}
