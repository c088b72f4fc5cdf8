package runner_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner"
)

func TestAPlannedJobIsPackedAfterPrepareAndWithoutItsSidecars(t *testing.T) {
	r := newRig(t)
	r.cfg.Lifecycle.Sidecars = []string{"proxy"}
	r.hooks.Prepare = func(_ context.Context, _ runner.Scan, job *batchv1.Job) error {
		assert.Equal(t, []string{"/scan"}, job.Spec.Template.Spec.Containers[0].Command)
		return nil
	}
	scan := scanOf("a")
	pod := &scan.Spec.Template.Spec
	scan.Spec.PackImage, pod.Containers = "busybox:1", append(pod.Containers, corev1.Container{Name: "proxy", Image: "proxy:1"})
	require.ErrorContains(t, r.runner().Submit(scan), "spec.template.spec.containers[0].command")

	pod.Containers[0].Command = []string{"/scan"}
	r.submit(scan)
	r.start()
	job := r.awaitJob(1)
	assert.True(t, jobspec.IsPacked(job, "scan"))
	assert.Empty(t, job.Spec.Template.Spec.Containers[1].Command)
}
