//go:build cluster

package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
)

// The control is the first try, which goes where the admin prefers.
func TestRetryLeavesTheNodeThatTheAdminPrefers(t *testing.T) {
	const sick = clustertest.NodeA
	s := newSite(t, nil)
	pod := s.runWorkload(sick, clustertest.Busybox)
	prefer := func(r corev1.NodeSelectorRequirement) corev1.PreferredSchedulingTerm {
		return corev1.PreferredSchedulingTerm{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{r}}}
	}
	isSick := prefer(corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{sick}})
	for _, mode := range []placement.Mode{placement.Anywhere, placement.ImagePull} {
		for try, avoid := range [][]string{nil, {sick}} {
			cfg, target := s.scanner(mode), targetOf(mode, pod)
			cfg.NamePrefix, target.Avoid = fmt.Sprint(cfg.NamePrefix, try), avoid
			cfg.Placement.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{isSick, isSick},
			}}
			node := s.awaitPod(s.create(s.plan(target, cfg)), bound).Spec.NodeName
			assert.Equal(t, avoid == nil, node == sick, "%s, avoiding %v, went to %s", mode, avoid, node)
		}
	}
}

func TestPriorityIsWarnedOfJustWhereAdmissionRefusesIt(t *testing.T) {
	s := newSite(t, nil)
	for _, spec := range []corev1.PodSpec{
		{PreemptionPolicy: ptr.To(corev1.PreemptNever)},
		{PreemptionPolicy: ptr.To(corev1.PreemptLowerPriority)},
		{Priority: ptr.To[int32](-1)},
		{Priority: ptr.To[int32](0)},
	} {
		spec.Containers = []corev1.Container{busybox("true")}
		job, d, err := jobspec.Plan(placement.Target{Mode: placement.OnNode, Node: "n"}, []*corev1.Node{placementtest.Node("n")}, jobspec.Config{Template: corev1.PodTemplateSpec{Spec: spec}})
		require.NoError(t, err)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "scan"}, Spec: job.Spec.Template.Spec}
		_, err = s.CoreV1().Pods(s.namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		assert.Equal(t, err != nil, len(d.Warnings) > 0, "%v, %v", err, d.Warnings)
	}
}
