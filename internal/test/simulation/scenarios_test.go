//go:build go1.25

package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// simulateOften runs a scenario whose outcome hangs on its timing, which it draws.
func simulateOften(t *testing.T, scenario func(*testing.T, *world, *rand.Rand)) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) { scenario(t, w, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func TestHealthyDrain(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.start(host{scans: scansOf("app", 200)})
		w.waitFor(10*time.Minute, func() bool { return !p.Summary().UnderWay })
		if got, want := w.tally(), (tally{Jobs: 200, Peak: 10, Scanned: 200}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestKillAndRestart(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		h := host{scans: scansOf("app", 200)}
		for _, life := range []time.Duration{5, 30, 13, 47} {
			p := w.start(h)
			w.wait(life * time.Second)
			p.kill()
			w.wait(life / 2 * time.Second)
		}
		p := w.start(h)
		w.waitFor(10*time.Minute, func() bool { return !p.Summary().UnderWay })
		if got, want := w.tally(), (tally{Jobs: 200, Peak: 10, Scanned: 200}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

// wantEachScannedOnce fails unless n keys get their results within limit, each from its first Job.
func wantEachScannedOnce(t *testing.T, w *world, n int, limit time.Duration) {
	t.Helper()
	w.waitForResults(n, limit)
	if got := w.tally(); got.Scanned != n || got.Jobs != n || got.Lost != 0 {
		t.Errorf("%d results from %d Jobs, and %d lost; want %d from %d, and none lost", got.Scanned, got.Jobs, got.Lost, n, n)
	}
}

// The old keys fall due again, and their kept Jobs have the names that they need.
// A loop that spins stops the simulated clock, which watchForSpin reports.
func TestRefusedDeletesOfKeptJobs(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.Refuse("delete jobs", http.StatusForbidden)
		h := host{scans: scansOf("old", 20, func(s *runner.Scan) { s.Every = 5 * time.Minute })}
		h.config.Lifecycle.KeepSucceeded.Duration = time.Hour
		p := w.start(h)
		w.wait(10 * time.Minute)
		w.submit(p, scansOf("new", 20)...)
		if !w.waitForResults(40, 5*time.Minute) {
			t.Errorf("%d of 20 new keys were scanned in five minutes; want all", w.tally().Scanned-20)
		}
		before := w.Requests()["delete jobs"]
		w.wait(10 * time.Minute)
		if n := w.Requests()["delete jobs"] - before; n > 60*w.tally().Left {
			t.Errorf("%d deletes in ten minutes; want at most one for each Job in ten seconds", n)
		}
	})
}

// Half an hour at 5 QPS is 9,000 requests. After each key's first Event, that
// leaves five Events and a log for about 1,150 scans.
func TestChangedSharesASlowClient(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		h := host{client: w.clientWith(0), scans: scansOf("app", 2000)}
		h.hooks.Changed = func(ctx context.Context, s runner.State) error { return writeEvent(ctx, h.client, s) }
		w.start(h)
		w.wait(30 * time.Minute)
		if got := w.tally(); got.Scanned < 800 || got.Lost > 0 {
			t.Errorf("%d results in half an hour, and %d lost; want at least 800, and none lost", got.Scanned, got.Lost)
		}
	})
}

func TestPodWatchLags(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.Lag("pods", 55*time.Second)
		w.start(host{scans: scansOf("app", 50)})
		wantEachScannedOnce(t, w, 50, 30*time.Minute)
	})
}

// After an outage each watch comes back at a time of its own.
func TestOutage(t *testing.T) {
	simulateOften(t, func(t *testing.T, w *world, random *rand.Rand) {
		w.start(host{scans: scansOf("app", 50)})
		w.wait(5*time.Second + time.Duration(random.Int64N(int64(40*time.Second))))
		w.Outage(10 * time.Minute)
		wantEachScannedOnce(t, w, 50, time.Hour)
	})
}

func TestRetryBehindBadTargets(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		wantRetriedSoon(t, w, scansOf("bad", 200), scanOf("flaky"))
	})
}

func TestRetryOfAnotherTenant(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		flaky := scanOf("flaky")
		flaky.Group, flaky.Priority = "quiet", 100
		wantRetriedSoon(t, w, scansOf("bad", 100, func(s *runner.Scan) { s.Group = "noisy" }), flaky)
	})
}

// wantRetriedSoon submits flaky, which fails once, when the bad scans have been failing for five minutes.
func wantRetriedSoon(t *testing.T, w *world, bad []runner.Scan, flaky runner.Scan) {
	w.script = func(key string, n int) simcluster.Run {
		if key == flaky.Key && n > 1 {
			return simcluster.Run{For: 5 * time.Second}
		}
		return simcluster.Run{For: 5 * time.Second, ExitCode: 1}
	}
	p := w.start(host{scans: bad})
	w.wait(5 * time.Minute)
	w.submit(p, flaky)
	submitted := time.Now()
	if !w.waitForResults(1, 15*time.Minute) {
		w.waitForResults(1, 20*time.Hour)
		t.Errorf("the key waited for %s; want at most 15m", time.Since(submitted))
	}
}

// Adopt is asked about each short Job of an older program, which goes on making them while the runner starts.
func TestAdoptHangs(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.script = func(key string, _ int) simcluster.Run {
			if key == "" {
				return simcluster.Run{For: time.Second}
			}
			return simcluster.Run{For: 12 * time.Minute}
		}
		older := map[string]string{"app": "scanner"}
		for range 200 {
			w.addOtherJob(older)
		}
		w.wait(time.Minute)
		h := host{scans: scansOf("app", 80)}
		h.config.Limiter.Selector = &metav1.LabelSelector{MatchLabels: older}
		h.hooks.Adopt = func(*batchv1.Job) (key, revision string, ok bool) {
			<-t.Context().Done()
			return "", "", false
		}
		w.start(h)
		for range 300 {
			w.wait(2 * time.Second)
			w.addOtherJob(older)
		}
		w.waitForResults(80, 4*time.Hour)
		if got := w.tally(); got.Peak > 10 || got.Scanned != 80 {
			t.Errorf("%d Jobs at once, and %d results; want at most 10, and 80", got.Peak, got.Scanned)
		}
	})
}

// The pod is Succeeded and the Job Complete, as in captures/evicted-exit-zero.yaml.
func TestEvictionEventLags(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.script = func(_ string, n int) simcluster.Run { return simcluster.Run{For: 10 * time.Second, Evicted: n == 1} }
		w.Lag("events", 5*time.Second)
		w.start(host{scans: scansOf("app", 5, withStorageLimit), hooks: runner.Hooks{Collect: w.storeMessage}})
		w.waitForResults(5, 15*time.Minute)
		if got := w.tally(); got.Believed > 0 || got.Scanned != 5 {
			t.Errorf("%d evicted scans were believed, and %d keys have a result; want none, and 5", got.Believed, got.Scanned)
		}
	})
}

func TestTwoRunnersOverlap(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.script = func(string, int) simcluster.Run { return simcluster.Run{For: time.Minute} }
		old := w.start(host{scans: scansOf("app", 1)})
		w.wait(5 * time.Second)
		next := w.start(host{scans: scansOf("app", 1, func(s *runner.Scan) { s.Revision = "2" })})
		w.wait(15 * time.Second)
		if n := w.tally().Jobs; n > 6 {
			t.Errorf("%d Jobs for one key in 15s; want at most 6", n)
		}
		old.kill()
		if !w.waitFor(15*time.Minute, func() bool { return next.State("app-0").Stage == runner.Scanned }) {
			t.Errorf("the new runner is left with %+v", next.State("app-0"))
		}
	})
}

func TestNodeJoins(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		onPool := func(pool string) func(*runner.Scan) {
			return func(s *runner.Scan) { s.Spec.Placement.NodeSelector = map[string]string{"pool": pool} }
		}
		var calls atomic.Int64
		h := host{scans: slices.Concat(scansOf("never", 10000, onPool("gpu")), scansOf("soon", 5, onPool("batch")))}
		h.hooks.Changed = func(_ context.Context, s runner.State) error {
			if strings.HasPrefix(s.Key, "never") {
				calls.Add(1)
			}
			return nil
		}
		w.start(h)
		w.wait(5 * time.Minute)
		calls.Store(0)
		w.Put(pt.Node("node-d", pt.Label("pool", "batch")))
		w.wait(5 * time.Minute)
		if calls.Load() > 0 {
			t.Errorf("%d calls of Changed for keys that are as unplaceable as before; want none", calls.Load())
		}
		wantEachScannedOnce(t, w, 5, 0)
	})
}

func TestHostKeepsRestarting(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.script = func(key string, _ int) simcluster.Run {
			if strings.HasPrefix(key, "bad") {
				return simcluster.Run{Stall: lifecycle.ReasonImagePullFailed}
			}
			return simcluster.Run{For: 10 * time.Second}
		}
		h := host{scans: slices.Concat(scansOf("bad", 100), scansOf("good", 50))}
		for range 30 {
			p := w.start(h)
			w.wait(time.Minute)
			p.kill()
		}
		if n := w.tally().Scanned; n <= 25 {
			t.Errorf("%d of 50 good keys were scanned in half an hour; want most", n)
		}
	})
}

func TestNodeWatchLags(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.script = func(string, int) simcluster.Run { return simcluster.Run{For: time.Minute} }
		w.fill("tenant", nodeNames...)
		w.Lag("nodes", 20*time.Second)
		w.start(host{scans: scansOf("app", 5)})
		w.wait(30 * time.Second)
		w.Put(pt.Node("node-d"))
		wantEachScannedOnce(t, w, 5, 15*time.Minute)
	})
}

func TestResultExitCodeUnderOnFailure(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.script = func(string, int) simcluster.Run { return simcluster.Run{For: 10 * time.Second, ExitCode: 1} }
		h := host{scans: scansOf("app", 1, func(s *runner.Scan) {
			s.Spec.Template.Spec.RestartPolicy, s.Spec.BackoffLimit = corev1.RestartPolicyOnFailure, 6
		})}
		h.config.Lifecycle.ResultExitCodes = []int32{1}
		r, err := w.newRunner(h)
		if err != nil {
			if !strings.Contains(err.Error(), "restartPolicy") && !strings.Contains(err.Error(), "resultExitCodes") {
				t.Errorf("the refusal names neither field: %v", err)
			}
			return
		}
		w.run(r)
		if !w.waitForResults(1, 30*time.Minute) {
			t.Errorf("neither refused nor collected, after %d Jobs: %s", w.tally().Jobs, r.State("app-0").Message)
		}
	})
}

// The first round lets the runner fill any memory of forgotten keys that has a bound.
func TestStandbyForgets(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		standby, err := w.newRunner(host{})
		require.NoError(t, err)
		var heap [2]runtime.MemStats
		for round := range heap {
			for i := range 50000 {
				s := scanOf(fmt.Sprint("app-", round, "-", i))
				require.NoError(t, standby.Submit(s))
				standby.Forget(s.Key)
				if i%100 == 0 {
					w.wait(time.Second)
				}
			}
			runtime.GC()
			runtime.ReadMemStats(&heap[round])
		}
		if grown := (float64(heap[1].HeapAlloc) - float64(heap[0].HeapAlloc)) / (1 << 20); grown > 1 {
			t.Errorf("the heap grew by %.1f MiB for 50,000 forgotten keys; want at most 1", grown)
		}
		runtime.KeepAlive(standby)
	})
}

func TestCollectIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		back := time.Now().Add(10 * time.Minute)
		w.start(host{scans: scansOf("app", 500), hooks: runner.Hooks{Collect: func(ctx context.Context, result runner.Result) error {
			if time.Now().Before(back) {
				return errors.New("the store is down")
			}
			return w.storeLog(ctx, result)
		}}})
		wantEachScannedOnce(t, w, 500, time.Hour)
	})
}

// The outage begins when ten Jobs have been created and the watch has not yet shown them.
// Creates work again before the watch does.
func TestCapAfterOutage(t *testing.T) {
	simulateOften(t, func(t *testing.T, w *world, random *rand.Rand) {
		w.script = func(string, int) simcluster.Run { return simcluster.Run{For: 12 * time.Minute} }
		w.Lag("jobs", time.Second)
		w.start(host{scans: scansOf("app", 30)})
		w.wait(700 * time.Millisecond)
		w.Outage(time.Duration(150+random.IntN(200)) * time.Second)
		w.waitForResults(30, 3*time.Hour)
		if got := w.tally(); got.Peak > 10 || got.Scanned != 30 {
			t.Errorf("%d Jobs at once, and %d results; want at most 10, and 30", got.Peak, got.Scanned)
		}
	})
}
