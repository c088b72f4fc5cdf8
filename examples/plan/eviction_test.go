package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func TestWarnsOfPodsThatAScanCouldEvict(t *testing.T) {
	batch, done := pt.Pod("batch", "spare", "n", "app:1"), pt.Pod("batch", "done", "n", "app:1")
	batch.Spec.Priority, done.Spec.Priority, done.Status.Phase = ptr.To[int32](-10), ptr.To[int32](-10), corev1.PodSucceeded
	dump := dumpOf(t, pt.Node("n"), pt.Pod("shop", "web", "n", "web:1"), batch, done)

	for _, args := range [][]string{nil, {"shop/pod/web"}, {"node/n"}, {"--mode", "OnNode"}} {
		assert.Contains(t, plan(dump, append(args, "-f", "-")...).err, "negative priority, which here are batch/spare;", args)
	}
	withClass := plan(dump, "-f", "-", "--config", fileOf(t, "template: {spec: {priorityClassName: scan}}"))
	assert.Zero(t, withClass.status)
	assert.Empty(t, withClass.err)
}

func TestShowsExcludedImages(t *testing.T) {
	dump := dumpOf(t, pt.Node("n"), pt.Pod("shop", "own", "n", "own.example.com/a/b:1"), pt.Pod("shop", "web", "n", "web:1"))
	got := plan(dump, "-f", "-", "--mode", "Anywhere", "--config", fileOf(t, `placement: {excludeImages: ["own.example.com/*"]}`))
	assert.Regexp(t, `own +Skip .*ImagesExcluded\n.*web +Place`, got.out)
}
