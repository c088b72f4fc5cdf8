package jobspec

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/decode"
	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/placement"
)

const (
	defaultPrefix   = "scan"
	defaultDeadline = 15 * time.Minute
	defaultTTL      = 24 * time.Hour
)

// Config describes the scanner. [Plan] needs a container, in Template or as
// PerImage; everything else has a default.
type Config struct {
	// Namespace is where Jobs go. Empty means the target's own, or "default"
	// for a target that has none.
	Namespace string `json:"namespace,omitempty"`
	// NamePrefix starts each Job's name and is the value of [LabelScanner].
	// Give each scanner its own. Empty means "scan".
	NamePrefix string `json:"namePrefix,omitempty"`
	// Labels are put on the Job. Those for its pod go in Template.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are put on the Job. Those for its pod go in Template.
	Annotations map[string]string `json:"annotations,omitempty"`

	// Template is the scanner's pod. Unless it says otherwise, the pod never
	// restarts and has no service-account token, and a failed container's
	// termination message is the end of its log, and a pinned pod has the
	// annotation karpenter.sh/do-not-disrupt. With no PerImage, containers and
	// image volumes that name a scanned image are treated as in [Apply], and such
	// a container must follow PerImage's rules on command and privilege.
	Template corev1.PodTemplateSpec `json:"template,omitempty"`
	// PerImage is added to the pod once for each scanned container, under its
	// own name (or "scan"), a dash and that container's name. It keeps its image
	// in Anywhere. In ImageLocal and ImagePull it runs the target's image and
	// needs a command, or with Placement.Mount keeps its own image and finds the
	// target's files at the path in SCANJOB_IMAGE_PATH. OnNode does not use it.
	//
	// It is told of the target in the variables SCANJOB_IMAGE (the reference to
	// scan), SCANJOB_IMAGE_NAME, SCANJOB_IMAGE_DIGEST, SCANJOB_CONTAINER,
	// SCANJOB_OS, SCANJOB_ARCHITECTURE, SCANJOB_MODE, SCANJOB_SUBJECT_KIND,
	// SCANJOB_SUBJECT_NAMESPACE and SCANJOB_SUBJECT_NAME.
	PerImage *corev1.Container `json:"perImage,omitempty"`
	// OncePerImage adds PerImage once for each distinct digest instead, under the
	// name of one container that runs it. The [Record] still lists every container.
	OncePerImage bool `json:"oncePerImage,omitempty"`
	// PackImage names an image with a static /bin/busybox. If it is set, [Plan]
	// packs the output of every container but the init containers, as [Pack] does.
	PackImage string `json:"packImage,omitempty"`

	// Deadline bounds a Job's life, time unscheduled included. Zero means 15 minutes.
	Deadline metav1.Duration `json:"deadline,omitempty"`
	// TTL is when the cluster removes a finished Job that the host left behind.
	// It takes an unread result with it, so keep it long. Zero means 24 hours.
	TTL metav1.Duration `json:"ttl,omitempty"`
	// Placement says where scans may run.
	Placement placement.Config `json:"placement,omitempty"`

	// NoDeadline leaves the deadline out.
	NoDeadline bool `json:"noDeadline,omitempty"`
	// NoTTL leaves the TTL out.
	NoTTL bool `json:"noTTL,omitempty"`
	// BackoffLimit is how often the Job itself retries. With zero each retry is
	// a new Job, which is planned afresh and waits its turn.
	BackoffLimit int32 `json:"backoffLimit,omitempty"`
	// AllowMeshInjection leaves out the labels and annotations that keep
	// Istio, Linkerd, Kuma and Consul off the pod.
	AllowMeshInjection bool `json:"allowMeshInjection,omitempty"`
	// AllowPrivileged lets a container have privilege, host access or a
	// service-account token while it runs the target's image, which gives them to
	// whoever built that image. Without it, such a container on Linux defaults to
	// the RuntimeDefault seccomp profile and no privilege escalation.
	AllowPrivileged bool `json:"allowPrivileged,omitempty"`
}

// ParseConfig reads a Config from YAML or JSON and validates it. An unknown or
// repeated key is an error.
func ParseConfig(data []byte) (Config, error) { return decode.ValidConfig[Config](data) }

// Validate returns an error that names every bad field, or nil. What depends
// on the mode or the target, such as PerImage's command or an image volume, is left to [Plan].
func (c Config) Validate() error { return c.validate(nil).ToAggregate() }

func (c *Config) validate(path *field.Path) field.ErrorList {
	errs := slices.Concat(
		checkMeta(path, c.Labels, c.Annotations),
		checkUnreserved(path, c.Labels, c.Annotations),
		checkLimit(path.Child("deadline"), c.Deadline, c.NoDeadline, "noDeadline"),
		checkLimit(path.Child("ttl"), c.TTL, c.NoTTL, "noTTL"),
		apivalidation.ValidateNonnegativeField(int64(c.BackoffLimit), path.Child("backoffLimit")),
		c.checkTemplate(path.Child("template")),
		c.checkPerImage(path.Child("perImage")),
		check.Nest(path.Child("placement"), c.Placement.Validate()),
	)
	if c.PackImage != "" {
		errs = append(errs, checkPackImage(path.Child("packImage"), c.PackImage, c.Placement.OS)...)
	}
	if c.Namespace != "" {
		errs = append(errs, check.Text(path.Child("namespace"), c.Namespace, validation.IsDNS1123Label)...)
	}
	return append(errs, check.Text(path.Child("namePrefix"), c.prefix(), validation.IsDNS1123Label)...)
}

// prefix returns the name prefix without a trailing dash.
func (c *Config) prefix() string {
	return cmp.Or(strings.TrimSuffix(c.NamePrefix, "-"), c.NamePrefix, defaultPrefix)
}

func checkLimit(path *field.Path, limit metav1.Duration, off bool, offName string) field.ErrorList {
	switch {
	case off && limit.Duration > 0:
		return field.ErrorList{field.Forbidden(path, "must not be set with "+offName)}
	case limit.Duration > math.MaxInt32*time.Second:
		return field.ErrorList{field.Invalid(path, limit.Duration.String(), "is too long; set "+offName+" instead")}
	}
	return check.Duration(path, limit)
}

func checkUnreserved(path *field.Path, labels, annotations map[string]string) field.ErrorList {
	var errs field.ErrorList
	refuse := func(path *field.Path, set map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(set)) {
			if strings.HasPrefix(key, keys.Prefix) {
				errs = append(errs, field.Invalid(path, key, "keys with this prefix are the library's own"))
			}
		}
	}
	refuse(path.Child("labels"), labels)
	refuse(path.Child("annotations"), annotations)
	return errs
}

func (c *Config) checkTemplate(path *field.Path) field.ErrorList {
	spec := &c.Template.Spec
	errs := slices.Concat(
		checkMeta(path.Child("metadata"), c.Template.Labels, c.Template.Annotations),
		checkUnreserved(path.Child("metadata"), c.Template.Labels, c.Template.Annotations),
		check.ScanPod(path.Child("spec"), spec, cmp.Or(c.Placement.OS, string(corev1.Linux))),
		checkPod(path.Child("spec"), spec),
		check.OneOf(path.Child("spec", "restartPolicy"), spec.RestartPolicy, "", corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure),
	)
	if spec.NodeName != "" {
		errs = append(errs, field.Forbidden(path.Child("spec", "nodeName"), "would bypass the scheduler; limit scans with placement.nodeSelector"))
	}
	return errs
}

func (c *Config) checkPerImage(path *field.Path) field.ErrorList {
	if c.PerImage == nil {
		return nil
	}
	errs := checkContainer(path, c.PerImage, c.Template.Spec.Volumes)
	if c.PerImage.Name != "" {
		errs = append(errs, check.Text(path.Child("name"), c.PerImage.Name, validation.IsDNS1123Label)...)
	}
	for i, mount := range c.PerImage.VolumeMounts {
		if c.Placement.Mount && (mount.MountPath == imagePath || strings.HasPrefix(mount.MountPath, imagePath+"/")) {
			errs = append(errs, field.Invalid(path.Child("volumeMounts").Index(i).Child("mountPath"), mount.MountPath, "the target's image is mounted at "+imagePath))
		}
	}
	reserved := targetVariables(placement.Decision{Mount: c.Placement.Mount}, placement.Image{})
	for i, env := range c.PerImage.Env {
		if slices.ContainsFunc(reserved, func(v corev1.EnvVar) bool { return v.Name == env.Name }) {
			errs = append(errs, field.Invalid(path.Child("env").Index(i).Child("name"), env.Name, "is set by the library"))
		}
	}
	return errs
}

// checkForMode returns what c lacks for a scan in one mode.
func (c *Config) checkForMode(path *field.Path, mode placement.Mode) field.ErrorList {
	switch {
	case c.PerImage == nil || mode == placement.OnNode:
		if len(c.Template.Spec.Containers) == 0 {
			return field.ErrorList{field.Required(path.Child("template", "spec", "containers"),
				"the scanner needs a container here; only an image scan can do with perImage instead")}
		}
	case usesTargetImage(mode) && !c.Placement.Mount:
		// Its copies get other names, so an annotation under its own name is not theirs.
		unnamed := *c.PerImage
		unnamed.Name = ""
		return c.checkTenantCode(path, path.Child("perImage"), &unnamed)
	case c.PerImage.Image == "" && (mode == placement.Anywhere || usesTargetImage(mode)):
		return field.ErrorList{field.Required(path.Child("perImage", "image"), "in Anywhere, and with placement.mount, the scanner runs its own image")}
	}
	return nil
}

// checkForPacking returns what keeps the pod for a mode from being packed.
func (c *Config) checkForPacking(path *field.Path, mode placement.Mode) field.ErrorList {
	if c.PackImage == "" {
		return nil
	}
	errs := checkPackablePod(path.Child("template", "spec"), &c.Template.Spec, nil)
	if c.PerImage != nil && mode != placement.OnNode {
		errs = append(errs, checkPackable(path.Child("perImage"), c.PerImage)...)
	}
	return errs
}

// usesTargetImage reports whether the pod runs or mounts the target's image in a mode.
func usesTargetImage(mode placement.Mode) bool {
	return mode == placement.ImageLocal || mode == placement.ImagePull
}

// DeepCopyInto copies c into out, sharing no memory.
func (c *Config) DeepCopyInto(out *Config) {
	*out = *c
	out.Labels = maps.Clone(c.Labels)
	out.Annotations = maps.Clone(c.Annotations)
	c.Template.DeepCopyInto(&out.Template)
	out.PerImage = c.PerImage.DeepCopy()
	c.Placement.DeepCopyInto(&out.Placement)
}

// DeepCopy returns a copy that shares no memory with c.
func (c *Config) DeepCopy() *Config {
	if c == nil {
		return nil
	}
	out := new(Config)
	c.DeepCopyInto(out)
	return out
}
