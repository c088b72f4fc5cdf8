package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

// operator is the state of one term as leader. It says how to scan what is found
// (targets.go), stores what comes back (collect.go) and reports the rest (events.go).
type operator struct {
	cfg     *config
	client  kubernetes.Interface
	log     *slog.Logger
	started time.Time

	runner   *runner.Runner
	watchers []*discover.Watcher
	// results and failures are the ConfigMaps. With --output-dir a result is a file in
	// dir, and its ConfigMap only describes it.
	results, failures *store
	dir               *outputDir
	warnForbidden     sync.Once

	mu      sync.Mutex
	targets map[key]target
	// reported has what was last logged for each target.
	reported map[key]news
}

func newOperator(cfg *config, client kubernetes.Interface, log *slog.Logger) (*operator, error) {
	o := &operator{
		cfg: cfg, client: client, log: log, started: time.Now(), targets: map[key]target{}, reported: map[key]news{},
		results:  newStore(client, cfg.namespace, ownLabels(), cfg.outputDir != ""),
		failures: newStore(client, cfg.namespace, failureLabels(), false),
	}
	limits := cfg.limiter
	limits.Selector = metav1.SetAsLabelSelector(ownLabels())
	var err error
	o.runner, err = runner.New(client,
		runner.Config{Name: operatorName, Namespaces: []string{cfg.namespace}, Limiter: limits, Lifecycle: cfg.lifecycle, CopyPullSecrets: cfg.copyPullSecrets},
		runner.Hooks{Collect: o.collect, Changed: o.stateChanged, Adopt: o.adopt})
	if err != nil {
		return nil, err
	}
	for _, wanted := range cfg.discovery() {
		w, err := discover.New(client, o.runner, wanted, discover.Hooks{Scan: o.scan, Gone: o.gone, Filter: cfg.selects})
		if err != nil {
			return nil, err
		}
		o.watchers = append(o.watchers, w)
	}
	if cfg.outputDir != "" {
		o.dir, err = openOutputDir(cfg.outputDir)
	}
	return o, err
}

// adopt claims a Job that has the operator's label and not the runner's.
func (o *operator) adopt(job *batchv1.Job) (_, revision string, ok bool) {
	k := jobKey(job)
	if o.dir != nil {
		return k.String(), "unpacked", true // its output cannot be stored, so it is replaced
	}
	return k.String(), o.cfg.scanner(k).revision, true
}

// run scans until ctx ends or watch returns. watch is called once every target is submitted.
func (o *operator) run(ctx context.Context, watch func(context.Context, *operator)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	o.results.follow(ctx)
	o.failures.follow(ctx)

	var running wait.Group
	errs := make([]error, len(o.watchers)+1)
	for i, w := range o.watchers {
		running.Start(func() { defer stop(); errs[i] = w.Start(ctx) })
	}
	// The runner must know which targets have a result before it sees their kept Jobs.
	if wait.PollUntilContextCancel(ctx, progressTick/4, false, func(context.Context) (bool, error) { return o.idle(), nil }) == nil {
		running.Start(func() { o.keepUpUntilDone(ctx) })
		running.Start(func() { defer stop(); watch(ctx, o) })
		errs[len(o.watchers)] = o.runner.Start(ctx)
	}
	stop()
	running.Wait()
	return errors.Join(errs...)
}

// idle reports whether the runner has been told of every target that has been seen.
func (o *operator) idle() bool {
	for _, w := range o.watchers {
		if !w.Idle() {
			return false
		}
	}
	return true
}
