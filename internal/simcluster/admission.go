package simcluster

import (
	"cmp"
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// setDefaults sets those of the API server's defaults that bear on a scan.
func setDefaults(o Object) {
	switch o := o.(type) {
	case *batchv1.Job:
		defaultJob(o)
	case *corev1.Pod:
		o.Status.Phase = cmp.Or(o.Status.Phase, corev1.PodPending)
		defaultRequests(o.Spec.InitContainers)
		defaultRequests(o.Spec.Containers)
	case *corev1.Secret:
		o.Type = cmp.Or(o.Type, corev1.SecretTypeOpaque)
		if o.Data == nil && len(o.StringData) > 0 {
			o.Data = map[string][]byte{}
		}
		for key, value := range o.StringData {
			o.Data[key] = []byte(value)
		}
		o.StringData = nil
	}
}

func defaultJob(job *batchv1.Job) {
	spec := &job.Spec
	if spec.Completions == nil && spec.Parallelism == nil {
		spec.Completions = ptr.To[int32](1)
	}
	spec.Parallelism = cmp.Or(spec.Parallelism, ptr.To[int32](1))
	spec.BackoffLimit = cmp.Or(spec.BackoffLimit, ptr.To[int32](6))
	spec.Suspend = cmp.Or(spec.Suspend, ptr.To(false))
	if spec.Selector == nil {
		uid := string(job.UID)
		spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{batchv1.ControllerUidLabel: uid}}
		spec.Template.Labels = labels.Merge(spec.Template.Labels, labels.Set{
			batchv1.ControllerUidLabel: uid, "controller-uid": uid, batchv1.JobNameLabel: job.Name, "job-name": job.Name,
		})
	}
	if len(job.Labels) == 0 {
		job.Labels = maps.Clone(spec.Template.Labels)
	}
}

// defaultRequests takes a limit for the request that is not given.
func defaultRequests(containers []corev1.Container) {
	for i := range containers {
		if resources := &containers[i].Resources; len(resources.Limits) > 0 {
			requests := resources.Limits.DeepCopy()
			maps.Copy(requests, resources.Requests)
			resources.Requests = requests
		}
	}
}

// validate finds the commonest mistakes, and far from all that a real server does. old is nil for a new object.
func validate(o, old Object) error {
	metadata := field.NewPath("metadata")
	errs := metavalidation.ValidateLabels(o.GetLabels(), metadata.Child("labels"))
	errs = append(errs, apivalidation.ValidateAnnotations(o.GetAnnotations(), metadata.Child("annotations"))...)
	if o.GetName() == "" {
		errs = append(errs, field.Required(metadata.Child("name"), "name or generateName is required"))
	}
	switch o := o.(type) {
	case *batchv1.Job:
		was, _ := old.(*batchv1.Job)
		errs = append(errs, validateName(o)...)
		errs = append(errs, validateJob(o, was)...)
	case *corev1.Secret, *corev1.ConfigMap:
		errs = append(errs, validateName(o)...)
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(kindOf(o).GroupKind(), o.GetName(), errs)
	}
	return nil
}

func validateName(o Object) (errs field.ErrorList) {
	for _, problem := range apivalidation.NameIsDNSSubdomain(o.GetName(), false) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), o.GetName(), problem))
	}
	return errs
}

func validateJob(job, old *batchv1.Job) field.ErrorList {
	path, pod := field.NewPath("spec", "template"), &job.Spec.Template.Spec
	if old != nil {
		if !equality.Semantic.DeepEqual(pod.Containers, old.Spec.Template.Spec.Containers) || !equality.Semantic.DeepEqual(pod.Volumes, old.Spec.Template.Spec.Volumes) {
			return field.ErrorList{field.Invalid(path, "", apivalidation.FieldImmutableErrorMsg)}
		}
		return nil
	}
	errs := metavalidation.ValidateLabels(job.Spec.Template.Labels, path.Child("labels"))
	if len(pod.Containers) == 0 {
		errs = append(errs, field.Required(path.Child("spec", "containers"), ""))
	}
	if pod.RestartPolicy != corev1.RestartPolicyNever && pod.RestartPolicy != corev1.RestartPolicyOnFailure {
		errs = append(errs, field.Required(path.Child("spec", "restartPolicy"), `valid values: "OnFailure", "Never"`))
	}
	return errs
}
