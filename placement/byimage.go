package placement

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ByImage returns one target for each distinct image and platform, across
// workloads and namespaces, so that each is scanned once. mode is any but OnNode.
//
// Init and ephemeral containers count. Images are told apart by digest; a
// container with no digest yet gives a target keyed by its spec's reference,
// which waits in ImageLocal. nodes tell the pods' platforms. Nil entries are
// passed over.
//
// A target's Subject identifies it, and suits a map key: its Kind is "Image",
// its Name the target's Image and its FieldPath the platform. Its Pods are all
// that run the image, as the caller's own pointers in a new slice. Targets are
// sorted by image and platform, and their pods by namespace and name.
func ByImage(mode Mode, pods []*corev1.Pod, nodes []*corev1.Node) []Target {
	platformByNode := make(map[string]Platform, len(nodes))
	for _, node := range nodes {
		if node != nil && node.Name != "" {
			platformByNode[node.Name] = platformOfNode(node)
		}
	}
	type key struct {
		image    string
		platform Platform
	}
	groups := map[key][]*corev1.Pod{}
	for _, pod := range pods {
		if pod == nil {
			continue
		}
		platform, known := platformByNode[pod.Spec.NodeName]
		if !known {
			platform = platformsOf(&pod.Spec, nil).certain()
		}
		for c := range containersOf(&pod.Spec) {
			c.imageID = provenImageID(pod, c.name)
			k := key{c.identity(), platform}
			if group := groups[k]; k.image != "" && (len(group) == 0 || group[len(group)-1] != pod) {
				groups[k] = append(group, pod)
			}
		}
	}
	targets := make([]Target, 0, len(groups))
	for k, group := range groups {
		slices.SortFunc(group, comparePods)
		targets = append(targets, Target{Mode: mode, Subject: imageSubject(k.image, k.platform), Image: k.image, Pods: slices.Compact(group)})
	}
	slices.SortFunc(targets, func(a, b Target) int {
		return cmp.Or(strings.Compare(a.Image, b.Image), strings.Compare(a.Subject.FieldPath, b.Subject.FieldPath))
	})
	return targets
}

func imageSubject(image string, platform Platform) corev1.ObjectReference {
	return corev1.ObjectReference{Kind: "Image", Name: image, FieldPath: platform.String()}
}
