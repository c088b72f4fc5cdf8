//go:build cluster

package room_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

// It runs alone, since no scan at all fits a node that has too many pods.
func TestAScanWaitsForANodeWithTooManyPods(t *testing.T) {
	s := newSiteAlone(t)
	holder := s.holder(nodeC)
	node, err := s.CoreV1().Nodes().Get(ctx, nodeC, metav1.GetOptions{})
	require.NoError(t, err)
	// These wait for a volume, so they count, and cost no sandbox.
	idle := s.pod(nodeC, clustertest.Busybox)
	idle.Spec.Volumes = []corev1.Volume{{Name: "missing", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{
		Path: "/missing", Type: ptr.To(corev1.HostPathDirectory),
	}}}}
	idle.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "missing", MountPath: "/missing"}}
	for range int(node.Status.Allocatable.Pods().Value()) - len(s.podsOn(nodeC)) {
		_, err := s.CoreV1().Pods(s.tenants).Create(ctx, idle, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	scan := s.scan("app", holder)
	scan.Spec.PerImage.Resources.Requests = amounts("cpu=0,memory=0")
	s.start(scan)
	s.awaitNoRoom("app")
	assert.Contains(t, s.ended(runner.NoRoom)[0].Status.Message, "Too many pods")
	require.NoError(t, s.CoreV1().Pods(s.tenants).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "status.phase=Pending"}))
	s.awaitScanned("app")
	s.requireNoFailure()
}

func TestScansWaitForRoomUnlessTheyRequestZero(t *testing.T) {
	t.Parallel()
	for _, own := range []corev1.ResourceName{cpu, memory, storage} {
		t.Run(string(own), func(t *testing.T) {
			s := newSite(t, own)
			holder, tenant := s.holder(nodeA), s.run(s.filler(nodeA))
			node := s.scan("waits-node")
			node.Target = placement.Target{Mode: placement.OnNode, Node: nodeA}
			node.Spec.PerImage.Name, node.Spec.PerImage.Image = "scan", clustertest.Busybox
			node.Spec.PerImage, node.Spec.Template.Spec.Containers = nil, []corev1.Container{*node.Spec.PerImage}
			limitAlone, zero := s.scan("waits-with-a-limit-alone", holder), s.scan("zero", holder)
			limitAlone.Spec.PerImage.Resources = corev1.ResourceRequirements{Limits: s.requests()}
			zero.Spec.PerImage.Resources = corev1.ResourceRequirements{Limits: s.requests(), Requests: amounts(string(own) + "=0")}

			s.start(s.scan("waits-cached", holder), node, limitAlone)
			s.awaitNoRoom("waits")
			assert.Contains(t, s.ended(runner.NoRoom)[0].Status.Message, "Insufficient "+own)
			sum := s.Summary()
			assert.True(t, sum.UnderWay)
			assert.EqualValues(t, placement.ReasonNoRoom, sum.SharedReason)
			s.submit(zero)
			s.awaitScanned("zero")
			s.awaitNoRoom("waits")
			s.remove(tenant)
			s.awaitScanned("waits")
			s.requireNoFailure()
		})
	}
}

func TestAFullHolderIsPassedOver(t *testing.T) {
	s := newSite(t, cpu)
	full, other := s.run(s.filler(nodeA)), s.holder(nodeB)
	scan := s.scan("app", full, other)
	scan.Target.Avoid = []string{nodeB} // so that the full one is chosen first
	s.start(scan)
	s.awaitScanned("app")
	assert.Equal(t, nodeB, s.State("app").Node)
	assert.Len(t, s.ended(runner.NoRoom), 1)
	s.requireNoFailure()
}

func TestPullFallbackAnswersAFullHolder(t *testing.T) {
	s := newSite(t, cpu)
	holder := s.filler(nodeA)
	holder.Spec.Containers[0].Image = s.push()
	scan := s.scan("app", s.run(holder))
	scan.Spec.Placement.PullFallback = true
	s.start(scan)
	s.awaitScanned("app")
	assert.NotEqual(t, nodeA, s.State("app").Node)
	assert.Len(t, s.ended(runner.NoRoom), 1)
	s.requireNoFailure()
}

func TestPullFallbackAnswersErrImageNeverPull(t *testing.T) {
	s := newSite(t, "")
	holder := s.run(s.pod(nodeA, s.push()))
	holder.Spec.NodeName = nodeB // as if its image had been removed there
	scan := s.scan("app", holder)
	scan.Spec.Placement.PullFallback = true
	s.start(scan)
	s.awaitScanned("app")
	failed := s.ended(runner.Failed)
	require.Len(t, failed, 1)
	assert.Equal(t, lifecycle.ReasonErrImageNeverPull, failed[0].Status.Reason)
}

func TestKeysOnAFullNodeLetOthersPass(t *testing.T) {
	s := newSite(t, cpu)
	const blocked, good = 30, 15
	s.start(slices.Concat(s.scans("blocked", blocked, s.run(s.filler(nodeA))), s.scans("good", good, s.holder(nodeB), s.holder(nodeC)))...)
	s.awaitScanned("good")
	s.awaitNoRoom("blocked")
	t.Log(len(s.ended(runner.NoRoom)), "Jobs found no room")
	assert.Less(t, len(s.ended(runner.NoRoom)), blocked/2)
	s.requireNoFailure()
}

func TestOnlyAPriorityClassKeepsATenantFromEviction(t *testing.T) {
	s := newSite(t, memory)
	class := func(name string, value int32, policy corev1.PreemptionPolicy) string {
		name, classes := s.namespace+"-"+name, s.SchedulingV1().PriorityClasses()
		_, err := classes.Create(ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value, PreemptionPolicy: &policy}, metav1.CreateOptions{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, classes.Delete(ctx, name, metav1.DeleteOptions{})) })
		return name
	}
	low, never := class("low", -5, corev1.PreemptLowerPriority), class("never", 0, corev1.PreemptNever)
	s.holder(nodeA) // admission has seen the classes by the time that it runs
	tenant := s.filler(nodeA)
	tenant.Spec.PriorityClassName, tenant.Spec.TerminationGracePeriodSeconds = low, ptr.To[int64](3)
	tenant = s.run(tenant)
	evicted := func() bool {
		return !slices.ContainsFunc(s.Pods(t, s.tenants), func(pod *corev1.Pod) bool { return pod.UID == tenant.UID && pod.DeletionTimestamp == nil })
	}

	polite := s.scan("polite", tenant)
	polite.Spec.Template.Spec.PriorityClassName = never
	s.start(polite)
	s.awaitNoRoom("polite")
	time.Sleep(3 * time.Second)
	require.False(t, evicted())
	assert.Empty(t, s.State("polite").Warnings)

	s.submit(s.scan("default", tenant))
	s.awaitScanned("default")
	assert.True(t, evicted())
	assert.Contains(t, strings.Join(s.State("default").Warnings, "\n"), "evict")
	for _, a := range s.ended(runner.NoRoom) {
		assert.Equal(t, "polite", a.Key, "a pod that has preempted must stay")
	}
	s.awaitScanned("polite")
	s.requireNoFailure()
}

func TestMoreMemoryKeepsToALimitRangesRatio(t *testing.T) {
	s := newSite(t, memory)
	s.limitRange(corev1.LimitRangeItem{MaxLimitRequestRatio: amounts("memory=2")})
	s.cfg.MaxMemory, s.cfg.Limiter.Backoff.Duration = amounts("memory=256Mi")[memory], time.Second
	scan := s.scan("app", s.holder(nodeB))
	scan.Spec.PerImage.Command = []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=80M", "count=1"}
	scan.Spec.PerImage.Resources.Limits = amounts("memory=64Mi")
	s.start(scan)
	s.awaitScanned("app")
	failed := s.ended(runner.Failed)
	require.Len(t, failed, 1)
	assert.Equal(t, lifecycle.ReasonOOMKilled, failed[0].Status.Reason)
}
