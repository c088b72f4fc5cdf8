//go:build go1.25

package runner_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func TestAtMostSixteenCallsOfChangedRunAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		r.hooks.Changed = func(ctx context.Context, state runner.State) error {
			defer calls.Add(-1)
			assert.LessOrEqual(t, calls.Add(1), int32(16))
			time.Sleep(20 * time.Second)
			return r.changed(ctx, state)
		}
		r.always(succeeds)
		r.submitMany("", 50)
		r.start()
		time.Sleep(quiet)
		assert.EqualValues(t, 16, calls.Load())
		assert.Equal(t, 50, r.count(runner.Scanned), "no scan waits for the hook")
		time.Sleep(10 * time.Minute)
		for _, state := range r.runner().States() {
			told := r.told(state.Key)
			assert.Equal(t, state, told[len(told)-1])
		}
	})
}

func TestAHungCallOfChangedStopsCountingAtItsTimeout(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		hang := r.hang()
		r.cfg.Limiter.Paused = true
		r.hooks.Changed = func(context.Context, runner.State) error { calls.Add(1); hang(); return nil }
		r.submitMany("", 50)
		r.start()
		time.Sleep(29 * time.Second)
		assert.EqualValues(t, 16, calls.Load())
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 32, calls.Load())
	})
}

func TestANewMessageAloneIsNotAnnounced(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := imageScanOf("a", placement.Anywhere, pt.Pod("shop", "web", "node-1", "web:1"))
		r.Put(pt.Node("node-1", pt.Cordoned()), pt.Node("node-2", pt.Cordoned()))
		r.submit(scan)
		r.start()
		first := r.awaitTold("a", runner.Waiting, "")
		r.Put(pt.Node("node-3", pt.Cordoned()))
		time.Sleep(quiet)
		assert.NotEqual(t, first.Message, r.runner().State("a").Message)
		assert.Len(t, r.told("a"), 1)
	})
}
