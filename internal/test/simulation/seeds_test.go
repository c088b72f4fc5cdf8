//go:build go1.25

package simulation

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"

	"github.com/scanjob/scanjob/runner"
)

var (
	seeds     = flag.Uint64("seeds", 300, "how many seeds TestSeeds tries")
	firstSeed = flag.Uint64("from", 1, "the first of them")
	onlySeed  = flag.Uint64("seed", 0, "the one seed that TestSeeds tries; with -v it prints the story")
)

func TestSeeds(t *testing.T) {
	first, last := *firstSeed, *firstSeed+*seeds-1
	if *onlySeed != 0 {
		first, last = *onlySeed, *onlySeed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, func(t *testing.T, w *world) {
				defer func() {
					if t.Failed() || *onlySeed != 0 {
						t.Logf("the story of seed %d:\n%s", seed, w.wholeStory())
					}
				}()
				for _, b := range newTrial(w, seed).play() {
					t.Errorf("seed %d breaks %q: %s %s", seed, b.promise, b.key, b.detail)
				}
			})
		})
	}
}

// Each mistake is put between the runner and the world, where it looks like the runner's own.
// Some seed must then break the promise that it is about.
func TestMistakesAreCaught(t *testing.T) {
	mistakes := map[string]struct {
		breaks   promise
		sabotage func(*trial, *host, *rest.Config)
	}{
		"the cap is one too high": {withinCaps, func(_ *trial, h *host, _ *rest.Config) { h.config.Limiter.Max++ }},
		"an error of Collect is dropped": {noResultLost, func(_ *trial, h *host, _ *rest.Config) {
			collect := h.hooks.Collect
			h.hooks.Collect = func(ctx context.Context, result runner.Result) error {
				_ = collect(ctx, result)
				return nil
			}
		}},
		"events of evictions are not read": {onlyWhole, onRequests(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if query := req.URL.Query(); strings.HasSuffix(req.URL.Path, "/events") && req.Method == http.MethodGet {
				query.Set("fieldSelector", strings.TrimPrefix(query.Get("fieldSelector")+",reason!=Evicted,reason!=Killing", ","))
				req.URL.RawQuery = query.Encode()
			}
			return next.RoundTrip(req)
		})},
		"a key is dropped at a restart": {scannedInTime, func(t *trial, h *host, _ *rest.Config) {
			if t.life > 1 && len(h.scans) > 0 {
				h.scans = h.scans[1:]
			}
		}},
		"a deletion orphans what the Job owns": {nothingLeft, onRequests(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.Method == http.MethodDelete {
				req.Body = http.NoBody
			}
			return next.RoundTrip(req)
		})},
		"a refused deletion is repeated at once": {backsOff, onRequests(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			for range 30 {
				if req.Method != http.MethodDelete {
					break
				}
				req.Body, _ = req.GetBody()
				if response, err := next.RoundTrip(req); err != nil || response.StatusCode < http.StatusInternalServerError {
					return response, err
				}
			}
			return next.RoundTrip(req)
		})},
		"a full node is not recognised": {noBlameForRoom, onRequests(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			response, err := next.RoundTrip(req)
			if err == nil {
				response.Body = misreading{response.Body}
			}
			return response, err
		})},
		"a Secret is not made": {secretsFirst, func(_ *trial, h *host, _ *rest.Config) {
			for i := range h.scans {
				h.scans[i].Secrets = nil
			}
		}},
		"a restart replaces the Jobs that it finds": {leftToFinish, func(t *trial, h *host, _ *rest.Config) {
			for i := range h.scans {
				h.scans[i].Revision = fmt.Sprint("life-", t.life)
			}
		}},
		"a result falls due with no schedule": {scannedOnce, func(_ *trial, h *host, _ *rest.Config) {
			for i := range h.scans {
				h.scans[i].Every = time.Minute
			}
		}},
		"Ended is not called": {endIsReported, func(_ *trial, h *host, _ *rest.Config) { h.hooks.Ended = nil }},
	}
	// These mistakes show only under a fault that few seeds draw, so each seed gets it too.
	rareFaults := map[promise]func(*trial) func(){
		noBlameForRoom: func(t *trial) func() { return t.fill("tenant", nodeNames...) },
		noResultLost: func(t *trial) func() {
			t.locked(func() { t.hookFaults["Collect"] = func(context.Context) error { return errHook } })
			return func() { t.locked(func() { delete(t.hookFaults, "Collect") }) }
		},
		backsOff: func(t *trial) func() {
			t.Refuse("delete jobs", http.StatusInternalServerError)
			return func() { t.Refuse("delete jobs", 0) }
		},
	}
	for name, mistake := range mistakes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play := func(seed uint64, sabotage func(*trial, *host, *rest.Config)) (breaches []breach) {
				simulate(t, func(_ *testing.T, w *world) {
					trial := newTrial(w, seed)
					trial.sabotage = sabotage
					if begin := rareFaults[mistake.breaks]; begin != nil {
						trial.faults = append(trial.faults, fault{name: "the one that shows the mistake", lasts: longestFault, begin: begin})
					}
					breaches = trial.play()
				})
				return breaches
			}
			for seed := uint64(1); seed <= 100; seed++ {
				if slices.ContainsFunc(play(seed, mistake.sabotage), func(b breach) bool { return b.promise == mistake.breaks }) {
					t.Logf("seed %d breaks %q", seed, mistake.breaks)
					assert.Empty(t, play(seed, nil), "the same seed, without the mistake")
					return
				}
			}
			t.Errorf("no seed breaks %q", mistake.breaks)
		})
	}
}

// onRequests returns a sabotage that sends a copy of each request through f.
func onRequests(f func(req *http.Request, next http.RoundTripper) (*http.Response, error)) func(*trial, *host, *rest.Config) {
	return func(_ *trial, _ *host, config *rest.Config) {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) { return f(req.Clone(req.Context()), next) })
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// misreading replaces the scheduler's words for a full node by others of the same length.
type misreading struct{ io.ReadCloser }

func (m misreading) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	copy(p, strings.ReplaceAll(string(p[:n]), "Insufficient cpu", "node(s) said no."))
	return n, err
}
