package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func TestTargets(t *testing.T) {
	ofDeployment := func(name, hash string) pt.PodOption {
		return func(pod *corev1.Pod) {
			pt.OwnedBy("apps/v1", "ReplicaSet", name+"-"+hash)(pod)
			pod.Labels = map[string]string{"pod-template-hash": hash}
		}
	}
	static := pt.OwnedBy("v1", "Node", "a")
	dump := dumpOf(t, pt.Node("b"), pt.Node("a"),
		pt.Pod("shop", "web-1", "a", "web:1", ofDeployment("web", "old")),
		pt.Pod("shop", "web-2", "b", "web:1", ofDeployment("web", "old")),
		pt.Pod("shop", "web-3", "b", "web:2", ofDeployment("web", "new")),
		pt.Pod("shop", "web-admin-1", "b", "admin:1", ofDeployment("web-admin", "old")),
		pt.Pod("shop", "debug", "a", "web:1"),
		pt.Pod("system", "debug", "a", "web:1"),
		pt.Pod("system", "etcd-a", "a", "etcd:3", static),
		pt.Pod("system", "scheduler-a", "a", "scheduler:1", static))
	for args, want := range map[string]string{
		"-n system":                 "system/pod/debug system/pod/etcd-a system/pod/scheduler-a node/a node/b",
		"-n shop --mode ImageLocal": "shop/pod/debug shop/replicaset/web-admin-old shop/replicaset/web-new shop/replicaset/web-old",
		"--mode OnNode":             "node/a node/b",
		"pod/web-2":                 "shop/pod/web-2",
		"pod/debug":                 "shop/pod/debug system/pod/debug",
		"-n shop po/debug":          "shop/pod/debug",
		"system/pod/debug":          "system/pod/debug",
		"deploy/web rs/web-old":     "shop/replicaset/web-new shop/replicaset/web-old",
		"Deployments.apps/web":      "shop/replicaset/web-new shop/replicaset/web-old",
		"no/b node/b pods/web-1":    "shop/pod/web-1 node/b",
	} {
		assert.Equal(t, strings.Fields(want), titlesOf(resultsOf(t, dump, strings.Fields("-f - "+args)...)), args)
	}
}

func TestEveryTitleIsATarget(t *testing.T) {
	for _, r := range resultsOf(t, "") {
		assert.Equal(t, []result{r}, resultsOf(t, "", r.Target))
	}
}

func TestAnEmptyNamespaceIsPointedOut(t *testing.T) {
	got := plan("", "-n", "shpo", "--mode", "ImageLocal")
	assert.Zero(t, got.status)
	assert.Contains(t, got.err, "has no pod in namespace shpo")
	assert.Contains(t, got.out, "nothing to scan")
	assert.NotContains(t, plan("", "--mode", "OnNode").err, "no pod")
}

func TestByImage(t *testing.T) {
	digest := func(hex string) string { return "sha256:" + strings.Repeat(hex, 64) }
	web := pt.ImageID("app", "example.com/web@"+digest("f"))
	dump := dumpOf(t, pt.Node("a", pt.Cordoned()), pt.Node("b"), pt.Node("arm", pt.Architecture("arm64")),
		pt.Pod("shop", "web", "a", "example.com/web:1", web),
		pt.Pod("bank", "web", "b", "example.com/web:1", web, pt.InitContainer("init", "busybox"), pt.ImageID("init", "docker://"+digest("e"))),
		pt.Pod("bank", "web-arm", "arm", "example.com/web:1", web),
		pt.Pod("bank", "zoo", "b", "zoo@"+digest("0"), pt.ImageID("app", strings.Repeat("0", 64))),
		pt.Pod("bank", "new", "", "example.com/web:2", pt.Pending()))
	results := resultsOf(t, dump, "-f", "-", "--by-image")
	assert.Equal(t, []string{
		"busybox@sha256:eeeeeeeeeeee (linux/amd64)",
		"example.com/web:1@sha256:ffffffffffff (linux/amd64)",
		"example.com/web:1@sha256:ffffffffffff (linux/arm64)",
		"example.com/web:2 (unknown/unknown)",
		"zoo@sha256:000000000000 (linux/amd64)",
	}, titlesOf(results))
	assert.Equal(t, "b", results[1].Node, "another workload's node serves")
	assert.Equal(t, placement.Wait, results[3].Outcome)
	assert.Len(t, resultsOf(t, dump, "-f", "-", "--by-image", "shop/pod/web"), 1)
}
