//go:build go1.25

package runnertest_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

// A bubble also fails if a goroutine outlives the cleanup.
func TestARunTakesItsTimeAndNoMore(t *testing.T) {
	for _, length := range []time.Duration{0, 24 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			client := runnertest.New(t, always(runnertest.Run{For: length}), placementtest.Node("node-1"))
			w, err := client.BatchV1().Jobs(namespace).Watch(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			go func() {
				for range w.ResultChan() { //nolint:revive // only the cleanup ends this watch
				}
			}()
			create(t, client, newJob("scan"))
			if length > 0 {
				time.Sleep(length - time.Millisecond)
				assert.Equal(t, lifecycle.Running, classify(t, client, "scan", 0).Phase)
				time.Sleep(time.Millisecond)
			}
			synctest.Wait()
			assert.Equal(t, lifecycle.Succeeded, classify(t, client, "scan", 0).Phase)
		})
	}
}

func TestTheLongestRunAndDeadlineDoNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := runnertest.New(t, always(runnertest.Run{For: math.MaxInt64}), placementtest.Node("node-1"))
		job := newJob("scan")
		job.Spec.ActiveDeadlineSeconds = ptr.To[int64](math.MaxInt64)
		create(t, client, job)
		time.Sleep(24 * time.Hour)
		job, err := client.BatchV1().Jobs(namespace).Get(ctx, job.Name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Empty(t, job.Status.Conditions)
		assert.EqualValues(t, 1, *job.Status.Ready)
	})
}

func TestAStallLastsThroughItsGrace(t *testing.T) {
	for _, reason := range []lifecycle.Reason{lifecycle.ReasonVolumeFailed, lifecycle.ReasonSandboxFailed, lifecycle.ReasonImagePullFailed} {
		synctest.Test(t, func(t *testing.T) {
			client := runnertest.New(t, always(runnertest.Run{Stall: reason}), placementtest.Node("node-1"))
			create(t, client, newJob("scan"))
			time.Sleep(3*time.Minute - time.Second)
			assert.Equal(t, lifecycle.Pending, classify(t, client, "scan", 0).Phase, reason)
			time.Sleep(2 * time.Second)
			assert.Equal(t, lifecycle.Stuck, classify(t, client, "scan", 0).Phase, reason)
		})
	}
}
