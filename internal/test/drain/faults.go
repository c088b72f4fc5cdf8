package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

const (
	// badKind starts the names of the bad targets, and so is in those of their Jobs and pods.
	badKind = "bad"
	// missing names an object, a label or an image that does not exist.
	missing = "missing"
	// registry is the cluster's own. It is empty, if it runs at all.
	registry = "10.200.0.1:5000"
)

// fault is what is wrong with the bad targets of a row.
type fault struct {
	id, name string
	// spoil makes a good scan bad. It is nil in the clean run, which has no bad targets.
	spoil func(*runner.Scan)
	// Kubernetes reports the fault in an event of this reason, with this text in its message.
	eventReason, eventText string
	// crowding takes the place of those three for a fault of the cluster.
	crowding *crowding
}

// clean returns the fault whose row f's is compared with.
func (f fault) clean() string {
	if f.crowding != nil {
		return f.crowding.clean
	}
	return cleanID
}

const cleanID = "none"

func faults() []fault {
	return append([]fault{
		{id: cleanID, name: "None"},
		{"never", "Are on no node, with Never", loseImage, "ErrImageNeverPull", "not present", nil},
		{"pull", "Cannot be pulled", pullMissingImage, "Failed", "Failed to pull image", nil},
		{"schedule", "Cannot be scheduled", requireMissingPod, "FailedScheduling", "pod affinity", nil},
		{"secret", "Lack a Secret", readMissingSecret, "Failed", `secret "missing" not found`, nil},
		{"volume", "Lack a volume", mountMissingVolume, "FailedMount", `configmap "missing" not found`, nil},
		{"refused", "Have their pods refused", useMissingAccount, "FailedCreate", `serviceaccount "missing" not found`, nil},
	}, crowdings()...)
}

// loseImage has the pods name an image that no node has, as after garbage collection.
func loseImage(s *runner.Scan) {
	s.Target.Pods = slices.Clone(s.Target.Pods)
	for i, pod := range s.Target.Pods {
		s.Target.Pods[i] = pod.DeepCopy()
		s.Target.Pods[i].Status.ContainerStatuses[0].ImageID = "sha256:" + strings.Repeat("0", 64)
	}
}

func pullMissingImage(s *runner.Scan) {
	s.Target.Mode, s.Target.Pods = placement.ImagePull, nil
	s.Target.PodSpec = &corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: registry + "/" + missing + ":1"}}}
}

// requireMissingPod uses pod affinity, since placement leaves that to the scheduler.
func requireMissingPod(s *runner.Scan) {
	s.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": missing}},
		}},
	}}
}

func readMissingSecret(s *runner.Scan) {
	s.Spec.PerImage.EnvFrom = []corev1.EnvFromSource{{
		SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: missing}},
	}}
}

func mountMissingVolume(s *runner.Scan) {
	s.Spec.PerImage.VolumeMounts = []corev1.VolumeMount{{Name: "rules", MountPath: "/rules"}}
	s.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "rules", VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: missing}},
	}}}
}

func useMissingAccount(s *runner.Scan) { s.Spec.Template.Spec.ServiceAccountName = missing }

func badName(i int) string { return fmt.Sprint(badKind, "-", i) }

// isOfBadTarget takes the name of a Job or a pod.
func isOfBadTarget(name string) bool { return strings.Contains(name, "-"+badKind+"-") }

// confirm fails unless Kubernetes reported the fault for each of n bad targets.
// A row would otherwise be credited with a fault that it never met.
func (f fault) confirm(events []corev1.Event, n int) error {
	for i := range n {
		if !slices.ContainsFunc(events, func(e corev1.Event) bool {
			return e.Reason == f.eventReason && strings.Contains(e.Message, f.eventText) &&
				strings.Contains(e.InvolvedObject.Name, "-"+badName(i)+"-")
		}) {
			return fmt.Errorf("target %s has no %s event that says %q", badName(i), f.eventReason, f.eventText)
		}
	}
	return nil
}
