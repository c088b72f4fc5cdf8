package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/internal/text"
)

// explain gives the cause and the cure of an obstacle that judge returned.
func (f *filter) explain(node *corev1.Node, o obstacle) string {
	return "node " + node.Name + " " + f.cause(node, o)
}

func (f *filter) cause(node *corev1.Node, o obstacle) string {
	taints, denied := f.taintsCausing(node, o)
	switch o {
	case none:
		return "can run the scan"
	case osMismatch:
		if node.Labels[corev1.LabelOSStable] == f.os {
			return explainLabel(node, corev1.LabelWindowsBuild, "the target's image needs Windows build "+strings.Join(f.windowsBuilds, " or "),
				"scan it from a registry, in mode Anywhere")
		}
		return explainLabel(node, corev1.LabelOSStable, "the scanner needs "+f.os, "it takes a scanner and an os setting of its own")
	case architectureMismatch:
		return explainLabel(node, corev1.LabelArchStable, "the scan needs "+strings.Join(f.architectures, " or "),
			"list in architectures all that the scanner runs on")
	case virtualNode:
		return fmt.Sprintf("is a virtual node (%s), with no host or image cache to share; scan its images from a registry", cmp.Or(f.virtualMark(node), taints))
	case affinityMismatch:
		return explainAffinity(f.terms, node) + "; widen them to scan there"
	case nodeLeaving:
		return fmt.Sprintf("is being removed (%s); a scan there would be cut short", cmp.Or(taints, "it has a deletion timestamp"))
	case mountUnsupported:
		return explainCannotMount(node)
	case runtimeHandlerMissing:
		return f.handler.explain(node)
	case nodeTooSmall:
		n, _ := unmet(f.needs, node)
		allocatable := node.Status.Allocatable[n.name]
		return fmt.Sprintf("has %s %s allocatable and the scan requests %s; lower the request", &allocatable, n.name, &n.quantity)
	case untoleratedTaint:
		cure := "tolerate it in taints.always"
		if denied {
			cure = "taints.deny rules that out"
		} else if f.pinned {
			cure += ", or set taints.derive to All"
		}
		return fmt.Sprintf("has the taint %s, which the scan does not tolerate; %s", taints, cure)
	case noRoom:
		cure := "set requests of zero beside the limits, "
		if f.couldPull {
			cure += "set pullFallback, "
		}
		return "has no room for the scan now; wait for room, " + cure + "or give the scan a higher priority class, which evicts pods of lower priority"
	case nodeCordoned:
		return "is cordoned (unschedulable); uncordon it, or name " + corev1.TaintNodeUnschedulable + " in taints.always"
	case nodeNotReady:
		if taints == "" {
			return fmt.Sprintf("has the condition %s, so no pod is likely to start there; repair the node, or name the condition in taints.always",
				listDistinct(slices.Collect(f.problems(node, broken))))
		}
		return fmt.Sprintf("is not ready (taint %s); the scan waits until it recovers", taints)
	case nodePressure:
		return fmt.Sprintf("is under pressure (taint %s); the scan waits until that passes", taints)
	default:
		return fmt.Sprintf("has the transient taint %s; the scan waits until it is lifted", taints)
	}
}

// explainAffinity names the labels that differ, in the term that the node comes closest to.
func explainAffinity(terms *corev1.NodeSelector, node *corev1.Node) string {
	var differences []string
	for _, r := range scheduling.Unmet(terms, node) {
		has := "no such label"
		if value, present := node.Labels[r.Key]; present {
			has = r.Key + "=" + value
		} else if r.Key == metav1.ObjectNameField {
			has = "the name " + node.Name
		}
		wants := r.Key + " " + string(r.Operator)
		if len(r.Values) > 0 {
			wants += " (" + text.List(r.Values, 3) + ")"
		}
		differences = append(differences, wants+" where it has "+has)
	}
	if len(differences) == 0 {
		return "does not match the scan's nodeSelector or affinity, whose terms are all empty"
	}
	return "does not match the scan's nodeSelector or affinity, which need " + text.List(differences, 3)
}

func explainLabel(node *corev1.Node, key, need, cure string) string {
	if value := node.Labels[key]; value != "" {
		return fmt.Sprintf("runs %s and %s; %s", value, need, cure)
	}
	return fmt.Sprintf("has no %s label and %s; label the node, as its kubelet does", key, need)
}

// taintsCausing lists the taints behind an obstacle, and says if any is denied.
func (f *filter) taintsCausing(node *corev1.Node, o obstacle) (list string, denied bool) {
	var names []string
	for taint := range taintsOf(node, f.pinned) {
		if caused, _ := f.obstacleOf(&taint); caused == o {
			names = append(names, taint.ToString())
			denied = denied || f.policy.Denies(taint)
		}
	}
	return listDistinct(names), denied
}

// explainPlatform says why the scanner cannot run the image of a target that is on no known node.
func (f *filter) explainPlatform(p platforms, o obstacle) string {
	if o == osMismatch {
		return fmt.Sprintf("the target runs on %s and the scanner needs %s; scan its images from a registry, in mode Anywhere", strings.Join(p.oses, " or "), f.os)
	}
	return fmt.Sprintf("the target runs on %s and the scanner needs %s; scan its images from a registry, in mode Anywhere",
		strings.Join(p.architectures, " or "), strings.Join(f.architectures, " or "))
}

// tally counts rejected nodes by obstacle.
type tally [obstacleCount]int

func (t *tally) byReason() map[Reason]int {
	var counts map[Reason]int
	for o, count := range t {
		if count > 0 {
			if counts == nil {
				counts = map[Reason]int{}
			}
			counts[obstacle(o).reason()] = count
		}
	}
	return counts
}

// summarize puts the counts before closest, the message of the node that is
// easiest to cure, if there are several nodes.
func (t *tally) summarize(closest string) string {
	var counts []string
	total := 0
	for o, count := range t {
		if count > 0 {
			total += count
			counts = append(counts, fmt.Sprintf("%d %s", count, obstacle(o).reason()))
		}
	}
	if total < 2 {
		return closest
	}
	return fmt.Sprintf("none of %d nodes can run the scan (%s); closest: %s", total, strings.Join(counts, ", "), closest)
}
