package jobspec_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

const (
	prefix   = "scanjob.scanjob.github.io/"
	webImage = "example.com/web:1"
)

func list[T any](items ...T) []T { return items }

func digest(letter string) string { return "sha256:" + strings.Repeat(letter, 64) }

func twoNodes() []*corev1.Node { return list(pt.Node("a"), pt.Node("b")) }

func scanner() corev1.Container {
	return corev1.Container{Name: "scan", Image: "example.com/scanner:1", Command: list("/scan")}
}

// configFor has a scanner of one container.
func configFor(mode placement.Mode) jobspec.Config {
	var cfg jobspec.Config
	if c := scanner(); mode == placement.OnNode {
		cfg.Template.Spec.Containers = list(c)
	} else {
		cfg.PerImage = &c
	}
	return cfg
}

func webScan(mode placement.Mode, options ...pt.PodOption) placement.Target {
	pulled := pt.ImageID("app", "example.com/web@"+digest("a"))
	return placement.Target{Mode: mode, Pods: list(pt.Pod("shop", "web", "a", webImage, append(list(pulled), options...)...))}
}

// loadedByKind gives an image ID that cannot be run, which leaves the tag.
var loadedByKind = pt.ImageID("app", "docker.io/library/import-2026-01-01@"+digest("a"))

func runtimeClass(name string) pt.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = &name }
}

func pullSecrets(names ...string) pt.PodOption {
	return func(pod *corev1.Pod) {
		for _, name := range names {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
		}
	}
}

func assertSame[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func mustPlan(t testing.TB, target placement.Target, nodes []*corev1.Node, cfg jobspec.Config) (*batchv1.Job, placement.Decision) {
	t.Helper()
	job, d, err := jobspec.Plan(target, nodes, cfg)
	require.NoError(t, err)
	require.NotNil(t, job, d.Message)
	return job, d
}

func requireNames(t *testing.T, err error, paths ...string) {
	t.Helper()
	for _, path := range paths {
		require.ErrorContains(t, err, path+": ")
	}
}
