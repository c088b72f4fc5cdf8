package discover

import (
	"cmp"
	"context"
	"errors"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// workers is how many keys may be in a hook at once.
const workers = 16

// Watcher submits and forgets a runner's scans. Make one with [New]. Keys do not
// tell watchers apart, so give a runner at most one for nodes and one for images.
type Watcher struct {
	client   kubernetes.Interface
	runner   *runner.Runner
	cfg      Config
	selector labels.Selector
	hooks    Hooks

	mu sync.Mutex
	// tracked outlasts Start, so that the next Start finds what has gone in between.
	tracked map[string]*tracked
	// started says that Start is running, and listed that it has read the cluster.
	started, listed bool
	// changed has the keys whose last change no worker has taken, and working those that workers have.
	changed, working sets.Set[string]
	// searching has the keys of images with holders that are yet to be offered.
	searching sets.Set[string]
}

// New returns a watcher that does nothing until [Watcher.Start] is called.
func New(client kubernetes.Interface, r *runner.Runner, cfg Config, hooks Hooks) (*Watcher, error) {
	errs := check.Nest(nil, cfg.Validate())
	if client == nil {
		errs = append(errs, field.Required(field.NewPath("client"), "must not be nil"))
	}
	if r == nil {
		errs = append(errs, field.Required(field.NewPath("runner"), "must not be nil"))
	}
	if hooks.Scan == nil {
		errs = append(errs, field.Required(field.NewPath("hooks", "Scan"), "it gives each target's scanner"))
	}
	if len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(cfg.Selector, &metav1.LabelSelector{}))
	if err != nil {
		return nil, err
	}
	w := &Watcher{client: client, runner: r, cfg: *cfg.DeepCopy(), selector: selector, hooks: hooks, tracked: map[string]*tracked{}}
	w.cfg.Mode = cmp.Or(cfg.Mode, placement.ImageLocal)
	return w, nil
}

// Start keeps the runner's scans in step with the cluster until ctx ends, and then
// returns nil. It does not start the runner. It logs to klog.FromContext(ctx).
//
// It fails at once if it may not list or watch nodes or pods, and names the right that
// is missing. It waits for an API server that cannot be reached. It may be called again
// once it has returned.
func (w *Watcher) Start(ctx context.Context) error {
	if err := w.begin(); err != nil {
		return err
	}
	defer w.end()
	var informers inform.Group
	defer informers.Wait()
	var running wait.Group
	defer running.Wait()
	queue := workqueue.NewTypedDelayingQueue[string]()
	defer queue.ShutDown()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	v := newInventory(w.cfg.Mode, w.hooks.Filter, func(key string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.changed.Insert(key)
		queue.Add(key)
	})
	if err := w.watch(ctx, &informers, v); err != nil || ctx.Err() != nil {
		return err
	}

	w.mu.Lock()
	for key, t := range w.tracked {
		t.attempts = attempts{}
		w.changed.Insert(key)
		queue.Add(key)
	}
	w.listed = true
	w.mu.Unlock()
	for range workers {
		running.Start(func() { w.work(ctx, queue, v) })
	}
	<-ctx.Done()
	return nil
}

func (w *Watcher) begin() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started {
		return errors.New("the watcher has already been started")
	}
	w.started = true
	w.changed, w.working, w.searching = sets.New[string](), sets.New[string](), sets.New[string]()
	return nil
}

func (w *Watcher) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.started, w.listed = false, false
}

func (w *Watcher) work(ctx context.Context, queue workqueue.TypedDelayingInterface[string], v *inventory) {
	for {
		key, shutDown := queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		next := w.sync(ctx, v, key, w.take(key))
		w.release(key, next)
		if next.again > 0 {
			queue.AddAfter(key, next.again)
		}
		queue.Done(key)
	}
}

func (w *Watcher) take(key string) *tracked {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.Delete(key)
	w.working.Insert(key)
	if w.tracked[key] == nil {
		w.tracked[key] = &tracked{}
	}
	return w.tracked[key]
}

func (w *Watcher) release(key string, next step) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.working.Delete(key)
	w.searching.Delete(key)
	if next.searching {
		w.searching.Insert(key)
	}
	if next.done {
		delete(w.tracked, key)
	}
}

// Idle reports whether Start has read the cluster, and has passed on all that it has
// seen. A hook that has failed counts as called. A host that runs once has finished when
// the runner's Summary is not UnderWay, and Idle is true both before and after that call.
func (w *Watcher) Idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.listed || len(w.changed)+len(w.working) > 0 {
		return false
	}
	for key := range w.searching {
		if unplaced(w.runner.State(key).Stage) {
			return false
		}
	}
	return true
}
