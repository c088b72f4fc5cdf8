package jobspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/placement"
)

// LabelScanner is on every planned Job and its pod. Its value is
// [Config.NamePrefix], so a host selects its own Jobs by it.
const LabelScanner = keys.Scanner

// Record is what [Plan] and [Apply] write in a Job's annotations, so that a
// host can file a result after a restart.
type Record struct {
	Mode placement.Mode
	// Subject is the decision's, less its resource version.
	Subject corev1.ObjectReference
	// Node is the node that the Job is pinned to, or empty.
	Node     string
	Platform placement.Platform
	Images   []ScannedImage
	// Source is the decision's, with the first 32 distinct, valid names of its
	// pull secrets. It is empty in a Job that an early release made.
	Source placement.Source
}

// ScannedImage is a scanned image and the Job's containers that scan it.
type ScannedImage struct {
	placement.Image `json:",inline"`
	// ScannedBy names the copy of PerImage for this image, or the containers that
	// run or mount it. It is empty if there is none.
	ScannedBy []string `json:"scannedBy,omitempty"`
}

// RecordOf reads what a Job scans. It fails for a Job that neither [Plan] nor
// [Apply] made, or whose annotations were damaged.
func RecordOf(job *batchv1.Job) (Record, error) {
	if job == nil {
		return Record{}, errors.New("job: must not be nil")
	}
	var r Record
	for key, value := range r.fields() {
		*value = job.Annotations[key]
	}
	if r.Mode == "" {
		return Record{}, fmt.Errorf("job %q has no annotation %s, so scanjob did not place it", job.Name, keys.Mode)
	}
	if err := errors.Join(readJSON(job, keys.Images, &r.Images), readJSON(job, keys.Source, &r.Source)); err != nil {
		return Record{}, err
	}
	return r, nil
}

// readJSON leaves value as it is if the annotation is absent.
func readJSON[T []ScannedImage | placement.Source](job *batchv1.Job, key string, value *T) error {
	annotation, found := job.Annotations[key]
	if !found {
		return nil
	}
	if err := json.Unmarshal([]byte(annotation), value); err != nil {
		return fmt.Errorf("job %q: annotation %s: %w", job.Name, key, err)
	}
	return nil
}

func recordFor(d *placement.Decision) Record {
	r := Record{Mode: d.Mode, Subject: d.Subject, Node: d.Node, Platform: d.Platform, Source: d.Source}
	r.Source.ImagePullSecrets = usablePullSecrets(d.Source.ImagePullSecrets)
	for _, image := range d.Images {
		r.Images = append(r.Images, ScannedImage{Image: image})
	}
	return r
}

// fields maps each plain annotation to the field that it holds.
func (r *Record) fields() map[string]*string {
	return map[string]*string{
		keys.Mode:              (*string)(&r.Mode),
		keys.Node:              &r.Node,
		keys.SubjectAPIVersion: &r.Subject.APIVersion,
		keys.SubjectKind:       &r.Subject.Kind,
		keys.SubjectNamespace:  &r.Subject.Namespace,
		keys.SubjectName:       &r.Subject.Name,
		keys.SubjectUID:        (*string)(&r.Subject.UID),
		keys.SubjectFieldPath:  &r.Subject.FieldPath,
		keys.OS:                &r.Platform.OS,
		keys.Architecture:      &r.Platform.Architecture,
	}
}

// annotate replaces the library's annotations on job.
func (r *Record) annotate(job *batchv1.Job) error {
	if job.Annotations == nil {
		job.Annotations = map[string]string{}
	}
	maps.DeleteFunc(job.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, keys.Prefix) })
	for key, value := range r.fields() {
		if *value != "" {
			job.Annotations[key] = *value
		}
	}
	spec := &job.Spec.Template.Spec
	expected, volumes := r.expectedDigests(spec), imageVolumesOf(spec)
	return errors.Join(
		annotateJSON(job, keys.Images, r.Images),
		annotateJSON(job, keys.Source, r.Source),
		annotateJSON(job, keys.ExpectedDigests, expected),
		annotateJSON(job, keys.ImageVolumes, volumes),
	)
}

// annotateJSON leaves the annotation out if value has no entries.
func annotateJSON[T []ScannedImage | map[string]string | map[string][]string | placement.Source](job *batchv1.Job, key string, value T) error {
	data, err := json.Marshal(value)
	if encoded := string(data); encoded != "null" && encoded != "{}" {
		job.Annotations[key] = encoded
	}
	return err
}

// expectedDigests returns the digest that each container, init containers
// included, must report because it runs a scanned image by its tag.
func (r *Record) expectedDigests(spec *corev1.PodSpec) map[string]string {
	expected := map[string]string{}
	for _, c := range containersOf(nil, spec) {
		for _, image := range r.Images {
			if image.Verify && c.Image == image.Reference && slices.Contains(image.ScannedBy, c.Name) {
				expected[c.Name] = image.Digest
			}
		}
	}
	return expected
}

// labels returns those that let a person or a host select Jobs and their pods.
func (r *Record) labels(prefix string) map[string]string {
	labels := map[string]string{keys.Scanner: prefix}
	fields := r.fields()
	for _, key := range []string{keys.Mode, keys.Node, keys.SubjectKind, keys.SubjectNamespace, keys.SubjectName} {
		if value := *fields[key]; value != "" {
			labels[key] = labelValue(value)
		}
	}
	return labels
}
