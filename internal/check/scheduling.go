package check

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Scheduling checks a pod's node selector, node affinity and tolerations.
func Scheduling(path *field.Path, spec *corev1.PodSpec) field.ErrorList {
	errs := Labels(path.Child("nodeSelector"), spec.NodeSelector)
	errs = append(errs, Affinity(path.Child("affinity"), spec.Affinity)...)
	return append(errs, Tolerations(path.Child("tolerations"), spec.Tolerations)...)
}

// Tolerations applies the API server's rules.
func Tolerations(path *field.Path, tolerations []corev1.Toleration) field.ErrorList {
	var errs field.ErrorList
	for i, t := range tolerations {
		at := path.Index(i)
		errs = append(errs, OneOf(at.Child("operator"), t.Operator, "", corev1.TolerationOpEqual, corev1.TolerationOpExists)...)
		errs = append(errs, OneOf(at.Child("effect"), t.Effect, "",
			corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)...)
		exists := t.Operator == corev1.TolerationOpExists
		if t.Key != "" {
			errs = append(errs, Text(at.Child("key"), t.Key, validation.IsQualifiedName)...)
		} else if !exists {
			errs = append(errs, field.Invalid(at.Child("operator"), t.Operator, "must be Exists when the key is empty"))
		}
		if !exists {
			errs = append(errs, Text(at.Child("value"), t.Value, validation.IsValidLabelValue)...)
		} else if t.Value != "" {
			errs = append(errs, field.Invalid(at.Child("value"), t.Value, "must be empty when the operator is Exists"))
		}
		if t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute {
			errs = append(errs, field.Invalid(at.Child("effect"), t.Effect, "must be NoExecute when tolerationSeconds is set"))
		}
	}
	return errs
}

// Affinity refuses node affinity that the API server refuses or the scheduler
// cannot parse. Pod affinity is left to the API server.
func Affinity(path *field.Path, affinity *corev1.Affinity) field.ErrorList {
	if affinity == nil || affinity.NodeAffinity == nil {
		return nil
	}
	path = path.Child("nodeAffinity")
	var errs field.ErrorList
	if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		at := path.Child("requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
		if len(required.NodeSelectorTerms) == 0 {
			errs = append(errs, field.Required(at, "needs at least one term"))
		}
		for i, each := range required.NodeSelectorTerms {
			errs = append(errs, term(at.Index(i), each)...)
		}
	}
	for i, preferred := range affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		at := path.Child("preferredDuringSchedulingIgnoredDuringExecution").Index(i)
		if preferred.Weight < 1 || preferred.Weight > 100 {
			errs = append(errs, field.Invalid(at.Child("weight"), preferred.Weight, "must be from 1 to 100"))
		}
		errs = append(errs, term(at.Child("preference"), preferred.Preference)...)
	}
	return errs
}

func term(path *field.Path, t corev1.NodeSelectorTerm) field.ErrorList {
	var errs field.ErrorList
	for i, r := range t.MatchExpressions {
		errs = append(errs, expression(path.Child("matchExpressions").Index(i), r)...)
	}
	for i, r := range t.MatchFields {
		at := path.Child("matchFields").Index(i)
		errs = append(errs, OneOf(at.Child("key"), r.Key, metav1.ObjectNameField)...)
		errs = append(errs, OneOf(at.Child("operator"), r.Operator, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn)...)
		if len(r.Values) != 1 {
			errs = append(errs, field.Invalid(at.Child("values"), r.Values, "must hold exactly one node name"))
			continue
		}
		errs = append(errs, Text(at.Child("values").Index(0), r.Values[0], validation.IsDNS1123Subdomain)...)
	}
	return errs
}

func expression(path *field.Path, r corev1.NodeSelectorRequirement) field.ErrorList {
	errs := Text(path.Child("key"), r.Key, validation.IsQualifiedName)
	values := path.Child("values")
	switch r.Operator {
	case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
		if len(r.Values) == 0 {
			errs = append(errs, field.Required(values, "In and NotIn need a value"))
		}
	case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
		if len(r.Values) > 0 {
			errs = append(errs, field.Forbidden(values, "Exists and DoesNotExist take no value"))
		}
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		if len(r.Values) != 1 {
			errs = append(errs, field.Invalid(values, r.Values, "Gt and Lt need exactly one value"))
		} else if _, err := strconv.ParseInt(r.Values[0], 10, 64); err != nil {
			errs = append(errs, field.Invalid(values.Index(0), r.Values[0], "Gt and Lt need an integer"))
		}
	default:
		errs = append(errs, field.NotSupported(path.Child("operator"), r.Operator, []string{"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"}))
	}
	for i, value := range r.Values {
		errs = append(errs, Text(values.Index(i), value, validation.IsValidLabelValue)...)
	}
	return errs
}

// ScanPod checks the parts of a scan's own pod that bear on placing it.
func ScanPod(path *field.Path, spec *corev1.PodSpec, scannerOS string) field.ErrorList {
	errs := Scheduling(path, spec)
	if spec.OS != nil && string(spec.OS.Name) != scannerOS {
		errs = append(errs, field.Invalid(path.Child("os", "name"), spec.OS.Name, "must be the placement config's os, "+strconv.Quote(scannerOS)))
	}
	return errs
}
