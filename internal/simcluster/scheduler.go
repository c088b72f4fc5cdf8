package simcluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/tolerations"
)

// schedule binds pod to the fitting node that has the fewest pods. It preempts nothing.
func (c *controllers) schedule(pod *corev1.Pod, state *podState) {
	if len(pod.Spec.SchedulingGates) > 0 {
		c.setUnscheduled(pod, corev1.PodReasonSchedulingGated, "Scheduling is blocked due to non-empty scheduling gates")
		return
	}
	if !c.await(pod, state.created.Add(c.Pace.Controller)) {
		return
	}
	best, obstacles, affinity := "", map[string]int{}, nodeaffinity.GetRequiredNodeAffinity(pod)
	load := func(node string) int { return len(c.cache.pods[node]) }
	for name, node := range c.cache.nodes {
		if best != "" && (load(name) > load(best) || load(name) == load(best) && name > best) {
			continue
		}
		found := c.obstacles(pod, affinity, node)
		if len(found) == 0 && state.owner.run.Stall == lifecycle.ReasonUnschedulable {
			found = []string{"node(s) didn't match pod anti-affinity rules"}
		}
		if len(found) == 0 {
			best = name
		}
		for _, obstacle := range found {
			obstacles[obstacle]++
		}
	}
	if best == "" {
		message := refusal(len(c.cache.nodes), obstacles)
		c.setUnscheduled(pod, corev1.PodReasonUnschedulable, message)
		c.recordOnce(pod, warning(fromScheduler, "FailedScheduling", message))
		return
	}
	bound, err := c.api.bind(pod, best)
	if c.wrote(pod, bound, err) {
		state.scheduled = true
		c.record(pod, normal(fromScheduler, "Scheduled", fmt.Sprintf("Successfully assigned %s to %s", nameOf(pod), best)))
	}
}

func (c *controllers) setUnscheduled(pod *corev1.Pod, reason, message string) {
	status := pod.Status.DeepCopy()
	setPodCondition(status, corev1.PodScheduled, false, reason, message)
	c.setPodStatus(pod, status)
}

// obstacles gives the scheduler's words for the first of its filters that node fails.
func (c *controllers) obstacles(pod *corev1.Pod, affinity nodeaffinity.RequiredNodeAffinity, node *corev1.Node) []string {
	repels := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerations.Tolerates(pod.Spec.Tolerations, taint)
	}
	matches, _ := affinity.Match(node) // a term that cannot be parsed matches nothing
	switch {
	case !matches:
		return []string{"node(s) didn't match Pod's node affinity/selector"}
	case node.Spec.Unschedulable && repels(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return []string{"node(s) were unschedulable"}
	case slices.ContainsFunc(node.Spec.Taints, repels):
		return []string{"node(s) had untolerated taint(s)"}
	}
	var found []string
	for _, name := range c.shortages(pod, node) {
		if name == corev1.ResourcePods {
			found = append(found, "Too many pods")
		} else {
			found = append(found, "Insufficient "+string(name))
		}
	}
	return found
}

// shortages lists what node has too little of for pod. What its status does not list is unlimited.
func (c *controllers) shortages(pod *corev1.Pod, node *corev1.Node) (short []corev1.ResourceName) {
	needs := func(pod *corev1.Pod) corev1.ResourceList {
		list := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		list[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
		return list
	}
	own, total := needs(pod), needs(pod)
	for uid := range c.cache.pods[node.Name] {
		if other := c.cache.objects[uid].(*corev1.Pod); uid != pod.UID && !hasEnded(other) && c.holdsRoom(other) {
			add(total, needs(other))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		wanted := own[name]
		if room, limited := node.Status.Allocatable[name]; limited && !wanted.IsZero() && room.Cmp(total[name]) < 0 {
			short = append(short, name)
		}
	}
	return short
}

// holdsRoom is false for a pod that named its node, until the kubelet has admitted it.
func (c *controllers) holdsRoom(pod *corev1.Pod) bool {
	state := c.pods[pod.UID]
	return state == nil || state.scheduled || !state.admitted.IsZero()
}

func refusal(nodes int, obstacles map[string]int) string {
	if nodes == 0 {
		return "no nodes available to schedule pods"
	}
	var counts []string
	for obstacle, n := range obstacles {
		counts = append(counts, fmt.Sprint(n, " ", obstacle))
	}
	slices.Sort(counts)
	return fmt.Sprintf("0/%d nodes are available: %s. preemption: 0/%[1]d nodes are available: %[1]d Preemption is not helpful for scheduling.", nodes, strings.Join(counts, ", "))
}
