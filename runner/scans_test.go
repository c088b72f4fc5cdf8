//go:build go1.25

package runner_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func TestEachJobCostsTwoWritesAndNoRead(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 3
		r.always(succeeds)
		r.start()
		r.awaitRest()
		r.await("every watch", func() bool {
			n := r.Requests()
			return n["watch nodes"]+n["watch jobs"]+n["watch pods"]+n["watch events"] == 8 // a check of the right, then the informer
		})
		r.Lag("pods", 100*time.Millisecond) // so that the Job's end shows first
		want := r.Requests()
		for i := range 25 {
			r.submit(scanOf(fmt.Sprint(i)))
		}
		r.awaitRest()
		want["create jobs"], want["delete jobs"] = 25, 25
		assert.Equal(t, want, r.Requests())
		assert.Len(t, r.collected(), 25)
	})
}

func TestScansSubmittedBeforeStartGoByPriorityAndThenInOrder(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 1
		r.always(succeeds)
		urgent := scanOf("urgent")
		urgent.Priority = 1
		r.submit(scanOf("z"), scanOf("a"), urgent, scanOf("m"))
		r.start()
		r.awaitRest()
		var order []string
		for _, job := range r.createdJobs() {
			order = append(order, subjectOf(job))
		}
		assert.Equal(t, []string{"urgent", "z", "a", "m"}, order)
	})
}

func TestSubmittingAllTheTimeGivesOneJobForEachKey(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 2
		r.always(succeeds)
		started := r.runner()
		r.start()
		var hosts sync.WaitGroup
		for i := range 12 {
			hosts.Add(1)
			go func() {
				defer hosts.Done()
				scan := scanOf(fmt.Sprint(i % 6))
				for deadline, after := time.Now().Add(patience), 0; after < 20 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
					assert.NoError(t, started.Submit(scan))
					if started.State(scan.Key).Stage == runner.Scanned {
						after++
					}
				}
			}()
		}
		hosts.Wait()
		r.awaitRest()
		assert.Len(t, r.createdJobs(), 6)
	})
}

func TestTheLatestTargetCounts(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		moved := scanOf("b")
		r.cfg.Limiter.Max = 1
		r.submit(scanOf("a"), moved)
		r.start()
		r.awaitTold("b", runner.Queued, "Full")
		moved.Target.Node = "node-2"
		r.submit(moved)
		r.SetRun(r.awaitJob(1), succeeds)
		assert.Equal(t, "node-2", lifecycle.NodeOf(r.awaitJob(2), nil))
	})
}

func TestANewRevisionReplacesAnUnfinishedJob(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		r.submit(scan)
		r.start()
		first := r.awaitJob(1)
		r.SetRun(first, runs)
		scan.Revision = "2"
		r.submit(scan)
		r.SetRun(r.awaitJob(2), succeeds)
		r.awaitRest()
		assert.False(t, r.exists(first))
		require.Len(t, r.collected(), 1)
		assert.Equal(t, "2", r.collected()[0].Revision)
		assert.False(t, slices.ContainsFunc(r.told("a"), func(s runner.State) bool { return s.Stage == runner.Retrying }))
	})
}

func TestAResultThatIsBeingCollectedDoesNotServeALaterWish(t *testing.T) {
	cases := map[string]struct {
		change   func(*runner.Runner, *runner.Scan)
		revision string
	}{
		"a new revision": {func(_ *runner.Runner, s *runner.Scan) { s.Revision = "2" }, "2"},
		"Forget":         {func(r *runner.Runner, _ *runner.Scan) { r.Forget("a") }, "1"},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			scan := scanOf("a")
			r.always(succeeds)
			var once sync.Once
			r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
				once.Do(func() {
					tc.change(r.built, &scan)
					assert.NoError(t, r.built.Submit(scan))
				})
				return r.collect(ctx, result)
			}
			r.submit(scan)
			r.start()
			r.awaitRest()
			require.Len(t, r.collected(), 2)
			assert.Equal(t, []string{"1", tc.revision}, []string{r.collected()[0].Revision, r.collected()[1].Revision})
		}))
	}
}

func TestLastAndEvery(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(succeeds)
		last := time.Now().Add(-time.Hour)
		once, fresh, stale := scanOf("once"), scanOf("fresh"), scanOf("stale")
		once.Last, fresh.Last, stale.Last = last, last, last
		fresh.Every, stale.Every = 2*time.Hour, 30*time.Minute
		r.submit(once, fresh, stale)
		assert.Equal(t, map[runner.Stage]int{runner.Scanned: 2, runner.Queued: 1}, r.runner().Summary().Stages)
		assert.Zero(t, r.runner().State("once").Due)
		assert.WithinRange(t, r.runner().State("fresh").Due, last.Add(2*time.Hour), last.Add(2*time.Hour+12*time.Minute))
		r.start()
		r.awaitRest()
		r.submit(stale) // from a cache that lacks the new result
		r.noMoreJobsThan(1)
		assert.Equal(t, "stale", subjectOf(r.awaitJob(1)))

		stale.Every = 20 * time.Millisecond
		r.submit(stale)
		r.awaitJob(4)
	})
}

func TestEveryRescansPastAKeptJob(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := scanOf("a")
		r.cfg.Lifecycle.KeepSucceeded = duration(time.Hour)
		r.always(succeeds)
		scan.Every = 20 * time.Millisecond
		r.submit(scan)
		r.start()
		r.await("three results", func() bool { return len(r.collected()) >= 3 })
		assert.NotEqual(t, r.collected()[0].Job.UID, r.collected()[1].Job.UID)
	})
}

func TestOnlyMaxKeptJobsStay(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Lifecycle.KeepSucceeded, r.cfg.Limiter.MaxKept = duration(time.Hour), 2
		r.always(succeeds)
		r.submit(scanOf("a"), scanOf("b"), scanOf("c"), scanOf("d"))
		r.start()
		r.await("two deletions", func() bool { return r.Requests()["delete jobs"] == 2 })
		r.awaitRest()
		assert.Len(t, slices.DeleteFunc(r.createdJobs(), r.exists), 2)
		assert.Len(t, r.collected(), 4)
	})
}

func TestForget(t *testing.T) {
	t.Run("deletes the unfinished Job and the state", simulated(func(t *testing.T, r *rig) {
		r.submit(scanOf("a"))
		r.start()
		r.awaitTold("a", runner.Running, "")
		r.runner().Forget("a")
		r.runner().Forget("never submitted")
		assert.Empty(t, r.runner().States())
		r.awaitGone(r.awaitJob(1))
		r.awaitRest()
		assert.Empty(t, r.runner().States())
		r.noMoreJobsThan(1)
	}))
	t.Run("during the create", simulated(func(_ *testing.T, r *rig) {
		r.intercept("create jobs", func(_ simcluster.Request, serve func() error) error {
			defer r.built.Forget("a")
			return serve()
		})
		r.submit(scanOf("a"))
		r.start()
		r.awaitGone(r.awaitJob(1))
	}))
	t.Run("before Start, of a Job from before a restart", simulated(func(_ *testing.T, r *rig) {
		r.submit(scanOf("a"))
		r.start()
		job := r.awaitJob(1)
		r.crash()
		r.runner().Forget("a")
		r.runner().Forget("")
		r.start()
		r.awaitGone(job)
		r.awaitRest()
	}))
	t.Run("gives up a place in the queue", simulated(func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max, r.cfg.Limiter.OfferTimeout = 1, duration(time.Minute)
		r.submit(scanOf("a"), scanOf("b"), scanOf("c"))
		r.start()
		r.awaitTold("c", runner.Queued, "Full")
		r.runner().Forget("b")
		r.SetRun(r.awaitJob(1), succeeds)
		assert.Equal(t, "c", subjectOf(r.awaitJob(2)))
	}))
	t.Run("scans afresh past a kept Job", simulated(func(t *testing.T, r *rig) {
		r.cfg.Lifecycle.KeepSucceeded = duration(time.Hour)
		r.always(succeeds)
		r.submit(scanOf("a"))
		r.start()
		r.awaitRest()
		r.runner().Forget("a")
		r.submit(scanOf("a"))
		r.awaitRest()
		assert.Len(t, r.collected(), 2)
	}))
	t.Run("drops the failures", simulated(func(t *testing.T, r *rig) {
		r.cfg.Limiter.ParkAfter = 1
		r.submit(scanOf("a"))
		r.start()
		r.SetRun(r.awaitJob(1), fails)
		r.awaitTold("a", runner.GivenUp, "ScanFailed")
		r.runner().Forget("a")
		r.submit(scanOf("a"))
		r.awaitJob(2)
		assert.Zero(t, r.runner().State("a").Failures)
	}))
}

func TestANodeChangePlansAgain(t *testing.T) {
	unpinned := scanOf("a")
	unpinned.Target = placement.Target{Mode: placement.Anywhere, Pods: []*corev1.Pod{pt.Pod("shop", "web", "node-1", "web:1")}}
	local := unpinned
	local.Target.Mode = placement.ImageLocal
	for name, scan := range map[string]runner.Scan{"on a node": scanOf("a"), "unpinned": unpinned, "from a node's cache": local} {
		t.Run(name, simulated(func(_ *testing.T, r *rig) {
			r.Put(pt.Node("node-1", pt.Cordoned()))
			r.Put(pt.Node("node-2", pt.OS("windows")))
			r.submit(scan)
			r.start()
			r.awaitTold("a", runner.Waiting, "NodeCordoned")
			r.awaitRest()
			r.Put(pt.Node("node-1", pt.OS("windows")))
			r.awaitTold("a", runner.Skipped, "")
			r.Put(pt.Node("node-1"))
			r.awaitJob(1)
		}))
	}
}

func TestAQueuedScanIsPlannedAgainAtItsTurn(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		unpinned := scanOf("b")
		r.cfg.Limiter.Max = 1
		unpinned.Target = placement.Target{Mode: placement.Anywhere, Pods: []*corev1.Pod{pt.Pod("shop", "web", "node-2", "web:1")}}
		unpinned.Spec.Placement.NodeSelector = map[string]string{corev1.LabelHostname: "node-2"}
		pinned := scanOf("pinned")
		pinned.Target.Node = "node-2"
		r.submit(scanOf("a"), unpinned, pinned, scanOf("c"))
		r.start()
		r.awaitTold("c", runner.Queued, "Full")
		require.NoError(t, r.client.CoreV1().Nodes().Delete(ctx, "node-2", metav1.DeleteOptions{}))
		r.awaitTold("pinned", runner.Skipped, "NodeNotFound")
		r.SetRun(r.awaitJob(1), succeeds)
		assert.Equal(t, "c", subjectOf(r.awaitJob(2)))
		r.awaitTold("b", runner.Skipped, "")
	})
}

func TestGroupsAreCappedAcrossARestart(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.MaxPerGroup = 1
		a, b, other := scanOf("a"), scanOf("b"), scanOf("other")
		a.Group, b.Group, other.Group = "shop", "shop", "ml"
		r.submit(a)
		r.start()
		first := r.awaitJob(1)
		r.crash()
		r.submit(b, other)
		r.start()
		r.awaitTold("b", runner.Queued, "GroupFull")
		assert.Equal(t, "other", subjectOf(r.awaitJob(2)))
		r.SetRun(first, succeeds)
		assert.Equal(t, "b", subjectOf(r.awaitJob(3)))
	})
}

func TestSetLimits(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Paused = true
		r.submit(scanOf("a"), scanOf("b"))
		r.start()
		r.awaitTold("b", runner.Queued, "Paused")

		require.ErrorContains(t, r.runner().SetLimits(limiter.Config{Max: -1}), "max")
		require.ErrorContains(t, r.runner().SetLimits(limiter.Config{Namespaces: []string{"other"}}), "namespaces")
		require.ErrorContains(t, r.runner().SetLimits(limiter.Config{Selector: &metav1.LabelSelector{}}), "selector")
		r.noMoreJobsThan(0)

		require.NoError(t, r.runner().SetLimits(limiter.Config{Max: 1}))
		r.awaitTold("b", runner.Queued, "Full")
		r.stop()
		r.start()
		r.noMoreJobsThan(1)
		assert.Equal(t, 1, r.runner().Summary().Limiter.Max)
	})
}
