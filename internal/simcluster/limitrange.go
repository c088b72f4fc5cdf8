package simcluster

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// applyLimitRanges gives a pod's containers their default requests, and refuses one
// that breaks a maximum or a ratio. It knows nothing else of a LimitRange.
func (s *store) applyLimitRanges(o Object) error {
	pod, ok := o.(*corev1.Pod)
	if !ok {
		return nil
	}
	for _, stored := range s.list(kindOf(&corev1.LimitRange{}), func(r Object) bool { return r.GetNamespace() == pod.Namespace }) {
		for _, item := range stored.(*corev1.LimitRange).Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			for i := range pod.Spec.Containers {
				if err := applyLimits(item, &pod.Spec.Containers[i].Resources); err != nil {
					return apierrors.NewForbidden(corev1.Resource("pods"), pod.Name, err)
				}
			}
		}
	}
	return nil
}

func applyLimits(item corev1.LimitRangeItem, resources *corev1.ResourceRequirements) error {
	if len(item.DefaultRequest) > 0 {
		requests := item.DefaultRequest.DeepCopy()
		maps.Copy(requests, resources.Requests)
		resources.Requests = requests
	}
	for _, name := range slices.Sorted(maps.Keys(resources.Limits)) {
		request, limit := resources.Requests[name], resources.Limits[name]
		if most, set := item.Max[name]; set && limit.Cmp(most) > 0 {
			return fmt.Errorf("maximum %s usage per Container is %s, but limit is %s", name, &most, &limit)
		}
		ratio := limit.AsApproximateFloat64() / request.AsApproximateFloat64()
		if most, set := item.MaxLimitRequestRatio[name]; set && ratio > most.AsApproximateFloat64() {
			return fmt.Errorf("%s max limit to request ratio per Container is %s, but provided ratio is %f", name, &most, ratio)
		}
	}
	return nil
}
