package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
)

func TestStatusPredicates(t *testing.T) {
	deleting := func(build func(*world)) func(*world) {
		return func(w *world) { build(w); w.Job.DeletionTimestamp = ptr.To(at(0)) }
	}
	runs := func(w *world) { w.boundPod(0).with("scanner", running(0)) }
	half := func(w *world) {
		w.containers("a", "b").boundPod(0).with("a", done(0)).with("b", waiting("ErrImagePull"))
	}
	for name, tc := range map[string]struct {
		build                   func(*world)
		stalled, started, whole bool
	}{
		"starting":                {build: waits("ContainerCreating", "")},
		"unable to pull":          {build: waits("ErrImagePull", ""), stalled: true},
		"running":                 {build: runs, started: true},
		"one result of two":       {build: half, stalled: true, started: true},
		"succeeded":               {build: exits(0, "Completed", ""), started: true, whole: true},
		"failed":                  {build: exits(1, "Error", "")},
		"deleted after success":   {build: deleting(exits(0, "Completed", "")), started: true, whole: true},
		"deleted while running":   {build: deleting(runs), started: true},
		"deleted with one result": {build: deleting(half), started: true},
	} {
		w := newWorld()
		tc.build(w)
		s := w.classify(sec)
		assert.Equal(t, []bool{tc.stalled, tc.started, tc.whole}, []bool{s.Stalled(), s.Started(), s.Whole()}, name)
	}
}

func TestPodsAreFoundByTheirJob(t *testing.T) {
	w := newWorld()
	old, orphan, earlierJobs := w.pod(0).Pod, w.pod(sec).Pod, w.pod(0).Pod
	orphan.OwnerReferences, orphan.Labels = nil, map[string]string{batchv1.JobNameLabel: "scan"}
	earlierJobs.OwnerReferences[0].UID = "earlier"
	for _, pod := range w.Pods {
		assert.Equal(t, "scans/scan", lifecycle.JobOf(pod).String())
	}
	assert.Empty(t, lifecycle.JobOf(&corev1.Pod{}).Name)
	assert.Equal(t, []*corev1.Pod{orphan, old}, lifecycle.PodsOf(w.Job, w.Pods))
	assert.Empty(t, lifecycle.PodsOf(nil, w.Pods))
}

func TestEventsAreFoundByTheirJob(t *testing.T) {
	keyOf := func(kind, namespace, name string) string {
		return lifecycle.EventKey(&corev1.Event{InvolvedObject: corev1.ObjectReference{Kind: kind, Namespace: namespace, Name: name}})
	}
	for _, length := range []int{4, 57, 58, 63} {
		w := newWorld()
		w.Job.Name = strings.Repeat("s", length)
		indexed := w.pod(0)
		indexed.Name = fmt.Sprintf("%.55s-7-abcde", w.Job.Name)
		keys := lifecycle.EventKeys(w.Job, w.Pods)
		assert.Contains(t, keys, keyOf("Job", "scans", w.Job.Name))
		assert.Contains(t, keys, keyOf("Pod", "scans", indexed.Name))
		assert.Contains(t, keys, keyOf("Pod", "scans", fmt.Sprintf("%.58sabcde", w.Job.Name+"-")), "a pod that has gone")
		assert.NotContains(t, keys, keyOf("Job", "other", w.Job.Name))
		assert.NotContains(t, keys, keyOf("Pod", "scans", "web-abcde"))
	}
	assert.Empty(t, keyOf("Node", "", "node-a"))
}

func TestNeedsEvents(t *testing.T) {
	size := resource.MustParse("1Gi")
	emptyDir := func(limit *resource.Quantity) []corev1.Volume {
		return []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: limit}}}}
	}
	limited := func(name corev1.ResourceName) []corev1.Container {
		return []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{name: size}}}}
	}
	for name, spec := range map[string]corev1.PodSpec{
		"a volume's limit":          {Volumes: emptyDir(&size)},
		"an init container's limit": {InitContainers: limited(corev1.ResourceEphemeralStorage)},
		"a liveness probe":          {Containers: []corev1.Container{{LivenessProbe: &corev1.Probe{}}}},
		"a startup probe":           {Containers: []corev1.Container{{StartupProbe: &corev1.Probe{}}}},
	} {
		assert.True(t, lifecycle.NeedsEvents(&corev1.Pod{Spec: spec}), name)
	}
	assert.False(t, lifecycle.NeedsEvents(&corev1.Pod{Spec: corev1.PodSpec{Volumes: emptyDir(nil), Containers: limited(corev1.ResourceMemory)}}))
}
