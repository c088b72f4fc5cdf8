//go:build cluster

// Package demo_test runs the demonstration of examples/kind on real kubelets.
package demo_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
)

// demo runs the script, and checks that it leaves the cluster as it was.
func demo(t *testing.T, c *clustertest.Cluster) (output string, status int) {
	const image = "localhost/only-here:1"
	clustertest.Script(t, "load", clustertest.NodeB, clustertest.MakeImage(t, image, "only here"))
	specs := func() map[string]corev1.NodeSpec {
		byName := map[string]corev1.NodeSpec{}
		for _, node := range c.Nodes(t) {
			byName[node.Name] = node.Spec
		}
		return byName
	}
	before := specs()
	cmd := exec.Command(filepath.Join(clustertest.Root(t), "examples/kind/demo.sh"), clustertest.NodeB, image, clustertest.Busybox)
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	t.Logf("%s", out)

	assert.Equal(t, before, specs())
	_, err = c.CoreV1().Namespaces().Get(context.Background(), "scanjob-failures", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "the namespace is left: %v", err)
	return string(out), cmd.ProcessState.ExitCode()
}

func TestTheFiveFailures(t *testing.T) {
	out, status := demo(t, clustertest.Connect(t))
	require.Zero(t, status)
	assert.Regexp(t, `(?s)1\. .*is on node-[ac]: ErrImageNeverPull.*scanned the image on node-b`+
		`.*2\. .*Stuck, Unschedulable.*cure: .*waiting Node node-a: NodeCordoned`+
		`.*3\. .*cause: [^\n]*runs Windows.*OSMismatch`+
		`.*4\. .*scanned 1 of 3 nodes.*3 finished Jobs`+
		`.*5\. .*Stuck, ImagePullFailed.*started 0 of 3.*scanned node-a node-b node-c`, out)
}

// The claim fails while the script has a node tainted and another cordoned.
func TestAFalseClaimFailsItAndTheNodesArePutBack(t *testing.T) {
	c := clustertest.Connect(t)
	c.Cordon(t, clustertest.NodeC)
	out, status := demo(t, c)
	assert.Equal(t, 1, status)
	assert.Contains(t, out, "not as claimed: 'results Node' gave 'node-b', and not 'node-b node-c'")
	assert.NotContains(t, out, "A Windows node")
}
