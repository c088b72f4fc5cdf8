package lifecycle_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/lifecycle"
)

func TestStoppedScans(t *testing.T)    { check(t, stoppedScans) }
func TestHelperDigests(t *testing.T)   { check(t, helperDigests) }
func TestSeveralPods(t *testing.T)     { check(t, severalPods) }
func TestResultExitCodes(t *testing.T) { check(t, resultExitCodes) }

// succeededPod adds a pod whose scanner exited with 0 at t.
func (w *world) succeededPod(t time.Duration) pod {
	p := w.boundPod(0).with("scanner", done(t))
	p.phase(corev1.PodSucceeded)
	return p
}

const overLimit = `Usage of EmptyDir volume "tmp" exceeds the limit "1Mi".`

var stoppedScans = map[string]situation{
	"evicted, before the Job is complete": {
		build: func(w *world) { w.succeededPod(minute).event("Evicted", overLimit, minute, minute) },
		now:   minute, want: "Failed Evicted Delete", says: "EmptyDir",
	},
	"evicted, and slow to stop": {
		build: func(w *world) { w.complete(2*minute).succeededPod(90*sec).event("Evicted", overLimit, minute, minute) },
		now:   2 * minute, want: "Failed Evicted Delete",
	},
	"evicted in its second pod": {
		build: func(w *world) {
			w.retries(1).complete(minute).boundPod(0).with("scanner", ended(1, "Error", sec)).phase(corev1.PodFailed)
			w.succeededPod(minute).event("Evicted", overLimit, minute, minute).w.Job.Status.Failed = 1
		},
		now: minute, want: "Failed Evicted Delete",
	},
	"evicted, and the host's pod still runs": {
		build: func(w *world) {
			w.complete(minute).boundPod(0).with("scanner", running(0)).event("Evicted", overLimit, minute, minute)
		},
		now: minute, want: "Failed Evicted Delete",
	},
	"evicted, and the host has no pods": {
		build: func(w *world) {
			w.complete(minute).jobEvent("SuccessfulCreate", "Created pod: scan-abcde", 0).PodsKnown = false
			w.event("Pod", "scan-abcde", "own", "Evicted", overLimit, minute, minute)
		},
		now: minute, want: "Failed Evicted Delete",
	},
	"evicted for its sidecar, after the scan": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", done(sec)).with("proxy", running(0)).event("Evicted", overLimit, minute, minute)
		},
		now: minute, want: "Failed Evicted Delete", says: "result is lost",
	},
	"an eviction that came when the pod had finished": {
		build: func(w *world) { w.complete(sec).succeededPod(sec).event("Evicted", overLimit, minute, minute) },
		now:   minute, want: "Succeeded Completed Collect",
	},
	"another pod's eviction": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).w.event("Pod", "scan-00001", "earlier", "Evicted", overLimit, minute, minute)
		},
		now: minute, want: "Succeeded Completed Collect",
	},
	"preempted by the kubelet": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).event("Preempting", "a critical pod", minute, minute)
		},
		now: minute, want: "Failed Preempted Delete",
	},
	"shut down, with only the condition to show it": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).condition(corev1.DisruptionTarget, corev1.ConditionTrue,
				"TerminationByKubelet", "Pod was terminated in response to imminent node shutdown.", minute)
		},
		now: minute, want: "Failed NodeShutdown Delete",
	},
	"shut down, with only the reason to show it": {
		build: func(w *world) { w.complete(minute).succeededPod(minute).Status.Reason = "Terminated" },
		now:   minute, want: "Failed NodeShutdown Delete",
	},
	"shut down long after the scan, while a sidecar ran": {
		build: func(w *world) {
			w.succeededPod(sec).with("proxy", done(minute)).condition(corev1.DisruptionTarget, corev1.ConditionTrue, "TerminationByKubelet", "node shutdown", minute)
		},
		now: minute, want: "Succeeded Completed Collect",
	},
	"a drain that was called off": {
		build: func(w *world) { w.complete(minute).succeededPod(minute).disrupted("EvictionByEvictionAPI", sec) },
		now:   minute, want: "Succeeded Completed Collect",
	},
	"stopped by its liveness probe": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).eventOf("scanner", "Killing", "Container scanner failed liveness probe", minute, minute)
		},
		now: minute, want: "Failed ScanFailed Delete", says: "liveness",
	},
	"stopped in the second that its probe failed": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).eventOf("scanner", "Unhealthy", "Liveness probe failed", minute, minute).
				eventOf("scanner", "Killing", "Stopping container scanner", minute, minute)
		},
		now: minute, want: "Failed ScanFailed Delete", says: "Liveness",
	},
	"suspended, and the kubelet's last delete has moved the timestamp": {
		build: func(w *world) {
			w.succeededPod(minute).removed(minute + 2*sec).w.Job.Spec.Suspend = ptr.To(true)
		},
		now: 2 * minute, want: "Suspended Suspended Wait",
	},
	"deleted by hand, and the Job takes its exit code for success": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).removed(minute+2*sec).eventOf("scanner", "Killing", "Stopping container scanner", minute, minute)
		},
		now: 2 * minute, want: "Failed PodDeleted Delete",
	},
	"its sidecar is stopped as it ends": {
		build: func(w *world) {
			w.complete(minute).succeededPod(minute).eventOf("proxy", "Killing", "Stopping container proxy", sec, sec)
		},
		now: minute, want: "Succeeded Completed Collect",
	},
}

// copiesWith adds a pod whose init container ran the digest, where another was planned.
func (w *world) copiesWith(digest string) pod {
	w.spec().InitContainers = []corev1.Container{{Name: "copy"}}
	w.Job.Annotations = map[string]string{keys.ExpectedDigests: `{"copy":"` + planned + `"}`}
	p := w.boundPod(0)
	if digest != "" {
		p.init("copy", done(0)).Status.InitContainerStatuses[0].ImageID = digest
	}
	return p
}

var helperDigests = map[string]situation{
	"an init container ran the planned digest": {
		build: func(w *world) { w.copiesWith(planned).with("scanner", done(sec)) },
		now:   sec, want: "Succeeded Completed Collect",
	},
	"an init container ran another, and the Job is complete": {
		build: func(w *world) {
			w.complete(sec).copiesWith(other).with("scanner", done(sec)).phase(corev1.PodSucceeded)
		},
		now: sec, want: "Failed DigestMismatch Delete", says: "init container copy",
	},
	"an init container ran another, and the scan still runs": {
		build: func(w *world) {
			w.retries(6).copiesWith(other).with("scanner", running(0)).w.cfg.KeepFailed = lasting(hour)
		},
		want: "Failed DigestMismatch Delete",
	},
	"complete before the init container's digest is seen": {
		build: func(w *world) { w.complete(minute).copiesWith("") },
		now:   minute, want: "Running Running Wait | after 30s: Succeeded Completed Collect",
	},
	"a sidecar runs another": {
		build: func(w *world) {
			w.containers("scanner", "files").cfg.Sidecars = []string{"files"}
			w.Job.Annotations = map[string]string{keys.ExpectedDigests: `{"files":"` + planned + `"}`}
			w.boundPod(0).with("files", running(0)).with("scanner", done(sec)).Status.ContainerStatuses[0].ImageID = other
		},
		now: sec, want: "Failed DigestMismatch Delete", says: "container files",
	},
}

// indexed makes a Job of three indexes that completed at one minute with so many of them.
func (w *world) indexed(succeeded int32, completed string, policy ...batchv1.SuccessPolicyRule) *world {
	w.complete(minute).Job.Spec.Completions = ptr.To[int32](3)
	w.Job.Status.Succeeded, w.Job.Status.CompletedIndexes = succeeded, completed
	if len(policy) > 0 {
		w.Job.Spec.SuccessPolicy = &batchv1.SuccessPolicy{Rules: policy}
	}
	return w
}

func (p pod) index(i int) pod {
	p.Annotations = map[string]string{batchv1.JobCompletionIndexAnnotation: strconv.Itoa(i)}
	return p
}

var leader = batchv1.SuccessPolicyRule{SucceededIndexes: ptr.To("0")}

var severalPods = map[string]situation{
	"two of three pods are gone unread": {
		build: func(w *world) { w.indexed(3, "0-2").succeededPod(sec).index(1) },
		now:   minute, want: "Running Running Wait | after 30s: Failed ResultLost Collect", says: "only 1 of",
	},
	"two of three pods are gone, once read": {
		build: func(w *world) { w.indexed(3, "0-2").succeededPod(sec).index(1).w.Collected = true },
		now:   hour, want: "Succeeded Completed Delete",
	},
	"the Job failed, and its two good pods are gone unread": {
		build: func(w *world) {
			w.failed("BackoffLimitExceeded", minute).boundPod(0).with("scanner", ended(1, "Error", minute)).phase(corev1.PodFailed)
			w.Job.Spec.Completions, w.Job.Status.Succeeded = ptr.To[int32](3), 2
		},
		now: hour, want: "Failed ScanFailed Delete", says: "result is lost",
	},
	"one index ran twice, and another is gone": {
		build: func(w *world) {
			for _, i := range []int{0, 0, 1} {
				w.indexed(3, "0-2").succeededPod(sec).index(i)
			}
		},
		now: hour, want: "Failed ResultLost Collect",
	},
	"the last pod's status is stale": {
		build: func(w *world) {
			w.indexed(3, "0-2").succeededPod(sec).index(0).w.succeededPod(sec).index(1).w.boundPod(0).index(2).with("scanner", running(0))
		},
		now: minute, want: "Succeeded Completed Collect",
	},
	"a work queue in which one of three pods failed": {
		build: func(w *world) {
			w.complete(minute).succeededPod(sec).w.succeededPod(sec).w.boundPod(0).with("scanner", ended(1, "Error", sec)).phase(corev1.PodFailed)
			w.Job.Spec.Parallelism, w.Job.Status.Succeeded, w.Job.Status.Failed = ptr.To[int32](3), 2, 1
		},
		now: hour, want: "Succeeded Completed Collect",
	},
	"a success policy's spare pods were stopped": {
		build: func(w *world) {
			w.indexed(1, "0", leader).succeededPod(minute).index(0).w.succeededPod(minute + sec).index(1).deleted(minute)
		},
		now: 2 * minute, want: "Succeeded Completed Collect",
	},
	"a success policy, and the host trims the pods' indexes": {
		build: func(w *world) {
			w.indexed(1, "0", leader).succeededPod(minute).w.boundPod(0).with("scanner", running(0))
		},
		now: hour, want: "Succeeded Completed Collect",
	},
	"a success policy's leader is gone, and a spare is left": {
		build: func(w *world) { w.indexed(1, "0", leader).boundPod(0).index(1).with("scanner", running(0)) },
		now:   hour, want: "Failed ResultLost Delete",
	},
	"a success policy's leader hid an OOM kill": {
		build: func(w *world) {
			w.indexed(1, "0", leader).boundPod(0).index(0).with("scanner", ended(0, "OOMKilled", minute)).phase(corev1.PodSucceeded)
		},
		now: minute, want: "Failed OOMKilled Delete",
	},
	"a success policy needs two of a list, and one is gone": {
		build: func(w *world) {
			w.indexed(3, "0-2", batchv1.SuccessPolicyRule{SucceededIndexes: ptr.To("1-2"), SucceededCount: ptr.To[int32](2)})
			w.succeededPod(sec).index(0).w.succeededPod(sec).index(1)
		},
		now: hour, want: "Failed ResultLost Collect",
	},
}

func TestSparePodsHaveNoResult(t *testing.T) {
	for name, leaderState := range map[string]corev1.ContainerState{"the leader has ended": done(minute), "the leader's status is stale": running(0)} {
		t.Run(name, func(t *testing.T) {
			w := newWorld().indexed(1, "0", leader)
			w.boundPod(0).index(0).with("scanner", leaderState)
			w.boundPod(0).index(1).with("scanner", running(0))
			w.pod(0).index(2)
			w.succeededPod(minute).index(2).deleted(minute)
			s := w.classify(minute)
			var got []lifecycle.ContainerOutcome
			for _, c := range s.Containers {
				got = append(got, c.Outcome)
			}
			assert.Equal(t, lifecycle.Succeeded, s.Phase)
			assert.Empty(t, cmp.Diff([]lifecycle.ContainerOutcome{"Succeeded", "Running", "Waiting", "Failed"}, got))
		})
	}
}

func (w *world) exitsTwoForFindings() *world {
	w.cfg.ResultExitCodes = []int32{2, 137}
	return w
}

var resultExitCodes = map[string]situation{
	"secureCodeBox 2221: the scanner exits 2 for warnings": {
		build: func(w *world) {
			failedJob(w.exitsTwoForFindings()).with("scanner", ended(2, "Error", minute)).phase(corev1.PodFailed)
		},
		now: minute, want: "Succeeded Completed Collect",
	},
	"another code": {
		build: func(w *world) { w.exitsTwoForFindings().boundPod(0).with("scanner", ended(1, "Error", 0)) },
		want:  "Failed ScanFailed Delete",
	},
	"a listed code from an OOM kill": {
		build: func(w *world) { w.exitsTwoForFindings().boundPod(0).with("scanner", ended(137, "OOMKilled", 0)) },
		want:  "Failed OOMKilled Delete",
	},
	"a listed code from a container that the runtime lost": {
		build: func(w *world) {
			w.exitsTwoForFindings().boundPod(0).with("scanner", ended(137, "ContainerStatusUnknown", 0))
		},
		want: "Failed RuntimeError Delete",
	},
	"a listed code from an init container": {
		build: func(w *world) { w.exitsTwoForFindings().boundPod(0).init("db", ended(2, "Error", 0)) },
		want:  "Failed InitFailed Delete",
	},
	"a listed code in answer to SIGTERM": {
		build: func(w *world) {
			failedJob(w.exitsTwoForFindings()).with("scanner", ended(2, "Error", minute)).deleted(minute)
		},
		now: minute, want: "Failed PodDeleted Delete",
	},
	"a listed code from another digest": {
		build: func(w *world) {
			failedJob(w.exitsTwoForFindings().expectDigest()).with("scanner", ended(2, "Error", sec)).Status.ContainerStatuses[0].ImageID = other
		},
		now: minute, want: "Failed DigestMismatch Delete",
	},
	"its pod is deleted later": {
		build: func(w *world) {
			failedJob(w.exitsTwoForFindings()).with("scanner", ended(2, "Error", minute)).deleted(hour)
		},
		now: hour, want: "Succeeded Completed Collect",
	},
	"the Job fails before the exit code is seen": {
		build: func(w *world) { failedJob(w.exitsTwoForFindings()).with("scanner", running(0)) },
		now:   minute, want: "Running Running Wait | after 30s: Failed JobFailed Delete",
	},
	"the Job alone": {
		build: func(w *world) { w.exitsTwoForFindings().failed("BackoffLimitExceeded", 0).PodsKnown = false },
		now:   hour, want: "Failed JobFailed Collect",
	},
	"collected and kept, and its pod has gone": {
		build: func(w *world) {
			w.exitsTwoForFindings().failed("BackoffLimitExceeded", 0).Collected, w.cfg.KeepSucceeded = true, lasting(hour)
		},
		want: "Succeeded Completed Wait | after 1h0m0s: Succeeded Completed Delete",
	},
	"not kept while the Job would scan again": {
		build: func(w *world) {
			w.exitsTwoForFindings().retries(6).boundPod(0).with("scanner", ended(2, "Error", 0)).phase(corev1.PodFailed)
			w.Collected, w.cfg.KeepSucceeded = true, lasting(hour)
		},
		want: "Succeeded Completed Delete",
	},
	"OnFailure: the restart is about to replace the log": {
		build: func(w *world) { onFailure(w.exitsTwoForFindings()).boundPod(0).with("scanner", ended(2, "Error", 0)) },
		want:  "Pending CrashLoop Wait | after 1m0s: Stuck CrashLoop Delete",
	},
	"OnFailure: the log stays during the back-off": {
		build: func(w *world) {
			onFailure(w.exitsTwoForFindings()).boundPod(0).with("scanner", waiting("CrashLoopBackOff")).crashed(ended(2, "Error", 0))
		},
		want: "Succeeded Completed Collect",
	},
}
