package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/runner"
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
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  newScheme(),
		Metrics: metricsserver.Options{BindAddress: o.metricsAddress},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{o.namespace: {}}},
		// A runner's limits bound one process.
		LeaderElection:                true,
		LeaderElectionID:              operatorName,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), attempts: newAttemptMetrics()}
	cfg := runner.Config{Name: operatorName, Namespaces: []string{o.namespace}, Limiter: o.limits}
	cfg.Limiter.Selector = &metav1.LabelSelector{MatchLabels: jobLabels()} // the Jobs that adopt is asked about
	if err := r.addRunner(mgr, cfg); err != nil {
		return err
	}
	stats := statsCollector(func() limiter.Stats { return r.runner.Summary().Limiter })
	for _, collector := range append(r.attempts.collectors(), stats) {
		if err := registry.Register(collector); err != nil {
			return err
		}
	}

	err = builder.TypedControllerManagedBy[key](mgr).
		Named(operatorName).
		Watches(&NodeScan{}, handler.TypedEnqueueRequestsFromMapFunc(r.keysOfScan), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(nodeMetadata(), handler.TypedEnqueueRequestsFromMapFunc(r.keysOfNode)).
		// Name validation would refuse a second run in one process.
		WithOptions(controller.TypedOptions[key]{SkipNameValidation: ptr.To(true)}).
		Complete(r)
	if err != nil {
		return fmt.Errorf("building the controller: %w", err)
	}
	return mgr.Start(ctx)
}

// addRunner has the manager start a runner once this process is the leader.
func (r *reconciler) addRunner(mgr ctrl.Manager, cfg runner.Config) error {
	clientset, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	r.runner, err = runner.New(clientset, cfg, runner.Hooks{Prepare: r.stillWanted, Collect: r.collect, Changed: r.changed, Ended: r.attempts.ended, Adopt: adopt})
	if err != nil {
		return err
	}
	return mgr.Add(r.runner)
}
