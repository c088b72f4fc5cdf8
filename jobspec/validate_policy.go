package jobspec

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
)

// The API server's limits.
const maxFailureRules, maxExitCodes = 20, 255

func checkFailurePolicy(path *field.Path, spec *batchv1.JobSpec) field.ErrorList {
	policy := spec.PodFailurePolicy
	var errs field.ErrorList
	if replacement := spec.PodReplacementPolicy; replacement != nil && policy != nil {
		errs = check.OneOf(path.Child("podReplacementPolicy"), *replacement, batchv1.Failed)
	} else if replacement != nil {
		errs = check.OneOf(path.Child("podReplacementPolicy"), *replacement, batchv1.Failed, batchv1.TerminatingOrFailed)
	}
	if policy == nil {
		return errs
	}
	pod := &spec.Template.Spec
	if pod.RestartPolicy == corev1.RestartPolicyOnFailure {
		errs = append(errs, field.Invalid(path.Child("template", "spec", "restartPolicy"), pod.RestartPolicy, "must be Never with a podFailurePolicy"))
	}
	path = path.Child("podFailurePolicy", "rules")
	if len(policy.Rules) > maxFailureRules {
		errs = append(errs, field.TooMany(path, len(policy.Rules), maxFailureRules))
	}
	for i, rule := range policy.Rules {
		at := path.Index(i)
		errs = append(errs, check.OneOf(at.Child("action"), rule.Action, batchv1.PodFailurePolicyActionCount,
			batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)...)
		if (rule.OnExitCodes != nil) == (len(rule.OnPodConditions) > 0) {
			errs = append(errs, field.Invalid(at, field.OmitValueType{}, "needs exactly one of onExitCodes and onPodConditions"))
		}
		if rule.OnExitCodes != nil {
			errs = append(errs, checkExitCodes(at.Child("onExitCodes"), rule.OnExitCodes, pod)...)
		}
	}
	return errs
}

func checkExitCodes(path *field.Path, rule *batchv1.PodFailurePolicyOnExitCodesRequirement, pod *corev1.PodSpec) field.ErrorList {
	errs := check.OneOf(path.Child("operator"), rule.Operator, batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
	if name := rule.ContainerName; name != nil &&
		!slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool { return c.Name == *name }) {
		errs = append(errs, field.NotFound(path.Child("containerName"), *name))
	}
	path, codes := path.Child("values"), rule.Values
	switch {
	case len(codes) == 0:
		errs = append(errs, field.Required(path, "needs at least one exit code"))
	case len(codes) > maxExitCodes:
		errs = append(errs, field.TooMany(path, len(codes), maxExitCodes))
	case !slices.Equal(codes, slices.Compact(slices.Sorted(slices.Values(codes)))):
		errs = append(errs, field.Invalid(path, codes, "must be in ascending order, with no repeats"))
	}
	if i := slices.Index(codes, 0); i >= 0 && rule.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn {
		errs = append(errs, field.Invalid(path.Index(i), 0, "must not be 0 with the operator In"))
	}
	return errs
}
