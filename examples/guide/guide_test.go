//go:build go1.25

package guide_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/runnertest"
)

func nodeScan(node string) runner.Scan {
	scan := runner.Scan{Key: node, Revision: "bench-v1", Target: placement.Target{Mode: placement.OnNode, Node: node}}
	scan.Spec.Namespace = "scans"
	scan.Spec.Template.Spec.Containers = []corev1.Container{{Name: "scan", Image: "example.com/bench:1"}}
	return scan
}

// start runs a runner until the test ends.
func start(t *testing.T, client kubernetes.Interface, collect func(context.Context, runner.Result) error) *runner.Runner {
	r, err := runner.New(client, runner.Config{Name: "bench", Namespaces: []string{"scans"}}, runner.Hooks{Collect: collect})
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- r.Start(t.Context()) }()
	t.Cleanup(func() { require.NoError(t, <-done) })
	return r
}

func TestAnUnpullableScannerIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalls := func(*batchv1.Job) runnertest.Run { return runnertest.Run{Stall: lifecycle.ReasonImagePullFailed} }
		client := runnertest.New(t, stalls, placementtest.Node("node-1"))
		r := start(t, client, func(context.Context, runner.Result) error { return errors.New("there is no result") })
		require.NoError(t, r.Submit(nodeScan("node-1")))
		time.Sleep(time.Hour) // it passes at once
		require.Equal(t, runner.GivenUp, r.State("node-1").Stage)
	})
}

// rescanIfDeleted is for a reconcile whose cache has no report for key.
func rescanIfDeleted(ctx context.Context, client kubernetes.Interface, r *runner.Runner, key string) error {
	if r.State(key).Stage != runner.Scanned {
		return nil
	}
	_, err := client.CoreV1().ConfigMaps("scans").Get(ctx, key, metav1.GetOptions{}) // not from the cache
	if apierrors.IsNotFound(err) {
		r.Rescan(key)
		return nil
	}
	return err
}

func TestOnlyADeletedReportIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int32
		client := runnertest.New(t, nil, placementtest.Node("node-1"))
		reports := client.CoreV1().ConfigMaps("scans")
		r := start(t, client, func(ctx context.Context, result runner.Result) error {
			made.Add(1)
			_, err := reports.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: result.Key}}, metav1.CreateOptions{})
			return err
		})
		reconcile := func() {
			require.NoError(t, r.Submit(nodeScan("node-1")))
			require.NoError(t, rescanIfDeleted(t.Context(), client, r, "node-1"))
			time.Sleep(time.Minute)
		}
		reconcile()
		reconcile()
		require.EqualValues(t, 1, made.Load())
		require.NoError(t, reports.Delete(t.Context(), "node-1", metav1.DeleteOptions{}))
		reconcile()
		require.EqualValues(t, 2, made.Load())
	})
}
