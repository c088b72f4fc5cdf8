package placement

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/imageref"
)

// placeholder is Istio's image name for "the injector fills this in".
const placeholder = "auto"

// replica is one of the target's pods, or its PodSpec, with the containers that are scanned.
type replica struct {
	pod  *corev1.Pod // nil for the PodSpec
	spec *corev1.PodSpec
	node *corev1.Node // nil if the pod is unbound or its node was not given
	// scanned is sorted by name.
	scanned []container
	// leftOut has the images that would be scanned if Config.ExcludeImages did not match them.
	leftOut []string
	// revision is the same for replicas that run the same images.
	revision string
	// proven says that the status shows every scanned image on the node.
	proven bool
	// stale says that it lacks a wanted container or runs another image there.
	stale bool
}

// findReplicas returns one replica for each pod.
func (q *question) findReplicas() []replica {
	wanted := q.target.wanted()
	replicas := make([]replica, len(q.target.Pods))
	for i, pod := range q.target.Pods {
		r := &replicas[i]
		*r = replica{pod: pod, spec: &pod.Spec, node: q.named[pod.Spec.NodeName]}
		if q.target.Image != "" {
			q.selectImage(r, pod)
		} else {
			q.selectContainers(r, wanted)
		}
		r.summarize()
	}
	return replicas
}

// template returns the PodSpec as a replica, and the containers that it leaves
// out because only a pod could tell their image.
func (q *question) template() (r replica, unresolved []string) {
	t := q.target
	r.spec = t.PodSpec
	if t.Image != "" {
		q.selectImage(&r, &corev1.Pod{Spec: *t.PodSpec})
	}
	for _, c := range t.wanted() {
		switch {
		case c.image == placeholder:
			unresolved = append(unresolved, c.name)
		case q.excludes(c.image):
			r.leftOut = append(r.leftOut, c.image)
		default:
			r.scanned = append(r.scanned, c)
		}
	}
	r.stale = r.stale || len(unresolved) > 0 && (len(r.scanned) == 0 || len(t.Containers) > 0)
	r.summarize()
	return r, unresolved
}

// wanted lists the containers that every replica must have, with the
// placeholder where any image will do. It is empty if the target has neither
// Containers nor a PodSpec, or has an Image.
func (t *Target) wanted() []container {
	var wanted []container
	if t.Image != "" {
		return nil
	}
	if len(t.Containers) == 0 && t.PodSpec != nil {
		for c := range containersOf(t.PodSpec) {
			if c.list != ephemeralList {
				wanted = append(wanted, c)
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(t.Containers))) {
		c := container{name: name, image: placeholder}
		if t.PodSpec != nil {
			if image, found := imageOf(t.PodSpec, name); found {
				c.image = image
			}
		}
		wanted = append(wanted, c)
	}
	return wanted
}

// selectContainers gives r the wanted containers of its pod, or with none
// wanted all but the ephemeral ones. An excluded one need not match or have started.
func (q *question) selectContainers(r *replica, wanted []container) {
	add := func(c container) {
		if q.excludes(c.image) {
			r.leftOut = append(r.leftOut, c.image)
			return
		}
		c.imageID = provenImageID(r.pod, c.name)
		r.scanned = append(r.scanned, c)
	}
	for c := range containersOf(r.spec) {
		if len(wanted) == 0 && c.list != ephemeralList {
			add(c)
		}
	}
	for _, want := range wanted {
		switch image, found := imageOf(r.spec, want.name); {
		case q.excludes(want.image):
			r.leftOut = append(r.leftOut, want.image)
		case found:
			r.stale = r.stale || want.image != placeholder && !imageref.Same(want.image, image)
			add(container{name: want.name, image: image})
		default:
			r.stale = true
		}
	}
}

// selectImage gives r one container of pod that runs Target.Image, if any does.
// One whose identity is that image comes first, as that is how ByImage groups them.
func (q *question) selectImage(r *replica, pod *corev1.Pod) {
	image := q.target.Image
	digest := imageref.Digest(image)
	var best container
	bestFit := 0
	for c := range containersOf(&pod.Spec) {
		c.imageID = provenImageID(pod, c.name)
		fit := 0
		if identity := c.identity(); identity == image {
			fit = 2
		} else if identity == digest || c.image == image {
			fit = 1
		}
		if fit > 0 && q.excludes(c.image) {
			r.leftOut = append(r.leftOut, c.image)
		} else if fit > bestFit || fit == bestFit && c.name < best.name {
			best, bestFit = c, fit
		}
	}
	if bestFit > 0 {
		r.scanned = []container{best}
	}
	r.stale = bestFit == 0 && len(r.leftOut) == 0
}

func (r *replica) summarize() {
	slices.SortFunc(r.scanned, func(a, b container) int { return strings.Compare(a.name, b.name) })
	r.proven = len(r.scanned) > 0
	for _, c := range r.scanned {
		r.proven = r.proven && c.imageID != ""
		if r.revision != "" {
			r.revision += " "
		}
		r.revision += c.identity()
	}
}

func (r *replica) nodeName() string {
	if r.pod == nil {
		return ""
	}
	return r.pod.Spec.NodeName
}

func (r *replica) finished() bool {
	return r.pod != nil && (r.pod.Status.Phase == corev1.PodSucceeded || r.pod.Status.Phase == corev1.PodFailed)
}

func (r *replica) ending() bool {
	return r.finished() || r.pod != nil && r.pod.DeletionTimestamp != nil
}

// listedOnNode reports whether the node's status still lists every scanned
// image. The list is partial, so only presence proves anything.
func (r *replica) listedOnNode() bool {
	for _, c := range r.scanned {
		digest := imageref.Digest(c.imageID)
		names := func(name string) bool {
			return digest != "" && imageref.Digest(name) == digest || imageref.Same(name, c.image)
		}
		if !slices.ContainsFunc(r.node.Status.Images, func(image corev1.ContainerImage) bool {
			return slices.ContainsFunc(image.Names, names)
		}) {
			return false
		}
	}
	return true
}

func (r *replica) String() string {
	if r.pod == nil {
		return "the pod spec"
	}
	return "pod " + r.pod.Namespace + "/" + r.pod.Name
}

// compareNames is the final tie-break in every ranking of replicas, so that the
// result does not depend on their order in the list.
func compareNames(a, b *replica) int {
	if a.pod == nil || b.pod == nil {
		return falseFirst(a.pod == nil, b.pod == nil)
	}
	return comparePods(a.pod, b.pod)
}

func comparePods(a, b *corev1.Pod) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(string(a.UID), string(b.UID)))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
