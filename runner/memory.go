package runner

import (
	"fmt"
	"maps"
	"math/big"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/lifecycle"
)

// memorySize is a container's memory, in bytes.
type memorySize struct{ request, limit int64 }

// raiseMemory notes twice the limit for each container that was killed, and reports
// whether any gets more. The request keeps its ratio to the limit, which keeps the QoS
// class and satisfies a LimitRange. It stays within most and within the node. It
// reads the pod and not the Job, since a LimitRange may have set either figure.
func (past *setbacks) raiseMemory(o lifecycle.Observation, killed []string, most resource.Quantity) (raised bool) {
	if len(killed) == 0 || len(o.Pods) == 0 {
		return false
	}
	spec, next := o.Pods[0].Spec.DeepCopy(), map[string]memorySize{}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		had := memorySize{c.Resources.Requests.Memory().Value(), c.Resources.Limits.Memory().Value()}
		if had.limit == 0 || !slices.Contains(killed, c.Name) {
			continue
		}
		limit := min(2*had.limit, most.Value())
		if o.Node != nil && !o.Node.Status.Allocatable.Memory().IsZero() {
			allocatable, requests := o.Node.Status.Allocatable.Memory().Value(), requestsOf(spec)
			limit = min(limit, allocatable)
			if had.request > 0 {
				limit = min(limit, scale(had.limit, allocatable-requests.Memory().Value()+had.request, had.request))
			}
		}
		if limit > had.limit {
			next[c.Name] = memorySize{-scale(-had.request, limit, had.limit), limit} // rounded up, so that the ratio does not grow
			applyMemory(spec, next)
		}
	}
	if past.memory == nil {
		past.memory = map[string]memorySize{}
	}
	maps.Copy(past.memory, next)
	return len(next) > 0
}

// scale returns n × by ÷ over, rounded down.
func scale(n, by, over int64) int64 {
	product := new(big.Int).Mul(big.NewInt(n), big.NewInt(by))
	return product.Div(product, big.NewInt(over)).Int64()
}

func describeMemory(sizes map[string]memorySize) string {
	var limits []string
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		limits = append(limits, fmt.Sprintf("%s for %s", resource.NewQuantity(sizes[name].limit, resource.BinarySI), name))
	}
	return text.List(limits, 3)
}

// applyMemory raises the memory of spec's containers.
func applyMemory(spec *corev1.PodSpec, sizes map[string]memorySize) {
	set := func(list *corev1.ResourceList, bytes int64) {
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		(*list)[corev1.ResourceMemory] = *resource.NewQuantity(bytes, resource.BinarySI)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			resources, size := &containers[i].Resources, sizes[containers[i].Name]
			if size.limit > resources.Limits.Memory().Value() {
				set(&resources.Requests, size.request)
				set(&resources.Limits, size.limit)
			}
		}
	}
}

// blameRaisedMemory keeps a refusal from being blamed on a template that was admitted before the raise.
func (j *job) blameRaisedMemory(s lifecycle.Status) lifecycle.Status {
	if s.PodRefused && j.made != nil && j.made.raisedMemory != "" {
		s.Message = fmt.Sprintf("the pod was refused once its memory limit was raised to %s after an OOM kill, "+
			"so lower maxMemory or let the namespace allow more; %s", j.made.raisedMemory, s.Message)
	}
	return s
}
