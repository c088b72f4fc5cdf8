package jobspec

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/placement"
)

// Apply returns a copy of a host's own Job, placed as d says.
//
// It replaces the affinity and tolerations with d's, so pass the Job's pod spec
// to placement.Decide to keep the Job's own. It clears nodeName and adds the
// annotations that [RecordOf] reads. In ImageLocal and ImagePull, each
// container that names a scanned image gets the pinned reference and the right
// pull policy, and the pod gets the target's runtime class if it has none.
// Names, labels, pull secrets, deadline and TTL stay the host's. So does the
// trust in the target's image: unlike [Plan], Apply does not refuse privilege.
//
// It fails if d's outcome is not Place, or if the Job's node selector or OS
// contradicts d.
func Apply(job *batchv1.Job, d placement.Decision) (*batchv1.Job, error) {
	var errs field.ErrorList
	if job == nil {
		errs = append(errs, field.Required(field.NewPath("job"), "must not be nil"))
	}
	if d.Outcome != placement.Place {
		errs = append(errs, field.Invalid(field.NewPath("decision", "outcome"), d.Outcome, fmt.Sprintf("must be Place (%s: %s)", d.Reason, d.Message)))
	} else if d.Affinity == nil {
		errs = append(errs, field.Required(field.NewPath("decision", "affinity"), "pass a decision that placement.Decide returned"))
	}
	if len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	job = job.DeepCopy()
	spec := &job.Spec.Template.Spec
	record := recordFor(&d)
	place(spec, &d)
	if adoptImages(spec, &record) && spec.RuntimeClassName == nil && d.Source.RuntimeClassName != "" {
		spec.RuntimeClassName = &d.Source.RuntimeClassName
	}
	if err := record.annotate(job); err != nil {
		return nil, err
	}
	if errs := contradictions(field.NewPath("job"), job); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	return job, nil
}

func place(spec *corev1.PodSpec, d *placement.Decision) {
	placed := (&corev1.PodSpec{Affinity: d.Affinity, Tolerations: d.Tolerations}).DeepCopy()
	spec.NodeName, spec.Affinity, spec.Tolerations = "", placed.Affinity, placed.Tolerations
}

// adoptImages points the containers that name a scanned image at what the
// target runs, notes them in record, and reports whether there were any.
func adoptImages(spec *corev1.PodSpec, record *Record) (found bool) {
	if !runsTargetImage(record.Mode) {
		return false
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			if image := imageRunBy(&containers[i], record.Images); image != nil {
				runImage(&containers[i], image.Image, record.Mode)
				image.ScannedBy = append(image.ScannedBy, containers[i].Name)
				found = true
			}
		}
	}
	return found
}

// imageRunBy prefers the image of the target's container of the same name,
// since two containers can run one tag at different digests.
func imageRunBy(c *corev1.Container, images []ScannedImage) *ScannedImage {
	names := func(image ScannedImage) bool {
		return imageref.Same(c.Image, image.Name) || image.Digest != "" && imageref.Digest(c.Image) == image.Digest
	}
	i := slices.IndexFunc(images, func(image ScannedImage) bool { return image.Container == c.Name && names(image) })
	if i < 0 {
		i = slices.IndexFunc(images, names)
	}
	if i < 0 {
		return nil
	}
	return &images[i]
}

func runImage(c *corev1.Container, image placement.Image, mode placement.Mode) {
	c.Image = image.Reference
	if mode == placement.ImageLocal {
		c.ImagePullPolicy = corev1.PullNever
	} else if c.ImagePullPolicy != corev1.PullAlways {
		c.ImagePullPolicy = corev1.PullIfNotPresent
	}
}
