package limiter_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/scanjob/scanjob/limiter"
)

// patience only bounds how long a broken limiter can hang a test.
const patience = 30 * time.Second

// run starts Run, and returns a function that stops it and waits.
func run(t *testing.T, l *limiter.Limiter[string], synced func() bool) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.Run(ctx, synced)
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func awaitSync(t *testing.T, l *limiter.Limiter[string]) {
	require.Eventually(t, func() bool { return l.Acquire(request("probe", "")).Admitted }, patience, time.Millisecond)
	l.Cancel("probe")
}

func awaitWake(t *testing.T, wakes <-chan string, want string) {
	t.Helper()
	select {
	case key := <-wakes:
		require.Equal(t, want, key)
	case <-time.After(patience):
		require.Fail(t, "no wake", want)
	}
}

func TestFiveHundredGoroutinesGetFiveSlots(t *testing.T) {
	l, err := limiter.New(limiter.Config{Max: 5}, func(string) {})
	require.NoError(t, err)
	run(t, l, nil)
	awaitSync(t, l)

	var admitted atomic.Int32
	var wg sync.WaitGroup
	begin := make(chan struct{})
	for i := range 500 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			req := request(fmt.Sprint("scan-", i), "")
			<-begin
			for range 3 {
				if l.Acquire(req).Admitted {
					admitted.Add(1)
					req.Job.UID = types.UID(req.Key)
					l.Created(req.Key, req.Job, nil) // and the cache never shows it
				}
			}
		}()
	}
	close(begin)
	wg.Wait()
	require.EqualValues(t, 5, admitted.Load())
}

// The workers ignore RetryAfter, and the clock stands still, so one lost wake hangs the drain.
func TestWakesAloneDrainAQueueWithinTheCaps(t *testing.T) {
	const targets, nodes = 400, 4
	queue := workqueue.NewTyped[string]()
	defer queue.ShutDown()
	l, err := limiter.New(limiter.Config{Max: 5, MaxPerNode: 2}, queue.Add, limiter.WithClock(clocktesting.NewFakeClock(epoch)))
	require.NoError(t, err)
	run(t, l, func() bool { return true })

	var mu sync.Mutex
	active, done, overshot := map[string]int{}, map[string]bool{}, false
	nodeOf := map[string]string{}
	for i := range targets {
		key := fmt.Sprint("scan-", i)
		nodeOf[key] = fmt.Sprint("n", i%nodes)
		queue.Add(key)
	}
	cluster := func(job *batchv1.Job) {
		l.Handler().OnAdd(job, false)
		mu.Lock()
		active[""]--
		active[nodeOf[job.Name]]--
		done[job.Name] = true
		mu.Unlock()
		l.Report(job, collected)
		l.Handler().OnDelete(job)
	}
	reconcile := func(key string) {
		mu.Lock()
		scanned := done[key]
		mu.Unlock()
		req := request(key, nodeOf[key])
		if scanned {
			l.Cancel(key)
		} else if l.Acquire(req).Admitted {
			mu.Lock()
			active[""]++
			active[nodeOf[key]]++
			overshot = overshot || active[""] > 5 || active[nodeOf[key]] > 2
			mu.Unlock()
			req.Job.UID = types.UID(key)
			go cluster(req.Job)
			l.Created(key, req.Job, nil)
		}
	}
	for range 8 {
		go func() {
			for key, quit := queue.Get(); !quit; key, quit = queue.Get() {
				reconcile(key)
				queue.Done(key)
			}
		}()
	}
	require.Eventually(t, func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(done) == targets
	}, patience, time.Millisecond)
	require.False(t, overshot)
}

func TestRunKeepsTheTimers(t *testing.T) {
	clock := clocktesting.NewFakeClock(epoch)
	wakes := make(chan string, 10)
	l, err := limiter.New(limiter.Config{Max: 1}, func(key string) { wakes <- key }, limiter.WithClock(clock))
	require.NoError(t, err)
	var synced atomic.Bool
	run(t, l, synced.Load)
	for _, key := range []string{"a", "b"} {
		require.Equal(t, limiter.ReasonNotSynced, l.Acquire(request(key, "")).Reason)
	}
	synced.Store(true)
	awaitWake(t, wakes, "a")
	clock.Step(10 * time.Second)
	awaitWake(t, wakes, "b")

	l.Cancel("a")
	for range 200 { // each backoff races with Run arming its timer
		require.True(t, l.Acquire(request("b", "")).Admitted)
		l.Created("b", nil, errQuota)
		wait := l.History("b").Due.Sub(clock.Now())
		clock.Step(wait / 2)
		clock.Step(wait - wait/2)
		awaitWake(t, wakes, "b")
	}
}

func TestRunWakesByTheRealClock(t *testing.T) {
	wakes := make(chan string, 10)
	l, err := limiter.New(limiter.Config{Backoff: duration(5 * time.Millisecond)}, func(key string) {
		if key != "probe" {
			wakes <- key
		}
	})
	require.NoError(t, err)
	run(t, l, nil)
	awaitSync(t, l)
	require.True(t, l.Acquire(request("a", "")).Admitted)
	l.Created("a", nil, errForbidden)
	awaitWake(t, wakes, "a")
}

func TestAWakeMayCallTheLimiter(t *testing.T) {
	var l *limiter.Limiter[string]
	var verdict limiter.Verdict
	l, err := limiter.New(limiter.Config{Max: 1}, func(key string) { verdict = l.Acquire(request(key, "")) }, nil, limiter.WithClock(nil))
	require.NoError(t, err)
	l.Open()
	l.Acquire(request("a", ""))
	l.Acquire(request("b", ""))
	l.Cancel("a")
	require.True(t, verdict.Admitted)
}

func TestAfterRunHasReturned(t *testing.T) {
	var stopped atomic.Bool
	l, err := limiter.New(limiter.Config{Max: 2}, func(key string) {
		if stopped.Load() {
			t.Errorf("woke %s after Run returned", key)
		}
	})
	require.NoError(t, err)
	stop := run(t, l, nil)
	awaitSync(t, l)
	for _, key := range []string{"a", "b", "c"} {
		l.Acquire(request(key, ""))
	}

	ended, cancel := context.WithCancel(context.Background())
	cancel()
	l.Run(ended, nil) // a second Run stops nothing
	require.Equal(t, limiter.ReasonFull, l.Acquire(request("c", "")).Reason)

	stop()
	stopped.Store(true)
	l.Created("a", newJob("a", ""), nil)
	l.Cancel("b")
	v := l.Acquire(request("c", ""))
	require.Equal(t, limiter.ReasonStopped, v.Reason)
	require.Positive(t, v.RetryAfter)
	require.Equal(t, 1, l.Stats().Reserved)

	stopped.Store(false)
	run(t, l, nil)
	require.Eventually(t, func() bool { return l.Acquire(request("c", "")).Admitted }, patience, time.Millisecond)
}
