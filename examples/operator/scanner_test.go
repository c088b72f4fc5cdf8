package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func write(t *testing.T, path, content string) string {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

// standInBusybox runs the machine's own programs. The cluster tests have the real one.
func standInBusybox(t *testing.T) string {
	return write(t, filepath.Join(t.TempDir(), "busybox"), "#!/bin/sh\nexec \"$@\"\n")
}

func load(t *testing.T, file string, args ...string) (*config, error) {
	opts, err := parseFlags(append(args, "--config", write(t, filepath.Join(t.TempDir(), "config.yaml"), file)), os.Stdout)
	if err != nil {
		return nil, err
	}
	return opts.load("scans")
}

func TestWithNoClusterItSaysWhatToPass(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	assert.ErrorContains(t, run(context.Background(), nil, os.Stdout, os.Stderr), "set KUBECONFIG")
}

func TestAJobLeadsBackToItsTarget(t *testing.T) {
	cfg, err := load(t, "")
	require.NoError(t, err)
	nodes := []*corev1.Node{pt.Node("a")}
	image := placement.ByImage(placement.ImageLocal, []*corev1.Pod{pt.Pod("shop", "web", "a", "example.com/web:1")}, nodes)[0]
	for k, target := range map[key]placement.Target{{kindImage, image.Image, "linux/amd64"}: image, {kindNode, "a", ""}: {Mode: placement.OnNode, Node: "a"}} {
		t.Run(k.kind, func(t *testing.T) {
			job, _, err := jobspec.Plan(target, nodes, cfg.scanner(k).Config)
			require.NoError(t, err)
			assert.Equal(t, k, parseKey(jobKey(job).String()))
		})
	}
}

func TestTheScannerReadsReleaseAndPackages(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("needs a shell")
	}
	busybox := standInBusybox(t)
	for want, files := range map[[2]string]map[string]string{
		{"Debian 12", "2"}: {
			"usr/lib/os-release":  "NAME=x\nPRETTY_NAME=\"Debian 12\"\n",
			"var/lib/dpkg/status": "Status: install ok installed\n\nStatus: deinstall ok config-files\n\nStatus: hold ok installed\n",
		},
		{"Distroless", "2"}: {
			"etc/os-release": "PRETTY_NAME='Distroless'", "var/lib/dpkg/status.d/a": "Package: a\n", "var/lib/dpkg/status.d/b": "Package: b\n",
		},
		{"$(echo run)[31m", "1"}: {"etc/os-release": "PRETTY_NAME=$(echo run)\x1b[31m\n", "lib/apk/db/installed": "P:musl\nV:1\n"},
		{"unknown", "unknown"}:   {},
	} {
		t.Run(want[0], func(t *testing.T) {
			root := t.TempDir()
			for name, content := range files {
				write(t, filepath.Join(root, name), content)
			}
			cmd := exec.Command("sh", "-c", scanScript, busybox, root)
			cmd.Env = append(os.Environ(), "NODE_NAME=a")
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
			report, err := parseReport(string(output))
			require.NoError(t, err)
			assert.Equal(t, map[string]string{"node": "a", "os": want[0], "packages": want[1]}, report)
		})
	}
}

func TestAReportIsUntrusted(t *testing.T) {
	report, err := parseReport("kind=Node\nnode=a\r\nos=x\nnode=b\npackages=1")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"node": "a", "os": "x", "packages": "1"}, report)
	for _, output := range []string{"", "unable to retrieve container logs", "node=a\nos=\x1b[2J\npackages=1", "node=a\nos=\xff\npackages=1"} {
		t.Run(output, func(t *testing.T) {
			_, err := parseReport(output)
			assert.ErrorIs(t, err, runner.ErrUnusable)
			assert.ErrorContains(t, err, "no readable line")
		})
	}
}
