package lifecycle

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/internal/quota"
	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/internal/text"
)

// refusedPod is the API server's name for a pod that it refuses, which is new at each try.
var refusedPod = regexp.MustCompile(`\b(pods|Pod) "[^"]*" is `)

// causeOfFailedCreate explains the API server's refusal of a pod, in words that
// stay the same from one try to the next.
func causeOfFailedCreate(e *corev1.Event) cause {
	c := because(ReasonPodRefused, "%s", quote(e.Reason, refusedPod.ReplaceAllString(e.Message, "the pod is ")))
	c.podRefused = true
	switch m := e.Message; {
	case quota.Refused(m):
		c.detail = quote("a quota refuses the pod", e.Reason, quota.Words(m))
		return c.blame(FaultCluster).lacking(ShortageQuota)
	case deniedByPolicy.in(m):
		return c
	case missingResources.in(m):
		return c.hinting("Set those resources on every container, init containers too, or add a LimitRange with defaults.")
	case quotaConflict.in(m):
		return c.blame(FaultCluster)
	case outage.in(m):
		return c.blame(FaultCluster).hinting("First check that the API server and its webhooks are up.")
	default:
		return c
	}
}

// filtersOf is the part of the scheduler's refusal that counts the nodes by the first
// filter that each failed. The rest is about preemption, and may name other reasons.
func filtersOf(refusal string) string {
	filters, _, _ := strings.Cut(refusal, "preemption:")
	return filters
}

// causeOfUnschedulable explains the scheduler's refusal.
//
// The scheduler checks for room only on nodes that pass its filters for cordons, taints and
// labels. So for a pinned pod, a lack of room is that of its node, and nothing else is
// against that node. A scheduler that finds several nodes full has checked in another order.
func (s *scan) causeOfUnschedulable(words string) cause {
	c := because(ReasonUnschedulable, "%s", words)
	pinned, filters := s.pinnedTo(s.nodeName), filtersOf(words)
	switch added := s.causeOfAddedSelector(c, filters); {
	case missingClaim.in(words): // no node, and no added capacity, helps
		return because(ReasonVolumeFailed, "%s", words)
	case noRoom.in(filters) && !pinned:
		// An added selector may be what keeps the pod from the nodes that have room.
		c = cmp.Or(added, c)
		return c.blame(FaultCluster).lacking(ShortageClusterRoom).hinting(strings.TrimSpace(c.hint + " Free or add capacity, or lower the scan's requests."))
	case noRoom.in(filters) && !severalFull.MatchString(filters):
		return s.onFullNode(c, filters)
	case added.found():
		return added
	case s.nodeName != "":
		return c.blame(FaultNode)
	default:
		return c
	}
}

// causeOfRejection explains the kubelet's refusal of a pod that was bound to its node.
func (s *scan) causeOfRejection(reason, message string) cause {
	c := because(ReasonPodRejected, "%s", quote(reason, message))
	if added := s.causeOfAddedSelector(c, message); added.found() {
		return added
	}
	if strings.HasPrefix(reason, "OutOf") {
		c = s.onFullNode(c, reason)
	}
	if s.Job.Spec.Template.Spec.NodeName != "" {
		c.hint = strings.TrimSpace("Pin by node affinity, not nodeName, so that the pod waits for its node. " + c.hint)
	}
	return c
}

// onFullNode adds the ways onto a full node that can work for this scan.
func (s *scan) onFullNode(c cause, refusal string) cause {
	ways := "Free room on the node"
	if !fixedRequest.MatchString(refusal) {
		ways = "Set the scan's requests to zero beside its limits"
	}
	if s.Job.Annotations[keys.Mode] == "ImageLocal" {
		ways += ", let an image be scanned elsewhere with pullFallback"
	}
	if s.nodeName != "" {
		c.detail = "node " + s.nodeName + " is full: " + c.detail
	}
	return c.blame(FaultNode).lacking(ShortageNodeRoom).hinting(ways + ", or give scans a higher priority class, which evicts other pods.")
}

// causeOfAddedSelector turns c into the fault of admission, if the refusal is for
// a node's labels, and the pod asks for some that the Job's template does not.
func (s *scan) causeOfAddedSelector(c cause, refusal string) cause {
	if len(s.Pods) == 0 || !otherLabels.in(refusal) {
		return cause{}
	}
	template, spec := &s.Job.Spec.Template.Spec, &s.Pods[0].Spec
	if node := s.observedNode(); node != nil && (selects(spec, node) || !selects(template, node)) {
		return cause{}
	}
	planned := requirementsOf(template)
	added := slices.DeleteFunc(requirementsOf(spec), func(r string) bool { return slices.Contains(planned, r) })
	if len(added) == 0 {
		return cause{}
	}
	c.detail = "admission added the node selector " + text.List(added, 5) + ", which the Job's template lacks: " + c.detail
	return c.blame(FaultConfig).hinting("Exempt the scans' namespace from the default node selector, RuntimeClass or webhook that adds it.")
}

func selects(spec *corev1.PodSpec, node *corev1.Node) bool {
	matches, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *spec}).Match(node)
	return matches && err == nil
}

// requirementsOf describes what a pod's node selector and required affinity ask of a node's labels.
func requirementsOf(spec *corev1.PodSpec) []string {
	described := map[string]bool{}
	for key, value := range spec.NodeSelector {
		described[key+"="+value] = true
	}
	if required := scheduling.Required(spec.Affinity); required != nil {
		for _, term := range required.NodeSelectorTerms {
			for _, r := range term.MatchExpressions {
				described[strings.TrimSpace(r.Key+" "+string(r.Operator)+" "+strings.Join(r.Values, ","))] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(described))
}
