package placement

import corev1 "k8s.io/api/core/v1"

// Outcome is what to do with a scan.
type Outcome string

const (
	// Place means that the scan can run.
	Place Outcome = "Place"
	// Wait means that it cannot, but time may cure that. Decide again when the
	// nodes or the target's pods change.
	Wait Outcome = "Wait"
	// Skip means that it cannot, and waiting will not help.
	Skip Outcome = "Skip"
)

// Decision says whether and where a scan runs, and why.
type Decision struct {
	Outcome Outcome `json:"outcome"`
	// Reason is the cause. A refusal gives the one among its nodes that is easiest to cure.
	Reason Reason `json:"reason"`
	// Message gives a person the cause and the cure, in one line that fits an Event.
	Message string `json:"message"`

	// Node is the node that a placed scan is pinned to, or empty.
	Node string `json:"node,omitempty"`
	// Affinity is a placed scan's whole affinity: the library's requirements
	// merged with the selectors and affinity of the config and the scan pod.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Tolerations are all of a placed scan's tolerations, the scan pod's included.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// Mode is the target's, or ImagePull after [Config.PullFallback].
	Mode Mode `json:"mode"`
	// Mount says that the scan mounts Images instead of running them: [Config.Mount]
	// is set, and Mode is ImageLocal or ImagePull.
	Mount bool `json:"mount,omitempty"`
	// Subject is [Target.Subject], or its default if that was left out.
	Subject corev1.ObjectReference `json:"subject"`
	// Platform is the target's, as far as it is known.
	Platform Platform `json:"platform"`
	// Images are the scanned images, sorted by container.
	Images []Image `json:"images,omitempty"`
	// Source is the replica that Images and derived tolerations come from.
	Source Source `json:"source"`

	// Warnings tell of risks that do not stop the scan.
	Warnings []string `json:"warnings,omitempty"`
	// Rejected counts, on a refusal, the nodes that were considered, by reason.
	// A pinned scan considers only the nodes that its target names.
	Rejected map[Reason]int `json:"rejected,omitempty"`
}

// Image is one scanned container's image.
type Image struct {
	// Container is the name of the target's container.
	Container string `json:"container"`
	// Name is the reference as the target's spec gives it.
	Name string `json:"name"`
	// Digest identifies what the container runs, and is empty if that is not
	// known yet. It is a manifest's digest or a runtime's image ID.
	Digest string `json:"digest,omitempty"`
	// Reference is what the scan should read or run, after [Config.Mirrors].
	Reference string `json:"reference"`
	// Verify says that the scan runs Reference, a tag, and that its result
	// counts only if the runtime then reports Digest. It is never set for a
	// mounted image, whose digest no status reports.
	Verify bool `json:"verify,omitempty"`
	// Size is in bytes, as a node lists it, or zero. Only the nodes of the target's
	// pods are read in ImageLocal, or if the image is not among the 50 largest on its node.
	Size int64 `json:"size,omitempty"`
}

// Source is what a scan inherits from one replica, or from the PodSpec if no
// pod could be used.
type Source struct {
	Namespace        string                        `json:"namespace,omitempty"`
	Pod              string                        `json:"pod,omitempty"`
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	RuntimeClassName string                        `json:"runtimeClassName,omitempty"`
}

// NodeVerdict says whether a scan can use one node.
type NodeVerdict struct {
	Node     string `json:"node"`
	Eligible bool   `json:"eligible"`
	// Reason is [ReasonEligible] for an eligible node.
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}
