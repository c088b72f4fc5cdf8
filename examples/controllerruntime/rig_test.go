package main

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/limiter"
)

// The nodes and the image are those of .ci/cluster.
const (
	a, b, c = "node-a", "node-b", "node-c"
	image   = "localhost/busybox:1"
)

// The scanners, as shell commands.
const (
	sayNode       = `echo -n "$NODE_NAME" >/dev/termination-log`
	sayNodeSlowly = "sleep 2; " + sayNode
	sayNew        = "echo -n new >/dev/termination-log"
	fail          = "exit 3"
	neverEnd      = "sleep 3000"
)

func allScanned() map[string]string {
	return map[string]string{a: "Scanned: " + a, b: "Scanned: " + b, c: "Scanned: " + c}
}

func onAll(entry string) map[string]string { return map[string]string{a: entry, b: entry, c: entry} }

// rig is a namespace with the manifests of deploy/ installed.
type rig struct {
	t              *testing.T
	namespace      string
	config         *rest.Config
	kubectlCommand []string
	client         client.Client
	clientset      kubernetes.Interface
	registry       *prometheus.Registry
}

func newRig(t *testing.T, config *rest.Config, namespace string, kubectlCommand ...string) *rig {
	r := &rig{t: t, namespace: namespace, config: config, kubectlCommand: kubectlCommand, clientset: kubernetes.NewForConfigOrDie(config)}
	// The CRD stays: one that is being deleted would refuse the next test's objects.
	r.kubectl("apply", "-f", "deploy/crd.yaml", "-f", "deploy/rbac.yaml")
	r.kubectl("create", "rolebinding", operatorName, "--role", operatorName, "--user", r.namespace)
	r.kubectl("create", "clusterrolebinding", r.namespace, "--clusterrole", operatorName, "--user", r.namespace)
	t.Cleanup(func() { r.kubectl("delete", "clusterrolebinding/"+r.namespace, "clusterrole/"+operatorName) })

	r.eventually(func(collect *assert.CollectT) {
		var err error
		r.client, err = client.New(config, client.Options{Scheme: newScheme(), FieldValidation: metav1.FieldValidationStrict})
		require.NoError(collect, err)
		require.NoError(collect, r.client.List(t.Context(), &NodeScanList{}))
	})
	return r
}

func (r *rig) eventually(check func(*assert.CollectT)) {
	r.t.Helper()
	require.EventuallyWithT(r.t, check, 90*time.Second, 100*time.Millisecond)
}

func (r *rig) kubectl(args ...string) {
	r.t.Helper()
	out, err := exec.Command(r.kubectlCommand[0], slices.Concat(r.kubectlCommand[1:], []string{"--namespace", r.namespace}, args)...).CombinedOutput()
	require.NoError(r.t, err, "kubectl %q: %s", args, out)
}

// start runs the operator, with no rights but those of deploy/rbac.yaml, until
// stop is called or the test ends.
func (r *rig) start(limits limiter.Config) (stop func()) {
	config := rest.CopyConfig(r.config)
	config.Impersonate.UserName = r.namespace
	r.registry = prometheus.NewPedanticRegistry()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(r.t, run(ctx, config, r.registry, options{namespace: r.namespace, metricsAddress: "0", limits: limits}))
	})
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) create(name, script string) *NodeScan {
	r.t.Helper()
	scan := &NodeScan{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name},
		Spec:       NodeScanSpec{Image: image, Command: []string{"sh", "-c", script}},
	}
	require.NoError(r.t, r.client.Create(r.t.Context(), scan))
	return scan
}

// await waits until each node's entry reads as its state and then its result or
// reason, and leaves the latest status in scan.
func (r *rig) await(scan *NodeScan, want map[string]string) {
	r.t.Helper()
	r.eventually(func(t *assert.CollectT) {
		var now NodeScan
		require.NoError(t, r.client.Get(r.t.Context(), client.ObjectKeyFromObject(scan), &now))
		*scan = now
		got := map[string]string{}
		for node, status := range scan.Status.Nodes {
			if status.Revision == scan.revision() {
				got[node] = fmt.Sprintf("%s: %s%s", status.State, status.Result, status.Reason)
			}
		}
		assert.Equal(t, want, got, "%+v", scan.Status.Nodes)
	})
}

func (r *rig) awaitNothingLeft() {
	r.t.Helper()
	r.eventually(func(t *assert.CollectT) {
		jobs, err := r.clientset.BatchV1().Jobs(r.namespace).List(r.t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		pods, err := r.clientset.CoreV1().Pods(r.namespace).List(r.t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		assert.Zero(t, len(jobs.Items)+len(pods.Items), "%d Jobs and %d pods are left", len(jobs.Items), len(pods.Items))
	})
}

// awaitMetrics waits until the limiter's metrics have these values, and all others are zero or ignored.
func (r *rig) awaitMetrics(want map[string]float64, ignored ...string) {
	r.t.Helper()
	r.eventually(func(t *assert.CollectT) {
		got := samples(t, r.registry, "scanjob_limiter_")
		maps.DeleteFunc(got, func(name string, value float64) bool { return value == 0 || slices.Contains(ignored, name) })
		assert.Equal(t, want, got)
	})
}

// awaitAttempts waits until exactly these attempts are counted, each under its outcome and reason.
func (r *rig) awaitAttempts(want map[string]float64) {
	r.t.Helper()
	r.eventually(func(t *assert.CollectT) { assert.Equal(t, want, samples(t, r.registry, "scanjob_attempts_total")) })
}
