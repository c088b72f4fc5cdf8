package main

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/scanjob/scanjob/limiter"
)

const (
	workers = 4
	// reconcileTimeout keeps a request that hangs from taking a worker for good.
	reconcileTimeout = 30 * time.Second
)

// operator is the state of one term as leader.
type operator struct {
	cfg    config
	client kubernetes.Interface
	log    *slog.Logger

	queue    workqueue.TypedRateLimitingInterface[key]
	limiter  *limiter.Limiter[key]
	cache    *clusterCache
	results  results
	progress *progress
	// deleted has the UIDs of deleted Jobs that the cache still shows. It only saves requests.
	deleted sync.Map
}

func newOperator(cfg config, client kubernetes.Interface, log *slog.Logger) (*operator, error) {
	o := &operator{cfg: cfg, client: client, log: log, results: results{stored: map[key]bool{}}, progress: newProgress()}
	var err error
	if o.cache, err = newClusterCache(cfg, client); err != nil {
		return nil, err
	}
	o.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[key](time.Second, 30*time.Second))
	o.limiter, err = limiter.New(cfg.limiter, o.queue.Add, limiter.WithSurplusWake(func() { o.queue.Add(surplusKey) }))
	return o, err
}

// run scans until ctx ends or watch returns. watch is called once every target is known.
func (o *operator) run(ctx context.Context, watch func(context.Context, *progress)) error {
	var running sync.WaitGroup
	defer running.Wait()
	defer o.queue.ShutDown()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	if err := o.subscribe(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	spawn := func(task func()) {
		running.Add(1)
		go func() { defer running.Done(); task() }()
	}
	spawn(func() { o.limiter.Run(ctx, nil) }) // subscribe has waited for the sync
	for range workers {
		spawn(func() { o.work(ctx) })
	}
	watch(ctx, o.progress)
	return nil
}

func (o *operator) work(ctx context.Context) {
	for {
		k, shutDown := o.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		limited, cancel := context.WithTimeout(ctx, reconcileTimeout)
		if err := o.reconcile(limited, k); err == nil {
			o.queue.Forget(k)
		} else if ctx.Err() == nil {
			o.log.Warn("will try again", "target", title(k), "error", err)
			o.queue.AddRateLimited(k)
		}
		cancel()
		o.queue.Done(k)
	}
}
