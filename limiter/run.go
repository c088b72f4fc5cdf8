package limiter

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

type state uint8

const (
	notStarted state = iota
	syncing
	running
	stopped
)

// syncPoll is how often synced is asked. It is real time, whatever the limiter's
// clock, since an informer syncs in real time.
const syncPoll = 10 * time.Millisecond

// Run opens admission once synced returns true, and then keeps the limiter's
// timers until ctx ends. After that, Acquire refuses and nothing is woken.
//
// Pass the HasSynced of the registration that AddEventHandler returned. The
// informer's own can be true before the handler has been shown every Job. A nil
// synced means that there is nothing to wait for.
//
// Run may be called again after it has returned. While one call is active,
// another only waits for its ctx.
func (l *Limiter[K]) Run(ctx context.Context, synced func() bool) {
	if !l.start() {
		<-ctx.Done()
		return
	}
	defer l.setState(stopped)

	isSynced := func(context.Context) (bool, error) { return synced == nil || synced(), nil }
	if wait.PollUntilContextCancel(ctx, syncPoll, true, isSynced) != nil || ctx.Err() != nil {
		return
	}
	l.setState(running)
	for ctx.Err() == nil {
		l.sleep(ctx, l.tick())
	}
}

func (l *Limiter[K]) start() bool {
	l.lock()
	defer l.unlock()
	if l.state == syncing || l.state == running {
		return false
	}
	l.state = syncing
	return true
}

func (l *Limiter[K]) setState(to state) {
	l.lock()
	defer l.unlock()
	l.state = to
}

// tick applies what is due, and returns when to do so again.
func (l *Limiter[K]) tick() time.Time {
	l.lock()
	l.armed = time.Time{}
	l.unlock()

	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.rearm: // what it signals is in armed
	default:
	}
	return l.armed
}

// sleep returns at the deadline, or sooner if an earlier one arises or ctx ends.
func (l *Limiter[K]) sleep(ctx context.Context, until time.Time) {
	var fired <-chan time.Time
	if !until.IsZero() {
		now := l.clock.Now()
		if !now.Before(until) {
			return
		}
		timer := l.clock.NewTimer(until.Sub(now))
		defer timer.Stop()
		// A clock that has jumped since it was read would make the timer late.
		if after := l.clock.Now(); !after.Before(until) || after.Sub(now) >= time.Millisecond {
			return
		}
		fired = timer.C()
	}
	select {
	case <-fired:
	case <-l.rearm:
	case <-ctx.Done():
	}
}
