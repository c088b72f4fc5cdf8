package jobspec

import (
	"cmp"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/placement"
)

// usablePullSecrets returns the first maxPullSecrets distinct names that a Secret
// could have. The API server lets a pod list any text, at any length.
func usablePullSecrets(listed []corev1.LocalObjectReference) (usable []corev1.LocalObjectReference) {
	for _, secret := range listed {
		if len(usable) < maxPullSecrets && !slices.Contains(usable, secret) && len(validation.IsDNS1123Subdomain(secret.Name)) == 0 {
			usable = append(usable, secret)
		}
	}
	return usable
}

// carryPullSecrets gives the Job the target's pull secrets, if they are in its namespace.
func carryPullSecrets(job *batchv1.Job, record *Record) (warnings []string) {
	spec, source := &job.Spec.Template.Spec, record.Source
	if len(source.ImagePullSecrets) > 0 && job.Namespace == source.Namespace {
		warnings = warnOfAccountSecrets(spec, record)
		for _, secret := range source.ImagePullSecrets {
			if !hasPullSecret(spec, secret.Name) {
				spec.ImagePullSecrets = append(spec.ImagePullSecrets, secret)
			}
		}
	}
	if len(source.ImagePullSecrets) == maxPullSecrets {
		warnings = append(warnings, fmt.Sprintf("no more than the first %d of the target's pull secrets are used", maxPullSecrets))
	}
	return warnings
}

// carriesPullSecrets reports whether the Job uses the source's pull secrets themselves.
func carriesPullSecrets(job *batchv1.Job, source placement.Source) bool {
	return job.Namespace == source.Namespace && !slices.ContainsFunc(source.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
		return !hasPullSecret(&job.Spec.Template.Spec, secret.Name)
	})
}

// warnOfAccountSecrets is for a pod that is about to get a pull secret.
// Admission adds a service account's pull secrets only to a pod that has none.
func warnOfAccountSecrets(spec *corev1.PodSpec, record *Record) []string {
	account := cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	scannersOwn := func(use imageUse) bool { return use.among(record.Images) == nil }
	if len(spec.ImagePullSecrets) > 0 || account == "" && !slices.ContainsFunc(imageUses(nil, spec), scannersOwn) {
		return nil
	}
	return []string{fmt.Sprintf("the pod carries the target's pull secrets (%s), so it does not get those of service account %s; "+
		"list any that the scanner needs in template.spec.imagePullSecrets", listPullSecrets(record.Source), cmp.Or(account, "default"))}
}

func hasPullSecret(spec *corev1.PodSpec, name string) bool {
	return slices.Contains(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
}

func listPullSecrets(source placement.Source) string {
	var names []string
	for _, secret := range source.ImagePullSecrets {
		names = append(names, secret.Name)
	}
	slices.Sort(names)
	return text.List(names, 5)
}
