package jobspec

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/internal/pack"
	"github.com/scanjob/scanjob/internal/scheduling"
)

const (
	// toolsName names the volume that holds busybox, and the init container that fills it.
	toolsName = "scanjob-tools"
	// maxUnpacked bounds what a log may expand to, since a tenant's image may have written it.
	maxUnpacked = 1 << 30
)

// ErrDamaged is wrapped by [Unpack]'s error for a log that is cut, damaged or
// too large. Reading that log again will not help.
var ErrDamaged = pack.ErrDamaged

// Pack returns a copy of job whose containers print their standard output
// compressed and checksummed, so that [Unpack] gives it whole or fails. The
// kubelet's default log size then holds 7 MiB of compressed output. Init
// containers, those named in except and those that are packed are left alone.
//
// Each container needs a command, but its image needs no shell. It keeps its
// exit code, and the last 500 bytes of its standard error are appended to its
// termination message. SIGTERM ends it at once, with exit code 143.
//
// image must hold a static /bin/busybox, which the init container
// "scanjob-tools" copies to /.scanjob/busybox, in a volume of the same name.
// That container takes the first packed one's user and resources, so the pod
// grows no larger and meets the same Pod Security level. Only where runAsNonRoot
// is set with no user does it run as 65534, since busybox images run as root.
// A pod that has its own init container and volume of that name keeps them.
func Pack(job *batchv1.Job, image string, except ...string) (*batchv1.Job, error) {
	if job == nil {
		return nil, field.ErrorList{field.Required(field.NewPath("job"), "must not be nil")}.ToAggregate()
	}
	job = job.DeepCopy()
	spec := &job.Spec.Template.Spec
	errs := append(checkPackImage(field.NewPath("image"), image, osOf(spec)), checkPackablePod(field.NewPath("job", "spec", "template", "spec"), spec, except)...)
	if len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	packPod(spec, image, except)
	return job, nil
}

// IsPacked reports whether the log of one of job's containers is for [Unpack].
func IsPacked(job *batchv1.Job, container string) bool {
	return job != nil && slices.ContainsFunc(job.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
		return c.Name == container && pack.IsCommand(c.Command)
	})
}

// Unpack returns the standard output in a packed container's log. It streams,
// so what was read is known to be whole only at io.EOF. If the log is cut or
// damaged, or expands to more than 1 GiB, a read fails with an error that wraps
// [ErrDamaged]. An error of log itself is returned as it is.
func Unpack(log io.Reader) io.Reader { return pack.NewReader(log, maxUnpacked) }

// osOf returns the operating system that a pod asks for, or "". It is the
// scanner's, which in Anywhere need not be the one in the [Record].
func osOf(spec *corev1.PodSpec) string {
	if spec.OS != nil {
		return string(spec.OS.Name)
	}
	allows := func(os corev1.OSName) bool {
		return scheduling.Possible(scheduling.And(scheduling.Required(spec.Affinity), scheduling.FromLabels(spec.NodeSelector),
			scheduling.FromLabels(map[string]string{corev1.LabelOSStable: string(os)})))
	}
	if !allows(corev1.Linux) && allows(corev1.Windows) {
		return string(corev1.Windows)
	}
	return ""
}

func checkPackImage(at *field.Path, image, os string) field.ErrorList {
	if os != "" && os != string(corev1.Linux) {
		return field.ErrorList{field.Forbidden(at, "packing needs a Linux pod, and this one is for "+os)}
	}
	if err := imageref.Check(image); err != nil {
		return field.ErrorList{field.Invalid(at, image, "must name an image with a static /bin/busybox: "+err.Error())}
	}
	return nil
}

func checkPackablePod(at *field.Path, spec *corev1.PodSpec, except []string) (errs field.ErrorList) {
	for i := range spec.Containers {
		if c := &spec.Containers[i]; !slices.Contains(except, c.Name) {
			errs = append(errs, checkPackable(at.Child("containers").Index(i), c)...)
		}
	}
	hasContainer := slices.ContainsFunc(spec.InitContainers, isTools)
	if hasContainer != hasVolume(spec, toolsName) || slices.ContainsFunc(spec.Containers, isTools) {
		errs = append(errs, field.Forbidden(at, "packing uses the name "+toolsName+" for an init container and a volume; give the pod both or neither"))
	}
	return errs
}

func checkPackable(at *field.Path, c *corev1.Container) (errs field.ErrorList) {
	if len(c.Command) == 0 {
		errs = append(errs, field.Required(at.Child("command"), fmt.Sprintf(
			"container %q cannot be packed without one, since its image's entrypoint is not known", cmp.Or(c.Name, defaultPrefix))))
	}
	for i, mount := range c.VolumeMounts {
		if isToolsMount(mount) && mount.Name != toolsName {
			errs = append(errs, field.Invalid(at.Child("volumeMounts").Index(i).Child("mountPath"), mount.MountPath, "packing mounts busybox there"))
		}
	}
	return errs
}

// packPod packs a pod that has passed checkPackablePod.
func packPod(spec *corev1.PodSpec, image string, except []string) {
	for i := range spec.Containers {
		c := &spec.Containers[i]
		if slices.Contains(except, c.Name) || pack.IsCommand(c.Command) {
			continue
		}
		if !hasVolume(spec, toolsName) {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: toolsName, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
			spec.InitContainers = append(spec.InitContainers, toolsContainer(image, spec, c))
		}
		if !slices.ContainsFunc(c.VolumeMounts, isToolsMount) {
			// If it could write there, a tenant's image could replace the program that the other containers run.
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: toolsName, MountPath: path.Dir(pack.Busybox), ReadOnly: true})
		}
		// The end of a packed log would explain nothing.
		c.TerminationMessagePolicy = corev1.TerminationMessageReadFile
		// A terminal would change the log's line ends, and the command writes to a pipe in any case.
		c.TTY = false
		c.Command = pack.Command(c.Command, cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault))
	}
}

// toolsContainer returns the init container that copies busybox. It is modelled
// on scan, so that a quota, a LimitRange or a policy on users that admits scan admits it too.
func toolsContainer(image string, spec *corev1.PodSpec, scan *corev1.Container) corev1.Container {
	own := ptr.Deref(scan.SecurityContext.DeepCopy(), corev1.SecurityContext{})
	pod := ptr.Deref(spec.SecurityContext, corev1.PodSecurityContext{})
	if cmp.Or(own.RunAsUser, pod.RunAsUser) == nil && ptr.Deref(cmp.Or(own.RunAsNonRoot, pod.RunAsNonRoot), false) {
		const nobody = 65534
		own.RunAsUser = ptr.To[int64](nobody)
	}
	return corev1.Container{
		Name:                     toolsName,
		Image:                    image,
		Command:                  []string{"cp", "/bin/busybox", pack.Busybox},
		VolumeMounts:             []corev1.VolumeMount{{Name: toolsName, MountPath: path.Dir(pack.Busybox)}},
		Resources:                corev1.ResourceRequirements{Requests: scan.Resources.Requests.DeepCopy(), Limits: scan.Resources.Limits.DeepCopy()},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: own.RunAsUser, RunAsGroup: own.RunAsGroup, RunAsNonRoot: own.RunAsNonRoot,
			AllowPrivilegeEscalation: ptr.To(false),
			ReadOnlyRootFilesystem:   ptr.To(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

func isTools(c corev1.Container) bool { return c.Name == toolsName }

func isToolsMount(m corev1.VolumeMount) bool {
	return path.Clean(m.MountPath) == path.Dir(pack.Busybox)
}

func hasVolume(spec *corev1.PodSpec, name string) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
}
