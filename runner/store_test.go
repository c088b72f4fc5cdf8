//go:build go1.25

package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scanjob/scanjob/runner"
)

const collectTimeout = 5 * time.Minute // the default

func (r *rig) submitMany(prefix string, n int) {
	for i := range n {
		r.submit(scanOf(fmt.Sprint(prefix, i)))
	}
}

func (r *rig) count(stage runner.Stage) int { return r.runner().Summary().Stages[stage] }

// The ways in which a store fails.
var storeFaults = map[string]func(context.Context) error{
	"refuses": func(context.Context) error { return errors.New("connection refused") },
	"hangs":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
}

// storeFails has Collect meet fault for the keys that failing picks.
func (r *rig) storeFails(fault func(context.Context) error, failing func(key string) bool) {
	r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
		if failing(result.Key) {
			return fault(ctx)
		}
		return r.collect(ctx, result)
	}
}

func isBad(key string) bool { return strings.HasPrefix(key, "bad") }

func TestAStoreThatIsDownLosesNoResult(t *testing.T) {
	for name, fault := range storeFaults {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			const keys, uncollected, down = 40, 4, 30 * time.Minute
			r.cfg.Limiter.Max, r.cfg.Limiter.MaxUncollected = 1, uncollected
			r.always(run{For: time.Second})
			back := time.Now().Add(down)
			r.storeFails(fault, func(string) bool { return time.Now().Before(back) })
			r.submitMany("", keys)
			r.start()
			time.Sleep(down - time.Second)
			probes := len(r.createdJobs()) - uncollected
			assert.True(t, probes >= 10 && probes <= 15, "one scan starts every two minutes, and there were %d", probes)
			time.Sleep(2 * collectTimeout)
			assert.Equal(t, keys, r.count(runner.Scanned))
			assert.Equal(t, keys, len(r.createdJobs()))
		}))
	}
}

func TestAStoreThatStaysDownIsWaitedForTwelveTimeouts(t *testing.T) {
	for name, fault := range storeFaults {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Backoff = duration(time.Hour)
			r.always(succeeds)
			r.storeFails(fault, isBad)
			r.submitMany("bad", 3)
			r.start()
			time.Sleep(12*collectTimeout - time.Second)
			assert.Equal(t, 3, r.count(runner.Running))
			assert.Equal(t, runner.ReasonCollecting, r.runner().State("bad0").Reason)
			assert.Contains(t, r.runner().State("bad0").Message, "storing the result failed")
			time.Sleep(collectTimeout)
			assert.Equal(t, 3, r.count(runner.Retrying))
			assert.False(t, slices.ContainsFunc(r.createdJobs(), r.exists))
		}))
	}
}

func TestALoneResultIsLostAfterOneTimeoutAndTheScannerIsNotBlamed(t *testing.T) {
	for name, fault := range storeFaults {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Backoff = duration(time.Hour)
			r.always(succeeds)
			r.storeFails(fault, isBad)
			r.submit(scanOf("bad"))
			r.start()
			time.Sleep(collectTimeout - time.Second)
			assert.Equal(t, runner.Running, r.runner().State("bad").Stage)
			time.Sleep(30 * time.Second)
			state := r.awaitTold("bad", runner.Retrying, "ResultLost")
			assert.Contains(t, state.Message, "Check the collector")
			assert.NotContains(t, state.Message, "scanner")
			r.awaitGone(r.awaitJob(1))
		}))
	}
}

func TestResultsThatCanNeverBeStoredDoNotStopScanning(t *testing.T) {
	for name, fault := range storeFaults {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Max, r.cfg.Limiter.MaxUncollected, r.cfg.Limiter.Backoff = 1, 4, duration(2*time.Hour)
			r.always(run{For: time.Second})
			r.storeFails(fault, isBad)
			r.submitMany("bad", 5)
			r.submitMany("good", 20)
			r.start()
			time.Sleep(5 * collectTimeout)
			assert.Equal(t, 20, r.count(runner.Scanned))
			assert.GreaterOrEqual(t, r.count(runner.Retrying), 4, "those that failed after another was stored are given up")
		}))
	}
}

func TestAnOutageIsHeldAgainstNoResult(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(run{Log: "report"})
		var once sync.Once
		r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
			once.Do(func() { r.Outage(20 * collectTimeout) })
			_, err := readLog(ctx, result.Outputs[0])
			return err
		}
		r.submit(scanOf("a"))
		r.start()
		time.Sleep(21 * collectTimeout)
		assert.Equal(t, runner.Scanned, r.runner().State("a").Stage)
		assert.Len(t, r.createdJobs(), 1)
	})
}
