package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner"
)

//go:embed scan.sh
var scanScript string

// Where busybox is in --scanner-image, and where copyInto copies it to.
const (
	imageBusybox  = "/bin/busybox"
	copiedBusybox = "/.scanjob/busybox"
)

// defaultBusybox names its registry, since CRI-O may refuse a short name.
const defaultBusybox = "docker.io/library/busybox:1.37-musl"

// busybox makes the containers that run from --scanner-image. A negative user is left out.
type busybox struct {
	image string
	user  int64
}

// copyInto gives a container of the pod a static busybox, which an init container copies in.
func (b busybox) copyInto(spec *corev1.PodSpec, c *corev1.Container) {
	tools := corev1.VolumeMount{Name: "scanjob-tools", MountPath: path.Dir(copiedBusybox)}
	if slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == tools.Name }) {
		return
	}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: tools.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	spec.InitContainers = append(spec.InitContainers, b.confined(tools.Name, b.image, []corev1.VolumeMount{tools}, "cp", imageBusybox, copiedBusybox))
	c.VolumeMounts = append(c.VolumeMounts, tools)
}

// addImageScanner runs the script on a mount of the target's image, or else in that image.
func (b busybox) addImageScanner(cfg *jobspec.Config) {
	if cfg.Placement.Mount {
		cfg.PerImage = ptr.To(b.confined("scan", b.image, nil, imageBusybox, "sh", "-c", scanScript, imageBusybox, "$(SCANJOB_IMAGE_PATH)"))
		return
	}
	cfg.PerImage = ptr.To(b.confined("scan", "", nil, copiedBusybox, "sh", "-c", scanScript, copiedBusybox, "/"))
	b.copyInto(&cfg.Template.Spec, cfg.PerImage)
}

// addNodeScanner runs the script on a read-only view of the node's files.
func (b busybox) addNodeScanner(cfg *jobspec.Config) {
	host := []corev1.VolumeMount{{Name: "host", MountPath: "/host", ReadOnly: true}}
	spec := &cfg.Template.Spec
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}})
	spec.Containers = append(spec.Containers, b.confined("scan", b.image, host, imageBusybox, "sh", "-c", scanScript, imageBusybox, "/host"))
}

// pack has the scanner's output travel whole. Unlike the config's packImage, it leaves sidecars as they are.
func (b busybox) pack(spec *corev1.PodSpec, scanner *corev1.Container) error {
	if len(scanner.Command) == 0 {
		return errors.New("--output-dir needs the scanner's command, since it cannot see the image's entrypoint: set command")
	}
	b.copyInto(spec, scanner)
	alone := &batchv1.Job{}
	alone.Spec.Template.Spec = corev1.PodSpec{InitContainers: spec.InitContainers, Volumes: spec.Volumes, Containers: []corev1.Container{*scanner}}
	packed, err := jobspec.Pack(alone, b.image)
	if err == nil {
		*scanner = packed.Spec.Template.Spec.Containers[0]
	}
	return err
}

// confined returns a container that meets the restricted Pod Security level.
func (b busybox) confined(name, image string, mounts []corev1.VolumeMount, command ...string) corev1.Container {
	var user *int64
	if b.user >= 0 {
		user = &b.user
	}
	return corev1.Container{
		Name: name, Image: image, Command: command, VolumeMounts: mounts,
		Env: []corev1.EnvVar{{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: user, RunAsGroup: user, RunAsNonRoot: ptr.To(true),
			AllowPrivilegeEscalation: ptr.To(false),
			ReadOnlyRootFilesystem:   ptr.To(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// maxReport is the most that is read of a scan's output.
const maxReport = 4 << 10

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
			return nil, fmt.Errorf("%w: the output is not a report, as it has no readable line %s=VALUE (--output-dir keeps output of any form): %.80q", runner.ErrUnusable, field, output)
		}
		report[field] = value
	}
	return report, nil
}
