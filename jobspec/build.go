package jobspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/placement"
)

// build makes the Job for a placed decision, and adds its own warnings to d.
func build(t *placement.Target, d *placement.Decision, cfg *Config) (*batchv1.Job, error) {
	record := recordFor(d)
	if errs := cfg.checkAdopted(field.NewPath("config"), record); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	own := record.labels(cfg.prefix())
	job := &batchv1.Job{
		TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        jobName(cfg.prefix(), t, d),
			Namespace:   cmp.Or(cfg.Namespace, d.Source.Namespace, d.Subject.Namespace, metav1.NamespaceDefault),
			Labels:      labels.Merge(cfg.Labels, own),
			Annotations: maps.Clone(cfg.Annotations),
		},
		Spec: batchv1.JobSpec{
			Parallelism:  ptr.To[int32](1),
			Completions:  ptr.To[int32](1),
			BackoffLimit: ptr.To(cfg.BackoffLimit),
			Template:     podTemplate(cfg, own),
		},
	}
	if !cfg.NoDeadline {
		job.Spec.ActiveDeadlineSeconds = ptr.To(seconds(cmp.Or(cfg.Deadline.Duration, defaultDeadline)))
	}
	if !cfg.NoTTL {
		job.Spec.TTLSecondsAfterFinished = ptr.To(int32(seconds(cmp.Or(cfg.TTL.Duration, defaultTTL))))
	}
	spec := &job.Spec.Template.Spec
	place(spec, d)
	var runsTenantCode bool
	if cfg.PerImage != nil {
		stamp(spec, cfg.PerImage, d, &record)
		runsTenantCode = runsTargetImage(d.Mode)
	} else {
		runsTenantCode = adoptImages(spec, &record)
	}
	if runsTenantCode {
		confine(spec, d)
	}
	carryPullSecrets(job, d)
	return job, record.annotate(job)
}

// seconds rounds up, since zero seconds would end a Job at once.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

func podTemplate(cfg *Config, own map[string]string) corev1.PodTemplateSpec {
	template := *cfg.Template.DeepCopy()
	template.Labels = labels.Merge(template.Labels, own)
	if !cfg.AllowMeshInjection {
		// An injected proxy never exits, so the Job would never complete.
		template.Labels = labels.Merge(map[string]string{
			"sidecar.istio.io/inject":   "false",
			"istio.io/dataplane-mode":   "none",
			"kuma.io/sidecar-injection": "disabled",
		}, template.Labels)
		template.Annotations = labels.Merge(map[string]string{
			"linkerd.io/inject":                   "disabled",
			"consul.hashicorp.com/connect-inject": "false",
		}, template.Annotations)
	}
	spec := &template.Spec
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyNever)
	spec.AutomountServiceAccountToken = cmp.Or(spec.AutomountServiceAccountToken, ptr.To(false))
	return template
}

// stamp adds a copy of perImage for each scanned image, and notes it in record.
func stamp(spec *corev1.PodSpec, perImage *corev1.Container, d *placement.Decision, record *Record) {
	taken := map[string]bool{}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		taken[c.Name] = true
	}
	for i, image := range d.Images {
		c := perImage.DeepCopy()
		c.Name = containerName(cmp.Or(perImage.Name, defaultPrefix), image.Container, taken)
		taken[c.Name] = true
		// The facts come first, so that the scanner's own variables can refer to them.
		c.Env = append(factsOf(*d, image), c.Env...)
		if runsTargetImage(d.Mode) {
			runImage(c, image, d.Mode)
		}
		spec.Containers = append(spec.Containers, *c)
		record.Images[i].ScannedBy = []string{c.Name}
	}
}

func factsOf(d placement.Decision, image placement.Image) []corev1.EnvVar {
	facts := []corev1.EnvVar{
		{Name: "SCANJOB_IMAGE", Value: image.Reference},
		{Name: "SCANJOB_IMAGE_NAME", Value: image.Name},
		{Name: "SCANJOB_IMAGE_DIGEST", Value: image.Digest},
		{Name: "SCANJOB_CONTAINER", Value: image.Container},
		{Name: "SCANJOB_OS", Value: d.Platform.OS},
		{Name: "SCANJOB_ARCHITECTURE", Value: d.Platform.Architecture},
		{Name: "SCANJOB_MODE", Value: string(d.Mode)},
		{Name: "SCANJOB_SUBJECT_KIND", Value: d.Subject.Kind},
		{Name: "SCANJOB_SUBJECT_NAMESPACE", Value: d.Subject.Namespace},
		{Name: "SCANJOB_SUBJECT_NAME", Value: d.Subject.Name},
	}
	for i := range facts {
		// The kubelet would expand $(VAR) in a value, and turns $$ back into $.
		facts[i].Value = strings.ReplaceAll(facts[i].Value, "$", "$$")
	}
	return facts
}

// confine keeps the target's image in the sandbox that it usually runs in.
func confine(spec *corev1.PodSpec, d *placement.Decision) {
	if class := d.Source.RuntimeClassName; class != "" {
		if own := ptr.Deref(spec.RuntimeClassName, class); own != class {
			warn(d, fmt.Sprintf("the target's runtime class %s replaces the template's %s", class, own))
		}
		spec.RuntimeClassName = &class
	}
	if ptr.Deref(spec.AutomountServiceAccountToken, false) {
		warn(d, "the target's image runs with the scan's service-account token")
	}
}

func carryPullSecrets(job *batchv1.Job, d *placement.Decision) {
	spec := &job.Spec.Template.Spec
	var names []string
	for _, secret := range d.Source.ImagePullSecrets {
		if secret.Name == "" {
			continue
		}
		names = append(names, secret.Name)
		if job.Namespace == d.Source.Namespace && !slices.Contains(spec.ImagePullSecrets, secret) {
			spec.ImagePullSecrets = append(spec.ImagePullSecrets, secret)
		}
	}
	if len(names) > 0 && job.Namespace != d.Source.Namespace {
		slices.Sort(names)
		warn(d, fmt.Sprintf("the target's pull secrets (%s) cannot be used from namespace %s; a private image needs them, from Kubernetes 1.35 even when cached",
			text.List(names, 5), job.Namespace))
	}
}

func warn(d *placement.Decision, warning string) {
	d.Warnings = append(d.Warnings, text.Line(warning, text.MaxMessage))
}
