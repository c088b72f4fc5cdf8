package discover

import (
	"cmp"
	"hash/crc32"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The bounds on a Found. They keep the cost of an event, and of planning, the same for
// an image with any number of pods.
const (
	maxWholeTarget = 32 // up to this many pods are all offered
	maxHolders     = 16
	maxNamespaces  = 16
	holdersPerTurn = 64 // the further nodes that are offered to a scan that cannot be placed
	maxWorkloads   = 1000
)

// A replica is one version of a pod.
type replica struct {
	*corev1.Pod
	// serial tells two versions of a pod apart.
	serial uint64
	// selected says that Hooks.Filter takes it.
	selected bool
	// ending is 1 for a pod that has finished or is being deleted, which makes a poor choice, and otherwise 0.
	ending uint8
	// nodeHash orders the holders, since the first few by name would all be in one pool.
	nodeHash uint32
	images   []*image
}

func newReplica(pod *corev1.Pod, serial uint64, selected bool) *replica {
	r := &replica{Pod: pod, serial: serial, selected: selected, nodeHash: crc32.ChecksumIEEE([]byte(pod.Spec.NodeName))}
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		r.ending = 1
	}
	return r
}

// An image is one image on one platform, with the pods that run it.
type image struct {
	key     string
	subject corev1.ObjectReference
	// selected counts the replicas that Hooks.Filter takes. These groups have them by
	// namespace, by node, and by namespace again if they have pull secrets.
	selected                 int
	named, held, withSecrets groups

	workloads []*workload // sorted
	// workloadsVersion is the serial number of the replica that last brought a workload,
	// or its complement if that replica took one away.
	workloadsVersion uint64
}

type workload struct {
	corev1.ObjectReference
	pods int
}

func (img *image) add(r *replica) {
	img.index(r, 1, groups.with)
	ref := workloadOf(r.Pod)
	i, known := img.findWorkload(ref)
	if !known {
		img.workloads, img.workloadsVersion = slices.Insert(img.workloads, i, &workload{ObjectReference: ref}), r.serial
	}
	img.workloads[i].pods++
}

func (img *image) remove(r *replica) {
	img.index(r, -1, groups.without)
	i, _ := img.findWorkload(workloadOf(r.Pod))
	img.workloads[i].pods--
	if img.workloads[i].pods == 0 {
		img.workloads, img.workloadsVersion = slices.Delete(img.workloads, i, i+1), ^r.serial
	}
}

// index applies change to the groups that r belongs in.
func (img *image) index(r *replica, count int, change func(groups, order, *replica) groups) {
	if !r.selected {
		return
	}
	img.selected += count
	img.named, img.held = change(img.named, byNamespace, r), change(img.held, byLiveNode, r)
	if len(r.Spec.ImagePullSecrets) > 0 {
		img.withSecrets = change(img.withSecrets, byLiveNamespace, r)
	}
}

// choose returns the replicas to offer, sorted by name. Turn 0 is the usual choice.
// Each later one adds other nodes, so that the turns from 1 to turns offer them all.
func (img *image) choose(turn int) (chosen []*replica, turns int) {
	if img.selected <= maxWholeTarget {
		return slices.Concat(img.named...), 0
	}
	chosen = slices.Concat(img.named.firsts(1), img.held.firsts(maxHolders), img.withSecrets.firsts(maxNamespaces))
	rest := img.held[min(maxHolders, len(img.held)):]
	turns = (len(rest) + holdersPerTurn - 1) / holdersPerTurn
	if turn > 0 && turns > 0 {
		chosen = append(chosen, rest[(turn-1)%turns*holdersPerTurn:].firsts(holdersPerTurn)...)
	}
	slices.SortFunc(chosen, byName)
	return slices.Compact(chosen), turns
}

func (img *image) findWorkload(ref corev1.ObjectReference) (int, bool) {
	return slices.BinarySearchFunc(img.workloads, &ref, func(w *workload, ref *corev1.ObjectReference) int {
		return cmp.Or(strings.Compare(w.Namespace, ref.Namespace), strings.Compare(w.Kind, ref.Kind), strings.Compare(w.Name, ref.Name), cmp.Compare(w.UID, ref.UID))
	})
}

func (img *image) listWorkloads() (refs []corev1.ObjectReference, more int) {
	refs = make([]corev1.ObjectReference, min(len(img.workloads), maxWorkloads))
	for i := range refs {
		refs[i] = img.workloads[i].ObjectReference
	}
	return refs, len(img.workloads) - len(refs)
}

// workloadOf tells a Deployment from its ReplicaSet's name, which takes no right to read ReplicaSets.
func workloadOf(pod *corev1.Pod) corev1.ObjectReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == kindNode { // a node owns its static pods
		return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	}
	if name, found := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found && owner.Kind == "ReplicaSet" {
		return corev1.ObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: pod.Namespace, Name: name}
	}
	return corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID}
}
