package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

// env is an API server with no controllers. The tests take turns on it.
var env = &envtest.Environment{UseExistingCluster: ptr.To(false), ControlPlaneStartTimeout: 2 * time.Minute}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	m.Run()
	if env.Config == nil {
		return
	}
	if err := env.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stopping envtest:", err)
		os.Exit(1)
	}
}

// playScanner stands in for the shell.
func playScanner(job *batchv1.Job) runnertest.Run {
	node := job.Annotations[annotationNode]
	switch job.Spec.Template.Spec.Containers[0].Command[2] {
	case sayNode:
		return runnertest.Run{Message: node}
	case sayNodeSlowly:
		return runnertest.Run{For: 2 * time.Second, Message: node}
	case sayNew:
		return runnertest.Run{Message: "new"}
	case neverEnd:
		return runnertest.Run{For: 3000 * time.Second}
	case fail:
		return runnertest.Run{ExitCode: 3}
	default:
		return runnertest.Run{ExitCode: 127}
	}
}

// newEnvtestRig has three nodes on envtest's API server, and runnertest for the rest of a cluster.
func newEnvtestRig(t *testing.T) *rig {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		t.Skip("set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl")
	}
	if env.Config == nil {
		_, err := env.Start()
		require.NoError(t, err)
	}
	config := runnertest.Attach(t, env.Config, playScanner)
	core := kubernetes.NewForConfigOrDie(config).CoreV1()
	t.Cleanup(func() {
		assert.NoError(t, core.Nodes().DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	for _, name := range []string{a, b, c} {
		_, err := core.Nodes().Create(t.Context(), placementtest.Node(name), metav1.CreateOptions{})
		require.NoError(t, err)
	}
	namespace, err := core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, env.KubeConfig, 0o600))
	return newRig(t, config, namespace.Name, env.ControlPlane.KubectlPath, "--kubeconfig", kubeconfig, "--cache-dir", t.TempDir())
}

func (r *rig) cordon(node string) (undo func()) {
	set := func(cordoned bool) {
		patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned)
		_, err := r.clientset.CoreV1().Nodes().Patch(r.t.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(r.t, err)
	}
	set(true)
	return func() { set(false) }
}
