package main

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/placement"
)

// title names a subject as kubectl would, after its namespace.
func title(subject corev1.ObjectReference) string {
	return strings.TrimPrefix(subject.Namespace+"/"+strings.ToLower(subject.Kind)+"/"+subject.Name, "/")
}

// imageTitle names a target of ByImage as its first pod does, with the start of
// the digest and the platform.
func imageTitle(t placement.Target) string {
	const shortDigest = 12
	image := t.Image
	if algorithm, hex, _ := strings.Cut(t.Image, ":"); imageref.IsDigest(t.Image) {
		if name := nameOfDigest(t.Pods[0], hex); name != "" {
			image = name + "@" + algorithm + ":" + hex[:shortDigest]
		}
	}
	return image + " (" + t.Subject.FieldPath + ")"
}

// nameOfDigest returns the spec's name for the image that has this digest, or "".
func nameOfDigest(pod *corev1.Pod, hex string) string {
	containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
	for _, c := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container{Name: c.Name, Image: c.Image})
	}
	statuses := slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses, pod.Status.EphemeralContainerStatuses)
	for _, c := range containers {
		if slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name && strings.HasSuffix(s.ImageID, hex) }) {
			name, _, _ := strings.Cut(c.Image, "@")
			return name
		}
	}
	return ""
}
