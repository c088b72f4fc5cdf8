package jobspec

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/placement"
)

// Plan decides where a scan of t runs and builds its Job, which passes
// [Validate]. The Job is nil unless the outcome is Place. An error means bad
// input, and names every bad field.
//
// The Job's name depends on the name prefix, the subject and what is scanned,
// and not on the node chosen, so a second create of the same scan is refused.
func Plan(t placement.Target, nodes []*corev1.Node, cfg Config) (*batchv1.Job, placement.Decision, error) {
	d, _, err := decide(t, nodes, &cfg)
	if err != nil || d.Outcome != placement.Place {
		return nil, d, err
	}
	job, err := build(&t, &d, &cfg)
	if err == nil {
		err = validateJob(field.NewPath("job"), job).ToAggregate()
	}
	if err != nil {
		return nil, placement.Decision{}, err
	}
	return job, d, nil
}

// Survey is placement.Survey for the pod that [Plan] would build.
func Survey(t placement.Target, nodes []*corev1.Node, cfg Config) ([]placement.NodeVerdict, error) {
	_, scanPod, err := decide(t, nodes, &cfg)
	if err != nil {
		return nil, err
	}
	return placement.Survey(t, nodes, scanPod, cfg.Placement)
}

// decide returns the decision, and the scan pod that it was made for.
func decide(t placement.Target, nodes []*corev1.Node, cfg *Config) (placement.Decision, *corev1.PodSpec, error) {
	path := field.NewPath("config")
	// Config.Validate leaves image volumes out, since a host may fill one in for each target.
	errs := slices.Concat(cfg.validate(path), cfg.checkForMode(path, t.Mode), cfg.checkForPacking(path, t.Mode),
		checkImageVolumes(path.Child("template", "spec"), &cfg.Template.Spec))
	if len(errs) > 0 {
		_, err := placement.Decide(t, nodes, nil, placement.Config{})
		return placement.Decision{}, nil, append(check.Nest(nil, err), errs...).ToAggregate()
	}
	// The decision tells how many images are scanned, which sets the pod's size, and
	// whose pull secrets it carries. So start with one copy of PerImage and no secret,
	// and decide again if that was wrong.
	copies := 1
	var carried []corev1.LocalObjectReference
	for {
		scanPod := cfg.scanPod(t.Mode, copies, carried)
		d, err := placement.Decide(t, nodes, scanPod, cfg.Placement)
		if err != nil {
			return placement.Decision{}, nil, err
		}
		if d.Subject.Name == "" {
			return placement.Decision{}, nil, field.ErrorList{field.Required(field.NewPath("target", "subject", "name"),
				"the Job is named after it; it may be left out only for a node, an image, one pod or one controller's pods")}.ToAggregate()
		}
		needed := 1
		if cfg.sizeGrowsWithImages() {
			needed = len(groupImages(d.Images, cfg.OncePerImage))
		}
		if needed > copies {
			copies = needed
			continue
		}
		// The pod's pull secrets decide nothing but the warning that it lacks the target's.
		mayWarn := len(d.Warnings) > 0 && len(d.Source.ImagePullSecrets) > 0
		if mayWarn && carried == nil && usesTargetImage(d.Mode) && cfg.namespaceFor(&d) == d.Source.Namespace {
			carried = d.Source.ImagePullSecrets
			continue
		}
		if cfg.sizeGrowsWithImages() {
			suggestOncePerImage(&d, needed)
		}
		return d, scanPod, nil
	}
}

// suggestOncePerImage adds that cure to a refusal for size, if it would shrink the pod.
func suggestOncePerImage(d *placement.Decision, copies int) {
	if d.Rejected[placement.ReasonNodeTooSmall] == 0 {
		return
	}
	if distinct := len(groupImages(d.Images, true)); distinct < copies {
		cure := fmt.Sprintf("; with oncePerImage the scan containers would number %d, not %d", distinct, copies)
		d.Message = text.Line(d.Message, text.MaxMessage-len(cure)) + cure
	}
}

func (c *Config) sizeGrowsWithImages() bool {
	return c.PerImage != nil && len(c.PerImage.Resources.Requests)+len(c.PerImage.Resources.Limits) > 0
}

// scanPod returns a pod as large as the Job's will be. It lists only the target's
// pull secrets, since one of the template's may share a name with them and be
// another Secret. It shares memory with c.
func (c *Config) scanPod(mode placement.Mode, copies int, pullSecrets []corev1.LocalObjectReference) *corev1.PodSpec {
	spec := c.Template.Spec
	spec.ImagePullSecrets = pullSecrets
	if c.PerImage != nil && mode != placement.OnNode {
		scan := *c.PerImage
		if usesTargetImage(mode) && !c.Placement.Mount {
			scan.Image = "" // the target's takes its place
		}
		spec.Containers = slices.Concat(spec.Containers, slices.Repeat([]corev1.Container{scan}, copies))
	}
	return &spec
}
