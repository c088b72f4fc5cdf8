package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/internal/text"
)

// placedWarnings returns the risks of a placed scan that no choice of node
// removes. An entry is empty where there is no such risk.
func (q *question) placedWarnings(d *Decision) []string {
	return []string{q.evictionWarning(), q.priorityWarning(), q.pullNeverWarning(d), q.pullSecretsWarning(d)}
}

// specs returns the specs of the target's pods, and its PodSpec.
func (t *Target) specs() (specs []*corev1.PodSpec) {
	for _, pod := range t.Pods {
		specs = append(specs, &pod.Spec)
	}
	if t.PodSpec != nil {
		specs = append(specs, t.PodSpec)
	}
	return specs
}

// evictionWarning covers a scan with no priority class, which has priority 0 and may preempt.
func (q *question) evictionWarning() string {
	negative := func(spec *corev1.PodSpec) bool { return ptr.Deref(spec.Priority, 0) < 0 }
	if q.scanPod.PriorityClassName != "" || !slices.ContainsFunc(q.target.specs(), negative) || len(needsOf(q.scanPod)) == 0 {
		return ""
	}
	return "the target's pods have a negative priority and the scan has requests and no priority class, so on a full node it may evict them; " +
		"set priorityClassName to a PriorityClass with preemptionPolicy Never"
}

// priorityWarning covers the fields that admission fills in from the class, and refuses if they differ from its values.
func (q *question) priorityWarning() string {
	const refused = "the scan's pod sets %s and no priorityClassName, so admission refuses it unless the cluster's default class has the same; set it in a PriorityClass, and name that instead"
	switch pod := q.scanPod; {
	case pod.PriorityClassName != "":
		return ""
	case ptr.Deref(pod.PreemptionPolicy, corev1.PreemptLowerPriority) != corev1.PreemptLowerPriority:
		return fmt.Sprintf(refused, "preemptionPolicy")
	case ptr.Deref(pod.Priority, 0) != 0:
		return fmt.Sprintf(refused, "priority") + "; a class evicts pods of lower priority unless it has preemptionPolicy Never"
	}
	return ""
}

// pullNeverWarning covers the scanner's own images. A scanned image is not among
// them in ImagePull, where jobspec replaces its pull policy.
func (q *question) pullNeverWarning(d *Decision) string {
	if d.Node != "" {
		return ""
	}
	var images []string
	add := func(image string, policy corev1.PullPolicy) {
		scanned := func(i Image) bool {
			return imageref.Same(i.Name, image) || i.Digest != "" && i.Digest == imageref.Digest(image)
		}
		if policy == corev1.PullNever && image != "" && (d.Mode != ImagePull || !slices.ContainsFunc(d.Images, scanned)) {
			images = append(images, image)
		}
	}
	for _, containers := range [][]corev1.Container{q.scanPod.InitContainers, q.scanPod.Containers} {
		for i := range containers {
			add(containers[i].Image, containers[i].ImagePullPolicy)
		}
	}
	for i := range q.scanPod.Volumes {
		if volume := q.scanPod.Volumes[i].Image; volume != nil {
			add(volume.Reference, volume.PullPolicy)
		}
	}
	if len(images) == 0 {
		return ""
	}
	return fmt.Sprintf("the scan is not pinned and has pull policy Never for %s, so it fails on a node that lacks the image; "+
		"load it onto every node, keep to the nodes that have it with a nodeSelector, or use IfNotPresent", listDistinct(images))
}

// pullSecretsWarning covers Anywhere, where the scanner pulls and a pod's pull secrets serve only the kubelet.
func (q *question) pullSecretsWarning(d *Decision) string {
	if d.Mode != Anywhere || q.target.CopyPullSecrets {
		return ""
	}
	var names []string
	for _, spec := range q.target.specs() {
		names = append(names, pullSecretNames(spec)...)
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(q.scanPod.Volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == name })
	})
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("the scanner pulls by itself and gets no credentials from the target's pull secrets (%s), so a private registry refuses it; "+
		"set copyPullSecrets, or give the scanner credentials of its own", listDistinct(names))
}

// listDistinct lists the first few names in order, each once.
func listDistinct(names []string) string {
	return text.List(slices.Compact(slices.Sorted(slices.Values(names))), 5)
}
