package placement

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/text"
)

// Decide says whether and where a scan of t can run.
//
// scanPod is the scan's own pod, and may be nil. Its node selector, affinity
// and tolerations are merged with the config's, its requests are held against
// each node's allocatable, its runtime class and image volumes against each
// node's runtime, and its nodeName is ignored. A warning names the target's pull
// secrets that it lacks.
//
// A pinned decision reads only the nodes that t names, in Node or through its
// pods, so a host may pass just those unless it sets [Config.PullFallback]. It
// also heeds what the scheduler does not read: conditions and a deletion timestamp.
//
// Among the usable holders of one revision, ImageLocal prefers in this order: a
// node with the handler of the scan's runtime class; a node outside [Target.Avoid];
// better credentials; a pod that is not ending; a node with no hint of trouble, such
// as the autoscaler's candidate taint; a node that needs no derived toleration. A
// hash settles the rest. A finished pod counts only while its node lists its images.
//
// A target's platform is its pod's node's, or else what its spec's os, node selector
// or affinity asks for. ImagePull derives tolerations only if no node outside Avoid
// is eligible without them, or to reach the one node known to have its runtime class.
// An unpinned Job's affinity excludes a virtual node's label only if a node that the
// user's terms allow has it, and not if the user tolerates that kind's taint by name.
// A pinned scan never goes to a virtual node.
func Decide(t Target, nodes []*corev1.Node, scanPod *corev1.PodSpec, cfg Config) (Decision, error) {
	a, err := ask(&t, nodes, scanPod, &cfg)
	return a.Decision, err
}

// Survey returns a verdict on every node, sorted by name, for the decision
// that [Decide] makes of the same arguments. For a pinned scan the eligible
// nodes are those that it could have been pinned to. For an unpinned one they
// are all that its affinity, tolerations and requests allow, counting the
// tolerations that admission adds to a placed scan's pod. Where more than 100
// nodes lack the runtime that it needs, the Job names at most 100 eligible ones.
func Survey(t Target, nodes []*corev1.Node, scanPod *corev1.PodSpec, cfg Config) ([]NodeVerdict, error) {
	a, err := ask(&t, nodes, scanPod, &cfg)
	if err != nil {
		return nil, err
	}
	verdictOf := a.survey()
	verdicts := make([]NodeVerdict, len(nodes))
	for i, node := range nodes {
		o, message := verdictOf(node)
		verdicts[i] = NodeVerdict{Node: node.Name, Eligible: o == none, Reason: o.reason(), Message: text.Line(message, text.MaxMessage)}
	}
	slices.SortFunc(verdicts, func(a, b NodeVerdict) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.Message, b.Message))
	})
	return verdicts, nil
}

// question is one call's arguments, known to be valid.
type question struct {
	target  *Target
	nodes   []*corev1.Node
	scanPod *corev1.PodSpec
	cfg     *Config
	// named holds the nodes that the target names; nil for one that is not in the list.
	named    map[string]*corev1.Node
	replicas []replica
	// excluded holds what Config.ExcludeImages says of each image seen so far.
	excluded map[string]bool
}

// answer is a decision, and a function that gives Survey's verdicts for it.
type answer struct {
	Decision
	survey func() nodeJudge
}

type nodeJudge func(*corev1.Node) (obstacle, string)

func ask(t *Target, nodes []*corev1.Node, scanPod *corev1.PodSpec, cfg *Config) (answer, error) {
	if scanPod == nil {
		scanPod = &corev1.PodSpec{}
	}
	q := &question{target: t, nodes: nodes, scanPod: scanPod, cfg: cfg, excluded: map[string]bool{}}
	var nodeErrs field.ErrorList
	q.named, nodeErrs = findNodes(nodes, t)
	errs := slices.Concat(
		t.validate(field.NewPath("target")),
		nodeErrs,
		check.ScanPod(field.NewPath("scanPod"), scanPod, cfg.os()),
		check.Nest(field.NewPath("config"), cfg.Validate()),
	)
	if len(errs) > 0 {
		return answer{}, errs.ToAggregate()
	}
	a := q.answer()
	if a.Outcome == Place {
		a.Warnings = append(a.Warnings, q.placedWarnings(&a.Decision)...)
	}
	a.Message = text.Line(a.Message, text.MaxMessage)
	a.Warnings = slices.DeleteFunc(a.Warnings, func(warning string) bool { return warning == "" })
	for i, warning := range a.Warnings {
		a.Warnings[i] = text.Line(warning, text.MaxMessage)
	}
	a.Warnings = slices.Compact(slices.Sorted(slices.Values(a.Warnings)))
	return a, nil
}

func (q *question) answer() answer {
	if q.target.Mode == OnNode {
		return q.onNode()
	}
	q.replicas = q.findReplicas()
	if a, skipped := q.skipExcluded(); skipped {
		return a
	}
	if q.target.Mode != ImageLocal {
		return q.unpinned(q.target.Mode)
	}
	local := q.onHolder()
	uncached := local.Outcome == Place && slices.Contains(q.target.Uncached, local.Node)
	if !q.cfg.PullFallback || local.Outcome == Place && !uncached {
		return local
	}
	pull := q.unpinned(ImagePull)
	switch {
	case pull.Outcome == Place && uncached:
		pull.Reason = ReasonPullFallback
		pull.Message = "the image is pulled, since node " + local.Node + " would not run it from its cache (ErrImageNeverPull) and no other holder can be used"
		return pull
	case uncached:
		// Another try on the holder is better than no scan.
	case pull.Outcome == Place:
		pull.Reason = ReasonPullFallback
		pull.Message = "the image is pulled, since " + local.Message
		return pull
	case pull.Outcome == Wait && local.Outcome == Skip:
		pull.Message += "; nor can a holder be used: " + local.Message
		return pull
	case pull.Message != local.Message:
		local.Message += "; nor can the image be pulled: " + pull.Message
	}
	return local
}

// describe starts an answer with the subject, platform, source and images of a replica.
func (q *question) describe(r *replica, mode Mode, platform Platform, warnings []string) answer {
	a := answer{Decision: Decision{Mode: mode, Mount: q.cfg.mounts(mode), Subject: q.target.subject(platform), Platform: platform}}
	a.Source = q.target.sourceOf(r)
	a.Warnings = slices.Clone(warnings)
	if r.stale {
		return a
	}
	for _, c := range r.scanned {
		image, warning := resolveImage(c, mode, q.cfg)
		image.Size = q.imageSize(r, c, platform)
		a.Images = append(a.Images, image)
		// Without a digest ImageLocal scans nothing, so there is no tag to warn of.
		if mode != ImageLocal || r.proven {
			a.Warnings = append(a.Warnings, warning)
		}
	}
	a.Warnings = append(a.Warnings, otherDigests(r, q.replicas))
	return a
}

func (a *answer) conclude(o obstacle, message string) {
	a.Outcome, a.Reason, a.Message = o.outcome(), o.reason(), message
}

// refuse completes an answer with a cause that rules out every node.
func (a answer) refuse(o obstacle, message string) answer {
	a.conclude(o, message)
	a.survey = func() nodeJudge {
		return func(*corev1.Node) (obstacle, string) { return o, message }
	}
	return a
}
