package limiter_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/scanjob/scanjob/limiter"
)

// A backlog is a limiter with waiters spread over groups and nodes. A count of zero means none.
type backlog struct {
	*limiter.Limiter[string]
	clock    *clocktesting.FakeClock
	requests map[string]limiter.Request[string]
	keys     []string
	woken    []string
}

func newBacklog(b *testing.B, cfg limiter.Config, waiters, groups, nodes int) *backlog {
	q := &backlog{clock: clocktesting.NewFakeClock(epoch), requests: map[string]limiter.Request[string]{}}
	cfg.WaiterTimeout = duration(time.Hour)
	var err error
	q.Limiter, err = limiter.New(cfg, func(key string) { q.woken = append(q.woken, key) }, limiter.WithClock(q.clock))
	require.NoError(b, err)
	for i := range waiters {
		node := ""
		if nodes > 0 {
			node = benchNode((i + i/groups) % nodes)
		}
		req := benchRequest(benchJob("waiting", i, node))
		req.Group = fmt.Sprint("tenant-", i%groups)
		q.requests[req.Key], q.keys = req, append(q.keys, req.Key)
		q.Acquire(req)
	}
	return q
}

// serveNext gives up the oldest offer, which must wake a waiter, and sends its key to the back.
func serveNext(cfg limiter.Config, nodes int) func(*testing.B, int, int) operation {
	return func(b *testing.B, waiters, groups int) operation {
		q := newBacklog(b, cfg, waiters, groups, nodes)
		q.Open()
		return operation{do: func(int) {
			key := q.woken[0]
			q.woken = q.woken[1:]
			q.Cancel(key)
			if q.Acquire(q.requests[key]).Admitted { // no other could use the slot
				q.woken = append(q.woken, key)
			}
			if len(q.woken) == 0 {
				b.Fatal("nobody has the slot")
			}
		}}
	}
}

// requeue sends a waiter to the back, while five Jobs are out of patience. With
// needed, it is their slots that the waiters want. Without, their nodes are full.
func requeue(needed bool) func(*testing.B, int, int) operation {
	return func(b *testing.B, waiters, groups int) operation {
		cfg, want := limiter.Config{Max: 10}, 5
		if !needed {
			cfg.MaxPerNode, want = 1, 0
		}
		q := newBacklog(b, cfg, waiters, groups, 5)
		for i := range 10 {
			job := benchJob("running", i, benchNode(i))
			q.Handler().OnAdd(job, true)
			if i >= 5 {
				q.Report(job, unpullable)
			}
		}
		q.Open()
		q.clock.Step(time.Minute)
		return operation{do: func(i int) {
			req := q.requests[q.keys[i%waiters]]
			q.Cancel(req.Key)
			q.Acquire(req)
			if n := len(q.Surplus()); n != want {
				b.Fatal(n, " give way")
			}
		}}
	}
}

// failProbe runs one probe to its failure, while every other key is parked.
func failProbe(b *testing.B, waiters, groups int) operation {
	q := newBacklog(b, limiter.Config{ParkAfter: 1, ParkFor: duration(100_000 * time.Hour)}, waiters, groups, 0)
	q.Open()
	fail := func(key string) {
		if v := q.Acquire(q.requests[key]); !v.Admitted {
			b.Fatal(v)
		}
		q.Created(key, &batchv1.Job{}, errForbidden)
	}
	for _, key := range q.keys {
		q.Cancel(key)
	}
	for _, key := range q.keys {
		fail(key)
	}
	return operation{do: func(int) {
		q.woken = q.woken[:0]
		q.clock.Step(2 * time.Minute)
		q.Stats()
		fail(q.woken[0])
	}}
}

// passQuota ends the one Job that a quota allows, and starts the next. The waiters share a group, and are spread over as many nodes.
func passQuota(b *testing.B, waiters, _ int) operation {
	q := newBacklog(b, limiter.Config{}, waiters, 1, waiters)
	job := benchJob("running", 0, "")
	job.UID = "" // so that it can be added again
	q.Handler().OnAdd(job, true)
	q.Open()
	for _, key := range slices.Clone(q.woken) {
		if q.Acquire(q.requests[key]).Admitted {
			q.Created(key, nil, errQuota)
		}
		q.Acquire(q.requests[key])
	}
	return operation{do: func(int) {
		q.woken = q.woken[:0]
		q.Handler().OnDelete(job)
		if len(q.woken) != 1 {
			b.Fatal("woke ", q.woken)
		}
		q.Handler().OnAdd(job, false)
		key := q.woken[0]
		q.Cancel(key)
		q.Acquire(q.requests[key])
	}}
}

// BenchmarkBacklog gives each cost with 10,000 waiters in 1,000 groups, over that with 10 waiters in 5.
func BenchmarkBacklog(b *testing.B) {
	for _, op := range []struct {
		name    string
		prepare func(b *testing.B, waiters, groups int) operation
	}{
		{"GroupsTakeTurns", serveNext(limiter.Config{Max: 2}, 0)},
		{"GroupsAreFull", serveNext(limiter.Config{Max: 100_000, MaxPerGroup: 1}, 0)},
		{"GroupsShareFullNodes", serveNext(limiter.Config{MaxPerNode: 1, MaxPerGroup: 1}, 3)},
		{"EveryGroupOnEveryFullNode", serveNext(limiter.Config{MaxPerNode: 1, MaxPerGroup: 1}, 10)},
		{"JobsGiveWay", requeue(true)},
		{"JobsAreStalledInVain", requeue(false)},
		{"Probe", failProbe},
		{"QuotaIsFull", passQuota},
	} {
		b.Run(op.name, func(b *testing.B) {
			b.ReportMetric(compare(b, op.prepare(b, 10, 5), op.prepare(b, 10_000, 1000), burst, batch), "x-cost")
		})
	}
}
