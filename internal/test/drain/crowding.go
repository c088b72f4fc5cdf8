package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/scanjob/scanjob/internal/test/slotlog"
	"github.com/scanjob/scanjob/runner"
)

// crowding is a fault of the cluster, a full node or a quota, or the clean run for one.
// It has its own workload, in which each scan requests 100m of CPU.
type crowding struct {
	scans, bad, slots int
	underQuota        bool
	// clean is the fault whose row this one is compared with.
	clean string
	// setUp is nil in a clean run. All that it makes is in the trial's namespace.
	setUp func(ctx context.Context, b *bench, namespace string) error
	// met reports whether the scans ran into what setUp made.
	met func([]corev1.Event, []slotlog.Scan) bool
}

const quotaSize = 2

func crowdings() []fault {
	heldToQuota := func(_ []corev1.Event, scans []slotlog.Scan) bool { return slotlog.Peak(scans) == quotaSize }
	return []fault{
		{id: "roomy", name: "None, with 40 scans on two nodes", crowding: &crowding{scans: 40, slots: 5, clean: "roomy"}},
		{id: "full", name: "30 on the third node, which is full", crowding: &crowding{
			scans: 40, bad: 30, slots: 5, clean: "roomy", setUp: fillFirstNode, met: anyEvent("FailedScheduling", "Insufficient cpu"),
		}},
		{id: "max2", name: "None, with 20 scans and max 2", crowding: &crowding{scans: 20, slots: quotaSize, clean: "max2"}},
		{id: "jobquota", name: "None, with max 10 and a quota of 2 Jobs", crowding: &crowding{
			scans: 20, slots: 10, underQuota: true, clean: "max2", setUp: quotaOn("count/jobs.batch"), met: heldToQuota,
		}},
		{id: "podquota", name: "None, with max 10 and a quota of 2 pods", crowding: &crowding{
			scans: 20, slots: 10, underQuota: true, clean: "max2", setUp: quotaOn(corev1.ResourcePods), met: anyEvent("FailedCreate", "exceeded quota"),
		}},
	}
}

// aim leaves the first node to the bad targets, and the others to the good.
func (c *crowding) aim(s *runner.Scan, bad bool) {
	s.Spec.PerImage.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	if bad {
		s.Target.Pods = s.Target.Pods[:1]
	} else {
		s.Target.Pods = s.Target.Pods[1:]
	}
}

func fillFirstNode(ctx context.Context, b *bench, namespace string) error {
	node := b.nodes[0]
	pods, err := b.client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + node.Name + ",status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return err
	}
	left := node.Status.Allocatable.Cpu()
	for _, pod := range pods.Items {
		left.Sub(resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})[corev1.ResourceCPU])
	}
	_, err = b.runPod(ctx, namespace, node.Name, corev1.ResourceList{corev1.ResourceCPU: *left})
	return err
}

func quotaOn(name corev1.ResourceName) func(context.Context, *bench, string) error {
	return func(ctx context.Context, b *bench, namespace string) error {
		quotas := b.client.CoreV1().ResourceQuotas(namespace)
		quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}}
		quota.Spec.Hard = corev1.ResourceList{name: *resource.NewQuantity(quotaSize, resource.DecimalSI)}
		if _, err := quotas.Create(ctx, quota, metav1.CreateOptions{}); err != nil {
			return err
		}
		err := await(ctx, time.Minute, func() bool {
			counted, err := quotas.Get(ctx, quota.Name, metav1.GetOptions{})
			return err == nil && len(counted.Status.Used) > 0
		})
		if err != nil {
			return fmt.Errorf("waiting for the quota to be counted: %w", err)
		}
		return nil
	}
}

func anyEvent(reason, text string) func([]corev1.Event, []slotlog.Scan) bool {
	return func(events []corev1.Event, _ []slotlog.Scan) bool {
		return slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) })
	}
}

// confirm is like that of a fault. One refusal is enough, since it serves for all the bad targets.
func (c *crowding) confirm(events []corev1.Event, scans []slotlog.Scan) error {
	if c.met != nil && !c.met(events, scans) {
		return errors.New("nothing shows that a scan met the full node or the quota")
	}
	return nil
}
