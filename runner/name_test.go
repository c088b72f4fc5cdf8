//go:build go1.25

package runner_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func plannedName(t *testing.T, scan runner.Scan) string {
	job, _, err := jobspec.Plan(scan.Target, []*corev1.Node{pt.Node("node-1")}, scan.Spec)
	require.NoError(t, err)
	return job.Name
}

func TestKeysWithOneTargetRunSideBySide(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("one target")
		submit := func(n int) {
			scan.Key = fmt.Sprint(n)
			r.submit(scan)
		}
		submit(1)
		r.start()
		assert.Equal(t, plannedName(t, scan), r.awaitJob(1).Name)
		submit(2)
		r.awaitJob(2)
		r.crash()
		submit(3)
		submit(2)
		r.start()
		r.awaitJob(3)
		for _, job := range r.createdJobs() {
			r.SetRun(job, succeeds)
		}
		r.awaitRest()
		assert.Len(t, r.createdJobs(), 3)
		assert.Equal(t, map[runner.Stage]int{runner.Scanned: 3}, r.runner().Summary().Stages)
	})
}

func TestAPlannedNameThatSomeoneElseHasIsNoFailure(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		r.cfg.Limiter.Backoff = duration(time.Hour)
		other := r.createOther(ownJob(plannedName(t, scan)))
		r.submit(scan)
		r.start()
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitTold("a", runner.Scanned, "")
		assert.True(t, r.exists(other))
	})
}

func TestAKeptJobGivesItsNameToAnotherKey(t *testing.T) {
	simulate(t, func(_ *testing.T, r *rig) {
		r.cfg.Lifecycle.KeepSucceeded = duration(time.Hour)
		for _, key := range []string{"a", "b"} {
			scan := scanOf(key)
			scan.Spec, scan.Job = jobspec.Config{}, ownJob("shared")
			r.submit(scan)
		}
		r.start()
		r.awaitTold("b", runner.Queued, "JobExists")
		r.SetRun(r.awaitJob(1), succeeds)
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitTold("b", runner.Scanned, "")
	})
}
