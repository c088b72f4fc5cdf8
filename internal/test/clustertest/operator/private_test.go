//go:build cluster

package operator_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
)

// asDeployed applies manifests with the rig's namespace in place of their own, and has the
// operator act as their service account. It leaves out the Deployment and the PriorityClass.
func (r *rig) asDeployed(manifests ...string) {
	var kept []string
	for _, name := range manifests {
		for _, document := range strings.Split(shipped(r.t, name), "\n---\n") {
			if strings.Contains(document, "apiVersion: rbac.") {
				kept = append(kept, strings.ReplaceAll(document, "namespace: scanjob", "namespace: "+r.namespace))
			}
		}
	}
	all := strings.Join(kept, "\n---\n")
	r.t.Cleanup(func() { kubectl(r.t, all, "delete", "--ignore-not-found", "-f", "-") })
	kubectl(r.t, all, "apply", "-f", "-")
	config := rest.CopyConfig(r.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + r.namespace + ":scanjob-operator"
	r.proxy = newProxy(r.t, config)
}

// It needs the program in $SYFT.
func TestAPrivateImageIsScannedFromItsRegistry(t *testing.T) {
	syft := os.Getenv("SYFT")
	require.FileExists(t, syft, "$SYFT")
	root, want := debianRoot(t)
	r := newRigIn(t, map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})
	r.asDeployed("deploy.yaml", "copy-pull-secrets.yaml")

	const node, scannerImage = clustertest.NodeB, "localhost/syft:1"
	clustertest.Script(t, "load", node, clustertest.MakeImage(t, scannerImage, "syft", syft))
	image := clustertest.PrivateRegistry + "/" + r.tenants + "/app:1"
	// The kubelet sees no containerd namespace but k8s.io, so it has to pull.
	clustertest.Script(t, "node", node, "ctr", "-n", r.tenants, "images", "import", "--no-unpack", clustertest.MakeImage(t, image, r.tenants, root))
	clustertest.Script(t, "node", node, "ctr", "-n", r.tenants, "images", "push", "--plain-http", "--user", clustertest.RegistryUser+":"+clustertest.RegistryPassword, image)
	kubectl(t, "", "-n", r.tenants, "create", "secret", "docker-registry", "pull", "--docker-server", clustertest.PrivateRegistry,
		"--docker-username", clustertest.RegistryUser, "--docker-password", clustertest.RegistryPassword)
	_, err := r.CoreV1().Pods(r.tenants).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "app", Labels: map[string]string{"test": r.tenants}},
		Spec: corev1.PodSpec{
			NodeName: node, TerminationGracePeriodSeconds: ptr.To[int64](0),
			Containers: []corev1.Container{{Name: "app", Image: image}}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "pull"}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.awaitTenants()

	config := strings.Replace(shippedConfig(t, "syft-registry.yaml", scannerImage), "\nlimiter:\n",
		"\n  placement: {nodeSelector: {kubernetes.io/hostname: "+node+"}}\nlimiter:\n  parkAfter: 1\n", 1)
	dir := t.TempDir()
	args := []string{"--once", "--scan", "images", "--mode", "Anywhere", "--output-dir", dir}
	without := r.start(config, args...)
	without.requireExit(1)
	assert.Contains(t, without.stdout.String(), "UNAUTHORIZED")

	r.start(config, append(args, "--copy-pull-secrets")...).requireExit(0)
	files, err := filepath.Glob(filepath.Join(dir, "*.out"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	assert.Equal(t, want, debianPackagesIn(t, files[0]))
	assert.Subset(t, r.proxy.counts(), map[string]int{"get secrets": 1, "create secrets": 1, "patch jobs": 1})
	r.eventually(func() error {
		secrets, err := r.CoreV1().Secrets(r.namespace).List(ctx, metav1.ListOptions{})
		if err == nil && len(secrets.Items) > 0 {
			err = fmt.Errorf("the Secret %s is left", secrets.Items[0].Name)
		}
		return err
	})
}
