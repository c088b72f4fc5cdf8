package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
)

//go:embed scan.sh
var scanScript string

// addImageScanner runs the script in the target's image, with a busybox that an
// init container has copied in.
func addImageScanner(cfg *jobspec.Config, busyboxImage string) {
	const busybox = "/.scanjob/busybox"
	tools := []corev1.VolumeMount{{Name: "tools", MountPath: "/.scanjob"}}
	spec := &cfg.Template.Spec
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "tools", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	spec.InitContainers = append(spec.InitContainers, confined("tools", busyboxImage, tools, "cp", "/bin/busybox", busybox))
	cfg.PerImage = ptr.To(confined("scan", "", tools, busybox, "sh", "-c", scanScript, busybox, "/"))
}

// addNodeScanner runs the script on a read-only view of the node's files.
func addNodeScanner(cfg *jobspec.Config, busyboxImage string) {
	const busybox = "/bin/busybox"
	host := []corev1.VolumeMount{{Name: "host", MountPath: "/host", ReadOnly: true}}
	spec := &cfg.Template.Spec
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}})
	spec.Containers = append(spec.Containers, confined("scan", busyboxImage, host, busybox, "sh", "-c", scanScript, busybox, "/host"))
}

// confined returns a container that meets the restricted Pod Security level.
func confined(name, image string, mounts []corev1.VolumeMount, command ...string) corev1.Container {
	const nobody = 65534
	return corev1.Container{
		Name: name, Image: image, Command: command, VolumeMounts: mounts,
		Env: []corev1.EnvVar{{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: ptr.To[int64](nobody), RunAsGroup: ptr.To[int64](nobody), RunAsNonRoot: ptr.To(true),
			AllowPrivilegeEscalation: ptr.To(false),
			ReadOnlyRootFilesystem:   ptr.To(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// maxReport is the most that is read of a scan's output.
const maxReport = 4 << 10

var errBadReport = errors.New("the output is not a report")

// parseReport reads the lines node=, os= and packages=. The output comes from a
// tenant's image, so nothing else is kept, and only printable text.
func parseReport(output string) (map[string]string, error) {
	lines := map[string]string{}
	for _, line := range strings.Split(output, "\n") {
		field, value, _ := strings.Cut(line, "=")
		lines[field] = cmp.Or(lines[field], strings.TrimSpace(value))
	}
	report := map[string]string{}
	for _, field := range []string{"node", "os", "packages"} {
		value := lines[field]
		if value == "" || strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
			return nil, fmt.Errorf("%w: it has no readable line %s=VALUE: %.80q", errBadReport, field, output)
		}
		report[field] = value
	}
	return report, nil
}
