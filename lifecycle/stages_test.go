package lifecycle_test

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

var scaleDown = corev1.Taint{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}

var beforeRunning = map[string]situation{
	"suspended, past every grace and its deadline": {
		build: func(w *world) { w.deadline(minute).Job.Spec.Suspend = ptr.To(true) },
		now:   hour, want: "Suspended Suspended Wait",
	},
	"resumed, before the controller notices": {
		build: func(w *world) {
			w.deadline(minute).condition(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", 0)
		},
		now: hour, want: "Pending AwaitingPod Wait",
	},
	"resumed after an hour in a queue": {
		build: func(w *world) { w.condition(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", hour) },
		now:   hour, want: "Pending AwaitingPod Wait | after 2m0s: Stuck AwaitingPod Delete",
	},
	"resumed while the pod that suspension stopped is still there": {
		build: func(w *world) {
			w.condition(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", hour)
			w.boundPod(0).with("scanner", ended(143, "Error", minute)).deleted(minute).phase(corev1.PodFailed)
		},
		now: hour, want: "Pending AwaitingPod Wait | after 2m10s: Stuck AwaitingPod Delete",
	},
	"pinned to a missing node, with no pod yet": {
		build: func(w *world) { w.NodeGone = true },
		want:  "Stuck NodeGone Delete",
	},
	"behind a gate": {
		build: func(w *world) {
			w.pod(0).Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
		},
		want: "Pending SchedulingGated Wait | after 10m0s: Stuck SchedulingGated Delete", says: "example.com/quota",
	},
	"its gate has just been lifted": {
		build: func(w *world) {
			w.pod(0).condition(corev1.PodScheduled, corev1.ConditionFalse, "SchedulingGated", "", 0)
		},
		now: 9 * minute, want: "Pending Unschedulable Wait | after 6m0s: Stuck Unschedulable Delete",
	},
	"waiting for a node that is leaving": {
		build: func(w *world) { w.node(corev1.ConditionTrue, 0, scaleDown).pod(0).unschedulable("") },
		want:  "Pending NodeLeaving Wait | after 30s: Stuck NodeLeaving Delete", says: scaleDown.Key,
	},
	"waiting for a node that config calls leaving": {
		build: func(w *world) {
			w.node(corev1.ConditionTrue, 0, corev1.Taint{Key: "example.com/drain", Effect: corev1.TaintEffectNoSchedule}).pod(0)
			w.cfg.Taints.Leaving = []string{"example.com/drain"}
		},
		want: "Pending NodeLeaving Wait | after 30s: Stuck NodeLeaving Delete",
	},
	"bound after a long wait": {
		build: func(w *world) { w.pod(0).bound(hour).with("scanner", waiting("ErrImagePull")) },
		now:   hour, want: "Pending ImagePullFailed Wait | after 3m0s: Stuck ImagePullFailed Delete",
	},
	"a back-off that hides the registry's answer": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("ImagePullBackOff")).
				event("Failed", "Failed to pull image: 401 Unauthorized", 0, 0).event("Failed", "Error: ImagePullBackOff", sec, sec)
		},
		now: hour, want: "Stuck ImagePullFailed Delete", says: "401 Unauthorized",
	},
	"a slow pull after a passing FailedMount": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("ContainerCreating")).event("FailedMount", "", 0, minute).event("Pulling", `Pulling image "big"`, minute, minute)
		},
		now: 5 * minute, want: "Pending Starting Wait | after 5m0s: Stuck Starting Delete", says: `Pulling image "big"`,
	},
	"one FailedMount, and only warnings are watched": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("ContainerCreating")).event("FailedMount", "", sec, sec)
		},
		now: 5 * minute, want: "Pending VolumeFailed Wait | after 5m0s: Stuck VolumeFailed Delete",
	},
	"a sandbox that keeps failing": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("ContainerCreating")).event("FailedCreatePodSandBox", "no IP addresses", 0, minute)
		},
		now: minute, want: "Pending SandboxFailed Wait | after 2m0s: Stuck SandboxFailed Delete", says: "no IP addresses",
	},
	"a waiting reason of the future": {
		build: func(w *world) { w.boundPod(0).with("scanner", waiting("Pondering")) },
		want:  "Pending Starting Wait | after 10m0s: Stuck Starting Delete", says: "Pondering",
	},
	"an init container that takes long": {
		build: func(w *world) { w.boundPod(0).init("db", running(0)).with("scanner", waiting("PodInitializing")) },
		now:   hour, want: "Running Running Wait", says: "init container db",
	},
	"its turn after a long init container": {
		build: func(w *world) {
			w.boundPod(0).init("db", done(hour)).with("scanner", waiting("CreateContainerConfigError"))
		},
		now: hour, want: "Pending ContainerConfigError Wait | after 1m0s: Stuck ContainerConfigError Delete",
	},
	"an init container's image is missing": {
		build: func(w *world) {
			w.boundPod(0).init("db", waiting("ErrImageNeverPull")).with("scanner", waiting("PodInitializing"))
		},
		want: "Stuck ErrImageNeverPull Delete", says: "pull secret",
	},
	"an init container fails, before the pod and the Job say so": {
		build: func(w *world) {
			w.boundPod(0).init("db", ended(7, "Error", 0)).with("scanner", waiting("PodInitializing"))
		},
		want: "Failed InitFailed Delete", says: "exit code 7",
	},
	"a native sidecar that never comes up": {
		build: func(w *world) {
			w.spec().InitContainers = []corev1.Container{{Name: "proxy", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways)}}
			w.boundPod(0).init("proxy", ended(1, "Error", 0)).with("scanner", waiting("PodInitializing"))
		},
		want: "Pending CrashLoop Wait | after 1m0s: Stuck CrashLoop Delete", says: "proxy",
	},
}

func onFailure(w *world) *world {
	w.retries(6).spec().RestartPolicy = corev1.RestartPolicyOnFailure
	return w
}

var whileRunning = map[string]situation{
	"past a deadline that nobody enforces": {
		build: func(w *world) { w.deadline(minute).boundPod(0).with("scanner", running(0)) },
		want:  "Running Running Wait | after 1m30s: Failed DeadlineExceeded Delete",
	},
	"on a node that is leaving": {
		build: func(w *world) { w.node(corev1.ConditionTrue, 0, scaleDown).boundPod(0).with("scanner", running(0)) },
		now:   hour, want: "Running Running Wait",
	},
	"on a node that stops answering": {
		build: func(w *world) { w.node(corev1.ConditionUnknown, hour).boundPod(0).with("scanner", running(0)) },
		now:   hour, want: "Running NodeNotReady Wait | after 3m0s: Stuck NodeNotReady Delete",
	},
	"on a node that is deleted": {
		build: func(w *world) { w.boundPod(0).with("scanner", running(0)).w.NodeGone = true },
		want:  "Stuck NodeGone Delete",
	},
	"OnFailure: the first exit of a long scan": {
		build: func(w *world) { onFailure(w).boundPod(0).with("scanner", ended(1, "Error", hour)) },
		now:   hour, want: "Pending CrashLoop Wait | after 1m0s: Stuck CrashLoop Delete",
	},
	"OnFailure: backing off": {
		build: func(w *world) {
			onFailure(w).boundPod(0).with("scanner", waiting("CrashLoopBackOff")).crashed(ended(137, "OOMKilled", minute))
		},
		now: 90 * sec, want: "Pending CrashLoop Wait | after 30s: Stuck CrashLoop Delete", says: "OOMKilled",
	},
	"OnFailure: running again": {
		build: func(w *world) {
			onFailure(w).boundPod(0).with("scanner", running(minute)).crashed(ended(1, "Error", sec))
		},
		now: hour, want: "Running Running Wait",
	},
	"between two pods": {
		build: func(w *world) {
			w.retries(2).boundPod(0).with("scanner", ended(3, "Error", hour)).phase(corev1.PodFailed)
		},
		now: hour, want: "Pending AwaitingPod Wait | after 2m10s: Stuck AwaitingPod Delete", says: "exit code 3",
	},
	"between two pods, in the longest back-off": {
		build: func(w *world) {
			for range 7 {
				w.retries(9).boundPod(0).with("scanner", ended(3, "Error", hour)).phase(corev1.PodFailed)
			}
		},
		now: hour, want: "Pending AwaitingPod Wait | after 12m0s: Stuck AwaitingPod Delete",
	},
	"between two pods, and the first has vanished": {
		build: func(w *world) { w.retries(2).Job.Status.Failed = 1 },
		now:   hour, want: "Pending AwaitingPod Wait",
	},
	"a pod has vanished, and its successor is refused": {
		build: func(w *world) { w.retries(2).jobEvent("FailedCreate", "exceeded quota", hour).Job.Status.Failed = 1 },
		now:   hour, want: "Pending PodRefused Wait | after 2m10s: Stuck PodRefused Delete",
	},
	"a pod has vanished, and the Job has not counted it yet": {
		build: func(w *world) { w.retries(2).jobEvent("SuccessfulCreate", "Created pod: scan-abcde", 0) },
		now:   5 * minute, want: "Pending AwaitingPod Wait | after 5m0s: Stuck AwaitingPod Delete",
	},
	"the second pod runs": {
		build: func(w *world) {
			w.retries(1).boundPod(0).with("scanner", ended(3, "Error", 0)).phase(corev1.PodFailed)
			w.boundPod(0).with("scanner", running(0))
		},
		now: hour, want: "Running Running Wait", says: "scan-00002",
	},
	"a failure policy may ignore the failure": {
		build: func(w *world) {
			w.Job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{}
			w.boundPod(0).with("scanner", ended(3, "Error", 0)).phase(corev1.PodFailed)
		},
		want: "Pending AwaitingPod Wait | after 2m10s: Stuck AwaitingPod Delete",
	},
	"one container fails while another runs": {
		build: func(w *world) {
			w.containers("a", "b").boundPod(0).with("a", ended(1, "Error", 0)).with("b", running(0))
		},
		now: hour, want: "Running Running Wait", says: "container a ended",
	},
	"FailFast keeps no Job that still scans": {
		build: func(w *world) {
			w.containers("a", "b").boundPod(0).with("a", ended(1, "Error", 0)).with("b", running(0))
			w.cfg.FailFast, w.cfg.KeepFailed = true, lasting(hour)
		},
		want: "Failed ScanFailed Delete",
	},
	"one image is missing while another is scanned": {
		build: func(w *world) {
			w.containers("a", "b").boundPod(0).with("a", waiting("ErrImageNeverPull")).with("b", running(0))
		},
		now: hour, want: "Running Running Wait", says: "ErrImageNeverPull",
	},
	"one image cannot be pulled, and another has been scanned": {
		build: func(w *world) {
			w.containers("a", "b").boundPod(0).with("a", waiting("ErrImagePull")).with("b", done(sec))
			w.CollectErr = errParse
		},
		want: "Pending ImagePullFailed Wait | after 3m0s: Stuck ImagePullFailed Collect | after 5m0s: Stuck ResultLost Delete",
	},
	"an injected sidecar cannot be pulled": {
		build: func(w *world) { w.boundPod(0).with("proxy", waiting("InvalidImageName")).with("scanner", running(0)) },
		now:   hour, want: "Running Running Wait",
	},
	"one of two completions": {
		build: func(w *world) {
			w.Job.Spec.Completions = ptr.To[int32](2)
			w.boundPod(0).with("scanner", done(sec)).phase(corev1.PodSucceeded)
			w.boundPod(0).with("scanner", running(0))
		},
		now: hour, want: "Running Running Wait",
	},
}

func failedJob(w *world) pod { return w.failed("BackoffLimitExceeded", minute).boundPod(0) }

var afterRunning = map[string]situation{
	"ended by a failure policy, with retries left": {
		build: func(w *world) {
			w.retries(6).failed("PodFailurePolicy", sec).boundPod(0).with("scanner", ended(42, "Error", sec)).phase(corev1.PodFailed)
		},
		now: sec, want: "Failed ScanFailed Delete", says: "exit code 42: Error; PodFailurePolicy",
	},
	"it fails, before the pod and the Job say so": {
		build: func(w *world) { w.boundPod(0).with("scanner", ended(3, "Error", 0)) },
		want:  "Failed ScanFailed Delete",
	},
	"kept after failing": {
		build: func(w *world) {
			failedJob(w).with("scanner", ended(3, "Error", minute)).w.cfg.KeepFailed = lasting(hour)
		},
		now: minute, want: "Failed ScanFailed Wait | after 1h0m0s: Failed ScanFailed Delete",
	},
	"never collected, and never tried": {
		build: func(w *world) { w.complete(0).boundPod(0).with("scanner", done(0)) },
		now:   1000 * hour, want: "Succeeded Completed Collect",
	},
	"collecting fails": {
		build: func(w *world) { w.complete(0).boundPod(0).with("scanner", done(0)).w.CollectErr = errParse },
		want:  "Succeeded Completed Collect | after 5m0s: Failed ResultLost Delete", says: errParse.Error(),
	},
	"collecting fails for good": {
		build: func(w *world) {
			w.complete(0).boundPod(0).with("scanner", done(0))
			w.CollectErr, w.CollectErrFinal = errParse, true
		},
		want: "Failed ResultLost Delete", says: "cannot be used: " + errParse.Error(),
	},
	"final, but with no error": {
		build: func(w *world) { w.complete(0).boundPod(0).with("scanner", done(0)).w.CollectErrFinal = true },
		now:   hour, want: "Succeeded Completed Collect",
	},
	"the planned digest": {
		build: func(w *world) {
			w.expectDigest().boundPod(0).with("scanner", done(0)).Status.ContainerStatuses[0].ImageID = "docker.io/library/import@" + planned
		},
		want: "Succeeded Completed Collect",
	},
	"another digest": {
		build: func(w *world) {
			w.expectDigest().retries(6).boundPod(0).with("scanner", done(0)).Status.ContainerStatuses[0].ImageID = other
		},
		want: "Failed DigestMismatch Delete", says: planned,
	},
	"preempted": {
		build: func(w *world) {
			failedJob(w).with("scanner", running(0)).disrupted("PreemptionByScheduler", minute-sec).deleted(minute)
		},
		now: minute, want: "Failed Preempted Delete",
	},
	"drained, and it answers SIGTERM with 0": {
		build: func(w *world) {
			failedJob(w).with("scanner", done(minute)).disrupted("EvictionByEvictionAPI", minute).deleted(minute).phase(corev1.PodSucceeded)
		},
		now: minute, want: "Failed Evicted Delete",
	},
	"drained, and the Job takes its exit code for success": {
		build: func(w *world) {
			w.complete(2*minute).boundPod(0).with("scanner", done(minute+sec)).disrupted("EvictionByEvictionAPI", minute).deleted(minute).phase(corev1.PodSucceeded)
		},
		now: 2 * minute, want: "Failed Evicted Delete",
	},
	"its pod is deleted in the second that it completes": {
		build: func(w *world) {
			w.complete(minute).boundPod(0).with("scanner", done(minute)).deleted(minute).phase(corev1.PodSucceeded)
		},
		now: minute, want: "Succeeded Completed Collect",
	},
	"deleted by hand": {
		build: func(w *world) { failedJob(w).with("scanner", ended(143, "Error", minute)).deleted(minute) },
		now:   minute, want: "Failed PodDeleted Delete",
	},
	"deleted by hand, and gone": {
		build: func(w *world) { w.failed("BackoffLimitExceeded", 0) },
		want:  "Failed PodDeleted Delete",
	},
	"its node shuts down": {
		build: func(w *world) {
			failedJob(w).with("scanner", done(minute)).disrupted("TerminationByKubelet", minute).failedFor("Terminated", "imminent node shutdown")
		},
		now: minute, want: "Failed NodeShutdown Delete",
	},
	"a rejection of the future": {
		build: func(w *world) { failedJob(w).failedFor("NovelRefusal", "no") },
		now:   minute, want: "Failed PodRejected Delete", says: "NovelRefusal",
	},
	"evicted with a result in its logs": {
		build: func(w *world) {
			failedJob(w.containers("a", "b")).with("a", done(sec)).with("b", ended(137, "Error", minute)).failedFor("Evicted", "low on disk")
		},
		now: minute, want: "Failed Evicted Delete", says: "result is lost",
	},
	"the deadline strikes with one result ready": {
		build: func(w *world) {
			w.containers("a", "b").condition(batchv1.JobFailureTarget, corev1.ConditionTrue, "DeadlineExceeded", minute)
			w.boundPod(0).with("a", done(sec)).with("b", running(0)).deleted(minute)
		},
		now: minute, want: "Failed DeadlineExceeded Collect",
	},
	"a sidecar fails the Job after the scan has ended well": {
		build: func(w *world) {
			failedJob(w).with("scanner", done(sec)).with("proxy", ended(1, "Error", minute)).phase(corev1.PodFailed)
		},
		now: minute, want: "Succeeded Completed Collect",
	},
	"being deleted, with its result still there": {
		build: func(w *world) {
			w.complete(0).boundPod(0).with("scanner", done(0)).w.Job.DeletionTimestamp = ptr.To(at(sec))
		},
		now: sec, want: "Deleting Deleting Collect",
	},
	"being deleted, once collected": {
		build: func(w *world) { w.complete(0).Collected, w.Job.DeletionTimestamp = true, ptr.To(at(sec)) },
		now:   sec, want: "Deleting Deleting Wait",
	},
	"being deleted as it waits": {
		build: func(w *world) { w.pod(0).w.Job.DeletionTimestamp = ptr.To(at(sec)) },
		now:   sec, want: "Deleting Deleting Wait",
	},
}
