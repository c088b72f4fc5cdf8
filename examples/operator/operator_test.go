package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func write(t *testing.T, path, content string) string {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

func load(t *testing.T, file string, args ...string) (config, error) {
	opts, err := parseFlags(append(args, "--config", write(t, filepath.Join(t.TempDir(), "config.yaml"), file)), os.Stdout)
	if err != nil {
		return config{}, err
	}
	return opts.load("scans")
}

func TestEachSectionGoesToItsPackage(t *testing.T) {
	for _, file := range []string{
		"Limiter:\r\n  max: '3'\r\nlifecycle: {keepFailed: 7d}\r\nimages:\r\nnodes:\r\n  labels: {version: 1.10}\r\n---\r\n",
		`{"limiter": {"max": 3}, "lifecycle": {"keepFailed": "168h"}, "nodes": {"labels": {"version": "1.10"}}}`,
	} {
		cfg, err := load(t, file)
		require.NoError(t, err)
		assert.Equal(t, 3, cfg.limiter.Max)
		assert.Equal(t, 7*24*time.Hour, cfg.lifecycle.KeepFailed.Duration)
		assert.Equal(t, "1.10", cfg.nodes.Labels["version"])
	}
}

func TestTheManualsConfigLoads(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operator.md")
	require.NoError(t, err)
	_, file, _ := strings.Cut(string(manual), "```yaml\n")
	file, _, _ = strings.Cut(file, "```")
	cfg, err := load(t, file)
	require.NoError(t, err)
	assert.NotZero(t, cfg.limiter.Max)
}

func TestMistakesAreNamed(t *testing.T) {
	for want, c := range map[string]struct{ file, args string }{
		`section "limitter" is unknown`:     {file: "limitter: {}"},
		"within section limiter: max":       {file: "limiter: {max: -1}"},
		"already defined":                   {file: "limiter: {}\nlimiter: {}"},
		"counts exactly its own":            {file: "limiter: {namespaces: [other]}"},
		"second document":                   {file: "limiter: {}\n---\nnodes: {}"},
		"Jobs go in the operator's own":     {file: "images: {namespace: other}"},
		"perImage.command":                  {file: "images: {perImage: {name: scan}}"},
		"set images.perImage":               {args: "--mode anywhere"},
		`--mode "OnNode"`:                   {args: "--mode OnNode"},
		`--scan "pods"`:                     {args: "--scan nodes,pods"},
		"--selector":                        {args: "-l =="},
		"--timeout goes with --once":        {args: "--timeout 1m"},
		`unexpected argument "config.yaml"`: {args: "config.yaml"},
	} {
		_, err := load(t, c.file, strings.Fields(c.args)...)
		assert.ErrorContains(t, err, want)
	}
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
	for k, target := range map[key]placement.Target{image.Subject: image, nodeKey("a"): {Mode: placement.OnNode, Node: "a"}} {
		job, _, err := jobspec.Plan(target, nodes, cfg.scanner(target.Mode))
		require.NoError(t, err)
		assert.Equal(t, k, jobKey(job))
	}
}

func TestTheScannerReadsReleaseAndPackages(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("needs a shell")
	}
	busybox := write(t, filepath.Join(t.TempDir(), "busybox"), "#!/bin/sh\nexec \"$@\"\n")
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
	}
}

func TestAReportIsUntrusted(t *testing.T) {
	report, err := parseReport("kind=Node\nnode=a\r\nos=x\nnode=b\npackages=1")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"node": "a", "os": "x", "packages": "1"}, report)
	for _, output := range []string{"", "unable to retrieve container logs", "node=a\nos=\x1b[2J\npackages=1", "node=a\nos=\xff\npackages=1"} {
		_, err := parseReport(output)
		assert.ErrorContains(t, err, "no readable line")
	}
}

func TestTheSummaryIsCompleteOnlyIfAllThatCanBeScannedWas(t *testing.T) {
	for at, complete := range map[stage]bool{scanned: true, skipped: true, gone: true, pending: false, waiting: false, failed: false} {
		p := newProgress()
		p.set(nodeKey("a"), state{at, "Why", "one\nline"})
		var out bytes.Buffer
		assert.Equal(t, complete, summarize(p, &out), at)
		assert.Equal(t, at != scanned && at != gone, strings.Contains(out.String(), string(at)+" Node a: Why: one line\n"), at)
	}
}
