//go:build go1.25

package runner_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/runner"
)

func TestARestartCollectsWhatIsNotSubmittedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.submit(scanOf("a"), scanOf("b"))
		r.start()
		good, bad := r.awaitJob(1), r.awaitJob(2)
		r.crash()
		require.True(t, r.exists(good) && r.exists(bad))

		r.start()
		r.SetRun(good, succeeds)
		r.SetRun(bad, fails)
		r.awaitGone(good)
		r.awaitGone(bad)
		r.awaitRest()
		assert.Len(t, r.collected(), 1)
		r.awaitTold(subjectOf(bad), runner.Retrying, "ScanFailed")
		assert.Equal(t, map[runner.Stage]int{runner.Scanned: 1}, r.runner().Summary().Stages)

		r.submit(scanOf(subjectOf(good))) // from a cache that lacks the result
		r.noMoreJobsThan(2)
	})
}

func TestAKeptJobIsCollectedAgainOnlyIfItEndedAfterLast(t *testing.T) {
	for name, tc := range map[string]struct {
		last    time.Duration
		results int
	}{"ended before": {0, 1}, "ended after": {-time.Minute, 2}} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			r.cfg.Lifecycle.KeepSucceeded = duration(time.Hour)
			r.always(succeeds)
			r.submit(scan)
			r.start()
			r.awaitRest()
			r.crash()
			scan.Last = time.Now().Add(tc.last)
			r.submit(scan)
			r.start()
			r.awaitRest()
			assert.Len(t, r.collected(), tc.results)
			assert.True(t, r.exists(r.awaitJob(1)))
			assert.Len(t, r.createdJobs(), 1)
		}))
	}
}

func TestStartAgainAfterALostLease(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 1
		r.submit(scanOf("done"), scanOf("running"), scanOf("queued"))
		r.start()
		r.SetRun(r.awaitJob(1), succeeds)
		second := r.awaitJob(2)
		r.awaitGone(r.awaitJob(1))
		r.stop()

		r.start()
		r.noMoreJobsThan(2)
		r.SetRun(second, succeeds)
		r.SetRun(r.awaitJob(3), succeeds)
		r.awaitRest()
		assert.Len(t, r.collected(), 3)
		assert.Equal(t, map[runner.Stage]int{runner.Scanned: 3}, r.runner().Summary().Stages)
	})
}

func TestAResultFoundLongAfterItsEndSurvivesAnError(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.submit(scanOf("a"))
		r.start()
		job := r.awaitJob(1)
		r.crash()
		r.SetRun(job, succeeds)
		time.Sleep(time.Hour)
		var calls atomic.Int32
		r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
			if calls.Add(1) == 1 {
				return errors.New("the store is starting")
			}
			return r.collect(ctx, result)
		}
		r.start()
		r.awaitGone(job)
		assert.Len(t, r.collected(), 1)
	})
}

func TestJobsOfOthersAreNeverTouched(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 1
		anotherRunners := ownJob("another-runners")
		anotherRunners.Labels[runner.LabelRunner] = "another"
		r.start()
		for _, job := range []*batchv1.Job{r.createOther(ownJob("tenants")), r.createOther(anotherRunners)} {
			r.SetRun(job, lacksImage)
		}
		r.submit(scanOf("a"))
		r.SetRun(r.awaitJob(3), succeeds)
		r.awaitRest()
		assert.Equal(t, 1, r.Requests()["delete jobs"])
		assert.Len(t, r.runner().States(), 1)
	})
}

func TestAdopt(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max, r.cfg.Limiter.Selector = 4, &metav1.LabelSelector{MatchLabels: map[string]string{"app": "old"}}
		hang := r.hang()
		r.hooks.Adopt = func(job *batchv1.Job) (string, string, bool) {
			switch job.Name {
			case "panics":
				panic("bad annotation")
			case "hangs":
				hang()
			}
			return job.Name, "1", job.Name != "declined"
		}
		unselected := ownJob("unselected")
		unselected.Labels = nil
		var others []*batchv1.Job
		for _, job := range []*batchv1.Job{unselected, ownJob("declined"), ownJob("panics"), ownJob("hangs")} {
			others = append(others, r.createOther(job))
			r.SetRun(others[len(others)-1], lacksImage)
		}
		adopted := r.createOther(ownJob("a"))
		r.SetRun(adopted, runs)
		r.submit(scanOf("a"), scanOf("b"))
		r.start()

		r.awaitTold("a", runner.Running, "Running")
		r.awaitTold("b", runner.Queued, "Full") // the selected Jobs count, whoever has them
		r.SetRun(adopted, succeeds)
		r.awaitGone(adopted)
		r.awaitTold("a", runner.Scanned, "")
		assert.Equal(t, "b", subjectOf(r.awaitJob(6)))
		r.noMoreJobsThan(6)
		for _, job := range others {
			assert.True(t, r.exists(job), job.Name)
		}
	})
}

func TestAJobThatLostItsKeyIsStillDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		job := ownJob("damaged")
		r.cfg.Lifecycle.CollectTimeout = duration(time.Second)
		job.Labels[runner.LabelRunner] = r.cfg.Name
		job.Spec.Template.Labels = job.Labels
		job = r.createOther(job)
		r.SetRun(job, succeeds)
		r.start()
		r.awaitGone(job)
		assert.Empty(t, r.collected())
	})
}
