package limiter

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
)

// Limiter admits scan Jobs, each of which has a key of type K. Make one with New.
// Its methods are safe to call at once from many goroutines, but one key's
// Acquire, create and Created must not overlap another round for that key, which
// a work queue ensures.
type Limiter[K comparable] struct {
	options
	wake   func(K)
	scope  scope
	random func() float64 // the jitter, in [0, 1)
	rearm  chan struct{}  // tells Run that a deadline comes before the one it is waiting for

	mu          sync.Mutex
	cfg         Config // with defaults
	state       state
	now         time.Time // read once for each hold of mu
	armed       time.Time // what Run is waiting for
	serial      uint64
	timers      minHeap[*timer[K]]
	wakes       []K  // to deliver once mu is released
	surplusGrew bool // likewise for wakeSurplus
	totals      Stats

	names        map[jobName]*nameEntry[K]
	nameWaiters  map[K]*nameWaiter[K]
	jobs         jobs[K]
	reservations sets.Set[*reservation[K]] // those that hold a slot
	unanswered   map[K]*reservation[K]     // admissions that await Created or Cancel
	slots        slots
	quotas       map[poolID]*quotaCap[K]
	departures   []departure // the latest, oldest first
	queue        queue[K]
	records      map[K]*record[K]
	held         [holds]int // records, by their hold
	shared       sharedFault[K]
	stalls       stalls[K]
	budgets      [budgets]sets.Set[*job[K]]
}

// Option changes how New makes a Limiter.
type Option func(*options)

type options struct {
	clock            clock.Clock
	wakeSurplus      func()
	confirmedAbsence bool
}

// WithClock replaces the real clock, for tests. Whatever is due by that clock
// takes effect at the next call, even if Run's timer has yet to fire.
func WithClock(c clock.Clock) Option {
	return func(o *options) {
		if c != nil {
			o.clock = c
		}
	}
}

// WithSurplusWake has wake called whenever Surplus may name a further Job, under
// the same rules as the wake function of New.
func WithSurplusWake(wake func()) Option {
	return func(o *options) { o.wakeSurplus = wake }
}

// WithConfirmedAbsence is for a host that asks the API server about a Job that the
// handler does not show. No reservation then runs out by time, so the cap holds however
// far the informer lags. One ends with its Job, a refused create, Cancel, Fail or NotFound.
// Only once the handler shows a Job that may be taken for it does ReservationTimeout begin.
func WithConfirmedAbsence() Option {
	return func(o *options) { o.confirmedAbsence = true }
}

// New returns a limiter that admits nothing until Run is called. It starts no goroutine.
//
// wake is called with a key that should call Acquire again; a work queue's Add
// suits it. It is called with no lock held, from Run or from inside any other
// call to the limiter or its handler. It may use the limiter, but must not block,
// and must be safe to call concurrently. If it is nil, keys have only RetryAfter.
func New[K comparable](cfg Config, wake func(K), opts ...Option) (*Limiter[K], error) {
	scope, err := newScope(cfg)
	if err != nil {
		return nil, err
	}
	l := &Limiter[K]{
		options:      options{clock: clock.RealClock{}},
		wake:         wake,
		scope:        scope,
		random:       rand.Float64,
		rearm:        make(chan struct{}, 1),
		cfg:          cfg.DeepCopy().WithDefaults(),
		names:        map[jobName]*nameEntry[K]{},
		nameWaiters:  map[K]*nameWaiter[K]{},
		jobs:         newJobs[K](),
		reservations: sets.New[*reservation[K]](),
		unanswered:   map[K]*reservation[K]{},
		slots:        slots{byPool: map[poolID]int{}},
		quotas:       map[poolID]*quotaCap[K]{},
		records:      map[K]*record[K]{},
		shared:       sharedFault[K]{streak: 1, causes: map[Reason]sharedCause{}},
		stalls:       stalls[K]{jobs: sets.New[*job[K]](), learned: map[Reason]time.Duration{}},
		budgets:      [budgets]sets.Set[*job[K]]{uncollectedBudget: {}, keptBudget: {}, unwantedBudget: {}},
	}
	l.queue.waiters = map[K]*waiter[K]{}
	l.queue.pools = pools[K]{byID: map[poolID]*pool[K]{}, buckets: map[bucketID[K]]*bucket[K]{}, room: l.roomIn}
	for _, opt := range opts {
		if opt != nil {
			opt(&l.options)
		}
	}
	return l, nil
}

// SetConfig applies cfg at once. A higher cap wakes waiters; a lower one stops no
// scan, and holds admission until the count is under it. A backoff that has begun
// keeps its end. On an error the old config stays.
func (l *Limiter[K]) SetConfig(cfg Config) error {
	scope, err := newScope(cfg)
	if err != nil {
		return err
	}
	if err := l.scope.forbidChange(scope); err != nil {
		return err
	}
	l.lock()
	defer l.unlock()
	overBudget := l.keptOverBudget()
	l.cfg = cfg.DeepCopy().WithDefaults()
	l.surplusGrew = l.surplusGrew || l.keptOverBudget() > overBudget
	for id := range l.queue.byID {
		l.queue.roomChanged(id)
	}
	for _, t := range slices.Clone(l.timers) {
		l.schedule(t.item)
	}
	return nil
}

// lock begins every call. It first applies whatever has come due, so that no
// answer depends on how promptly Run is scheduled.
func (l *Limiter[K]) lock() {
	l.mu.Lock()
	l.now = l.clock.Now()
	l.fireTimers()
}

// unlock ends every call. It hands out the slots that the call has freed, and
// delivers the wakes once the lock is released.
func (l *Limiter[K]) unlock() {
	l.fireTimers() // the call may have set a deadline that is already past
	l.dispatch()
	pressed, next := l.checkPatience()
	if pressed {
		l.nameStalledJobs()
	}
	next = earlier(next, earlier(l.intervalEnd(), l.probeDeadline()))
	if len(l.timers) > 0 {
		next = earlier(next, l.timers[0].at)
	}
	if !earlier(l.armed, next).Equal(l.armed) {
		l.armed = next
		select {
		case l.rearm <- struct{}{}:
		default:
		}
	}
	wakes, surplusGrew, live := l.wakes, l.surplusGrew, l.state != stopped
	l.wakes, l.surplusGrew = nil, false
	l.mu.Unlock()

	if live && l.wake != nil {
		for _, key := range wakes {
			l.wake(key)
		}
	}
	if live && surplusGrew && l.wakeSurplus != nil {
		l.wakeSurplus()
	}
}

// nextSerial numbers tickets, attempts, failures and timers, so that they can be put in order.
func (l *Limiter[K]) nextSerial() uint64 {
	l.serial++
	return l.serial
}

// without removes item from list, in place.
func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
