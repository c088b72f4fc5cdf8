package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/internal/text"
)

// placedWarnings returns the risks of a placed scan that no choice of node
// removes. An entry is empty where there is no such risk.
func (q *question) placedWarnings(d *Decision) []string {
	return []string{q.evictionWarning(), q.priorityWarning(), q.pullNeverWarning(d), q.pullSecretsWarning(d)}
}

// evictionWarning covers a scan with no priority class, which has priority 0 and may preempt.
func (q *question) evictionWarning() string {
	negative := func(spec *corev1.PodSpec) bool { return spec != nil && ptr.Deref(spec.Priority, 0) < 0 }
	preemptible := negative(q.target.PodSpec) || slices.ContainsFunc(q.target.Pods, func(pod *corev1.Pod) bool { return negative(&pod.Spec) })
	if q.scanPod.PriorityClassName != "" || !preemptible || len(needsOf(q.scanPod)) == 0 {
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

// pullSecretsWarning covers pull secrets that the scan's pod does not have. In
// Anywhere the scanner pulls, so the pod must mount them. In the other modes it
// must list them for the kubelet, which is judged only if the caller gave a pod.
func (q *question) pullSecretsWarning(d *Decision) string {
	if q.target.CopyPullSecrets || d.Mode != Anywhere && len(q.scanPod.Containers) == 0 {
		return ""
	}
	missing := sets.New(pullSecretNames(d.Source.ImagePullSecrets)...)
	if len(missing) == 0 && d.Node == "" {
		// The source may run from its node's cache an image that another replica had to pull.
		for i := range q.replicas {
			if r := &q.replicas[i]; !r.stale {
				missing.Insert(pullSecretNames(r.spec.ImagePullSecrets)...)
			}
		}
	}
	warning := "the scan's pod lacks the target's pull secrets (%s), which only a pod in their namespace can list; " +
		"a private image needs them, from Kubernetes 1.35 even when cached; in another namespace, set the runner's copyPullSecrets"
	if d.Mode == Anywhere {
		warning = "the scanner pulls by itself and gets no credentials from the target's pull secrets (%s), so a private registry refuses it; " +
			"set the runner's copyPullSecrets, or give the scanner credentials of its own"
		for i := range q.scanPod.Volumes {
			if secret := q.scanPod.Volumes[i].Secret; secret != nil {
				missing.Delete(secret.SecretName)
			}
		}
	} else {
		missing.Delete(pullSecretNames(q.scanPod.ImagePullSecrets)...)
	}
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf(warning, listDistinct(missing.UnsortedList()))
}

// listDistinct lists the first few names in order, each once.
func listDistinct(names []string) string {
	return text.List(slices.Compact(slices.Sorted(slices.Values(names))), 5)
}
