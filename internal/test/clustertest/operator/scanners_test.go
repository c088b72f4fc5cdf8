//go:build cluster && imagevolume

// This test needs what the step "mount" of .ci/run provides: containerd 2, the
// feature gate ImageVolume, and the two programs in $SYFT and $TRIVY.

package operator_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
)

func TestRealScannersListEveryPackageOfAMountedImage(t *testing.T) {
	root, want := debianRoot(t)
	for _, scanner := range []string{"syft", "trivy"} {
		t.Run(scanner, func(t *testing.T) {
			binary := os.Getenv(strings.ToUpper(scanner))
			require.FileExists(t, binary, "$%s", strings.ToUpper(scanner))
			r := newRig(t)
			r.namespace = r.Namespace(t, map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})

			scannerImage, targetImage := "localhost/"+scanner+":1", "localhost/debian:"+r.tenants
			clustertest.Script(t, "load", clustertest.NodeB, clustertest.MakeImage(t, scannerImage, scanner, binary))
			clustertest.Script(t, "load", clustertest.NodeB, clustertest.MakeImage(t, targetImage, r.tenants, root))
			runImage(r, clustertest.NodeB, targetImage)

			config := shippedConfig(t, scanner+".yaml", scannerImage)
			dir := t.TempDir()
			r.start(config, "--once", "--scan", "images", "--output-dir", dir).requireExit(0)

			files, err := os.ReadDir(dir)
			require.NoError(t, err)
			require.Len(t, files, 1)
			if diff := cmp.Diff(want, debianPackagesIn(t, filepath.Join(dir, files[0].Name()))); diff != "" {
				t.Errorf("packages (-dpkg +%s):\n%s", scanner, diff)
			}
			t.Logf("%s lists all %d packages", scanner, len(want))
		})
	}
}

func runImage(r *rig, node, image string) {
	pods := r.CoreV1().Pods(r.tenants)
	_, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "app", Labels: map[string]string{"test": r.tenants}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: image, ImagePullPolicy: corev1.PullNever}}},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.awaitTenants()
}
