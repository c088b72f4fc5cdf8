package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
)

// Mode is how a scan reaches what it scans.
type Mode string

const (
	// Anywhere reads the image from a registry. The scan is unpinned.
	Anywhere Mode = "Anywhere"
	// ImageLocal runs the target's image from a node's cache. The scan is
	// pinned to a node where a replica's status proves the image present.
	ImageLocal Mode = "ImageLocal"
	// ImagePull runs the target's image, pulling it if need be. The scan is
	// unpinned, on the target's OS and architecture.
	ImagePull Mode = "ImagePull"
	// OnNode inspects a node. The scan is pinned to that node or not run.
	OnNode Mode = "OnNode"
)

// Target is what to scan. OnNode needs Node; the other modes need Pods, PodSpec or both.
type Target struct {
	// Mode is required.
	Mode Mode `json:"mode"`
	// Subject is what is scanned. Left out, it is the node, the Image, the one
	// pod, or the controller that all the pods share. Set it for a workload, so
	// that the Job's name does not change when it scales to or from one replica.
	Subject corev1.ObjectReference `json:"subject,omitempty"`
	// Pods are the subject's replicas.
	Pods []*corev1.Pod `json:"pods,omitempty"`
	// PodSpec is the wanted revision: pods that run other images are passed
	// over. If none is left, ImageLocal waits and the other modes scan the spec.
	// Istio's placeholder image "auto" stands for whatever the pod runs.
	PodSpec *corev1.PodSpec `json:"podSpec,omitempty"`
	// Containers names those to scan. Empty means all but the ephemeral ones.
	Containers []string `json:"containers,omitempty"`
	// Image, instead of Containers, scans one image in whichever container runs
	// it. It is a digest, or a spec's reference where no digest is known yet.
	Image string `json:"image,omitempty"`
	// Node is the node to inspect in OnNode.
	Node string `json:"node,omitempty"`
	// Avoid lists nodes where the scan has just failed. It is a preference:
	// such a node is still used when no other will do. In an unpinned scan it
	// becomes preferred affinity, which outweighs the user's own.
	Avoid []string `json:"avoid,omitempty"`
	// Full lists nodes where the scheduler has just found no room for the scan. It
	// is not pinned to them: another holder is used, then [Config.PullFallback], and
	// then it waits with [ReasonNoRoom]. An unpinned scan ignores Full, since
	// Karpenter adds no node for a pod that is kept off others by name.
	Full []string `json:"full,omitempty"`
	// Uncached lists holders whose kubelet has just answered ErrImageNeverPull: the
	// image is gone or, from Kubernetes 1.35, was pulled with other credentials.
	// With [Config.PullFallback] the scan pulls once no other holder can be used.
	// Without it they are like Avoid.
	Uncached []string `json:"uncached,omitempty"`
	// CopyPullSecrets says that the host gives the scan the credentials in the pull
	// secrets of [Decision.Source]. Among the replicas that would serve for the same
	// scan, the source is then one that has pull secrets. In ImageLocal it is always
	// the holder, whose credentials are those that its kubelet knows.
	CopyPullSecrets bool `json:"copyPullSecrets,omitempty"`
	// TriedNamespaces lists namespaces whose credentials have failed. The source
	// comes from another if it can, and otherwise has no pull secrets.
	TriedNamespaces []string `json:"triedNamespaces,omitempty"`
}

func (t *Target) validate(path *field.Path) field.ErrorList {
	errs := check.OneOf(path.Child("mode"), t.Mode, Anywhere, ImageLocal, ImagePull, OnNode)
	for i, pod := range t.Pods {
		if pod == nil {
			errs = append(errs, field.Required(path.Child("pods").Index(i), "must not be nil"))
		} else if t.Mode != OnNode && !hasImages(&pod.Spec) {
			errs = append(errs, missingImages(path.Child("pods").Index(i).Child("spec"), &pod.Spec)...)
		}
	}
	if t.Mode == OnNode {
		if t.Node == "" {
			return append(errs, field.Required(path.Child("node"), "OnNode needs the node's name"))
		}
		return append(errs, check.Text(path.Child("node"), t.Node, validation.IsDNS1123Subdomain)...)
	}
	if t.PodSpec != nil {
		errs = append(errs, missingImages(path.Child("podSpec"), t.PodSpec)...)
	} else if len(t.Pods) == 0 {
		return append(errs, field.Required(path.Child("pods"), "an image scan needs pods or a podSpec"))
	}
	if t.Image != "" && len(t.Containers) > 0 {
		errs = append(errs, field.Forbidden(path.Child("image"), "set image or containers, not both"))
	}
	for i, name := range t.Containers {
		if !t.hasContainer(name) {
			errs = append(errs, field.NotFound(path.Child("containers").Index(i), name))
		}
	}
	return errs
}

func (t *Target) hasContainer(name string) bool {
	has := func(spec *corev1.PodSpec) bool {
		_, found := imageOf(spec, name)
		return found
	}
	return t.PodSpec != nil && has(t.PodSpec) ||
		slices.ContainsFunc(t.Pods, func(pod *corev1.Pod) bool { return pod != nil && has(&pod.Spec) })
}

// hasImages is a quick check before missingImages, which allocates field paths.
func hasImages(spec *corev1.PodSpec) bool {
	for c := range containersOf(spec) {
		if c.name == "" || c.image == "" {
			return false
		}
	}
	return len(spec.Containers) > 0
}

func missingImages(path *field.Path, spec *corev1.PodSpec) field.ErrorList {
	var errs field.ErrorList
	if len(spec.Containers) == 0 {
		errs = append(errs, field.Required(path.Child("containers"), ""))
	}
	for c := range containersOf(spec) {
		at := path.Child(c.list).Index(c.index)
		if c.name == "" {
			errs = append(errs, field.Required(at.Child("name"), ""))
		}
		if c.image == "" {
			errs = append(errs, field.Required(at.Child("image"), ""))
		}
	}
	return errs
}

// subject returns Subject or its default, and the zero value if it has none.
func (t *Target) subject(platform Platform) corev1.ObjectReference {
	switch {
	case t.Subject.Name != "":
		return t.Subject
	case t.Mode == OnNode:
		return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: t.Node}
	case t.Image != "":
		return imageSubject(t.Image, platform)
	case len(t.Pods) == 0:
		return corev1.ObjectReference{}
	}
	first := t.Pods[0]
	if len(t.Pods) == 1 {
		return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: first.Namespace, Name: first.Name, UID: first.UID}
	}
	shared := controllerOf(first)
	if slices.ContainsFunc(t.Pods, func(pod *corev1.Pod) bool { return controllerOf(pod) != shared }) {
		return corev1.ObjectReference{}
	}
	return shared
}

func controllerOf(pod *corev1.Pod) corev1.ObjectReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return corev1.ObjectReference{}
	}
	return corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID}
}
