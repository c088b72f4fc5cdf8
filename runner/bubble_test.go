//go:build go1.25

package runner_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// quiet is how long a test watches for what must not happen.
const quiet = 10 * time.Second

// simulate runs test in simulated time. It also fails if a goroutine outlives the runner.
func simulate(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for hooks that sleep
		test(t, newRig(t))
	})
}

// simulated is simulate for a subtest.
func simulated(test func(*testing.T, *rig)) func(*testing.T) {
	return func(t *testing.T) { simulate(t, test) }
}

func (r *rig) never(what string, holds func() bool) {
	r.t.Helper()
	for start := time.Now(); time.Since(start) < quiet; time.Sleep(time.Millisecond + time.Since(start)/5) {
		require.False(r.t, holds(), what)
	}
}

func (r *rig) noMoreJobsThan(n int) {
	r.t.Helper()
	r.never("a further Job", func() bool { return len(r.createdJobs()) > n })
}

// hang blocks until the test ends, whatever a hook's context says.
func (r *rig) hang() func() {
	released := make(chan struct{})
	r.t.Cleanup(func() { close(released) })
	return func() { <-released }
}
