package simcluster

import (
	"context"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// retryDelay is the wait after a write that failed.
const retryDelay = 100 * time.Millisecond

// apiServer is what the controllers write to. It takes over the objects that it is given.
type apiServer interface {
	create(Object) (Object, error)
	update(o Object, subresource string) (Object, error)
	delete(Object, metav1.DeleteOptions) error
	bind(pod *corev1.Pod, node string) (Object, error)
}

// controllers are the Job controller, the scheduler, the kubelets, the garbage collector
// and the quota controller. They share one goroutine, which syncs an object when it
// changes and when a time that it waits for has come.
type controllers struct {
	Options
	t    TB
	api  apiServer
	logs logs
	// syncNode is set where admission taints new nodes.
	syncNode func(*corev1.Node)

	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}

	mu      sync.Mutex
	inbox   []func() // to be run by the goroutine, which owns all that follows
	arrived chan struct{}

	cache    objectCache
	agenda   []appointment // by time
	booked   sets.Set[appointment]
	jobs     map[types.UID]*jobState
	pods     map[types.UID]*podState
	reported int // events so far
}

type appointment struct {
	uid types.UID
	at  int64 // in Unix nanoseconds
}

func newControllers(t TB, api apiServer, options Options) *controllers {
	c := &controllers{
		Options: options, t: t, api: api, done: make(chan struct{}), arrived: make(chan struct{}, 1),
		cache: newObjectCache(), booked: sets.New[appointment](), jobs: map[types.UID]*jobState{}, pods: map[types.UID]*podState{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *controllers) start() {
	go func() {
		defer close(c.done)
		for c.ctx.Err() == nil {
			c.step()
		}
	}()
}

func (c *controllers) stop() {
	c.cancel()
	<-c.done
}

// step reads the inbox, and then keeps the next appointment or waits for it.
func (c *controllers) step() {
	c.mu.Lock()
	inbox := c.inbox
	c.inbox = nil
	c.mu.Unlock()
	for _, f := range inbox {
		f()
	}
	var due <-chan time.Time
	if len(c.agenda) > 0 {
		next := c.agenda[0]
		wait := time.Until(time.Unix(0, next.at))
		if wait <= 0 {
			c.agenda = c.agenda[1:]
			c.booked.Delete(next)
			c.sync(c.cache.objects[next.uid])
			return
		}
		due = time.After(wait)
	}
	select {
	case <-due:
	case <-c.arrived:
	case <-c.ctx.Done():
	}
}

func (c *controllers) post(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inbox = append(c.inbox, f)
	signal(c.arrived)
}

// notify tells the controllers of a change. It does not block.
func (c *controllers) notify(change Change) {
	if _, isEvent := change.Object.(*corev1.Event); !isEvent {
		c.post(func() { c.observe(change.Object, change.Type == watch.Deleted) })
	}
}

// observe updates the cache, and wakes all that the change bears on.
func (c *controllers) observe(o Object, deleted bool) {
	uid := o.GetUID()
	switch {
	case deleted:
		c.cache.remove(uid)
		delete(c.jobs, uid)
		delete(c.pods, uid)
		c.wakeAll(c.cache.owned[uid], 0)
	case !c.cache.put(o):
		return
	default:
		c.wake(uid, 0)
	}
	for _, owner := range o.GetOwnerReferences() {
		c.wake(owner.UID, c.Pace.Controller)
	}
	released := deleted
	switch o := o.(type) {
	case *corev1.Pod:
		released = deleted || hasEnded(o)
		if released && o.Spec.NodeName != "" {
			c.wakeAll(c.cache.pods[""], c.Pace.Controller)
		}
		if deleted {
			c.logs.forget(o)
		}
	case *corev1.Node:
		c.wakeAll(c.cache.pods[""], c.Pace.Controller)
		c.wakeAll(c.cache.pods[o.Name], 0)
	}
	if released {
		c.wakeAll(c.cache.quotas[o.GetNamespace()], c.Pace.Quota)
	}
}

func (c *controllers) sync(o Object) {
	if o == nil || c.collectGarbage(o) {
		return
	}
	switch o := o.(type) {
	case *batchv1.Job:
		c.syncJob(o)
	case *corev1.Pod:
		c.syncPod(o)
	case *corev1.ResourceQuota:
		c.syncQuota(o)
	case *corev1.Node:
		if c.syncNode != nil {
			c.syncNode(o)
		}
	}
}

func (c *controllers) wake(uid types.UID, after time.Duration) { c.wakeAt(uid, time.Now().Add(after)) }

func (c *controllers) wakeAll(uids sets.Set[types.UID], after time.Duration) {
	for _, o := range lookup[Object](&c.cache, uids) {
		c.wake(o.GetUID(), after)
	}
}

func (c *controllers) wakeAt(uid types.UID, at time.Time) {
	a := appointment{uid, at.UnixNano()}
	if c.booked.Has(a) {
		return
	}
	c.booked.Insert(a)
	i, _ := slices.BinarySearchFunc(c.agenda, a, func(other, a appointment) int {
		if other.at > a.at {
			return 1
		}
		return -1 // after all others of the same time
	})
	c.agenda = slices.Insert(c.agenda, i, a)
}

// await reports whether at has come. If not, o is synced again then.
func (c *controllers) await(o Object, at time.Time) bool {
	if time.Now().Before(at) {
		c.wakeAt(o.GetUID(), at)
		return false
	}
	return true
}

// firstTime sets *t to now if it is zero, and returns it.
func firstTime(t *time.Time) time.Time {
	if t.IsZero() {
		*t = time.Now()
	}
	return *t
}

// backoff is the wait before the next try after n failures, from 1. It is never zero, so that nothing spins.
func (c *controllers) backoff(n int32) time.Duration {
	return min(max(c.Pace.Backoff, 10*time.Millisecond)<<min(n-1, 16), 5*time.Minute)
}

// update reports whether the write was made.
func (c *controllers) update(o Object, subresource string) bool {
	written, err := c.api.update(o, subresource)
	return c.wrote(o, written, err)
}

func (c *controllers) delete(o Object, grace *int64) {
	c.wrote(o, nil, c.api.delete(o, metav1.DeleteOptions{
		GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(o.GetUID())), PropagationPolicy: ptr.To(metav1.DeletePropagationBackground),
	}))
}

// wrote takes the answer to a write of o, and reports whether it succeeded.
func (c *controllers) wrote(o, answer Object, err error) bool {
	switch {
	case err == nil && answer != nil:
		c.observe(answer, false)
	case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err), c.ctx.Err() != nil: // the watch brings what has changed
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err), apierrors.IsBadRequest(err):
		c.t.Errorf("the API server refused a write of the simulated controllers to %s %s: %v", kindOf(o).Kind, nameOf(o), err)
	default:
		c.wake(o.GetUID(), retryDelay)
	}
	return err == nil
}
