// Package simcluster is a Kubernetes cluster in memory, for tests. Its API server is an
// http.RoundTripper, so its clients are real ones. Its controllers run each Job as a
// [Script] says, and [Attach] runs them on a real API server.
//
// It works in real time and inside testing/synctest. Package runnertest is its public
// face; the faults and the pace are for the project's own tests.
package simcluster

import (
	"net/http"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// TB is the part of testing.TB that a cluster needs.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Object is an object of any built-in kind.
type Object interface {
	metav1.Object
	runtime.Object
}

// Options set up a cluster. With the zero value, every Job succeeds at once.
type Options struct {
	Script Script
	Pace   Pace
}

// Pace says how long the cluster's own steps take. Zero is at once.
type Pace struct {
	Request    time.Duration // to answer a request
	Controller time.Duration // for the Job controller or the scheduler to act on a change
	Start      time.Duration // from a pod's binding to the start of its containers
	Notice     time.Duration // for the kubelet to report that a container has ended
	Stop       time.Duration // for a deleted pod to go
	Backoff    time.Duration // before a failed pod or container is first tried again; it doubles
	Quota      time.Duration // for a quota's usage to fall
	PodGC      time.Duration // for the pods of a deleted node to go
}

// RealPace is about that of a healthy real cluster.
func RealPace() Pace {
	return Pace{
		Request: 10 * time.Millisecond, Controller: 100 * time.Millisecond, Start: time.Second, Notice: time.Second,
		Stop: time.Second, Backoff: 10 * time.Second, Quota: time.Second, PodGC: time.Minute,
	}
}

// Cluster is an API server and its controllers. Its methods are safe for concurrent use.
type Cluster struct {
	t           TB
	pace        Pace
	controllers *controllers

	mu        sync.Mutex // guards all that follows, and is never held while time passes
	store     store
	refused   map[string]int
	requests  map[string]int
	intercept Interceptor
	downUntil time.Time
	closed    bool
}

// New starts a cluster that lasts until the test's cleanup. It holds objects as they
// are given: it runs no Job and no pod among them.
func New(t TB, options Options, objects ...runtime.Object) *Cluster {
	t.Helper()
	c := &Cluster{t: t, pace: options.Pace, store: newStore(), refused: map[string]int{}, requests: map[string]int{}}
	c.controllers = newControllers(t, local{c}, options)
	c.store.observers = []func(Change){c.controllers.notify}
	c.Put(objects...)
	c.controllers.start()
	t.Cleanup(func() {
		c.controllers.stop()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.closed = true
		c.store.endWatches()
	})
	return c
}

// Config returns the config of a client that is not throttled. Set its QPS to change that.
func (c *Cluster) Config() *rest.Config {
	return &rest.Config{Host: "http://cluster.invalid", Transport: http.RoundTripper(c), QPS: -1}
}

// Client returns a new client with [Cluster.Config].
func (c *Cluster) Client() *kubernetes.Clientset { return kubernetes.NewForConfigOrDie(c.Config()) }

// Put stores objects as they are, status and all, in place of any of the same name. It
// is no request, and passes no admission. The controllers do not run a Job that it adds.
func (c *Cluster) Put(objects ...runtime.Object) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	var quotas []*corev1.ResourceQuota
	for _, given := range objects {
		k := kindOf(given)
		if k == nil {
			c.t.Fatalf("the cluster holds only Kubernetes' built-in kinds, and %T is not one", given)
			return
		}
		o := given.DeepCopyObject().(Object)
		old := c.store.get(k, o.GetNamespace(), o.GetName())
		c.store.identify(o, old)
		if _, isJob := o.(*batchv1.Job); isJob && old == nil {
			c.controllers.leaveAlone(o.GetUID())
		}
		c.store.write(k, o)
		if quota, ok := o.(*corev1.ResourceQuota); ok {
			quotas = append(quotas, quota)
		}
	}
	for _, quota := range quotas {
		counted := quota.DeepCopy()
		c.store.countNewLimits(counted)
		c.store.write(kindOf(quota), counted)
	}
}

// Remove takes the object of o's kind and name away at once, if there is one. It is no request.
func (c *Cluster) Remove(o Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.store.get(kindOf(o), o.GetNamespace(), o.GetName()); old != nil {
		c.store.remove(kindOf(o), old)
	}
}

// List returns copies of all objects of one kind, such as *batchv1.Job, by namespace and name. It is no request.
func List[T Object](c *Cluster) []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	var zero T
	var found []T
	for _, o := range c.store.list(kindOf(zero), func(Object) bool { return true }) {
		found = append(found, o.DeepCopyObject().(T))
	}
	return found
}

// Change is one write to the API server. Its objects must not be changed.
type Change struct {
	Type watch.EventType
	// Old is nil if Object was added.
	Object, Old Object
}

// Observe has f called with each later change, inside the write. It must not block or call the cluster.
func (c *Cluster) Observe(f func(Change)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store.observers = append(c.store.observers, f)
}

// SetRun replaces what the script said of job, for the containers that have yet to end.
// So a Job that runs [Forever] can be finished, and a stall can be lifted.
func (c *Cluster) SetRun(job *batchv1.Job, run Run) { c.controllers.setRun(job, run) }

// SetLog gives a log to a container of a pod that the controllers do not run.
func (c *Cluster) SetLog(pod *corev1.Pod, container, log string) {
	c.controllers.logs.set(pod, container, log)
}
