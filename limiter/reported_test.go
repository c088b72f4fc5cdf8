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

// https://github.com/secureCodeBox/secureCodeBox/issues/2221
func TestReportedTheScannerExitsWithTwoForWarnings(t *testing.T) {
	r := newRig(t, limiter.Config{ParkAfter: 1})
	job := r.start("a", "")
	job.Spec.BackoffLimit = new(int32)
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "scan"}}
	pod := podOf(job, corev1.PodFailed)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "scan", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 2}}},
	}
	job = r.end(job, batchv1.JobFailed)
	for _, stored := range []bool{false, true} {
		o := lifecycle.Observation{Job: job, Pods: []*corev1.Pod{pod}, PodsKnown: true, Collected: stored, Now: epoch}
		r.Report(job, lifecycle.Classify(o, lifecycle.Config{ResultExitCodes: []int32{2}}))
	}
	r.events.OnDelete(job)
	require.Zero(t, r.History("a"))
	r.admit("a", "")
}

// https://github.com/kubescape/kubescape/issues/3475
func TestReportedARegistryAnswers429ToEachOf200Scans(t *testing.T) {
	forEachFault(t, func(t *testing.T, f *fault) {
		s := newSimulator(t, limiter.Config{MaxPerGroup: 3})
		targets := s.add(200, func(tg *target) { s.always(f)(tg); tg.Group = "registry.example" })
		s.runUntil(time.Hour)
		for _, tg := range targets {
			require.Contains(t, []int{1, 2}, tg.creates, tg.Key)
		}
		require.Equal(t, 3, s.peak)
		atMost(t, "probes in an hour", s.creates-200, 33)
	}, map[string]*fault{"to the kubelet": noImage, "to the scanner": scanFails})
}

// https://github.com/rancher/system-upgrade-controller/issues/256
func TestReportedTwoMinutesBetweenOneNodesJobAndTheNext(t *testing.T) {
	s := newSimulator(t, limiter.Config{MinInterval: duration(2 * time.Minute)})
	s.finish(s.add(4, nil))
	require.Equal(t, []time.Duration{0, 2 * time.Minute, 4 * time.Minute, 6 * time.Minute}, s.starts)
}

// pauseInPrimeTime is for a host to call before Run, and then once a minute.
func pauseInPrimeTime(lim *limiter.Limiter[string], cfg limiter.Config, now time.Time) error {
	cfg.Paused = now.Hour() >= 9 && now.Hour() < 18
	return lim.SetConfig(cfg)
}

// https://github.com/deckhouse/deckhouse/issues/7971
func TestReportedScansKeepOutOfPrimeTime(t *testing.T) {
	s := newSimulator(t, limiter.Config{Max: 1})
	s.clock.SetTime(time.Date(2026, 3, 2, 8, 59, 0, 0, time.UTC))
	s.everySecond = func() {
		if s.now%time.Minute == 0 {
			require.NoError(t, pauseInPrimeTime(s.lim, s.cfg, s.clock.Now()))
		}
	}
	s.finish(s.add(3, nil))
	require.Equal(t, []time.Duration{0, 30 * time.Second, 9*time.Hour + time.Minute}, s.starts)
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
