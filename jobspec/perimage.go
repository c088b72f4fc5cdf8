package jobspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/placement"
)

// addPerImage adds the copies of PerImage to spec, and notes them in record. It
// returns the names of those that run the target's image.
func (c *Config) addPerImage(spec *corev1.PodSpec, d *placement.Decision, record *Record) (running []string) {
	taken := map[string]bool{toolsName: true}
	for _, container := range containersOf(nil, spec) {
		taken[container.Name] = true
	}
	for _, group := range groupImages(d.Images, c.OncePerImage) {
		image := d.Images[group[0]]
		scan := c.PerImage.DeepCopy()
		scan.Name = uniqueName(cmp.Or(scan.Name, defaultPrefix), image.Container, taken)
		taken[scan.Name] = true
		// The library's variables come first, so that the scanner's own can refer to them.
		scan.Env = append(targetVariables(*d, image), scan.Env...)
		switch policy := pullPolicy(d.Mode, scan.ImagePullPolicy); {
		case d.Mount:
			mountImage(spec, scan, corev1.ImageVolumeSource{Reference: image.Reference, PullPolicy: policy})
		case usesTargetImage(d.Mode):
			scan.Image, scan.ImagePullPolicy = image.Reference, policy
			running = append(running, scan.Name)
		}
		spec.Containers = append(spec.Containers, *scan)
		for _, i := range group {
			record.Images[i].ScannedBy = []string{scan.Name}
		}
	}
	return running
}

// groupImages returns, for each copy of PerImage, the indexes of the images that
// it stands for. It scans the first of them.
func groupImages(images []placement.Image, oncePerImage bool) [][]int {
	var groups [][]int
	for i, image := range images {
		g := -1
		if oncePerImage {
			g = slices.IndexFunc(groups, func(group []int) bool {
				first := images[group[0]]
				return first.Digest == image.Digest && (image.Digest != "" || imageref.Same(first.Name, image.Name))
			})
		}
		switch {
		case g < 0:
			groups = append(groups, []int{i})
		case byDigest(image) && !byDigest(images[groups[g][0]]):
			// A tag may have been re-pointed, so the digest is the one to scan.
			groups[g] = slices.Insert(groups[g], 0, i)
		default:
			groups[g] = append(groups[g], i)
		}
	}
	return groups
}

func byDigest(image placement.Image) bool { return imageref.Digest(image.Reference) != "" }

// targetVariables tells a copy of PerImage what it scans.
func targetVariables(d placement.Decision, image placement.Image) []corev1.EnvVar {
	variables := []corev1.EnvVar{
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
	if d.Mount {
		variables = append(variables, corev1.EnvVar{Name: imagePathVariable, Value: imagePath})
	}
	for i := range variables {
		// The kubelet would expand $(VAR) in a value, and turns $$ back into $.
		variables[i].Value = strings.ReplaceAll(variables[i].Value, "$", "$$")
	}
	return variables
}
