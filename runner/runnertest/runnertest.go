// Package runnertest lets a host test its use of a runner with no cluster. A [Script]
// says what the pod of each Job does, and the package plays the Job controller, the
// scheduler, the kubelets and the garbage collector. [New] plays the API server too, and
// [Attach] uses a real one, such as envtest's.
//
//	client := runnertest.New(t, func(*batchv1.Job) runnertest.Run {
//		return runnertest.Run{Log: "a report"}
//	}, placementtest.Node("node-1"))
//
// Give that client to the host, and start its runner with a context that ends with the
// test, as t.Context does. jobspec.RecordOf tells a script what a Job scans.
//
// Pods need nodes, which placementtest.Node builds. The scheduler heeds selectors, node
// affinity, cordons, taints, and requests against what a node has allocatable, so a full
// node is one with a large pod on it. It preempts nothing, and no taint evicts a pod.
// Resource quotas hold, but their scopes are ignored, as is a Job's pod failure policy.
// Only the pods of Jobs are run, and only the script keeps one from starting: no image,
// Secret or volume is looked for.
package runnertest

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
)

// Run is what the pod of one Job does. The zero value succeeds at once.
// Init containers succeed at once in any case.
type Run struct {
	// For is how long the scan containers run.
	For time.Duration
	// Log and Message are each scan container's log and termination message.
	// Give the log as the scanner prints it: it is packed if the container is.
	Log, Message string
	// ExitCode is each scan container's. 137 is reported as OOMKilled.
	ExitCode int32
	// Stall keeps the pod from starting, for one of these reasons: AwaitingPod,
	// PodRefused, SchedulingGated, Unschedulable (but not for lack of room), Starting,
	// VolumeFailed, SandboxFailed, ImagePullFailed, NodeCannotPull, ErrImageNeverPull,
	// InvalidImageName, ContainerConfigError, RuntimeError or ImageVolumeFailed.
	// Any other fails the test.
	Stall lifecycle.Reason
}

// Script is called once for each Job, when it is first not suspended, and gets a copy.
// The calls come one at a time, on a goroutine that is not the test's, and no Job moves
// on during one. With a nil Script every Job succeeds at once.
type Script func(*batchv1.Job) Run

// TB is the part of testing.TB that this package needs. Ginkgo's GinkgoT() has it too.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// New returns a client of a cluster in memory, which lasts until the test's cleanup.
// It works in real time, and inside testing/synctest, where a day passes in a second:
// call it in the bubble, with the bubble's t. The client is not throttled.
//
// The cluster starts with objects, and leaves them as they are given: it runs no Job
// among them. It serves every built-in kind, and a namespace need not exist to be used.
// A create keeps the object's status. It validates little, and has no discovery, RBAC,
// dry run or server-side apply.
func New(t TB, script Script, objects ...runtime.Object) kubernetes.Interface {
	t.Helper()
	return simcluster.New(t, script.options(), objects...).Client()
}

// Attach plays all but the API server on a real one that has no controllers, until the
// test's cleanup. cfg needs an administrator's rights. Clients of the returned copy can
// read the pods' logs, if they have the right to. Garbage is collected among Jobs, pods,
// Secrets and ConfigMaps, but not for a custom resource that owns one.
//
// It runs every Job on the server, also those from before the call. So tests that run
// in parallel on one server must share one call.
func Attach(t TB, cfg *rest.Config, script Script) *rest.Config {
	t.Helper()
	return simcluster.Attach(t, cfg, script.options())
}

func (s Script) options() simcluster.Options {
	if s == nil {
		return simcluster.Options{}
	}
	return simcluster.Options{Script: func(job *batchv1.Job) simcluster.Run {
		run := s(job)
		return simcluster.Run{For: run.For, Log: run.Log, Message: run.Message, ExitCode: run.ExitCode, Stall: run.Stall}
	}}
}
