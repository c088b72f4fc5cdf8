package runnertest_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

const (
	namespace      = metav1.NamespaceDefault
	patience, tick = 30 * time.Second, 5 * time.Millisecond
)

var ctx = context.Background()

// stalls are the reasons that the comment of Run.Stall lists.
var stalls = []lifecycle.Reason{
	lifecycle.ReasonAwaitingPod, lifecycle.ReasonPodRefused, lifecycle.ReasonSchedulingGated, lifecycle.ReasonUnschedulable, lifecycle.ReasonStarting,
	lifecycle.ReasonVolumeFailed, lifecycle.ReasonSandboxFailed, lifecycle.ReasonImagePullFailed, lifecycle.ReasonNodeCannotPull,
	lifecycle.ReasonErrImageNeverPull, lifecycle.ReasonInvalidImageName, lifecycle.ReasonContainerConfigError, lifecycle.ReasonRuntimeError,
	lifecycle.ReasonImageVolumeFailed,
}

func always(run runnertest.Run) runnertest.Script {
	return func(*batchv1.Job) runnertest.Run { return run }
}

func newJob(name string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: batchv1.JobSpec{BackoffLimit: ptr.To[int32](0)}}
	job.Spec.Template.Spec = corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "scan", Image: "scanner:1", Command: []string{"scan"}}},
	}
	return job
}

func create(t *testing.T, client kubernetes.Interface, job *batchv1.Job) *batchv1.Job {
	t.Helper()
	created, err := client.BatchV1().Jobs(namespace).Create(ctx, job, metav1.CreateOptions{})
	require.NoError(t, err)
	return created
}

// classify gives the status that the Job will have after ahead, if nothing changes.
func classify(t require.TestingT, client kubernetes.Interface, name string, ahead time.Duration) lifecycle.Status {
	job, err := client.BatchV1().Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
	require.NoError(t, err)
	pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)})
	require.NoError(t, err)
	events, err := client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	o := lifecycle.Observation{Job: job, PodsKnown: true, Now: time.Now().Add(ahead)}
	for i := range pods.Items {
		o.Pods = append(o.Pods, &pods.Items[i])
	}
	for i := range events.Items {
		o.Events = append(o.Events, &events.Items[i])
	}
	return lifecycle.Classify(o, lifecycle.Config{})
}

func await(t *testing.T, client kubernetes.Interface, name string, phase lifecycle.Phase, reason lifecycle.Reason) (status lifecycle.Status) {
	t.Helper()
	var ahead time.Duration
	if phase == lifecycle.Stuck {
		ahead = time.Hour
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		status = classify(t, client, name, ahead)
		assert.Equal(t, fmt.Sprint(phase, " ", reason), fmt.Sprint(status.Phase, " ", status.Reason), status.Message)
	}, patience, tick)
	return status
}

func logOf(t *testing.T, client kubernetes.Interface, status lifecycle.Status) string {
	t.Helper()
	log, err := client.CoreV1().Pods(namespace).GetLogs(status.Containers[0].Pod, &corev1.PodLogOptions{Container: "scan"}).DoRaw(ctx)
	require.NoError(t, err)
	return string(log)
}

func TestANilScriptSucceeds(t *testing.T) {
	client := runnertest.New(t, nil, placementtest.Node("node-1"))
	create(t, client, newJob("scan"))
	assert.Empty(t, logOf(t, client, await(t, client, "scan", lifecycle.Succeeded, lifecycle.ReasonCompleted)))
}

func TestAFailedScanLeavesItsLogAndMessage(t *testing.T) {
	client := runnertest.New(t, always(runnertest.Run{Log: "half a report\n", Message: "no database", ExitCode: 3}), placementtest.Node("node-1"))
	create(t, client, newJob("scan"))
	status := await(t, client, "scan", lifecycle.Failed, lifecycle.ReasonScanFailed)
	assert.Equal(t, int32(3), status.Containers[0].ExitCode)
	assert.Contains(t, status.Message, "no database")
	assert.Equal(t, "half a report\n", logOf(t, client, status))
}

func TestAPackedContainerLeavesAPackedLog(t *testing.T) {
	client := runnertest.New(t, always(runnertest.Run{Log: "a report\n"}), placementtest.Node("node-1"))
	job, err := jobspec.Pack(newJob("scan"), "busybox:1")
	require.NoError(t, err)
	create(t, client, job)
	log, err := io.ReadAll(jobspec.Unpack(strings.NewReader(logOf(t, client, await(t, client, "scan", lifecycle.Succeeded, lifecycle.ReasonCompleted)))))
	require.NoError(t, err)
	assert.Equal(t, "a report\n", string(log))
}

func TestEachStallIsClassifiedAsItself(t *testing.T) {
	for _, reason := range stalls {
		t.Run(string(reason), func(t *testing.T) {
			client := runnertest.New(t, always(runnertest.Run{Stall: reason}), placementtest.Node("node-1"))
			create(t, client, newJob("scan"))
			assert.Empty(t, await(t, client, "scan", lifecycle.Stuck, reason).Lacks)
		})
	}
}

// complaints is a TB that keeps its failures.
type complaints struct {
	*testing.T
	got chan string
}

func (c complaints) Errorf(format string, args ...any) { c.got <- fmt.Sprintf(format, args...) }
func (c complaints) Fatalf(format string, args ...any) { c.Errorf(format, args...) }

func TestAStallThatMakesNoSenseFailsTheTest(t *testing.T) {
	tb := complaints{t, make(chan string, 1)}
	create(t, runnertest.New(tb, always(runnertest.Run{Stall: lifecycle.ReasonCompleted})), newJob("scan"))
	complaint := <-tb.got
	assert.Contains(t, complaint, `Job default/scan the Stall "Completed"`)
	for _, reason := range stalls {
		assert.Contains(t, complaint, reason)
	}
}

func TestAnObjectOfNoBuiltInKindFailsTheTest(t *testing.T) {
	tb := complaints{t, make(chan string, 1)}
	runnertest.New(tb, nil, &corev1.PodList{})
	assert.Contains(t, <-tb.got, "*v1.PodList")
}
