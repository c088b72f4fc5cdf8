//go:build cluster

// Package clustertest is the harness of the tests in its subfolders, which need
// the real cluster of .ci/cluster and have the build tag "cluster":
//
//	REGISTRY=1 .ci/cluster/cluster.sh up
//	.ci/cluster/cluster.sh exec go test -tags cluster -p 1 ./internal/test/clustertest/...
//
// The packages share that cluster, one after another. Whatever a helper here
// changes is put back when the test ends.
package clustertest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
)

// What .ci/cluster/cluster.sh provides.
const (
	NodeA = "node-a"
	NodeB = "node-b"
	NodeC = "node-c"
	// Busybox is on every node, and in no registry.
	Busybox = "localhost/busybox:1"
	// Registry speaks plain HTTP, and starts empty.
	Registry = "10.200.0.1:5000"
	// PrivateRegistry is like Registry, but serves only this user with this password.
	PrivateRegistry  = "10.200.0.1:5001"
	RegistryUser     = "tenant"
	RegistryPassword = "open-sesame"
)

const (
	// Patience is ample for one step of a busy cluster.
	Patience     = 90 * time.Second
	pollInterval = 100 * time.Millisecond
)

// Cluster is a client of the cluster, with helpers that fail the test on an error.
type Cluster struct {
	kubernetes.Interface
	Config *rest.Config
}

// Connect reaches the cluster that KUBECONFIG names. It never falls back on a
// default kubeconfig, since these tests taint and delete nodes.
func Connect(t testing.TB) *Cluster {
	t.Helper()
	path := os.Getenv("KUBECONFIG")
	if path == "" {
		t.Fatal("KUBECONFIG is not set: start a cluster with '.ci/cluster/cluster.sh up' and run the tests under '.ci/cluster/cluster.sh exec'")
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	require.NoError(t, err, "reading KUBECONFIG")
	config.QPS, config.Burst = 1000, 2000
	config.WarningHandler = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	_, err = client.Discovery().ServerVersion()
	require.NoError(t, err, "the cluster in KUBECONFIG does not answer")
	return &Cluster{Interface: client, Config: config}
}

// Eventually calls check until it returns nil. After the timeout it fails the
// test with the last error, so the error should say what was seen.
func Eventually(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", timeout, err)
		}
	}
}

// Namespace creates a namespace that is ready for pods, and returns its name.
// Labels may be nil.
func (c *Cluster) Namespace(t testing.TB, labels map[string]string) string {
	t.Helper()
	ctx := context.Background()
	ns, err := c.CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Labels: labels}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { c.removeNamespace(t, ns.Name) })
	Eventually(t, Patience, func() error {
		if _, err := c.CoreV1().ServiceAccounts(ns.Name).Get(ctx, "default", metav1.GetOptions{}); err != nil {
			return err
		}
		// Every pod with a token mounts this one.
		_, err := c.CoreV1().ConfigMaps(ns.Name).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		return err
	})
	return ns.Name
}

// removeNamespace takes the Jobs and pods away at once, so that the next test
// does not meet them. The namespace controller does the rest in its own time.
func (c *Cluster) removeNamespace(t testing.TB, name string) {
	ctx := context.Background()
	now := metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}
	for _, err := range []error{
		c.CoreV1().Namespaces().Delete(ctx, name, metav1.DeleteOptions{}),
		c.BatchV1().Jobs(name).DeleteCollection(ctx, now, metav1.ListOptions{}),
		c.CoreV1().Pods(name).DeleteCollection(ctx, now, metav1.ListOptions{}),
	} {
		if err != nil && !apierrors.IsNotFound(err) {
			t.Errorf("removing namespace %s: %v", name, err)
		}
	}
}

// Pods lists a namespace's pods.
func (c *Cluster) Pods(t testing.TB, namespace string) []*corev1.Pod {
	t.Helper()
	list, err := c.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{})
	require.NoError(t, err)
	return pointers(list.Items)
}

// Events lists a namespace's events.
func (c *Cluster) Events(t testing.TB, namespace string) []*corev1.Event {
	t.Helper()
	list, err := c.CoreV1().Events(namespace).List(context.Background(), metav1.ListOptions{})
	require.NoError(t, err)
	return pointers(list.Items)
}

// Logs returns a container's output. With one container, its name may be empty.
func (c *Cluster) Logs(t testing.TB, namespace, pod, container string) string {
	t.Helper()
	out, err := c.CoreV1().Pods(namespace).GetLogs(pod, &corev1.PodLogOptions{Container: container}).DoRaw(context.Background())
	require.NoError(t, err, "logs of %s/%s", namespace, pod)
	return string(out)
}

func pointers[T any](items []T) []*T {
	out := make([]*T, len(items))
	for i := range items {
		out[i] = &items[i]
	}
	return out
}
