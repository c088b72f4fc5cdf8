//go:build go1.25

package runner_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func TestRoomOnAnotherHolderIsUsed(t *testing.T) {
	sawFullHolder := false
	for _, nodes := range [][]string{{"a", "b"}, {"b", "a"}} {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.fill(nodes[0])
			c.start(c.scan("app", "a", "b"))
			t.Log(c.awaitScanned("app", 15*time.Second))
			assert.Equal(t, nodes[1], c.State("app").Node)
			sawFullHolder = sawFullHolder || slices.Contains(c.outcomes(), runner.NoRoom)
			c.requireNoFailure()
			c.requireDone()
		})
	}
	assert.True(t, sawFullHolder)
}

func TestRoomElsewhereIsUsedWithPullFallback(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a")
		scans := c.scans("app", 20, "a")
		for i := range scans {
			scans[i].Spec.Placement.PullFallback = true
		}
		c.start(scans...)
		for c.Summary().Stages[runner.Scanned] == 0 {
			time.Sleep(time.Second)
			require.Less(t, time.Since(c.began), 20*time.Second)
		}
		c.awaitScanned("app", time.Minute)
		assert.LessOrEqual(t, len(c.jobTimes("app")), 20+5, "only the first in the slots try the holder")
		c.requireNoFailure()
		c.requireDone()
	})
}

func TestRoomIsAwaitedWithNoFailure(t *testing.T) {
	cases := map[string]func(*crowded) runner.Scan{
		"a cached image": func(c *crowded) runner.Scan { return c.scan("app", "a") },
		"a node":         func(c *crowded) runner.Scan { return c.nodeScan("app", "a") },
		"three holders":  func(c *crowded) runner.Scan { return c.scan("app", "c", "b", "a") },
		"a short deadline": func(c *crowded) runner.Scan {
			s := c.scan("app", "a")
			s.Spec.Deadline.Duration = 30 * time.Second
			return s
		},
		"a Job that pins itself": func(c *crowded) runner.Scan {
			job := &batchv1.Job{Spec: batchv1.JobSpec{Template: c.nodeScan("", "a").Spec.Template}}
			job.Annotations = map[string]string{"key": "app"}
			job.Spec.Template.Spec.RestartPolicy, job.Spec.Template.Spec.NodeSelector = corev1.RestartPolicyNever, map[string]string{corev1.LabelHostname: "a"}
			return runner.Scan{Key: "app", Job: job}
		},
	}
	for name, scan := range cases {
		t.Run(name, func(t *testing.T) {
			for wait := time.Duration(0); wait < 2*time.Minute; wait += 47 * time.Second {
				whenCrowded(t, func(t *testing.T, c *crowded) {
					c.fill("a", "b", "c")
					c.start(scan(c))
					time.Sleep(5 * time.Second)
					c.requireNoRoom("app")
					told := len(c.announced("app"))
					assert.Equal(t, []string{"NoRoom"}, c.requireStalled())
					time.Sleep(wait)
					c.requireNoRoom("app")
					assert.Len(t, c.announced("app"), told, "a try that finds no room is no news")
					assert.Less(t, len(c.jobTimes("app")), int(time.Since(c.began)/(15*time.Second)))
					c.free("a")
					c.awaitScanned("app", 2*time.Minute)
					c.requireNoFailure()
					c.requireDone()
				})
			}
		})
	}
}

func TestRoomIsOfEveryKind(t *testing.T) {
	for _, kind := range []string{"cpu=4", "memory=16Gi", "ephemeral-storage=100Gi", "pods"} {
		t.Run(kind, func(t *testing.T) {
			whenCrowded(t, func(t *testing.T, c *crowded) {
				if kind == "pods" {
					c.Put(placementtest.Node("a", placementtest.Allocatable(corev1.ResourcePods, resource.MustParse("1"))))
					kind = ""
				}
				c.occupy(kind, "a")
				c.start(c.requesting(kind, c.scans("app", 3, "a")...)...)
				time.Sleep(30 * time.Minute)
				c.requireNoRoom("app")
				assert.Contains(t, c.State("app-0").Message, "pullFallback")
				c.Remove(c.tenants["a"])
				c.awaitScanned("app", time.Minute)
				c.requireNoFailure()
			})
		})
	}
}

func TestRoomThatIsLackingDelaysNoOtherScan(t *testing.T) {
	drain := func(blocked func(*crowded) []runner.Scan) (took time.Duration) {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.fill("a")
			c.start(slices.Concat(blocked(c), c.scans("good", 40, "b", "c"))...)
			took = c.awaitScanned("good", time.Hour)
			c.requireNoRoom("blocked")
			assert.LessOrEqual(t, len(c.jobTimes("blocked")), 5+40/4, "tries get one admission in five")
			c.requireNoFailure()
		})
		return took
	}
	clean := drain(func(*crowded) []runner.Scan { return nil })
	for name, blocked := range map[string]func(*crowded) []runner.Scan{
		"one size": func(c *crowded) []runner.Scan { return c.scans("blocked", 30, "a") },
		"growing sizes": func(c *crowded) (scans []runner.Scan) {
			for i, s := range c.scans("blocked", 30, "a") {
				scans = append(scans, c.requesting(fmt.Sprintf("cpu=%dm", 100+i), s)...)
			}
			return scans
		},
	} {
		ratio := drain(blocked).Seconds() / clean.Seconds()
		t.Logf("%s: %.2f times %s", name, ratio, clean)
		assert.Less(t, ratio, 1.15, name)
	}
}

func TestRoomIsTriedByTheSmallestScanAlone(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a")
		c.start(slices.Concat(c.requesting("cpu=2", c.scans("large", 10, "a")...), c.scans("small", 10, "a"))...)
		time.Sleep(time.Minute)
		large := len(c.jobTimes("large"))
		for range 60 {
			time.Sleep(10 * time.Second)
			c.requireNoRoom("")
			require.LessOrEqual(t, len(simcluster.List[*batchv1.Job](c.Cluster)), 1)
		}
		assert.Len(t, c.jobTimes("large"), large)

		c.occupy("cpu=3", "a")
		c.awaitScanned("small", time.Minute)
		time.Sleep(time.Minute)
		c.requireNoRoom("large")
		c.free("a")
		c.awaitScanned("large", 2*time.Minute)
		c.requireNoFailure()
		c.requireDone()
	})
}

func TestRoomForOneSizeIsNotHiddenByAnother(t *testing.T) {
	for _, sizes := range [][2]string{
		{"cpu=2", "cpu=100m"},
		{"cpu=10m,memory=8Gi", "cpu=500m,memory=1Gi"},
		{"cpu=2,memory=1Mi", "cpu=1m,memory=1Gi"},
		{"cpu=10m,memory=8Gi", "cpu=0,memory=0"},
	} {
		for _, atFirst := range []string{"cpu=4,memory=16Gi", "cpu=3,memory=12Gi"} {
			whenCrowded(t, func(_ *testing.T, c *crowded) {
				c.occupy(atFirst, "a")
				c.start(c.requesting(sizes[0], c.scans("unfit", 8, "a")...)...)
				c.submit(c.requesting("cpu=1m,memory=1Mi", c.scan("tiny", "a"))...)
				time.Sleep(time.Minute)
				c.submit(c.requesting(sizes[1], c.scans("fit", 3, "a")...)...)
				time.Sleep(time.Minute)
				c.occupy("cpu=3,memory=12Gi", "a")
				c.awaitScanned("fit", 2*time.Minute)
				c.requireNoRoom("unfit")
				c.requireNoFailure()
			})
		}
	}
}

func TestRoomThatAScanLeavesIsTakenAtOnce(t *testing.T) {
	drain := func(slots int, tenant string) (took time.Duration) {
		whenCrowded(t, func(_ *testing.T, c *crowded) {
			c.cfg.Limiter.Max = slots
			c.occupy(tenant, "a")
			c.start(c.scans("app", 20, "a")...)
			took = c.awaitScanned("app", time.Hour)
			c.requireNoFailure()
			c.requireDone()
		})
		return took
	}
	for fit, tenant := range map[int]string{1: "cpu=3900m", 2: "cpu=3800m"} {
		ratio := drain(10, tenant).Seconds() / drain(fit, "").Seconds()
		t.Logf("room for %d: %.2f", fit, ratio)
		assert.Less(t, ratio, 1.15)
	}
}

func TestRoomIsFoundBehindABacklog(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a")
		c.start(slices.Concat(c.scans("app", 12, "a"), c.scans("good", 200, "b"))...)
		time.Sleep(time.Minute)
		c.free("a")
		c.awaitScanned("app", 2*time.Minute)
		assert.Greater(t, c.Summary().Stages[runner.Queued], 100)
		c.requireNoFailure()
	})
}

func TestRoomThatSmallerScansLeaveHurriesNoTry(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.occupy("cpu=3", "a")
		c.start(slices.Concat(c.requesting("cpu=2", c.scans("large", 10, "a")...), c.scans("small", 60, "a"))...)
		c.awaitScanned("small", 160*time.Second)
		assert.LessOrEqual(t, len(c.jobTimes("large")), 5+60/4)
		c.requireNoFailure()
	})
}

func TestRoomOnOneOfManyHoldersIsFound(t *testing.T) {
	for _, freed := range []int{0, 5} {
		whenCrowded(t, func(_ *testing.T, c *crowded) {
			var nodes []string
			for i := range 12 {
				nodes = append(nodes, fmt.Sprint("n", i))
				c.Put(placementtest.Node(nodes[i]))
			}
			c.fill(nodes...)
			c.start(c.scan("app", nodes...))
			time.Sleep(30 * time.Second)
			c.requireNoRoom("app")
			c.requireStalled()
			c.free(nodes[freed])
			c.awaitScanned("app", 2*time.Minute)
			c.requireNoFailure()
			c.requireDone()
		})
	}
}

func TestRoomOnANewHolderIsUsed(t *testing.T) {
	whenCrowded(t, func(_ *testing.T, c *crowded) {
		c.fill("a")
		c.start(c.scan("app", "a"))
		time.Sleep(20 * time.Second)
		c.submit(c.scan("app", "a", "b"))
		c.awaitScanned("app", 2*time.Minute)
		c.requireNoFailure()
		c.requireDone()
	})
}

func TestRoomIsTriedOnMoreFullNodesThanSlots(t *testing.T) {
	for _, freed := range []int{0, 14} {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.start()
			for i := range 15 {
				node := fmt.Sprintf("n%02d", i)
				c.Put(placementtest.Node(node))
				c.fill(node)
				c.submit(c.nodeScan(node, node))
			}
			c.submit(c.scans(fmt.Sprintf("n%02d", freed), 4, fmt.Sprintf("n%02d", freed))...)
			time.Sleep(10 * time.Second)
			c.requireNoRoom("")
			assert.Equal(t, []string{"NoRoom"}, c.requireStalled())
			c.submit(c.scan("good", "b"))
			c.awaitScanned("good", 15*time.Second)
			c.free(fmt.Sprintf("n%02d", freed))
			c.awaitScanned(fmt.Sprintf("n%02d", freed), 2*time.Minute)
			c.requireNoFailure()
		})
	}
}

func TestRoomIsJudgedByWhatThePodGot(t *testing.T) {
	t.Run("from a LimitRange", func(t *testing.T) {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.occupy("cpu=3500m", "a")
			c.limitRange("scans", corev1.LimitRangeItem{DefaultRequest: c.amounts("cpu=1")})
			c.start(c.requesting("", c.scans("defaulted", 20, "a")...)...)
			time.Sleep(time.Minute)
			elsewhere := c.requesting("", c.scan("fit-elsewhere", "a"))[0]
			elsewhere.Spec.Namespace = "other"
			c.submit(elsewhere, c.scan("fit-by-its-request", "a"))
			c.awaitScanned("fit", 15*time.Second)
			c.requireStalled()
			assert.Less(t, len(c.jobTimes("defaulted")), 20)
			c.free("a")
			c.awaitScanned("", 2*time.Minute)
			c.requireNoFailure()
		})
	})
	t.Run("from Prepare", func(t *testing.T) {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.fill("a")
			c.prepare = func(_ context.Context, _ runner.Scan, job *batchv1.Job) error {
				job.Spec.Template.Spec.Containers[0].Resources.Requests = c.amounts("cpu=1")
				return nil
			}
			c.start(c.scans("app", 20, "a")...)
			time.Sleep(10 * time.Second)
			c.requireNoRoom("app")
			c.requireStalled()
			assert.Less(t, len(c.jobTimes("app")), 20)
			c.free("a")
			c.awaitScanned("", 2*time.Minute)
			c.requireNoFailure()
		})
	})
}

func TestRoomIsNoObstacleToAnotherPriorityClass(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a")
		c.start(c.scans("app", 3, "a")...)
		time.Sleep(time.Minute)
		urgent := c.scan("urgent", "a")
		urgent.Spec.Template.Spec.PriorityClassName = "preempting"
		c.submit(urgent)
		time.Sleep(time.Second)
		assert.Len(t, c.jobTimes("urgent"), 1)
	})
}

func TestRoomThatAKubeletRefusesIsNotTriedInALoop(t *testing.T) {
	for name, holders := range map[string][]string{"pinned": {"a"}, "unpinned": nil} {
		t.Run(name, func(t *testing.T) {
			whenCrowded(t, func(t *testing.T, c *crowded) {
				c.fill("a")
				// As if the scheduler did not know of the tenant.
				c.prepare = func(_ context.Context, _ runner.Scan, job *batchv1.Job) error {
					job.Spec.Template.Spec.NodeName = "a"
					return nil
				}
				c.start(c.scans("app", 3, holders...)...)
				time.Sleep(10 * time.Second)
				c.requireNoRoom("app")
				assert.Equal(t, []string{"NoRoom"}, c.requireStalled())
				assert.Less(t, len(c.jobTimes("app")), 3*30, "each key tries twice a minute")
				c.free("a")
				c.awaitScanned("app", 2*time.Minute)
				c.requireNoFailure()
				c.requireDone()
			})
		})
	}
}

func TestRoomIsAwaitedAcrossARestart(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a")
		c.start(c.scans("app", 20, "a")...)
		time.Sleep(time.Minute)
		require.Len(t, simcluster.List[*batchv1.Job](c.Cluster), 1)
		c.stop()
		before := len(c.jobTimes("app"))
		c.start()
		time.Sleep(10 * time.Second)
		c.requireNoRoom("app")
		assert.LessOrEqual(t, len(c.jobTimes("app"))-before, 5)
		c.requireStalled()
		c.free("a")
		c.awaitScanned("app", 2*time.Minute)
		c.requireNoFailure()
		c.requireDone()
	})
}

func TestRoomIsStillTriedWhenTheKeyThatTriesItGoes(t *testing.T) {
	for name, leave := range map[string]func(*crowded, runner.Scan){
		"forgotten": func(c *crowded, s runner.Scan) { c.Forget(s.Key) },
		"scanned":   func(c *crowded, s runner.Scan) { s.Last = time.Now(); c.submit(s) },
		"put off":   func(c *crowded, s runner.Scan) { s.NotBefore = time.Now().Add(time.Hour); c.submit(s) },
		"moved":     func(c *crowded, s runner.Scan) { s = c.scan(s.Key, "b"); s.Revision = "2"; c.submit(s) },
		"deleted": func(c *crowded, _ runner.Scan) {
			job := simcluster.List[*batchv1.Job](c.Cluster)[0]
			require.NoError(t, c.Client().BatchV1().Jobs(job.Namespace).Delete(context.Background(), job.Name, lifecycle.DeleteOptions(job)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			whenCrowded(t, func(_ *testing.T, c *crowded) {
				c.fill("a")
				c.start(c.scans("app", 2, "a")...)
				time.Sleep(time.Minute)
				trying := simcluster.List[*batchv1.Job](c.Cluster)[0].Annotations["key"]
				leave(c, c.scan(trying, "a"))
				time.Sleep(3 * time.Minute)
				c.free("a")
				c.awaitScanned(map[string]string{"app-0": "app-1", "app-1": "app-0"}[trying], 2*time.Minute)
				c.requireNoFailure()
			})
		})
	}
}

func TestRoomFromAnAutoscalerIsAwaitedByTheSameJob(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a", "b", "c")
		c.start(c.scans("app", 3)...)
		time.Sleep(4 * time.Minute)
		for _, job := range simcluster.List[*batchv1.Job](c.Cluster) {
			assert.NotContains(t, job.Spec.Template.Spec.Affinity.String(), "metadata.name")
		}
		c.Put(placementtest.Node("new"))
		c.awaitScanned("app", 15*time.Second)
		assert.Len(t, c.jobTimes("app"), 3)
		c.requireNoFailure()
	})
}

func TestRoomIsLackingOnEveryNode(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.fill("a", "b", "c")
		fallback := c.scan("fallback", "b")
		fallback.Spec.Placement.PullFallback = true
		c.start(slices.Concat(c.scans("unpinned", 12), c.scans("cached", 8, "a", "b"), []runner.Scan{c.nodeScan("node", "c"), fallback})...)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, []string{"NoRoom"}, c.requireStalled())
		time.Sleep(10 * time.Minute)
		c.requireNoRoom("")

		c.submit(c.requesting("cpu=0", c.scan("light", "a"))...)
		c.awaitScanned("light", 30*time.Second)
		c.free("a", "b", "c")
		c.awaitScanned("", 2*time.Minute)
		c.requireNoFailure()
		c.requireDone()
	})
}

func TestRoomThatIsBeingMadeByPreemptionIsAwaited(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.cfg.Limiter.Max = 1
		c.fill("a")
		c.start(c.scan("app", "a"), c.scan("good", "b"))
		for len(simcluster.List[*corev1.Pod](c.Cluster)) == 1 {
			time.Sleep(10 * time.Millisecond)
		}
		pod := simcluster.List[*corev1.Pod](c.Cluster)[0]
		pod.Status.NominatedNodeName = "a"
		c.Put(pod)
		time.Sleep(2 * time.Minute)
		assert.Empty(t, c.Summary().SharedReason)
		c.free("a")
		c.awaitScanned("", 30*time.Second)
		assert.Len(t, c.jobTimes("app"), 1)
		c.requireNoFailure()
	})
}

func TestRoomForMoreMemoryKeepsTheLimitRangesRatio(t *testing.T) {
	needsMemory := func(c *crowded) runner.Scan {
		c.cfg.MaxMemory = resource.MustParse("1Gi")
		c.script = func(job *batchv1.Job) simcluster.Run {
			if job.Spec.Template.Spec.Containers[0].Resources.Limits.Memory().Cmp(resource.MustParse("400Mi")) < 0 {
				return simcluster.Run{ExitCode: 137}
			}
			return simcluster.Run{}
		}
		s := c.requesting("memory=50Mi", c.scan("app", "a"))[0]
		s.Spec.PerImage.Resources.Limits = c.amounts("memory=100Mi")
		return s
	}
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.limitRange("scans", corev1.LimitRangeItem{MaxLimitRequestRatio: c.amounts("memory=2")})
		c.occupy("memory=16234Mi", "a") // leaves 150Mi
		c.start(needsMemory(c))
		time.Sleep(5 * time.Minute)
		c.requireNoRoom("app")
		assert.Equal(t, 2, c.State("app").Failures)
		c.free("a")
		c.awaitScanned("app", 2*time.Minute)
	})
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.limitRange("scans", corev1.LimitRangeItem{Max: c.amounts("memory=150Mi")})
		c.start(needsMemory(c))
		time.Sleep(time.Minute)
		assert.Contains(t, c.State("app").Message, "raised to 200Mi")
	})
}
