package lifecycle_test

import (
	"errors"
	"fmt"
	"strings"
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

// situation is a state of the cluster, and all that is said of it from then on
// if nothing changes but the time.
type situation struct {
	build func(*world)
	now   time.Duration
	// want is "Phase Reason Action", and then "| after WAIT: ..." for each recheck.
	want string
	// says is in the last message.
	says string
}

func (tc situation) world() *world {
	w := newWorld()
	tc.build(w)
	return w
}

func check(t *testing.T, situations map[string]situation) {
	for name, tc := range situations {
		t.Run(name, func(t *testing.T) {
			w, now, story := tc.world(), tc.now, ""
			for range 5 {
				s := w.classify(now)
				story += fmt.Sprintf("%s %s %s", s.Phase, s.Reason, s.Action)
				if s.RecheckAfter == 0 {
					assert.Contains(t, s.Message, tc.says)
					break
				}
				story += fmt.Sprintf(" | after %s: ", s.RecheckAfter)
				now += s.RecheckAfter
			}
			assert.Equal(t, tc.want, story)
		})
	}
}

func TestBeforeTheScanRuns(t *testing.T) { check(t, beforeRunning) }
func TestWhileTheScanRuns(t *testing.T)  { check(t, whileRunning) }
func TestAfterTheScan(t *testing.T)      { check(t, afterRunning) }
func TestStaleEvidence(t *testing.T)     { check(t, staleEvidence) }
func TestReportedCases(t *testing.T)     { check(t, reported) }

var (
	errParse       = errors.New("unexpected end of JSON input")
	planned, other = "sha256:" + strings.Repeat("a", 64), "sha256:" + strings.Repeat("b", 64)
)

func (w *world) expectDigest() *world {
	w.Job.Annotations = map[string]string{keys.ExpectedDigests: `{"scanner":"` + planned + `"}`}
	return w
}

// The lifecycle cases of other projects' trackers, retold. The verdicts are model-labelled.
var reported = map[string]situation{
	"trivy-operator 1660: the pinned spot node is deleted": {
		build: func(w *world) {
			w.pinByHostname("spot-1").pod(0).unschedulable("0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector.")
			w.NodeGone = true
		},
		now: sec, want: "Stuck NodeGone Delete", says: "spot-1",
	},
	"starboard 594: the cluster lacks CPU": {
		build: func(w *world) {
			w.deadline(2 * minute).pod(0).unschedulable("0/3 nodes are available: 3 Insufficient cpu.")
		},
		want: "Pending Unschedulable Wait | after 1m50s: Stuck Unschedulable Delete", says: "Insufficient cpu",
	},
	"starboard 871: admission refuses the pod": {
		build: func(w *world) { w.jobEvent("FailedCreate", "admission webhook denied the request", 0) },
		want:  "Pending PodRefused Wait | after 2m0s: Stuck PodRefused Delete", says: "webhook denied",
	},
	"secureCodeBox 132: an injected sidecar runs on": {
		build: func(w *world) { w.boundPod(0).with("istio-proxy", running(0)).with("scanner", done(sec)) },
		now:   sec, want: "Succeeded Completed Collect",
	},
	"secureCodeBox 132: once collected": {
		build: func(w *world) {
			w.boundPod(0).with("istio-proxy", running(0)).with("scanner", done(sec))
			w.Collected = true
		},
		now: sec, want: "Succeeded Completed Delete",
	},
	"eraser 777: its helpers wait for a container that was killed for memory": {
		build: func(w *world) {
			w.containers("collector", "scanner", "remover").cfg.FailFast = true
			w.boundPod(0).with("collector", running(0)).with("scanner", ended(137, "OOMKilled", sec)).with("remover", running(0))
		},
		now: sec, want: "Failed OOMKilled Delete", says: "container scanner",
	},
	"eraser 777: with the helpers named as sidecars": {
		build: func(w *world) {
			w.containers("scanner", "remover").retries(6).cfg.Sidecars = []string{"remover"}
			w.boundPod(0).with("scanner", ended(137, "OOMKilled", sec)).with("remover", running(0))
		},
		now: sec, want: "Failed OOMKilled Delete", says: "container scanner",
	},
	"trivy-operator 2806: one container fails with no log": {
		build: func(w *world) {
			w.containers("a", "b").failed("BackoffLimitExceeded", sec).boundPod(0).with("a", ended(1, "Error", 0)).with("b", done(0)).phase(corev1.PodFailed)
		},
		now: hour, want: "Failed ScanFailed Collect", says: "container a",
	},
	"trivy-operator 2806: once collected": {
		build: func(w *world) {
			w.containers("a", "b").failed("BackoffLimitExceeded", sec).boundPod(0).with("a", ended(1, "Error", 0)).with("b", done(0)).phase(corev1.PodFailed)
			w.Collected = true
		},
		now: sec, want: "Failed ScanFailed Delete",
	},
	"trivy-operator 2362: finished Jobs are to stay five minutes": {
		build: func(w *world) {
			w.complete(minute).boundPod(0).with("scanner", done(minute))
			w.Collected, w.cfg.KeepSucceeded = true, lasting(5*minute)
		},
		now: minute, want: "Succeeded Completed Wait | after 5m0s: Succeeded Completed Delete",
	},
}

var staleEvidence = map[string]situation{
	"the Job alone, unfinished and overdue": {
		build: func(w *world) { w.deadline(minute).PodsKnown, w.NodeGone = false, true },
		now:   hour, want: "Pending PodsUnknown Wait",
	},
	"the Job alone, failed with one container": {
		build: func(w *world) { w.failed("BackoffLimitExceeded", 0).PodsKnown = false },
		want:  "Failed JobFailed Delete", says: "BackoffLimitExceeded",
	},
	"the Job alone, failed with a container that may be good": {
		build: func(w *world) { w.containers("a", "b").failed("BackoffLimitExceeded", 0).PodsKnown = false },
		now:   hour, want: "Failed JobFailed Collect",
	},
	"complete before its pod is seen": {
		build: func(w *world) { w.complete(minute) },
		now:   minute, want: "Succeeded Completed Collect | after 30s: Failed ResultLost Delete", says: "lost",
	},
	"complete before its pod is seen to end": {
		build: func(w *world) { w.complete(minute).boundPod(0).with("scanner", waiting("ErrImageNeverPull")) },
		now:   hour, want: "Succeeded Completed Collect",
	},
	"complete while only its first, failed pod is seen": {
		build: func(w *world) {
			w.retries(1).complete(minute).boundPod(0).with("scanner", ended(1, "Error", 0)).phase(corev1.PodFailed)
		},
		now: minute, want: "Succeeded Completed Collect | after 30s: Failed ResultLost Delete",
	},
	"complete before its digest is seen": {
		build: func(w *world) { w.expectDigest().complete(minute).boundPod(0) },
		now:   minute, want: "Running Running Wait | after 30s: Succeeded Completed Collect",
	},
	"complete with the wrong digest in a stale status": {
		build: func(w *world) {
			w.expectDigest().complete(minute).boundPod(0).with("scanner", running(0)).Status.ContainerStatuses[0].ImageID = other
		},
		now: minute, want: "Failed DigestMismatch Delete",
	},
	"failed before its containers are seen to end": {
		build: func(w *world) {
			w.containers("a", "b").failed("BackoffLimitExceeded", minute).boundPod(0).with("a", running(0)).with("b", running(0))
		},
		now: minute, want: "Failed JobFailed Wait | after 30s: Failed JobFailed Delete",
	},
	"failed while only one of its results is seen": {
		build: func(w *world) {
			w.containers("a", "b", "c").failed("BackoffLimitExceeded", minute)
			w.boundPod(0).with("a", done(sec)).with("b", running(0)).with("c", ended(1, "Error", sec))
		},
		now: minute, want: "Failed ScanFailed Wait | after 30s: Failed ScanFailed Collect",
	},
	"an active pod that is not seen": {
		build: func(w *world) { w.Job.Status.Active = 1 },
		want:  "Pending AwaitingPod Wait | after 10m0s: Stuck AwaitingPod Delete",
	},
	"a ready pod that is not seen": {
		build: func(w *world) { w.Job.Status.Active, w.Job.Status.Ready = 1, ptr.To[int32](1) },
		now:   hour, want: "Running Running Wait",
	},
	"a ready pod that is seen as unschedulable": {
		build: func(w *world) {
			w.pod(0).unschedulable("")
			w.Job.Status.Active, w.Job.Status.Ready = 1, ptr.To[int32](1)
		},
		now: hour, want: "Running Running Wait",
	},
	"pods and events of an earlier Job": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("ErrImageNeverPull")).event("ErrImageNeverPull", "", 0, 0)
			w.jobEvent("FailedCreate", "exceeded quota", 0).Job.UID = "successor"
		},
		want: "Pending AwaitingPod Wait | after 2m0s: Stuck AwaitingPod Delete",
	},
	"events of an earlier Job's pod do not explain a failure": {
		build: func(w *world) {
			w.failed("DeadlineExceeded", minute).event("Pod", "scan-abcde", "old", "ErrImageNeverPull", "", -minute, sec)
		},
		now: minute, want: "Failed DeadlineExceeded Delete", says: "DeadlineExceeded. Remove",
	},
	"warnings alone explain a failure": {
		build: func(w *world) {
			w.failed("DeadlineExceeded", minute).event("Pod", "scan-abcde", "own", "FailedMount", "no such secret", sec, minute)
		},
		now: minute, want: "Failed DeadlineExceeded Delete", says: "no such secret",
	},
	"a hostname that is not the node's name, running": {
		build: func(w *world) {
			w.pinByHostname("ip-10-0-0-1").boundPod(0).with("scanner", running(0))
			w.NodeGone = true
		},
		now: hour, want: "Running Running Wait",
	},
	"a hostname that is not the node's name, before the scheduler has spoken": {
		build: func(w *world) {
			w.pinByHostname("ip-10-0-0-1").pod(0)
			w.NodeGone = true
		},
		want: "Pending NodeGone Wait | after 30s: Stuck NodeGone Delete",
	},
	"a hostname's node is gone, while others are cordoned or starting": {
		build: func(w *world) {
			w.pinByHostname("spot-1").pod(0).unschedulable("0/4 nodes are available: 1 node(s) were unschedulable, " +
				"1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }, 2 node(s) didn't match Pod's node affinity/selector.")
			w.NodeGone = true
		},
		want: "Stuck NodeGone Delete",
	},
	"a copy of the Job from before it had a startTime, stalled": {
		build: func(w *world) {
			w.deadline(2 * minute).pod(0).unschedulable("Insufficient cpu")
			w.Job.Status.StartTime = nil
		},
		want: "Pending Unschedulable Wait | after 1m50s: Stuck Unschedulable Delete",
	},
	"a copy of the Job from before it had a startTime, running": {
		build: func(w *world) {
			w.deadline(2*minute).boundPod(hour).with("scanner", running(hour))
			w.Job.Status.StartTime = nil
		},
		now: hour, want: "Running Running Wait | after 2m30s: Failed DeadlineExceeded Delete",
	},
	"a hostname that is not the node's name, waiting for room": {
		build: func(w *world) {
			w.pinByHostname("ip-10-0-0-1").pod(0).unschedulable("0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't match Pod's node affinity/selector.")
			w.NodeGone = true
		},
		want: "Pending Unschedulable Wait | after 5m0s: Stuck Unschedulable Delete",
	},
	"a hostname that is not the node's name, with no pod yet": {
		build: func(w *world) { w.pinByHostname("ip-10-0-0-1").NodeGone = true },
		want:  "Pending AwaitingPod Wait | after 2m0s: Stuck AwaitingPod Delete",
	},
	"NodeGone of a Job that has no node": {
		build: func(w *world) {
			w.spec().Affinity, w.NodeGone = nil, true
			w.pod(0)
		},
		want: "Pending Unschedulable Wait | after 5m0s: Stuck Unschedulable Delete",
	},
	"some other node is not ready": {
		build: func(w *world) {
			w.node(corev1.ConditionUnknown, 0).boundPod(0).with("scanner", running(0))
			w.Node.Name = "node-b"
		},
		now: hour, want: "Running Running Wait",
	},
	"a node's clock is far behind": {
		build: func(w *world) {
			w.boundPod(0).with("scanner", done(-hour))
			w.CollectErr = errParse
		},
		want: "Succeeded Completed Collect | after 5m0s: Failed ResultLost Delete",
	},
	"a timestamp in the future": {
		build: func(w *world) { w.pod(hour).unschedulable("") },
		want:  "Pending Unschedulable Wait | after 1h5m0s: Stuck Unschedulable Delete",
	},
	"conditions that are false": {
		build: func(w *world) {
			w.condition(batchv1.JobFailed, corev1.ConditionFalse, "", 0).condition(batchv1.JobComplete, corev1.ConditionUnknown, "", 0)
			w.boundPod(0).with("scanner", running(0))
		},
		want: "Running Running Wait",
	},
}

func TestAdvice(t *testing.T) {
	type advice struct {
		Fault                  lifecycle.Fault
		Retry, AvoidNode, Lost bool
	}
	want := map[string]advice{
		"succeeded.yaml":                           {},
		"image-not-on-node.yaml":                   {Fault: lifecycle.FaultNode, Retry: true, AvoidNode: true},
		"pinned-to-full-node.yaml":                 {Fault: lifecycle.FaultNode, Retry: true, AvoidNode: true},
		"deadline-never-started.yaml":              {Fault: lifecycle.FaultNode, Retry: true, AvoidNode: true},
		"deadline-ran-too-long.yaml":               {Fault: lifecycle.FaultTarget, Retry: true, AvoidNode: true},
		"exit-3.yaml":                              {Fault: lifecycle.FaultTarget, Retry: true, AvoidNode: true},
		"invalid-image-name.yaml":                  {Fault: lifecycle.FaultConfig},
		"command-not-found.yaml":                   {Fault: lifecycle.FaultConfig},
		"evicted-for-disk.yaml":                    {Fault: lifecycle.FaultConfig, Retry: true, AvoidNode: true},
		"image-pull-backoff.yaml":                  {Fault: lifecycle.FaultConfig, Retry: true, AvoidNode: true},
		"pod-refused-by-quota.yaml":                {Fault: lifecycle.FaultCluster, Retry: true, AvoidNode: true},
		"evicted-exit-zero.yaml":                   {Fault: lifecycle.FaultConfig, Retry: true, AvoidNode: true},
		"../reported/pull-fails-on-full-disk.yaml": {Fault: lifecycle.FaultNode, Retry: true, AvoidNode: true},
		"ttl-took-the-result.yaml":                 {Fault: lifecycle.FaultUnknown, Retry: true, AvoidNode: true, Lost: true},
		"image-pull-backoff.yaml ImagePull":        {Fault: lifecycle.FaultTarget, Retry: true, AvoidNode: true},
	}
	for name, want := range want {
		t.Run(name, func(t *testing.T) {
			file, mode, _ := strings.Cut(name, " ")
			o := readObservation(t, capturesDir+"/"+file)
			o.Now, o.Job.Annotations = o.Job.CreationTimestamp.Add(hour), map[string]string{keys.Mode: mode}
			s := lifecycle.Classify(o, lifecycle.Config{})
			assert.Empty(t, cmp.Diff(want, advice{s.Fault, s.Retry, s.AvoidNode, s.ResultLost}))
		})
	}
}

func TestContainersNameThePodToRead(t *testing.T) {
	w := newWorld().containers("a", "b").retries(1)
	w.boundPod(0).with("a", done(sec)).with("b", ended(1, "Error", sec)).phase(corev1.PodFailed)
	w.boundPod(minute).with("b", ended(2, "Error", minute)).with("a", ended(1, "Error", minute)).phase(corev1.PodFailed)
	s := w.classify(minute)
	assert.Equal(t, lifecycle.Collect, s.Action)
	assert.Equal(t, "node-a", s.Node)
	assert.Empty(t, cmp.Diff([]lifecycle.ContainerStatus{
		{Name: "a", Pod: "scan-00001", Outcome: lifecycle.ContainerSucceeded, Reason: "Completed"},
		{Name: "b", Pod: "scan-00002", Outcome: lifecycle.ContainerFailed, Reason: "Error", ExitCode: 2},
	}, s.Containers))
}
