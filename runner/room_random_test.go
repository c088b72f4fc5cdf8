//go:build go1.25

package runner_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

var roomSeeds = flag.Uint64("room-seeds", 8, "how many seeds TestRoomComesAndGoesAtRandom runs")

// Whatever has gone before, no key has failed, and all are scanned soon after there is room.
func TestRoomComesAndGoesAtRandom(t *testing.T) {
	for seed := range *roomSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			whenCrowded(t, func(t *testing.T, c *crowded) {
				random := rand.New(rand.NewPCG(seed, 0))
				oneOf := func(choices ...string) string { return choices[random.IntN(len(choices))] }
				anyNode := func() string { return oneOf("a", "b", "c") }
				anyKey := func() string { return fmt.Sprint("app-", random.IntN(12)) }
				anyScan := func(key string) runner.Scan {
					s := c.scan(key, slices.Compact([]string{anyNode(), anyNode(), anyNode()}[:random.IntN(4)])...)
					s.Revision, s.Group, s.Priority = oneOf("1", "2"), oneOf("", "x", "y"), random.IntN(2)
					s.Spec.Placement.PullFallback = random.IntN(4) == 0
					return c.requesting(oneOf("cpu=100m", "cpu=1", "cpu=100m,memory=4Gi", "memory=1Gi"), s)[0]
				}
				c.cfg.Limiter.Max, c.cfg.Limiter.MaxPerGroup, c.cfg.Limiter.MaxPerNode = 2+random.IntN(4), random.IntN(3), random.IntN(3)
				c.occupy("cpu=4,memory=16Gi", "a", "b", "c")
				c.start()
				for range 80 {
					switch n := random.IntN(20); {
					case n < 10:
						c.submit(anyScan(anyKey()))
					case n < 14:
						c.occupy(oneOf("cpu=4,memory=16Gi", "cpu=4", "cpu=3800m", "memory=14Gi"), anyNode())
					case n < 16:
						c.Forget(anyKey())
					case n < 17:
						c.Rescan(anyKey())
					case n < 19:
						node := placementtest.Node(anyNode())
						node.Labels["changed"] = oneOf("1", "2")
						c.Put(node)
					default:
						c.stop()
						c.start()
					}
					time.Sleep(time.Duration(random.ExpFloat64() * float64(6*time.Second)))
					require.True(t, c.Summary().UnderWay || c.Summary().Stages[runner.Waiting] == 0)
				}
				c.free("a", "b", "c")
				c.awaitScanned("app", 3*time.Minute)
				c.requireNoFailure()
				c.requireDone()
			})
		})
	}
}
