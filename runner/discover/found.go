package discover

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

// Found is an image or a node of the cluster.
type Found struct {
	// Key is [KeyOf] the target's Subject, and so the same in every process.
	Key string
	// Target is what to scan. An image's is as [placement.ByImage] gives it, but for
	// its Pods. They keep only what placement reads, and must not be changed. Of more
	// than 32 they are a choice: the first by namespace and name, and others on 16
	// nodes and in 16 namespaces that have pull secrets. While the scan cannot be
	// placed, the remaining nodes are offered in turn.
	Target placement.Target
	// Workloads run the image, and are sorted by namespace, kind and name. Each is a
	// pod's controller, or the pod if it has none. A ReplicaSet's Deployment stands in
	// its place, with no UID. For a node, the one entry is that node.
	Workloads []corev1.ObjectReference
	// MoreWorkloads counts those that are left out after the first 1,000.
	MoreWorkloads int
}

// KeyOf returns the key of the image or node that subject names, as a Target or a
// jobspec.Record does. It is "Image PLATFORM DIGEST", or "Node  NAME" with two spaces.
// Keys are kept on Jobs, so every release gives the same.
func KeyOf(subject corev1.ObjectReference) string {
	return subject.Kind + " " + subject.FieldPath + " " + subject.Name
}

// Hooks are the host's part. Only Scan is required.
//
// Scan and Gone run for up to 16 keys at once, and never twice at once for one key.
// Their contexts end with Start's, or after 30 seconds. An error or a panic is logged,
// and the call is repeated with a backoff of one second to five minutes.
type Hooks struct {
	// Scan gives the scanner, Last and so on. Key is filled in, and so is Target unless
	// the hook sets one. It is called for each target after Start, and whenever its
	// Found changes. A scan that Submit refuses counts as an error of the hook.
	//
	// It is also called for an image that no pod has started, which is known only by its
	// reference. That key is Waiting, Skipped or not submitted, so that the image is not
	// scanned twice, and is Gone when the key of its digest takes its place.
	Scan func(context.Context, Found) (runner.Scan, error)
	// Gone is told that a target has left the cluster. The runner has forgotten the key
	// by then. An image's running scan is first left to finish, so that short-lived pods
	// get results. A target that left while no Watcher ran is never reported.
	Gone func(ctx context.Context, key string) error
	// Filter says whether a pod's images are to be scanned, for what Config cannot say.
	// A pod that it refuses is in no Target, but counts in Workloads and keeps its images
	// from being Gone. An image with only such pods is Found with no Pods, and is not
	// submitted. Filter must answer at once. It sees a pod as Target has it: with its labels
	// and owners, but with no annotations or volumes, and only the names and images of its containers.
	Filter func(*corev1.Pod) bool
}
