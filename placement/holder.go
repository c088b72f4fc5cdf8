package placement

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/tolerations"
)

// holder is a replica as a candidate for an ImageLocal scan on its node.
type holder struct {
	*replica
	obstacle obstacle
	// The other fields rank usable holders; see compareHolders.
	givesWayToPull, lacksHandler, avoided, discouraged, tainted bool
	credentials                                                 credentials
	score                                                       uint64
}

// onHolder decides an ImageLocal scan.
func (q *question) onHolder() answer {
	base, warnings := q.newFilter(ImageLocal)
	holders := q.holders(base)
	best := bestHolder(holders)
	f := q.filterFor(base, best.replica)
	a := q.describe(best.replica, ImageLocal, platformsOf(best.spec, best.node).certain(), warnings)
	if problem := checkImages(best.replica); problem != "" && !best.stale {
		return a.refuse(invalidImage, problem)
	}
	a.survey = func() nodeJudge { return q.holderJudge(base, holders, best) }
	if best.obstacle == none {
		a.conclude(none, fmt.Sprintf("node %s holds the images of %s", best.node.Name, best.replica))
		a.Reason = ReasonImageOnNode
		q.pin(&a.Decision, &f, best.node)
		return a
	}
	var rejected tally
	for _, h := range bestByNode(holders, best.revision) {
		rejected[h.obstacle]++
	}
	a.conclude(best.obstacle, rejected.summarize(q.explainHolder(&f, best)))
	a.Rejected = rejected.byReason()
	return a
}

// filterFor returns f with the tolerations that the policy lets a scan of r derive.
func (q *question) filterFor(f filter, r *replica) filter {
	switch q.cfg.Taints.Derive {
	case tolerations.None:
	case tolerations.All:
		f.derivable = everyTaint()
	default:
		f.derivable = r.spec.Tolerations
	}
	return f
}

// holders judges every replica. If no pod is unfinished it also judges the
// PodSpec, for the pods yet to start. The result is never empty.
func (q *question) holders(base filter) []holder {
	subject := q.target.subject(Platform{})
	seed := hashOfSubject(subject)
	holders := make([]holder, 0, len(q.replicas)+1)
	handler := q.pinnedHandlerCheck()
	allFinished := true
	for i := range q.replicas {
		r := &q.replicas[i]
		allFinished = allFinished && r.finished()
		f := q.filterFor(base, r)
		h := holder{replica: r, obstacle: f.judgeReplica(r)}
		if h.obstacle == none {
			h.lacksHandler = handler.likelyMissing(r.node)
			uncached := slices.Contains(q.target.Uncached, r.node.Name)
			h.givesWayToPull = uncached && q.cfg.PullFallback
			h.avoided = uncached || slices.Contains(q.target.Avoid, r.node.Name)
			h.credentials = q.target.credentialsOf(r)
			h.discouraged = f.discourages(r.node)
			h.tainted = f.needsMoreTolerations(r.node, nil)
			if subject.Name == "" {
				// Without a subject, only its pods distinguish this target from another with the same images.
				seed = hashOf(r.pod.Namespace, r.pod.Name)
			}
			h.score = mix(mix(seed^hashOf(r.revision)) ^ hashOf(r.node.Name))
		}
		holders = append(holders, h)
	}
	if allFinished && q.target.PodSpec != nil {
		template, _ := q.template()
		holders = append(holders, holder{replica: &template, obstacle: base.judgeReplica(&template)})
	}
	return holders
}

// judgeReplica returns what stops the scan from running on r's node.
func (f *filter) judgeReplica(r *replica) obstacle {
	var o obstacle
	switch {
	case r.node != nil:
		o = f.judge(r.node)
	case r.nodeName() != "":
		return nodeNotFound
	default:
		_, o = platformsOf(r.spec, nil).sharedWith(f.os, f.architectures)
	}
	switch {
	case r.pod == nil:
		return max(o, noPod)
	case r.finished() && (r.stale || !r.proven || r.node == nil || !r.listedOnNode()):
		return max(o, podFinished)
	case r.stale:
		// Its node's obstacles do not count, since the wanted revision may start on another node.
		if o != osMismatch {
			return imageNotRunning
		}
	case !r.proven || r.node == nil:
		return max(o, podNotStarted)
	}
	return o
}

// discourages reports a taint or a condition that lets the scan in but hints at
// trouble, such as the autoscaler's mark on a node that it may remove.
func (f *filter) discourages(node *corev1.Node) bool {
	return f.hasProblem(node, shaky) || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return f.policy.ClassOf(taint) != tolerations.Reserved
	})
}

// bestHolder settles the revision before any preference for a node or a namespace,
// so that what is scanned, and with it the Job's name, does not change with Avoid.
func bestHolder(holders []holder) holder {
	revision := slices.MinFunc(holders, compareRevisions).revision
	return slices.MinFunc(holders, func(a, b holder) int { return compareHolders(a, b, revision) })
}

func compareRevisions(a, b holder) int {
	return cmp.Or(
		cmp.Compare(a.obstacle, b.obstacle),
		falseFirst(a.givesWayToPull, b.givesWayToPull),
		falseFirst(a.ending(), b.ending()),
		strings.Compare(a.revision, b.revision),
	)
}

// compareHolders puts the best holder of a revision first. The score is rendezvous
// hashing: it spreads targets evenly, and a target moves only when its own node
// drops out or a better one joins.
func compareHolders(a, b holder, revision string) int {
	if a.obstacle != b.obstacle {
		return cmp.Compare(a.obstacle, b.obstacle)
	}
	return cmp.Or(
		falseFirst(a.revision != revision, b.revision != revision),
		falseFirst(a.givesWayToPull, b.givesWayToPull),
		falseFirst(a.lacksHandler, b.lacksHandler),
		falseFirst(a.avoided, b.avoided),
		cmp.Compare(a.credentials, b.credentials),
		falseFirst(a.ending(), b.ending()),
		falseFirst(a.discouraged, b.discouraged),
		falseFirst(a.tainted, b.tainted),
		cmp.Compare(a.score, b.score),
		strings.Compare(a.nodeName(), b.nodeName()),
		compareNames(a.replica, b.replica),
	)
}

func bestByNode(holders []holder, revision string) map[string]holder {
	best := map[string]holder{}
	for _, h := range holders {
		if name := h.nodeName(); name != "" {
			if other, seen := best[name]; !seen || compareHolders(h, other, revision) < 0 {
				best[name] = h
			}
		}
	}
	return best
}

func (q *question) holderJudge(base filter, holders []holder, chosen holder) nodeJudge {
	byNode := bestByNode(holders, chosen.revision)
	return func(node *corev1.Node) (obstacle, string) {
		h, holds := byNode[node.Name]
		if !holds {
			return notTargetNode, fmt.Sprintf("node %s runs no pod of the target, so nothing proves the images present there", node.Name)
		}
		if h.obstacle == none && h.revision != chosen.revision {
			return imageNotRunning, fmt.Sprintf("%s on node %s runs other digests than the scanned ones", h.replica, node.Name)
		}
		f := q.filterFor(base, h.replica)
		return h.obstacle, q.explainHolder(&f, h)
	}
}

func (q *question) explainHolder(f *filter, h holder) string {
	switch {
	case h.obstacle == nodeNotFound:
		return explainMissing(h.nodeName())
	case h.obstacle == noPod:
		return "the target has no running pod to prove its images present on a node; wait for one, or set pullFallback"
	case h.obstacle == podNotStarted:
		return fmt.Sprintf("%s has not started every scanned container, so nothing proves the images present; wait for it, or set pullFallback", h.replica)
	case h.obstacle == podFinished:
		return fmt.Sprintf("%s has finished, so its images may be gone from the node; scan while it runs, or set pullFallback", h.replica)
	case h.obstacle == imageNotRunning:
		return q.explainStale(h.replica)
	case h.node == nil:
		return f.explainPlatform(platformsOf(h.spec, nil), h.obstacle)
	}
	return f.explain(h.node, h.obstacle)
}

func hashOfSubject(subject corev1.ObjectReference) uint64 {
	return hashOf(subject.Kind, subject.Namespace, subject.Name)
}

func hashOf(parts ...string) uint64 {
	hash := fnv.New64a()
	for _, part := range parts {
		_, _ = hash.Write([]byte(part))
		_, _ = hash.Write([]byte{0})
	}
	return hash.Sum64()
}

// mix is SplitMix64's finalizer. FNV alone ranks names that differ only in
// their last letters unevenly.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
