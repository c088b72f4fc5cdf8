package lifecycle_test

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/lifecycle"
)

// A pod that no node has room for gets a grace period, and the host needs to
// look only once more.
func ExampleClassify() {
	created := metav1.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "scan", UID: "1", CreationTimestamp: created}}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "scan-x7k2p", OwnerReferences: []metav1.OwnerReference{{UID: job.UID}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "3 Insufficient cpu",
		}}},
	}
	o := lifecycle.Observation{Job: job, Pods: []*corev1.Pod{pod}, PodsKnown: true, Now: created.Add(time.Minute)}

	s := lifecycle.Classify(o, lifecycle.Config{})
	fmt.Println(s.Phase, s.Action, s.RecheckAfter)

	o.Now = o.Now.Add(s.RecheckAfter)
	s = lifecycle.Classify(o, lifecycle.Config{})
	fmt.Println(s.Phase, s.Action)
	fmt.Println(s.Message)
	// Output:
	// Pending Wait 4m0s
	// Stuck Delete
	// pod scan-x7k2p has no node: Unschedulable: 3 Insufficient cpu. Free or add capacity, or lower the scan's requests. Compare the pod's requests, selectors and tolerations with the nodes.
}

// A result is collected before its Job is deleted, even while an injected
// sidecar keeps the Job from completing.
func ExampleClassify_collect() {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "scan", UID: "1"}}
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "scanner"}}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "scan-x7k2p", OwnerReferences: []metav1.OwnerReference{{UID: job.UID}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
			{Name: "proxy", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
			{Name: "scanner", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}},
		}},
	}
	o := lifecycle.Observation{Job: job, Pods: []*corev1.Pod{pod}, PodsKnown: true, Now: time.Now()}

	s := lifecycle.Classify(o, lifecycle.Config{})
	fmt.Println(s.Phase, s.Action)
	for _, c := range s.Containers {
		if c.Outcome == lifecycle.ContainerSucceeded {
			fmt.Println("read the logs of", c.Pod, c.Name)
		}
	}

	o.Collected = true
	fmt.Println(lifecycle.Classify(o, lifecycle.Config{}).Action)
	// Output:
	// Succeeded Collect
	// read the logs of scan-x7k2p scanner
	// Delete
}

func ExampleParseConfig() {
	cfg, err := lifecycle.ParseConfig([]byte(`
keepFailed: 1d
grace:
  scheduling: 8m
`))
	fmt.Println(cfg.KeepFailed.Duration, cfg.Grace.Scheduling.Duration, err)
	// Output: 24h0m0s 8m0s <nil>
}
