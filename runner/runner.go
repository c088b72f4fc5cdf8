package runner

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/lru"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/limiter"
)

// Runner runs the scans that are submitted to it. Make one with [New]. Its
// methods are safe to call from many goroutines, before, during and after Start.
type Runner struct {
	client kubernetes.Interface
	hooks  Hooks
	// cfg never changes. Its Limiter is the one that New was given.
	cfg        Config
	namespaces []string        // empty for all
	selector   labels.Selector // of cfg.Limiter; everything if that has none

	// mu guards what follows, with all that it points to. It is never held during
	// a request, a hook or planning.
	mu      sync.Mutex
	entries map[string]*entry // by encoded key
	limits  limiter.Config
	// loop serves the present call of Start, or else the last, or else the first to come.
	loop        *loop
	started     bool
	submissions uint64
	// forgotten has the keys that were forgotten while the Jobs were not known, since each may yet turn out to have one.
	forgotten *lru.Cache
	lastSpec  jobspec.Config // of the last scan submitted
}

// maxForgotten bounds what a standby remembers. The Job of a key beyond it is left to finish.
const maxForgotten = 10_000

// New returns a runner that does nothing until [Runner.Start] is called.
func New(client kubernetes.Interface, cfg Config, hooks Hooks) (*Runner, error) {
	var errs field.ErrorList
	if client == nil {
		errs = append(errs, field.Required(field.NewPath("client"), "must not be nil"))
	}
	if hooks.Collect == nil {
		errs = append(errs, field.Required(field.NewPath("hooks", "Collect"), "it stores each result"))
	}
	err := errors.Join(cfg.Validate(), errs.ToAggregate())
	if err != nil {
		return nil, err
	}
	r := &Runner{client: client, hooks: hooks, cfg: *cfg.DeepCopy(), namespaces: cfg.namespaces(), selector: labels.Everything(), entries: map[string]*entry{}}
	r.forgotten = lru.New(maxForgotten)
	r.cfg.Lifecycle = r.cfg.Lifecycle.WithDefaults()
	if cfg.Limiter.Selector != nil {
		if r.selector, err = metav1.LabelSelectorAsSelector(r.cfg.Limiter.Selector); err != nil {
			return nil, err
		}
	}
	r.limits = limitsFor(cfg.Limiter)
	if r.loop, err = newLoop(r); err != nil {
		return nil, err
	}
	return r, nil
}

// defaultWaiterTimeout is longer than the limiter's own. That one guards against
// a host that drops a key in silence, which the runner never does, and every
// waiting key has to ask again within a third of it.
const defaultWaiterTimeout = 15 * time.Minute

// limitsFor leaves out the scope, since the runner shows its limiter only the Jobs that count.
func limitsFor(cfg limiter.Config) limiter.Config {
	cfg.Selector, cfg.Namespaces = nil, nil
	if cfg.WaiterTimeout.Duration == 0 {
		cfg.WaiterTimeout.Duration = defaultWaiterTimeout
	}
	return cfg.WithDefaults()
}

// Start runs scans until ctx ends, and then returns nil. Jobs that are still
// running are left for the next start, in this process or another. It logs, and
// rarely, to klog.FromContext(ctx).
//
// It fails if it may not list or watch nodes, Jobs or pods, and names the right
// that is missing. It also fails once its credentials have been refused for a minute.
// It waits for an API server that cannot be reached.
//
// Start may be called again once it has returned, as when a lease is lost and
// won again. Submitted scans and results are remembered. Failures are not, but
// for those that a [Scan] gave.
func (r *Runner) Start(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l, err := r.begin(ctx)
	if err != nil {
		return err
	}
	err = l.run()
	cancel()
	l.awaitTasks()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = false
	for _, e := range r.entries {
		e.wakeAt(time.Time{}, nil)
		if e.forgotten {
			r.forgotten.Add(e.id, nil)
		}
		if e.scan == nil && e.result == nil {
			delete(r.entries, e.id)
		}
	}
	return err
}

// begin readies a loop for one call of Start.
func (r *Runner) begin(ctx context.Context) (*loop, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		return nil, errors.New("the runner has already been started")
	}
	if r.loop.ctx != nil {
		l, err := newLoop(r)
		if err != nil {
			return nil, err
		}
		r.loop = l
		for _, e := range r.entries {
			e.progress = progress{}
			e.resetState()
		}
	}
	r.started, r.loop.ctx = true, ctx
	return r.loop, nil
}

// NeedLeaderElection tells a controller-runtime manager to start the runner only
// in the leader.
func (r *Runner) NeedLeaderElection() bool { return true }

// Owns reports whether obj is a Job of this runner, or the pod of one. A host that
// watches pods passes over these, or it would scan its own scans. Anyone who may
// create pods in the runner's namespaces can give one the label that this reads.
func (r *Runner) Owns(obj metav1.Object) bool {
	return obj.GetLabels()[LabelRunner] == r.cfg.Name && (len(r.namespaces) == 0 || slices.Contains(r.namespaces, obj.GetNamespace()))
}

// Submit says that s should be scanned, and never waits for that. It may come
// before Start and at every reconcile: the latest target counts, and a key that
// is Scanned stays so until its revision changes, its result is due, or it is
// rescanned or forgotten. An error is bad input, names each bad field, and changes nothing.
//
// Scans that are submitted before Start get their slots by priority, and then in
// the order of submission. After a restart that order goes on from the keys whose
// Jobs are found, so that a host that keeps restarting still gets to the last key.
func (r *Runner) Submit(s Scan) error {
	s = s.clone()
	s.defaultJob(r.cfg.Name)
	if err := r.validate(&s); err != nil {
		return err
	}
	id := identityOfScan(&s)

	r.mu.Lock()
	defer r.mu.Unlock()
	// Thousands of scans have the same scanner, and can share what it points to.
	if reflect.DeepEqual(&s.Spec, &r.lastSpec) {
		s.Spec = r.lastSpec
	}
	r.lastSpec = s.Spec
	e := r.entryFor(id.key)
	if e.scan == nil {
		r.submissions++
		e.order = r.submissions
		if e.hadUnfinishedJob && r.isLive() {
			r.loop.reorderSoon()
		}
	}
	e.submit(&s, id.revision)
	if r.isLive() {
		r.loop.queue.add(e.id)
	}
	return nil
}

// isLive reports whether a call of Start is under way, and has read the cluster.
func (r *Runner) isLive() bool { return r.started && r.loop.synced }

// Rescan makes key due now, even if it is parked, though not before its NotBefore.
// A running Job is left to finish, and its result counts as the new one. A later
// Submit with the same Last does not undo it. It does nothing for a key that is not known.
func (r *Runner) Rescan(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[encode(key)]
	if e == nil {
		return
	}
	e.rescan()
	if r.isLive() {
		r.loop.limiter.MakeDue(e.id)
		r.loop.queue.add(e.id)
	}
}

// Forget drops key with its failures and the fact of its result, and deletes its
// unfinished Job, even one from before a restart. A later Submit scans it
// afresh. It is harmless for a key that is not known.
func (r *Runner) Forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := encode(key)
	if key != "" && !r.isLive() {
		r.forgotten.Add(id, nil)
	}
	switch e := r.entries[id]; {
	case e == nil:
	case r.isLive() || r.started && len(e.jobs) > 0:
		e.forget()
		r.loop.queue.addUrgent(id)
	default:
		delete(r.entries, id)
	}
}

// SetLimits replaces [Config.Limiter] at once, as limiter.Limiter.SetConfig does.
// Selector and Namespaces cannot change, and may be left out. On an error the
// old limits stay.
func (r *Runner) SetLimits(cfg limiter.Config) error {
	errs := check.Nest(nil, cfg.Validate())
	if cfg.Selector != nil && !equality.Semantic.DeepEqual(cfg.Selector, r.cfg.Limiter.Selector) {
		errs = append(errs, field.Forbidden(field.NewPath("selector"), "cannot be changed"))
	}
	if len(cfg.Namespaces) > 0 && !slices.Equal((&Config{Limiter: cfg}).namespaces(), r.namespaces) {
		errs = append(errs, field.Forbidden(field.NewPath("namespaces"), "cannot be changed"))
	}
	if len(errs) > 0 {
		return errs.ToAggregate()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	limits := limitsFor(cfg)
	if err := r.loop.limiter.SetConfig(limits); err != nil {
		return err
	}
	r.limits = limits
	for _, e := range r.entries {
		if e.asking && r.isLive() { // it may have another reason to wait, or have to ask sooner
			r.loop.queue.add(e.id)
		}
	}
	return nil
}

func (r *Runner) entryFor(id string) *entry {
	e := r.entries[id]
	if e == nil {
		e = &entry{id: id}
		e.key, _ = decode(id)
		r.entries[id] = e
	}
	return e
}
