package limiter_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	"k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

var scannerLabels = labels.Set{"app.kubernetes.io/managed-by": "scanner"}

func benchJob(kind string, i int, node string) *batchv1.Job {
	job := newJob(fmt.Sprintf("scan-%s-nginx-7c5ddbdf54-%010d", kind, i), node)
	job.UID, job.Labels = types.UID(fmt.Sprintf("0b1d3a52-6f0e-4c1b-9a77-%012d", i)), scannerLabels
	return job
}

func benchNode(i int) string { return fmt.Sprintf("ip-10-0-%d.eu-west-1.compute.internal", i) }

func benchRequest(job *batchv1.Job) limiter.Request[string] {
	return limiter.Request[string]{Key: job.Name, Job: job}
}

// A crowd is a limiter on the real clock with n running Jobs, each on its own node, and n waiters.
type crowd struct {
	*limiter.Limiter[string]
	jobs    []*batchv1.Job
	waiters []limiter.Request[string]
	woken   []string
}

// newCrowd blocks the waiters by the total cap, or else by their nodes, with slots to spare.
func newCrowd(b *testing.B, n int, byNode bool) *crowd {
	cfg := limiter.Config{Max: n, WaiterTimeout: duration(time.Hour)}
	if byNode {
		cfg.Max, cfg.MaxPerNode = n+10, 1
	}
	c := &crowd{}
	var err error
	c.Limiter, err = limiter.New(cfg, func(key string) { c.woken = append(c.woken, key) })
	require.NoError(b, err)
	c.Open()
	for i := range n {
		c.jobs = append(c.jobs, benchJob("running", i, benchNode(i)))
		c.Handler().OnAdd(c.jobs[i], true)
	}
	for i := range n {
		c.waiters = append(c.waiters, benchRequest(benchJob("waiting", i, benchNode(i))))
		require.False(b, c.Acquire(c.waiters[i]).Admitted)
	}
	return c
}

// An operation is one call, which is timed, and what then restores the crowd,
// which is not. Up to burst calls are made before they are undone.
type operation struct{ do, undo func(i int) }

const (
	burst = 8   // calls
	batch = 250 // bursts
)

// operations go through all of a crowd's Jobs or waiters in turn, so that a large
// crowd pays for its cache misses.
var operations = []struct {
	name    string
	byNode  bool
	prepare func(b *testing.B, c *crowd) operation
}{
	{"AcquireAgainFull", false, askAgain},
	{"AcquireAgainNodeFull", true, askAgain},
	{"AcquireQueued", false, askAnew(false)},
	{"AcquireAdmittedPastFullNodes", true, askAnew(true)},
	{"EventResync", false, resync},
	{"EventAdd", true, addAnother},
	{"EventFreesSlotFull", false, turnOver},
	{"EventFreesSlotNodeFull", true, turnOver},
}

func askAgain(b *testing.B, c *crowd) operation {
	return operation{do: func(i int) {
		if c.Acquire(c.waiters[i%len(c.waiters)]).Admitted {
			b.Fatal("admitted")
		}
	}}
}

// newcomers are Jobs that the crowd does not know, each on a spare node.
func newcomers() (jobs [burst]*batchv1.Job) {
	for i := range jobs {
		jobs[i] = benchJob("new", i, benchNode(-1-i))
		jobs[i].UID = "" // so that it can be added again
	}
	return jobs
}

func askAnew(admitted bool) func(*testing.B, *crowd) operation {
	return func(b *testing.B, c *crowd) operation {
		jobs := newcomers()
		return operation{
			do: func(i int) {
				if v := c.Acquire(benchRequest(jobs[i%burst])); v.Admitted != admitted {
					b.Fatal(v)
				}
			},
			undo: func(i int) { c.Cancel(jobs[i%burst].Name) },
		}
	}
}

func resync(_ *testing.B, c *crowd) operation {
	handler := c.Handler()
	return operation{do: func(i int) { handler.OnUpdate(c.jobs[i%len(c.jobs)], c.jobs[i%len(c.jobs)]) }}
}

func addAnother(_ *testing.B, c *crowd) operation {
	handler, jobs := c.Handler(), newcomers()
	return operation{
		do:   func(i int) { handler.OnAdd(jobs[i%burst], false) },
		undo: func(i int) { handler.OnDelete(jobs[i%burst]) },
	}
}

// turnOver deletes a Job, which must wake one waiter. Then the Job returns, and
// that waiter goes to the back of the queue.
func turnOver(b *testing.B, c *crowd) operation {
	handler := c.Handler()
	for _, job := range c.jobs {
		job.UID = "" // so that it can be added again
		handler.OnAdd(job, false)
	}
	return operation{
		do: func(i int) {
			c.woken = c.woken[:0]
			handler.OnDelete(c.jobs[i%len(c.jobs)])
			if len(c.woken) != 1 {
				b.Fatalf("woke %d", len(c.woken))
			}
		},
		undo: func(i int) {
			waiter := c.waiters[i%len(c.jobs)]
			handler.OnAdd(c.jobs[i%len(c.jobs)], false)
			c.Cancel(waiter.Key)
			c.Acquire(waiter)
		},
	}
}

// listAndCount is the usual limiter.
func listAndCount(b *testing.B, n int) operation {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	for i := range n {
		require.NoError(b, indexer.Add(benchJob("running", i, benchNode(i))))
	}
	lister, selector := batchlisters.NewJobLister(indexer), scannerLabels.AsSelector()
	return operation{do: func(int) {
		if jobs, err := lister.Jobs("scans").List(selector); err != nil || len(jobs) != n {
			b.Fatal(len(jobs), err)
		}
	}}
}

// A stopwatch has an operation's time per call, for each burst so far.
type stopwatch struct {
	operation
	burst int
	nanos []float64
}

func (w *stopwatch) run(bursts int) {
	for range bursts {
		first, start := len(w.nanos)*w.burst, time.Now()
		for i := range w.burst {
			w.do(first + i)
		}
		w.nanos = append(w.nanos, float64(time.Since(start))/float64(w.burst))
		for i := 0; i < w.burst && w.undo != nil; i++ {
			w.undo(first + i)
		}
	}
}

func (w *stopwatch) median() float64 { return slices.Sorted(slices.Values(w.nanos))[len(w.nanos)/2] }

// compare runs base and subject in alternate batches, so that both meet the same
// noise, and takes the median burst of each. The time reported is the subject's.
func compare(b *testing.B, base, subject operation, baseBurst, baseBatch int) (ratio float64) {
	baseTimes, subjectTimes := stopwatch{operation: base, burst: baseBurst}, stopwatch{operation: subject, burst: burst}
	b.ResetTimer()
	for len(subjectTimes.nanos)*burst < b.N {
		baseTimes.run(baseBatch)
		subjectTimes.run(batch)
	}
	b.ReportMetric(subjectTimes.median(), "ns/op")
	b.ReportMetric(baseTimes.median(), "base-ns/op")
	return subjectTimes.median() / baseTimes.median()
}

// BenchmarkScale gives each cost with 10,000 Jobs and waiters, over that with 10.
func BenchmarkScale(b *testing.B) {
	for _, op := range operations {
		b.Run(op.name, func(b *testing.B) {
			few, many := op.prepare(b, newCrowd(b, 10, op.byNode)), op.prepare(b, newCrowd(b, 10_000, op.byNode))
			b.ReportMetric(compare(b, few, many, burst, batch), "x-cost")
		})
	}
}

// BenchmarkAgainstListAndCount gives how many times faster Acquire is, at 1,000 Jobs.
func BenchmarkAgainstListAndCount(b *testing.B) {
	for _, op := range operations {
		if strings.HasPrefix(op.name, "Acquire") {
			b.Run(op.name, func(b *testing.B) {
				b.ReportMetric(1/compare(b, listAndCount(b, 1000), op.prepare(b, newCrowd(b, 1000, op.byNode)), 1, 10), "x-faster")
			})
		}
	}
}

// footprints each put one item into a limiter. Every item has a node of its own,
// and carries padding in each place from which a careless limiter would keep it.
var footprints = map[string]func(l *limiter.Limiter[string], job *batchv1.Job, padding string){
	"Waiter": func(l *limiter.Limiter[string], job *batchv1.Job, _ string) {
		l.Acquire(limiter.Request[string]{Key: strings.Clone(job.Name), Job: job})
	},
	"RunningJob": func(l *limiter.Limiter[string], job *batchv1.Job, _ string) { launch(l, job) },
	"KeptJob": func(l *limiter.Limiter[string], job *batchv1.Job, _ string) {
		launch(l, job)
		l.Report(job, keptGood)
	},
	"ParkedKey": func(l *limiter.Limiter[string], job *batchv1.Job, padding string) {
		launch(l, job)
		l.Report(job, lifecycle.Status{Phase: lifecycle.Failed, Action: lifecycle.Delete, Message: padding})
		l.Handler().OnDelete(job)
	},
}

func launch(l *limiter.Limiter[string], job *batchv1.Job) {
	key := strings.Clone(job.Name)
	l.Acquire(limiter.Request[string]{Key: key, Job: job})
	l.Created(key, job, nil)
	l.Handler().OnAdd(job, false)
}

// bytesEach is the heap that stays live for each of n items, keys included.
func bytesEach(tb testing.TB, kind string, n int) float64 {
	live := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	clock := clocktesting.NewFakeClock(epoch)
	before := live()
	l, err := limiter.New[string](limiter.Config{Max: n, ParkAfter: 1, Paused: kind == "Waiter"}, nil, limiter.WithClock(clock))
	require.NoError(tb, err)
	l.Open()
	for i := range n {
		job := benchJob("target", i, "")
		padding := job.Name + string(job.UID) + benchNode(i) + strings.Repeat("x", 4096)
		job.Name, job.UID = padding[:len(job.Name)], types.UID(padding[len(job.Name):][:len(job.UID)])
		job.Spec.Template.Spec.NodeName = padding[len(job.Name)+len(job.UID):][:len(benchNode(i))]
		job.Annotations = map[string]string{"report": padding}
		footprints[kind](l, job, padding)
	}
	if kind == "ParkedKey" {
		clock.Step(15 * time.Minute) // the Jobs are forgotten, and their failures are not
	}
	s := l.Stats()
	require.Equal(tb, n, s.Waiting+s.Running+s.Kept+s.Parked)
	each := (live() - before) / float64(n)
	runtime.KeepAlive(l)
	return each
}

func TestItKeepsNoJobNorAnyLargeString(t *testing.T) {
	for kind := range footprints {
		require.Less(t, bytesEach(t, kind, 3000), 1024.0, kind)
	}
}

func BenchmarkMemory(b *testing.B) {
	for kind := range footprints {
		b.Run(kind, func(b *testing.B) {
			for range b.N {
				b.ReportMetric(bytesEach(b, kind, 100_000), "B/item")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
