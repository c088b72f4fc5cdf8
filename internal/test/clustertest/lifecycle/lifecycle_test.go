//go:build cluster

package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/lifecycle"
)

// The tests run side by side. Only this one uses node-c.
func TestNodeDeletedUnderAScan(t *testing.T) {
	s := newScan(t, clustertest.NodeC, shell("scanner", untilStopped))
	s.create()
	s.await(lifecycle.Running, lifecycle.ReasonRunning)
	s.DeleteNode(t, clustertest.NodeC)
	status := s.classify()
	assert.Equal(t, lifecycle.Stuck, status.Phase)
	assert.Equal(t, lifecycle.ReasonNodeGone, status.Reason)
	assert.True(t, status.AvoidNode)
	s.remove() // with no kubelet, the pod goes when the garbage collector misses its node
}

func TestMissingImage(t *testing.T) {
	absent := shell("scanner", "true")
	absent.Image = "localhost/absent:1"
	s := newScan(t, clustertest.NodeA, absent)
	s.create()
	status := s.await(lifecycle.Stuck, lifecycle.ReasonErrImageNeverPull)
	assert.Contains(t, status.Message, "localhost/absent:1")
	assert.Empty(t, s.job.Status.Conditions, "the Job itself shows nothing")
	s.remove()
}

func TestOOMKill(t *testing.T) {
	// The runtime may miss the kill of a container that dies as it starts. The verdict must be the same.
	greedy := shell("scanner", "exec dd if=/dev/zero of=/dev/null bs=200M count=20")
	greedy.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
	s := newScan(t, clustertest.NodeB, greedy)
	s.create()
	status := s.await(lifecycle.Failed, lifecycle.ReasonOOMKilled)
	assert.Contains(t, status.Message, "32Mi")
	assert.Equal(t, []string{"scanner"}, status.OutOfMemory)
	s.remove()
}

func TestSidecarThatNeverExits(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "echo report"), shell("proxy", untilStopped))
	s.cfg.Sidecars = []string{"proxy"}
	s.create()
	status := s.await(lifecycle.Succeeded, lifecycle.ReasonCompleted)
	assert.Empty(t, s.job.Status.Conditions, "the Job itself shows nothing")
	assert.Equal(t, map[string]string{"scanner": "report\n"}, s.collect(status))
	s.remove()
}

func TestGoodContainerOutlivesAFailedOne(t *testing.T) {
	s := newScan(t, clustertest.NodeB, shell("bad", "exit 3"), shell("good", "sleep 3; echo report"))
	s.create()
	status := s.await(lifecycle.Failed, lifecycle.ReasonScanFailed)
	assert.Equal(t, map[string]string{"good": "report\n"}, s.collect(status))
	s.remove()
}

func TestAnotherDigestIsNoSuccess(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "echo report"))
	s.job.Annotations = map[string]string{keys.ExpectedDigests: `{"scanner":"sha256:` + strings.Repeat("0", 64) + `"}`}
	s.create()
	s.await(lifecycle.Failed, lifecycle.ReasonDigestMismatch)
	s.remove()
}

func TestEvictedScanThatExitsWithZero(t *testing.T) {
	s := newScan(t, clustertest.NodeB, shell("scanner", untilStopped))
	s.cfg.KeepFailed = seconds(600)
	s.create()
	pod := s.await(lifecycle.Running, lifecycle.ReasonRunning).Containers[0].Pod
	require.NoError(t, s.CoreV1().Pods(s.job.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}}))
	// The pod may go before it is seen again, and its cause with it.
	clustertest.Eventually(t, clustertest.Patience, func() error {
		status := s.classify()
		require.Equal(t, lifecycle.Wait, status.Action, "%+v", status)
		require.NotEqual(t, lifecycle.Succeeded, status.Phase)
		if status.Phase != lifecycle.Failed || len(s.Pods(t, s.job.Namespace)) > 0 {
			return fmt.Errorf("have %+v", status)
		}
		return nil
	})
}

func TestScanEvictedByTheKubeletThatExitsWithZero(t *testing.T) {
	greedy := shell("scanner", "echo half a report; dd if=/dev/zero of=/tmp/x bs=1M count=8; "+untilStopped)
	greedy.VolumeMounts = []corev1.VolumeMount{{Name: "tmp", MountPath: "/tmp"}}
	s := newScan(t, clustertest.NodeB, greedy)
	s.job.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{
		EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: ptr.To(resource.MustParse("1Mi"))},
	}}}
	s.create()
	// The kubelet measures volumes every one to two minutes.
	clustertest.Eventually(t, 2*clustertest.Patience, func() error {
		status := s.classify()
		require.NotEqual(t, lifecycle.Collect, status.Action, "%+v", status)
		if len(s.job.Status.Conditions) == 0 {
			return fmt.Errorf("have %+v", status)
		}
		return nil
	})
	status := s.await(lifecycle.Failed, lifecycle.ReasonEvicted)
	assert.Contains(t, status.Message, "EmptyDir")
	// It is 0 and a success on 1.34, and 137 on 1.29. The verdict must be the same.
	t.Logf("exit code %d, and the Job says %s", status.Containers[0].ExitCode, s.job.Status.Conditions[0].Type)
	s.remove()
}

func TestScanStoppedByItsLivenessProbe(t *testing.T) {
	hung := shell("scanner", untilStopped)
	hung.LivenessProbe = &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "exit 1"}}},
		InitialDelaySeconds: 3, PeriodSeconds: 1, FailureThreshold: 1, TimeoutSeconds: 10,
	}
	s := newScan(t, clustertest.NodeA, hung)
	s.create()
	status := s.await(lifecycle.Failed, lifecycle.ReasonScanFailed)
	assert.Contains(t, status.Message, "Liveness probe failed")
	assert.Zero(t, status.Containers[0].ExitCode)
	s.remove()
}

func TestExitCodeForFindings(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "echo report; exit 2"))
	s.cfg.ResultExitCodes = []int32{2}
	s.create()
	assert.Equal(t, map[string]string{"scanner": "report\n"}, s.collect(s.await(lifecycle.Succeeded, lifecycle.ReasonCompleted)))
	s.remove()
}

func TestFailureQuotesTheEndOfItsLog(t *testing.T) {
	noisy := shell("scanner", "i=0; while [ $i -lt 70 ]; do i=$((i+1)); echo downloading part $i; done; printf '\\033[31mFATAL\\033[0m: no database'; exit 1")
	noisy.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	s := newScan(t, clustertest.NodeA, noisy)
	s.create()
	assert.Contains(t, s.await(lifecycle.Failed, lifecycle.ReasonScanFailed).Message, "FATAL: no database")
}

func TestInitContainerOfAnotherDigest(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "echo report"))
	s.job.Spec.Template.Spec.InitContainers = []corev1.Container{shell("copy", "true")}
	s.job.Annotations = map[string]string{keys.ExpectedDigests: `{"copy":"sha256:` + strings.Repeat("0", 64) + `"}`}
	s.create()
	s.await(lifecycle.Failed, lifecycle.ReasonDigestMismatch)
	s.remove()
}

func TestMissingVolumes(t *testing.T) {
	for name, source := range map[string]corev1.VolumeSource{
		"claim":     {PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "none"}},
		"ConfigMap": {ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "none"}}},
	} {
		t.Run(name, func(t *testing.T) {
			scanner := shell("scanner", "true")
			scanner.VolumeMounts = []corev1.VolumeMount{{Name: "db", MountPath: "/db"}}
			s := newScan(t, clustertest.NodeA, scanner)
			s.job.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "db", VolumeSource: source}}
			s.create()
			assert.Equal(t, lifecycle.FaultConfig, s.await(lifecycle.Pending, lifecycle.ReasonVolumeFailed).Fault)
		})
	}
}

func TestGraceStartsWhenAGateIsLifted(t *testing.T) {
	t.Parallel()
	for name, noEvents := range map[string]bool{"with events": false, "without": true} {
		t.Run(name, func(t *testing.T) {
			huge := shell("scanner", "true")
			huge.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
			s := newScan(t, clustertest.NodeA, huge)
			s.job.Spec.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
			s.cfg.Grace.Scheduling, s.noEvents = seconds(4), noEvents
			s.create()
			pod := s.await(lifecycle.Pending, lifecycle.ReasonSchedulingGated).Containers[0].Pod
			time.Sleep(s.cfg.Grace.Scheduling.Duration)
			lifted := time.Now()
			_, err := s.CoreV1().Pods(s.job.Namespace).Patch(ctx, pod, types.MergePatchType, []byte(`{"spec":{"schedulingGates":null}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			s.await(lifecycle.Stuck, lifecycle.ReasonUnschedulable)
			assert.Greater(t, time.Since(lifted), s.cfg.Grace.Scheduling.Duration-time.Second, "timestamps are whole seconds")
		})
	}
}

func TestGraceStartsWhenAJobIsUnpaused(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "true"))
	s.job.Spec.Parallelism, s.job.Spec.Template.Spec.ServiceAccountName = ptr.To[int32](0), "none"
	s.cfg.Grace.PodCreation, s.noEvents = seconds(4), true
	s.create()
	time.Sleep(s.cfg.Grace.PodCreation.Duration)
	s.await(lifecycle.Suspended, lifecycle.ReasonSuspended)
	unpaused := time.Now()
	_, err := s.BatchV1().Jobs(s.job.Namespace).Patch(ctx, s.job.Name, types.MergePatchType, []byte(`{"spec":{"parallelism":1}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	s.await(lifecycle.Stuck, lifecycle.ReasonAwaitingPod)
	assert.Greater(t, time.Since(unpaused), s.cfg.Grace.PodCreation.Duration-time.Second, "timestamps are whole seconds")
}

func TestConfigErrorIsDatedWithoutEvents(t *testing.T) {
	scanner := shell("scanner", "true")
	scanner.ImagePullPolicy = corev1.PullIfNotPresent
	scanner.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "none"}}}}
	s := newScan(t, clustertest.NodeB, scanner)
	// An error that nothing dates would get the hour.
	s.cfg.Grace.ContainerConfig, s.cfg.Grace.ImagePull, s.noEvents = seconds(4), seconds(3600), true
	s.create()
	s.await(lifecycle.Stuck, lifecycle.ReasonContainerConfigError)
}

func TestRetryInsideTheJob(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "exit 3"))
	s.job.Spec.BackoffLimit = ptr.To[int32](1)
	s.create()
	s.await(lifecycle.Failed, lifecycle.ReasonScanFailed)
	assert.Len(t, s.Pods(t, s.job.Namespace), 2, "the gap between the pods is no failure")
	s.remove()
}

func TestCrashLoop(t *testing.T) {
	s := newScan(t, clustertest.NodeB, shell("scanner", "exit 3"))
	s.job.Spec.BackoffLimit, s.job.Spec.Template.Spec.RestartPolicy = nil, corev1.RestartPolicyOnFailure
	s.cfg.Grace.CrashLoop = seconds(5)
	s.create()
	assert.Contains(t, s.await(lifecycle.Stuck, lifecycle.ReasonCrashLoop).Message, "exit code 3")
}

func TestSuspendAndResume(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", untilStopped))
	s.create()
	suspend := func(on bool) {
		_, err := s.BatchV1().Jobs(s.job.Namespace).Patch(ctx, s.job.Name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"suspend":%t}}`, on), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	s.await(lifecycle.Running, lifecycle.ReasonRunning)
	suspend(true)
	clustertest.Eventually(t, clustertest.Patience, func() error {
		require.Equal(t, lifecycle.Suspended, s.classify().Phase)
		if len(s.Pods(t, s.job.Namespace)) > 0 {
			return fmt.Errorf("the pod is still there")
		}
		return nil
	})
	suspend(false)
	s.await(lifecycle.Running, lifecycle.ReasonRunning)
}

func TestStuckBeforeTheDeadline(t *testing.T) {
	huge := shell("scanner", "true")
	huge.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
	s := newScan(t, clustertest.NodeA, huge)
	s.job.Spec.ActiveDeadlineSeconds = ptr.To[int64](10)
	s.create()
	status := s.await(lifecycle.Stuck, lifecycle.ReasonUnschedulable)
	assert.Contains(t, status.Message, "Insufficient cpu")
	assert.Equal(t, lifecycle.ShortageNodeRoom, status.Lacks)
}

func TestDeleteOptionsSpareASuccessor(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "true"))
	s.job.Spec.Suspend = ptr.To(true)
	template, jobs := s.job, s.BatchV1().Jobs(s.job.Namespace)
	s.create()
	opts := lifecycle.DeleteOptions(s.job)
	require.NoError(t, jobs.Delete(ctx, s.job.Name, opts))
	s.job = template
	s.create()
	assert.True(t, apierrors.IsConflict(jobs.Delete(ctx, s.job.Name, opts)))
}
