package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// These tests and those of input_test.go run in real time, so that every Go that the library supports has some.

func TestAScanGoesThroughItsStages(t *testing.T) {
	r := newRig(t)
	r.submit(scanOf("a"))
	assert.Empty(t, cmp.Diff(runner.State{Key: "a", Revision: "1", Stage: runner.Queued}, r.runner().State("a")))
	assert.True(t, r.runner().Summary().UnderWay)
	r.start()
	job := r.awaitJob(1)
	r.SetRun(job, runs)
	assert.Equal(t, job.Name, r.awaitTold("a", runner.Running, "Running").Job.Name)
	r.SetRun(job, run{Message: "clean"})
	r.awaitRest()

	assert.False(t, r.exists(job))
	var stages []runner.Stage
	for _, s := range r.told("a") {
		stages = append(stages, s.Stage)
	}
	assert.Equal(t, []runner.Stage{runner.Queued, runner.Running, runner.Scanned}, slices.Compact(stages))
	assert.Empty(t, cmp.Diff([]runner.State{{Key: "a", Revision: "1", Stage: runner.Scanned, Node: "node-1"}}, r.runner().States()))
	require.Len(t, r.collected(), 1)
	result := r.collected()[0]
	assert.Equal(t, []string{"a", "1", job.Name, "scan", "clean"},
		[]string{result.Key, result.Revision, result.Job.Name, result.Outputs[0].Container, result.Outputs[0].Message})
}

func TestAFailingScanIsRetriedAndThenGivenUp(t *testing.T) {
	for name, keep := range map[string]time.Duration{"deleted at once": 0, "kept": time.Hour} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.cfg.Limiter.ParkAfter, r.cfg.Lifecycle.KeepFailed = 2, duration(keep)
			r.always(fails)
			r.submit(scanOf("a"))
			r.start()
			assert.Equal(t, 1, r.awaitTold("a", runner.Retrying, "ScanFailed").Failures)
			state := r.awaitTold("a", runner.GivenUp, "ScanFailed")
			assert.Equal(t, 2, state.Failures)
			assert.WithinDuration(t, time.Now().Add(time.Hour), state.Due, 20*time.Minute)
			r.awaitRest()
			assert.Len(t, r.createdJobs(), 2)
			assert.Equal(t, keep > 0, r.exists(r.awaitJob(2)))
			assert.Empty(t, r.collected())
		})
	}
}

func TestFailedRequestsAreRetried(t *testing.T) {
	r := newRig(t)
	r.always(succeeds)
	r.refuse("list jobs", 1, apierrors.NewServiceUnavailable("starting"))
	r.refuse("create jobs", 2, apierrors.NewForbidden(batchv1.Resource("jobs"), "scan", errors.New("exceeded quota")))
	r.refuse("delete jobs", 2, apierrors.NewInternalError(errors.New("etcd")))
	r.submit(scanOf("a"))
	r.start()
	assert.Contains(t, r.awaitTold("a", runner.Retrying, "CreateRefused").Message, "exceeded quota")
	r.awaitRest()
	assert.False(t, r.exists(r.awaitJob(1)))
	assert.Len(t, r.collected(), 1)
}

// Planning releases the lock, and calls no hook from which a test could submit. So this one submits all the time.
func TestASubmitDuringPlanningDoesNotPairAJobWithAnotherScan(t *testing.T) {
	r := newRig(t)
	r.cfg.Limiter.Max = 100
	for i := range 300 {
		r.Put(pt.Node(fmt.Sprint("more-", i)))
	}
	var created atomic.Int32
	r.hooks.Prepare = func(_ context.Context, scan runner.Scan, job *batchv1.Job) error {
		assert.Equal(t, scan.Spec.Template.Spec.Containers[0].Args, job.Spec.Template.Spec.Containers[0].Args)
		return nil
	}
	r.hooks.Created = func(ctx context.Context, scan runner.Scan, job *batchv1.Job) error {
		defer created.Add(1)
		return r.hooks.Prepare(ctx, scan, job)
	}
	r.start()
	deadline := time.Now().Add(patience)
	for key := range int32(20) {
		scan := scanOf(fmt.Sprint(key))
		scan.Target = placement.Target{Mode: placement.Anywhere, Pods: []*corev1.Pod{pt.Pod("shop", scan.Key, "node-1", "web:1")}}
		for n := 0; created.Load() <= key; n++ {
			require.True(t, time.Now().Before(deadline), "submitting must not keep a scan from starting")
			scan.Spec.Template.Spec.Containers[0].Args = []string{fmt.Sprint(n)}
			r.submit(scan)
		}
	}
}
