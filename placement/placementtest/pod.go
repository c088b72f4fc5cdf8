package placementtest

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/imageref"
)

// PodOption changes a pod that [Pod] is building. Options apply in order.
type PodOption func(*corev1.Pod)

// Pod returns a pod that is running on node, with one container, "app", whose
// image was pulled. Its digest is made from the image's name, so that pods
// with the same image agree.
func Pod(namespace, name, node, image string, options ...PodOption) *corev1.Pod {
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("pod-" + namespace + "-" + name)},
		Spec:       corev1.PodSpec{NodeName: node},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	Container("app", image)(pod)
	for _, option := range options {
		option(pod)
	}
	return pod
}

func pulled(name, image string, state corev1.ContainerState) corev1.ContainerStatus {
	id := fmt.Sprintf("%s@sha256:%x", imageref.Repository(image), sha256.Sum256([]byte(image)))
	return corev1.ContainerStatus{Name: name, Image: image, ImageID: id, State: state}
}

// Container adds a running container.
func Container(name, image string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Image: image})
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			pulled(name, image, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}))
	}
}

// InitContainer adds an init container that has completed.
func InitContainer(name, image string) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: name, Image: image})
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses,
			pulled(name, image, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}))
	}
}

// ImageID sets what the runtime reports for a container's image, such as a
// bare "sha256:..." for one that was imported.
func ImageID(container, imageID string) PodOption {
	return func(pod *corev1.Pod) {
		for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
			for i := range statuses {
				if statuses[i].Name == container {
					statuses[i].ImageID = imageID
				}
			}
		}
	}
}

// Tolerating adds tolerations.
func Tolerating(tolerations ...corev1.Toleration) PodOption {
	return func(pod *corev1.Pod) {
		for _, toleration := range tolerations {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, *toleration.DeepCopy())
		}
	}
}

// OwnedBy gives the pod a controller, such as "apps/v1", "ReplicaSet", "web-6d4f".
func OwnedBy(apiVersion, kind, name string) PodOption {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: apiVersion, Kind: kind, Name: name,
			UID: types.UID(kind + "-" + pod.Namespace + "-" + name), Controller: ptr.To(true),
		}}
	}
}

// Pending makes the pod one whose containers have not been created yet.
func Pending() PodOption {
	return func(pod *corev1.Pod) { pod.Status = corev1.PodStatus{Phase: corev1.PodPending} }
}
