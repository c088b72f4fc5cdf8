package runner_test

import (
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// A host's own tests use client-go's fake, whose objects have no UID, resourceVersion or creation time.
func TestAHostCanBeTestedOnAPlainFakeClient(t *testing.T) {
	r, scan := newRig(t), scanOf("a")
	client := fake.NewSimpleClientset(pt.Node("node-1"))
	r.client = client
	requests := func(verb, resource string) int {
		return len(slices.DeleteFunc(client.Actions(), func(a clienttesting.Action) bool { return !a.Matches(verb, resource) }))
	}
	// The fake loses what changes between a list and a watch, so the scan waits for the informers.
	var watches atomic.Int32
	client.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		defer watches.Add(1)
		watcher, err := client.Tracker().Watch(action.GetResource(), action.GetNamespace())
		return true, watcher, err
	})
	start := func() {
		watches.Store(0)
		r.start()
		r.await("every watch", func() bool { return watches.Load() == 8 }) // for each kind a check of the right, then the informer
		r.submit(scan)
	}
	// end gives the next Job a pod in this state, and waits for the key's stage.
	end := func(n int, state corev1.ContainerState, stage runner.Stage) {
		r.await("a Job", func() bool { return requests("create", "jobs") == n && r.runner().State("a").Stage == runner.Running })
		job, err := client.BatchV1().Jobs(namespace).Get(ctx, r.runner().State("a").Job.Name, metav1.GetOptions{})
		require.NoError(t, err)
		pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
		pod.Namespace, pod.Name, pod.Labels[batchv1.JobNameLabel] = namespace, job.Name+"-abcde", job.Name
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "scan", State: state}}
		require.NoError(t, client.Tracker().Add(pod))
		r.awaitTold("a", stage, "")
		r.awaitRest()
		require.NoError(t, client.CoreV1().Pods(namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}))
	}
	r.cfg.Limiter.ParkAfter = 1
	start()
	end(1, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImageNeverPull"}}, runner.GivenUp)

	r.crash()
	start()
	r.await("a second Job", func() bool { return r.runner().State("a").Stage == runner.Running })
	scan.Revision = "2"
	r.submit(scan)
	end(3, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.Now()}}, runner.Scanned)

	assert.Equal(t, 3, requests("delete", "jobs"))
	require.Len(t, r.collected(), 1)
	assert.Equal(t, "2", r.collected()[0].Revision)
	log, err := r.collected()[0].Outputs[0].Open(ctx)
	require.NoError(t, err)
	output, err := io.ReadAll(log)
	require.NoError(t, err)
	assert.Equal(t, "fake logs", string(output))
	assert.NoError(t, log.Close())
}
