package simcluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// usageOf is what o counts against a quota.
func usageOf(o Object) corev1.ResourceList {
	one, name := *resource.NewQuantity(1, resource.DecimalSI), kindOf(o).resource.GroupResource().String()
	usage := corev1.ResourceList{corev1.ResourceName("count/" + name): one}
	switch o := o.(type) {
	case *corev1.Secret, *corev1.ConfigMap:
		usage[corev1.ResourceName(name)] = one
	case *corev1.Pod:
		if hasEnded(o) {
			break
		}
		usage[corev1.ResourcePods] = one
		for name, amount := range resourcehelper.PodRequests(o, resourcehelper.PodResourcesOptions{}) {
			usage[name], usage["requests."+name] = amount, amount
		}
		for name, amount := range resourcehelper.PodLimits(o, resourcehelper.PodResourcesOptions{}) {
			usage["limits."+name] = amount
		}
	}
	return usage
}

func add(total, more corev1.ResourceList) {
	for name, amount := range more {
		sum := total[name].DeepCopy()
		sum.Add(amount)
		total[name] = sum
	}
}

// quotaStatus counts the objects of a quota's namespace. It ignores scopes.
func quotaStatus(quota *corev1.ResourceQuota, objects []Object) corev1.ResourceQuotaStatus {
	total := corev1.ResourceList{}
	for _, o := range objects {
		add(total, usageOf(o))
	}
	status := corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard.DeepCopy(), Used: corev1.ResourceList{}}
	for name := range status.Hard {
		status.Used[name] = total[name]
	}
	return status
}

// countNewLimits gives a new or changed quota its status, so that it holds from the next request on.
func (s *store) countNewLimits(o Object) {
	quota, ok := o.(*corev1.ResourceQuota)
	if !ok || equality.Semantic.DeepEqual(quota.Spec.Hard, quota.Status.Hard) {
		return
	}
	var objects []Object
	for k := range s.tables {
		objects = append(objects, s.list(k, func(o Object) bool { return o.GetNamespace() == quota.Namespace })...)
	}
	quota.Status = quotaStatus(quota, objects)
}

// chargeQuotas returns the quotas as they would be with o, or the refusal of one.
func (s *store) chargeQuotas(o Object) (charged []*corev1.ResourceQuota, err error) {
	for _, stored := range s.list(kindOf(&corev1.ResourceQuota{}), func(quota Object) bool { return quota.GetNamespace() == o.GetNamespace() }) {
		quota, usage := stored.(*corev1.ResourceQuota), usageOf(o)
		maps.DeleteFunc(usage, func(name corev1.ResourceName, amount resource.Quantity) bool {
			_, limited := quota.Status.Hard[name]
			return !limited || amount.IsZero()
		})
		if err := checkQuota(quota, o, usage); err != nil {
			return nil, apierrors.NewForbidden(kindOf(o).resource.GroupResource(), o.GetName(), err)
		}
		if len(usage) > 0 {
			quota = quota.DeepCopy()
			add(usage, quota.Status.Used)
			quota.Status.Used = usage
			charged = append(charged, quota)
		}
	}
	return charged, nil
}

func checkQuota(quota *corev1.ResourceQuota, o Object, usage corev1.ResourceList) error {
	if pod, ok := o.(*corev1.Pod); ok {
		if missing := unspecified(quota, pod); len(missing) > 0 {
			return fmt.Errorf("failed quota: %s: must specify %s", quota.Name, strings.Join(missing, "; "))
		}
	}
	var requested, used, limited []string
	for _, name := range slices.Sorted(maps.Keys(usage)) {
		more, before, hard := usage[name], quota.Status.Used[name], quota.Status.Hard[name]
		after := before.DeepCopy()
		after.Add(more)
		if after.Cmp(hard) > 0 {
			requested = append(requested, fmt.Sprintf("%s=%s", name, &more))
			used = append(used, fmt.Sprintf("%s=%s", name, &before))
			limited = append(limited, fmt.Sprintf("%s=%s", name, &hard))
		}
	}
	if len(requested) == 0 {
		return nil
	}
	return fmt.Errorf("exceeded quota: %s, requested: %s, used: %s, limited: %s",
		quota.Name, strings.Join(requested, ","), strings.Join(used, ","), strings.Join(limited, ","))
}

// unspecified lists the CPU and memory settings that quota limits and a container of pod lacks.
func unspecified(quota *corev1.ResourceQuota, pod *corev1.Pod) (missing []string) {
	for _, name := range []corev1.ResourceName{"cpu", "limits.cpu", "limits.memory", "memory", "requests.cpu", "requests.memory"} {
		if _, limited := quota.Status.Hard[name]; !limited {
			continue
		}
		var lacking []string
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if _, set := usageOf(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}})[name]; !set {
				lacking = append(lacking, container.Name)
			}
		}
		if len(lacking) > 0 {
			missing = append(missing, fmt.Sprintf("%s for: %s", name, strings.Join(lacking, ",")))
		}
	}
	return missing
}

// syncQuota is the quota controller. Admission raises the usage, and only this lowers it.
func (c *controllers) syncQuota(quota *corev1.ResourceQuota) {
	var objects []Object
	for _, o := range c.cache.objects {
		if o.GetNamespace() == quota.Namespace {
			objects = append(objects, o)
		}
	}
	status := quotaStatus(quota, objects)
	if equality.Semantic.DeepEqual(status, quota.Status) {
		return
	}
	quota = quota.DeepCopy()
	quota.Status = status
	if !c.update(quota, "status") {
		c.wake(quota.UID, retryDelay)
	}
}
