package consumer

import (
	"context"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
)

const controlPlane = "node-role.kubernetes.io/control-plane"

func node(name, os, cpu string, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: os, corev1.LabelArchStable: "amd64", "scan": "true"}},
		Spec:       corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Allocatable: corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse("8Gi"), "pods": resource.MustParse("110")},
		},
	}
}

var nodes = []*corev1.Node{
	node("control", "linux", "4", corev1.Taint{Key: controlPlane, Effect: corev1.TaintEffectNoSchedule}),
	node("worker", "linux", "4"),
	node("tiny", "linux", "50m"),
	node("windows", "windows", "4"),
}

func plan(t *testing.T, name string) *batchv1.Job {
	t.Helper()
	job, d, err := planNodeScan(name, nodes)
	if err != nil || d.Outcome != placement.Place || d.Node != name {
		t.Fatalf("planning %s: %+v, %v", name, d, err)
	}
	return job
}

func TestPlan(t *testing.T) {
	job := plan(t, "control")
	if errs := jobspec.Validate(job); len(errs) > 0 {
		t.Error(errs)
	}
	if got := job.Spec.Template.Spec.Tolerations; !slices.ContainsFunc(got, func(t corev1.Toleration) bool { return t.Key == controlPlane }) {
		t.Errorf("the control plane's taint is not among %v", got)
	}
	for _, name := range []string{"tiny", "windows"} {
		if job, d, err := planNodeScan(name, nodes); err != nil || job != nil || d.Outcome != placement.Skip {
			t.Errorf("planning %s: %+v, %v; want Skip", name, d, err)
		}
	}
}

func stuckPod(job *batchv1.Job) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: job.Name + "-x", Namespace: job.Namespace, CreationTimestamp: job.CreationTimestamp,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))},
		},
		Spec: job.Spec.Template.Spec,
		Status: corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{{
			Name: "scan", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImageNeverPull"}},
		}}},
	}
}

func TestAStuckScanGivesUpItsSlot(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	woken := make(chan string, 100)
	lim, informer, err := startLimiter(ctx, func(key string) { woken <- key })
	if err != nil {
		t.Fatal(err)
	}
	first := limiter.Request[string]{Key: "control", Job: plan(t, "control")}
	second := limiter.Request[string]{Key: "worker", Job: plan(t, "worker")}
	awaitSlot := func(r limiter.Request[string]) {
		for v := lim.Acquire(r); !v.Admitted; v = lim.Acquire(r) {
			select {
			case <-woken:
			case <-ctx.Done():
				t.Fatalf("%s was never woken: %+v", r.Key, v)
			}
		}
	}

	awaitSlot(first)
	job := first.Job.DeepCopy()
	job.UID, job.CreationTimestamp = "1", metav1.Now()
	lim.Created(first.Key, job, nil)
	informer.OnAdd(job, false)
	if v := lim.Acquire(second); v.Admitted {
		t.Fatal("a second scan was admitted to one slot")
	}

	status := classify(job, stuckPod(job), time.Now())
	if status.Phase != lifecycle.Stuck || status.Action != lifecycle.Delete {
		t.Fatalf("got %+v, want Stuck and Delete", status)
	}
	lim.Report(job, status)
	informer.OnDelete(job)
	awaitSlot(second)
}
