package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/scanjob/scanjob/limiter"
)

type options struct {
	namespace      string
	metricsAddress string
	limits         limiter.Config
}

// run runs the operator until ctx ends.
func run(ctx context.Context, config *rest.Config, registry prometheus.Registerer, o options) error {
	if o.namespace == "" {
		return errors.New("the namespace must not be empty")
	}
	r := &reconciler{}
	lim, err := limiter.New(o.limits, func(k key) { r.queue.Add(k) })
	if err != nil {
		return err
	}
	if err := registry.Register(statsCollector(lim.Stats)); err != nil {
		return err
	}

	ours := cache.ByObject{Label: labels.SelectorFromSet(jobLabels())}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  newScheme(),
		Metrics: metricsserver.Options{BindAddress: o.metricsAddress},
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{o.namespace: {}},
			// The limiter counts every Job that this cache shows it.
			ByObject: map[client.Object]cache.ByObject{&batchv1.Job{}: ours, &corev1.Pod{}: ours},
		},
		// A limiter bounds one process.
		LeaderElection:                true,
		LeaderElectionID:              operatorName,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return err
	}
	r.client, r.live, r.cache, r.limiter = mgr.GetClient(), mgr.GetAPIReader(), mgr.GetCache(), lim

	err = builder.TypedControllerManagedBy[key](mgr).
		Named(operatorName).
		Watches(&NodeScan{}, handler.TypedEnqueueRequestsFromMapFunc(r.keysOfScan), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Node{}, handler.TypedEnqueueRequestsFromMapFunc(r.keysOfNode)).
		Watches(&batchv1.Job{}, handler.TypedEnqueueRequestsFromMapFunc(keysOfJobOrPod)).
		Watches(&corev1.Pod{}, handler.TypedEnqueueRequestsFromMapFunc(keysOfJobOrPod)).
		WatchesRawSource(source.TypedFunc[key](r.startLimiter)).
		// Name validation would refuse a second run in one process.
		WithOptions(controller.TypedOptions[key]{MaxConcurrentReconciles: 4, SkipNameValidation: ptr.To(true)}).
		Complete(r)
	if err != nil {
		return fmt.Errorf("building the controller: %w", err)
	}
	return mgr.Start(ctx)
}
