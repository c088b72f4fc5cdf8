package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
)

type cluster struct {
	client kubernetes.Interface
	lock   resourcelock.Interface // nil with no leader election
}

// connect finds the cluster as kubectl does, and loads the config for it.
func connect(ctx context.Context, opts options) (cluster, *config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = opts.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: opts.context}
	overrides.Context.Namespace = opts.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)

	// A bad config is reported even where there is no cluster.
	namespace, _, _ := loader.Namespace() // ClientConfig gives the same error
	cfg, err := opts.load(cmp.Or(namespace, opts.namespace, metav1.NamespaceDefault))
	if err != nil {
		return cluster{}, cfg, err
	}
	rest, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return cluster{}, cfg, errors.New("no cluster is configured: set KUBECONFIG or pass --kubeconfig")
	} else if err != nil {
		return cluster{}, cfg, fmt.Errorf("kubeconfig: %w", err)
	}
	rest.QPS, rest.Burst = 50, 100 // at the default of 5, freed slots would idle
	var c cluster
	if c.client, err = kubernetes.NewForConfig(rest); err == nil && opts.leaderElect {
		c.lock, err = newLock(rest, cfg.namespace)
	}
	if err != nil {
		return cluster{}, cfg, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := checkAccess(ctx, c, cfg); err != nil {
		return c, cfg, err
	}
	return c, cfg, usePriorityClass(ctx, c.client, cfg)
}

// checkAccess fails at once on what an informer or the elector would retry for ever, or a standby
// would meet only when it takes over: a cluster that does not answer, a missing namespace or missing rights.
func checkAccess(ctx context.Context, c cluster, cfg *config) error {
	core, namespace := c.client.CoreV1(), cfg.namespace
	if _, err := core.Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	if cfg.scanImages {
		if _, err := core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsForbidden(err) {
			return fmt.Errorf("scanning images needs the right to list pods across the cluster: %w", err)
		}
	}
	if c.lock != nil {
		if _, _, err := c.lock.Get(ctx); apierrors.IsForbidden(err) {
			return fmt.Errorf("--leader-elect needs the right to get lease %s: %w", c.lock.Describe(), err)
		}
	}
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}
	if _, err := core.ConfigMaps(namespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return fmt.Errorf("results cannot be stored in namespace %s: %w", namespace, err)
	}
	if _, err := core.ConfigMaps(namespace).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("results cannot be read in namespace %s: %w", namespace, err)
	}
	return nil
}

// priorityClass is the one in deploy.yaml. Its pods evict no other.
const priorityClass = "scanjob"

// usePriorityClass gives that class to each scanner that sets no priority of its own, if
// the class can be read. It changes no revision, so no running scan is replaced for it.
func usePriorityClass(ctx context.Context, client kubernetes.Interface, cfg *config) error {
	class, err := client.SchedulingV1().PriorityClasses().Get(ctx, priorityClass, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return nil
	case err != nil:
		return fmt.Errorf("reading PriorityClass %s: %w", priorityClass, err)
	case !ptr.Equal(class.PreemptionPolicy, ptr.To(corev1.PreemptNever)): // it is someone else's
		return nil
	}
	for _, spec := range []*corev1.PodSpec{&cfg.images.Template.Spec, &cfg.nodes.Template.Spec} {
		if spec.PriorityClassName == "" && spec.Priority == nil && ptr.Deref(spec.PreemptionPolicy, corev1.PreemptNever) == corev1.PreemptNever {
			spec.PriorityClassName = priorityClass
		}
	}
	return nil
}
