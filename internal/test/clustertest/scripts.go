//go:build cluster

package clustertest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Root returns the top of the repository.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for {
		if _, err := os.Stat(filepath.Join(dir, ".ci", "cluster", "cluster.sh")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		require.NotEqual(t, dir, parent, "no .ci/cluster/cluster.sh above the test's folder")
		dir = parent
	}
}

// Script runs .ci/cluster/cluster.sh, and returns its standard output. It finds
// the cluster by the environment that "cluster.sh exec" leaves.
func Script(t testing.TB, args ...string) string {
	t.Helper()
	return run(t, "cluster.sh", args...)
}

// MakeImage builds a busybox image with the marker in /marker and the files in
// /bin, and returns the path of its archive, for Script(t, "load", node, path).
func MakeImage(t testing.TB, name, marker string, files ...string) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "image.tar")
	run(t, "mkimage.sh", append([]string{archive, name, marker, `["sleep","2147483647"]`}, files...)...)
	return archive
}

// MakeImageWithOnly is like MakeImage, but the image has one of busybox's programs and no shell.
func MakeImageWithOnly(t testing.TB, name, program string) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "image.tar")
	run(t, "mkimage.sh", "--only", program, archive, name, program, `["`+program+`"]`)
	return archive
}

func run(t testing.TB, script string, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(Root(t), ".ci", "cluster", script), args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Run(), "%s %q: %s", script, args, &stderr)
	return stdout.String()
}
