//go:build go1.25

package runner_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/simcluster"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// Whatever the host and the cluster have done, the cap has held, and once they
// stop, each key has a result for its last revision and no Job is left.
func TestChurnEndsWithEveryKeyScanned(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), simulated(func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			const slots = 3
			r.cfg.Limiter.Max, r.cfg.Limiter.ParkAfter, r.cfg.Limiter.MaxBackoff = slots, 1000, duration(20*time.Millisecond)
			r.cfg.Limiter.ParkFor = duration(50 * time.Millisecond)
			// A Job is unfinished while it has no pod.
			unfinished := func() []*batchv1.Job {
				return slices.DeleteFunc(simcluster.List[*batchv1.Job](r.Cluster), func(job *batchv1.Job) bool {
					return slices.ContainsFunc(r.pods(), func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, job) })
				})
			}
			r.intercept("create jobs", func(_ simcluster.Request, serve func() error) error {
				err := serve()
				assert.LessOrEqual(t, len(unfinished()), slots)
				return err
			})
			wanted := map[string]runner.Scan{}
			r.start()
			for range 300 {
				scan, jobs := scanOf(fmt.Sprint(random.IntN(8))), unfinished()
				switch step := random.IntN(100); {
				case step < 35:
					scan.Revision = fmt.Sprint(random.IntN(2))
					wanted[scan.Key] = scan
					r.submit(scan)
				case step < 45:
					delete(wanted, scan.Key)
					r.runner().Forget(scan.Key)
				case step < 50:
					r.Put(pt.Node("node-1", pt.Cordoned()))
				case step < 65:
					r.Put(pt.Node("node-1"))
				case step < 66:
					r.stop()
					r.start()
				case len(jobs) > 0:
					r.SetRun(jobs[random.IntN(len(jobs))], run{ExitCode: random.Int32N(4) / 3})
				}
				time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			}

			r.Put(pt.Node("node-1"))
			r.await("every key to be scanned", func() bool {
				for _, job := range unfinished() {
					r.SetRun(job, succeeds)
				}
				sum := r.runner().Summary()
				return !sum.UnderWay && sum.Stages[runner.Waiting]+sum.Stages[runner.GivenUp] == 0
			})
			require.NotEmpty(t, wanted)
			for key, scan := range wanted {
				assert.Equal(t, runner.Scanned, r.runner().State(key).Stage, key)
				results := slices.DeleteFunc(r.collected(), func(result runner.Result) bool { return result.Key != key })
				require.NotEmpty(t, results, key)
				assert.Equal(t, scan.Revision, results[len(results)-1].Revision, key)
			}
			assert.False(t, slices.ContainsFunc(r.createdJobs(), r.exists))
		}))
	}
}
