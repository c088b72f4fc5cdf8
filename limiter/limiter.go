package limiter

import (
	"math/rand/v2"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Limiter admits scan Jobs, each of which has a key of type K. Make one with New.
// Its methods are safe to call at once from many goroutines, but one key's
// Acquire, create and Created must not overlap another round for that key, which
// a work queue ensures.
type Limiter[K comparable] struct {
	options
	wake  func(K)
	scope scope
	// rearm tells Run that a deadline comes before the one it is waiting for.
	rearm chan struct{}

	mu     sync.Mutex
	cfg    Config // with defaults
	state  state
	now    time.Time // read once for each hold of mu
	next   deadline  // the earliest, as of the last unlock
	armed  deadline  // what Run is waiting for
	serial uint64    // the last ticket or attempt number given out
	wakes  []K       // to deliver once mu is released

	names        map[jobName]*nameEntry[K]
	nameWaiters  map[K]*nameWaiter[K]
	jobs         jobs[K]
	reservations reservations[K]
	slots        slots
	interval     interval
	queue        queue[K]
	history      history[K]
	finished     finished[K]
	stalls       stalls[K]

	admitOne bool  // the next admission may pass MaxUncollected
	totals   Stats // only the counters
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

// New returns a limiter that admits nothing until Run is called. It starts no goroutine.
//
// wake is called with a key that should call Acquire again; a work queue's Add
// suits it. It is called with no lock held, from Run or from inside any other
// call to the limiter or its handler. It may use the limiter, but must not block,
// and must be safe to call concurrently. If it is nil, keys have only RetryAfter.
func New[K comparable](cfg Config, wake func(K), opts ...Option) (*Limiter[K], error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	scope, err := newScope(cfg)
	if err != nil {
		return nil, err
	}
	l := &Limiter[K]{
		options:      options{clock: clock.RealClock{}},
		wake:         wake,
		scope:        scope,
		rearm:        make(chan struct{}, 1),
		cfg:          cfg.DeepCopy().WithDefaults(),
		names:        map[jobName]*nameEntry[K]{},
		nameWaiters:  map[K]*nameWaiter[K]{},
		jobs:         jobs[K]{absent: map[jobID]*job[K]{}, byKey: multiMap[K, *job[K]]{}},
		reservations: reservations[K]{unanswered: map[K]*reservation[K]{}, byKey: multiMap[K, *reservation[K]]{}},
		slots:        slots{byPool: map[poolID]int{}},
		stalls:       stalls[K]{learned: map[Reason]time.Duration{}},
		history:      history[K]{records: map[K]*record[K]{}, random: rand.Float64},
	}
	l.queue = queue[K]{
		pools:   pools[K]{byID: map[poolID]*pool[K]{}, buckets: map[bucketID[K]]*bucket[K]{}, room: l.roomIn},
		waiters: map[K]*waiter[K]{},
	}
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
	if err := cfg.Validate(); err != nil {
		return err
	}
	scope, err := newScope(cfg)
	if err != nil {
		return err
	}
	if err := l.scope.forbidChange(scope); err != nil {
		return err
	}
	l.lock()
	defer l.unlock()
	surplus := l.finished.surplus(&l.cfg)
	l.cfg = cfg.DeepCopy().WithDefaults()
	l.queue.capsChanged()
	l.reviewStalls()
	l.expire()
	l.finished.grew = l.finished.surplus(&l.cfg) > surplus
	return nil
}

// lock begins every call. It first applies whatever has come due, so that no
// answer depends on how promptly Run is scheduled.
func (l *Limiter[K]) lock() {
	l.mu.Lock()
	l.now = l.clock.Now()
	if l.next.reached(l.now) {
		l.expire()
	}
}

// unlock ends every call. It hands out the slots that the call has freed, and
// delivers the wakes once the lock is released.
func (l *Limiter[K]) unlock() {
	l.dispatch()
	if l.mayNameMore() {
		l.nameStalledJobs()
	}
	l.next = l.deadline()
	if l.next.before(l.armed) {
		l.armed = l.next
		select {
		case l.rearm <- struct{}{}:
		default:
		}
	}
	wakes, live := l.wakes, l.state != stopped
	surplus := l.finished.grew && l.finished.surplus(&l.cfg) > 0 || l.stalls.grew
	l.wakes, l.finished.grew, l.stalls.grew = nil, false, false
	l.mu.Unlock()

	if live && l.wake != nil {
		for _, key := range wakes {
			l.wake(key)
		}
	}
	if live && surplus && l.wakeSurplus != nil {
		l.wakeSurplus()
	}
}

func (l *Limiter[K]) expire() {
	l.expireReservations()
	l.expireJobs()
	l.expireStalls()
	l.totals.ExpiredOffers += l.queue.expire(&l.cfg, l.now)
	l.wakes = l.history.expire(&l.cfg, l.now, l.wakes)
}

// deadline is when expire or dispatch next has work to do.
func (l *Limiter[K]) deadline() deadline {
	return earliest(
		l.reservationDeadline(),
		l.reservations.lapsed.deadline(retention(&l.cfg)),
		l.jobs.dyingDeadline(&l.cfg),
		l.jobs.absentSince.deadline(retention(&l.cfg)),
		l.queue.deadline(&l.cfg),
		l.history.deadline(),
		l.stalls.deadline(),
		l.probeDeadline(),
		l.interval.deadline(&l.cfg, l.now),
	)
}
