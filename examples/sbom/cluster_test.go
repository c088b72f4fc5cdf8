//go:build cluster && imagevolume

// This test needs what the step "mount" of .ci/run provides: containerd 2, the
// feature gate ImageVolume, and the program in $SYFT.

package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
)

// folderWith returns a folder that has one file.
func folderWith(t *testing.T, path string, content []byte) string {
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(root, path), content, 0o755))
	return root
}

// Each image is on one node alone, and has one package, which is named after that node.
func TestClusterGivesAnSBOMOfEveryRunningImage(t *testing.T) {
	cluster := clustertest.Connect(t)
	ctx, stop := context.WithTimeout(context.Background(), 2*clustertest.Patience)
	defer stop()
	tenants := cluster.Namespace(t, nil)
	_, err := cluster.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "scans"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, cluster.CoreV1().Namespaces().Delete(context.Background(), "scans", metav1.DeleteOptions{}))
	})
	program, err := os.ReadFile(os.Getenv("SYFT"))
	require.NoError(t, err, "$SYFT")
	syft := clustertest.MakeImage(t, "docker.io/anchore/syft:v1.44.0", "syft", folderWith(t, "syft", program))
	busybox := clustertest.MakeImage(t, "docker.io/library/busybox:1.37-musl", "busybox")

	want := []string{clustertest.NodeA, clustertest.NodeB}
	for _, node := range want {
		image := "localhost/" + node + ":" + tenants
		status := "Package: " + node + "\nStatus: install ok installed\nArchitecture: all\nVersion: 1.0\n"
		for _, tar := range []string{syft, busybox, clustertest.MakeImage(t, image, node, folderWith(t, "var/lib/dpkg/status", []byte(status)))} {
			clustertest.Script(t, "load", node, tar)
		}
		_, err := cluster.CoreV1().Pods(tenants).Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: node},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: image, ImagePullPolicy: corev1.PullNever}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}

	var mu sync.Mutex
	var got []string
	require.NoError(t, scanImages(ctx, cluster, func(_ string, sbom io.Reader) error {
		var parsed struct{ Components []struct{ Name string } }
		assert.NoError(t, json.NewDecoder(sbom).Decode(&parsed))
		mu.Lock()
		defer mu.Unlock()
		for _, c := range parsed.Components {
			if strings.HasPrefix(c.Name, "node-") {
				got = append(got, c.Name)
			}
		}
		if len(got) == len(want) {
			stop()
		}
		return nil
	}))
	assert.ElementsMatch(t, want, got)
}
