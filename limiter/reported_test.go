package limiter_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// Each test retells a public report. The expected results are model-labelled.

// https://github.com/aquasecurity/trivy-operator/issues/770
func TestReportedFourScansAtStartUpWithALimitOfOne(t *testing.T) {
	r := newUnsyncedRig(t, limiter.Config{Max: 1})
	for _, key := range []string{"a", "b", "c", "d"} {
		r.refuse(key, "", limiter.ReasonNotSynced)
	}
	r.woken()
	r.Open()
	r.woken("a")
	r.create("a", "")
	for _, key := range []string{"b", "c", "d"} {
		r.refuse(key, "", limiter.ReasonFull)
	}
}

// https://github.com/aquasecurity/trivy-operator/issues/2793
func TestReportedCompletedJobsWithALongTTLFillTheLimit(t *testing.T) {
	r := newRig(t, limiter.Config{})
	for i := range 200 {
		r.add(withCondition(r.stored(fmt.Sprint("done-", i), ""), batchv1.JobComplete, epoch))
	}
	for i := range 10 {
		r.start(fmt.Sprint("new-", i), "")
	}
	r.refuse("one-too-many", "", limiter.ReasonFull)
}

// https://github.com/deckhouse/deckhouse/issues/5159
func TestReportedEachFailedJobIsReplacedAtOnce(t *testing.T) {
	r := newRig(t, limiter.Config{})
	for _, reason := range []limiter.Reason{"Backoff", "Backoff", "Backoff", "Backoff", "Backoff", "Parked"} {
		r.events.OnDelete(r.end(r.start("a", "n1"), batchv1.JobFailed))
		r.pass(r.refuse("a", "n1", reason).RetryAfter)
	}
}

// https://github.com/aquasecurity/trivy-operator/issues/1660
func TestReportedThePinnedSpotNodeIsDeleted(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 1})
	job := r.start("a", "spot-1")
	r.refuse("b", "", limiter.ReasonFull)
	s := lifecycle.Classify(lifecycle.Observation{
		Job: job, Pods: []*corev1.Pod{podOf(job, corev1.PodPending)}, PodsKnown: true, NodeGone: true, Now: epoch.Add(time.Second),
	}, lifecycle.Config{})
	require.Equal(t, lifecycle.Delete, s.Action)
	r.Report(job, s)
	r.woken()
	r.events.OnDelete(job)
	r.woken("b")
	require.Equal(t, []string{"spot-1"}, r.History("a").Avoid)
}

// https://github.com/aquasecurity/trivy-operator/issues/2806
func TestReportedOneContainerFailsAndTheJobBlocksOthers(t *testing.T) {
	r := newRig(t, limiter.Config{Max: 1})
	job := r.start("a", "")
	job.Spec.BackoffLimit = new(int32)
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "good"}, {Name: "bad"}}
	pod := podOf(job, corev1.PodFailed)
	for exitCode, name := range []string{"good", "bad"} {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: name, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(exitCode)}},
		})
	}
	s := lifecycle.Classify(lifecycle.Observation{Job: job, Pods: []*corev1.Pod{pod}, PodsKnown: true, Now: epoch}, lifecycle.Config{})
	require.Equal(t, lifecycle.Collect, s.Action)
	r.Report(job, s)
	r.admit("b", "")
	r.failures("a", 1)
}

func podOf(job *batchv1.Job, phase corev1.PodPhase) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: job.Namespace, Name: job.Name + "-pod", CreationTimestamp: job.CreationTimestamp,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))},
		},
		Spec:   job.Spec.Template.Spec,
		Status: corev1.PodStatus{Phase: phase},
	}
}
