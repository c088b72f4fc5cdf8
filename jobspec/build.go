package jobspec

import (
	"cmp"
	"maps"
	"slices"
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
	own := record.labels(cfg.prefix())
	job := &batchv1.Job{
		TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        jobName(cfg.prefix(), t, d),
			Namespace:   cfg.namespaceFor(d),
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
	var running []string
	if cfg.PerImage != nil {
		running = cfg.addPerImage(spec, d, &record)
	} else {
		var errs field.ErrorList
		if running, errs = cfg.adoptTemplate(field.NewPath("config"), spec, d, &record); len(errs) > 0 {
			return nil, errs.ToAggregate()
		}
	}
	if len(running) > 0 {
		cfg.confine(spec, running, d)
	}
	for _, c := range containersOf(nil, spec) {
		// A failed Job is deleted with its logs, so their end must be in the pod's status.
		c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, corev1.TerminationMessageFallbackToLogsOnError)
	}
	if cfg.PackImage != "" {
		packPod(spec, cfg.PackImage, nil)
	}
	if d.Node != "" {
		// Karpenter's consolidation disregards a pin, and would take the node from under the scan.
		template := &job.Spec.Template
		template.Annotations = labels.Merge(map[string]string{"karpenter.sh/do-not-disrupt": "true"}, template.Annotations)
	}
	for _, warning := range carryPullSecrets(job, &record) {
		warn(d, warning)
	}
	return job, record.annotate(job)
}

func (c *Config) namespaceFor(d *placement.Decision) string {
	return cmp.Or(c.Namespace, d.Source.Namespace, d.Subject.Namespace, metav1.NamespaceDefault)
}

// adoptTemplate is adoptImages for a config with no PerImage. A container that
// runs a scanned image must follow the same rules as PerImage.
func (c *Config) adoptTemplate(path *field.Path, spec *corev1.PodSpec, d *placement.Decision, record *Record) (running []string, errs field.ErrorList) {
	running, errs = adoptImages(path.Child("template", "spec"), spec, d, record)
	for at, container := range containersOf(path.Child("template", "spec"), spec) {
		if slices.Contains(running, container.Name) {
			errs = append(errs, c.checkTenantCode(path, at, container)...)
		}
	}
	if usesTargetImage(d.Mode) && !d.Mount && len(running) == 0 {
		warn(d, "no container of the template names a scanned image: "+listImages(record.Images))
	}
	return running, errs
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

func warn(d *placement.Decision, warning string) {
	d.Warnings = append(d.Warnings, text.Line(warning, text.MaxMessage))
}
