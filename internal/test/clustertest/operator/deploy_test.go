//go:build cluster

package operator_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/internal/test/slotlog"
)

// shipped returns a file of the example.
func shipped(t *testing.T, name string) string {
	data, err := os.ReadFile("../../../../examples/operator/" + name)
	require.NoError(t, err)
	return string(data)
}

func kubectl(t *testing.T, stdin string, args ...string) {
	cmd := exec.Command("kubectl", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestItRunsAsAPodUnderItsOwnRBAC(t *testing.T) {
	r := newRig(t)
	r.namespace = "scanjob"
	watching, stop := context.WithCancel(ctx)
	defer stop()
	witness, err := slotlog.Start(watching, r.Cluster, r.namespace)
	require.NoError(t, err)
	archive := clustertest.MakeImage(t, "localhost/scanjob-operator:dev", "operator", program)
	for _, node := range realNodes {
		clustertest.Script(t, "load", node, archive)
	}
	r.deploy(nodeA, "good") // as etcd on kubeadm, it does not tolerate its node's taint
	r.Taint(t, clustertest.NodeA, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})
	uncordon := r.Cordon(t, clustertest.NodeC)
	deployed := strings.ReplaceAll(shipped(t, "deploy.yaml"), "docker.io/library/busybox:1.37-musl", clustertest.Busybox)
	t.Cleanup(func() { kubectl(t, deployed, "delete", "--ignore-not-found", "-f", "-") })
	kubectl(t, deployed, "apply", "-f", "-")

	r.awaitEvent(metav1.NamespaceDefault, clustertest.NodeC, "ScanWaiting", "NodeCordoned")
	uncordon()
	r.eventually(func() error {
		results := r.results()
		for _, name := range append([]string{"good", "scanjob-operator"}, realNodes...) {
			if results[name] == nil {
				return fmt.Errorf("no result for %s", name)
			}
		}
		if jobs, pods := r.jobCount(), len(r.Pods(t, r.namespace)); jobs > 0 || pods != 2 {
			return fmt.Errorf("there are %d Jobs and %d pods", jobs, pods)
		}
		return nil
	})
	var logs string
	for _, pod := range r.Pods(t, r.namespace) {
		logs += r.Logs(t, r.namespace, pod.Name, "")
	}
	assert.Equal(t, 1, strings.Count(logs, "msg=scanning"), "one of the two replicas leads:\n%s", logs)
	assert.NotContains(t, logs, "forbidden")
	require.NotEmpty(t, witness.Scans())
	for _, scan := range witness.Scans() {
		assert.Equal(t, "scanjob", scan.Job.Spec.Template.Spec.PriorityClassName)
	}
}

func TestEveryPermissionInTheManifestsIsUsed(t *testing.T) {
	granted := map[string]bool{}
	for _, document := range strings.Split(shipped(t, "deploy.yaml"), "\n---\n") {
		var role rbacv1.Role
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted[verb+" "+resource] = true
				}
			}
		}
	}
	r := newRig(t)
	r.Cordon(t, clustertest.NodeC)
	for name, goneSince := range map[string]string{"just-gone": "", "long-gone": "2020-01-01T00:00:00Z"} {
		_, err := r.CoreV1().ConfigMaps(r.namespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": "scanjob-operator"}},
			Data:       map[string]string{"kind": "Node", "name": name, "goneSince": goneSince},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	r.start("", "--once", "--prune-after", "1h").requireExit(1)
	r.awaitResults(clustertest.NodeA, clustertest.NodeB, "just-gone")
	assert.NotEmpty(t, r.results()["just-gone"]["goneSince"])
	assert.Equal(t, slices.Sorted(maps.Keys(granted)), slices.Sorted(maps.Keys(r.proxy.counts())))
}

func TestTheKindScriptOnThisCluster(t *testing.T) {
	clustertest.Connect(t)
	const image = "localhost/only-here:1"
	clustertest.Script(t, "load", clustertest.NodeB, clustertest.MakeImage(t, image, "only here"))
	t.Cleanup(func() { kubectl(t, "", "delete", "--ignore-not-found", "namespace", "scanjob-demo") })
	out, err := exec.Command("../../../../examples/kind/run.sh", clustertest.NodeB, image, "--scanner-image", clustertest.Busybox).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "4 of 4 scanned")
	assert.Regexp(t, `Image +`+image+` +node-b `, string(out))
}
