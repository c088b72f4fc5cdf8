package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/limiter"
)

// A loop is one call of Start. A single goroutine reconciles the keys, from the
// informers' caches alone. Every request and hook runs in a goroutine of its own,
// which records the outcome and queues the key again, so none can hold up another key.
type loop struct {
	*Runner
	ctx     context.Context // nil until Start
	queue   *queue
	limiter *limiter.Limiter[string]
	tasks   sync.WaitGroup

	cluster  *cluster
	synced   bool
	warnings []string
	jobs     map[types.NamespacedName]*job
	// watchers has the keys to plan again when a node changes, by its name or anyNode.
	watchers map[string]sets.Set[*entry]
	// claimedNames has each entry's claimedName.
	claimedNames sets.Set[types.NamespacedName]
	// nameWaiters has the keys that were refused because a Job has their Job's name.
	nameWaiters sets.Set[*entry]
	// fullNodes has what the scheduler has lately refused on each node, the newest first.
	fullNodes map[string][]*shortage
	adoptions
	resultStore
	notifier
	endedCalls   int
	reorderTimer *time.Timer
}

// surplusID stands in the queue for the limiter's Surplus. No key is empty.
const surplusID = ""

// stopTimeout is how long Start waits for hooks and requests once its context has ended.
const stopTimeout = 2 * time.Second

func newLoop(r *Runner) (*loop, error) {
	l := &loop{
		Runner: r, queue: newQueue(), jobs: map[types.NamespacedName]*job{}, watchers: map[string]sets.Set[*entry]{},
		claimedNames: sets.New[types.NamespacedName](), nameWaiters: sets.New[*entry](), fullNodes: map[string][]*shortage{},
		adoptions: newAdoptions(), resultStore: resultStore{unstored: sets.New[*job]()}, notifier: notifier{backlog: newQueue()},
	}
	var err error
	l.limiter, err = limiter.New(r.limits, l.queue.addUrgent, limiter.WithConfirmedAbsence(),
		limiter.WithSurplusWake(func() { l.queue.addUrgent(surplusID) }))
	return l, err
}

func (l *loop) run() error {
	cluster, err := l.watch()
	if l.ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	l.awaitFirstAdoptions()
	l.openLimiter()
	l.locked(func() {
		l.cluster, l.synced = cluster, true
		l.forgotten.Clear()
		l.queueAll()
	})
	for {
		id, ok := l.queue.next(l.ctx)
		if !ok {
			return nil
		}
		l.locked(func() {
			if id == surplusID {
				l.markSurplus()
			} else if e := l.entries[id]; e != nil {
				l.reconcile(e)
			}
		})
	}
}

// openLimiter returns as the limiter is about to open admission.
func (l *loop) openLimiter() {
	opening := make(chan struct{})
	open := sync.OnceFunc(func() { close(opening) })
	l.spawn(func() {
		defer open()
		l.limiter.Run(l.ctx, func() bool { open(); return true })
	})
	<-opening
}

// reconcile follows e's Jobs, starts its next one if that is due, and drops e once nothing is left of it.
func (l *loop) reconcile(e *entry) {
	l.restoreFailures(e)
	var next time.Time
	for _, j := range e.jobs {
		next = earliest(next, l.follow(j))
	}
	e.jobs = slices.DeleteFunc(e.jobs, func(j *job) bool { return j.phase == deleted && j.gone })
	next = earliest(next, l.schedule(e))

	if e.scan == nil && e.result == nil && len(e.jobs) == 0 && !e.hasWorkLeft() && !e.calling {
		delete(l.entries, e.id)
		l.limiter.Forget(e.id)
		l.releaseName(e)
		l.nameWaiters.Delete(e)
		next = time.Time{}
	}
	add := l.queue.add
	if len(e.jobs) > 0 {
		add = l.queue.addUrgent
	}
	e.wakeAt(next, func() { add(e.id) })
}

// locked runs f under the runner's lock, unless this call of Start is over: the
// entries may belong to the next by now.
func (l *loop) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() == nil {
		f()
	}
}

func (l *loop) spawn(task func()) {
	l.tasks.Add(1)
	go func() {
		defer l.tasks.Done()
		task()
	}()
}

// async runs work with no lock held, then record under the lock, and then reconciles e.
func (l *loop) async(e *entry, work func() error, record func(error)) {
	l.spawn(func() {
		err := work()
		l.locked(func() {
			record(err)
			l.queue.addUrgent(e.id)
		})
	})
}

// awaitTasks is called once ctx has ended.
func (l *loop) awaitTasks() {
	l.locked(func() {}) // whoever holds the lock may still spawn a task; nobody after
	done := make(chan struct{})
	go func() {
		l.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(stopTimeout):
	}
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// firstAfter returns the earliest of times that is after now, or zero.
func firstAfter(now time.Time, times ...time.Time) (first time.Time) {
	for _, t := range times {
		if t.After(now) {
			first = earliest(first, t)
		}
	}
	return first
}
