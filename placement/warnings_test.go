package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func TestWarnings(t *testing.T) {
	priority := func(value int32) pt.PodOption { return func(pod *corev1.Pod) { pod.Spec.Priority = &value } }
	never := func(image string) []corev1.Container {
		return list(corev1.Container{Image: image, ImagePullPolicy: corev1.PullNever})
	}
	anywhere, pull := scanOf(placement.Anywhere, web("n")), scanOf(placement.ImagePull, web("n"))
	private := scanOf(placement.Anywhere, web("n"), pt.Pod("shop", "z", "n", webImage, pullingWith("regcred")))
	copied := private
	copied.CopyPullSecrets = true
	volume := func(source corev1.VolumeSource) corev1.PodSpec {
		return corev1.PodSpec{Volumes: list(corev1.Volume{VolumeSource: source})}
	}
	for name, c := range map[string]struct {
		target  placement.Target
		scanPod corev1.PodSpec
		want    string
	}{
		"negative priority":          {local(web("n", priority(-5))), *sizedScan, "may evict"},
		"but a class":                {local(web("n", priority(-5))), corev1.PodSpec{Containers: sizedScan.Containers, PriorityClassName: "scan"}, ""},
		"but no requests":            {local(web("n", priority(-5))), corev1.PodSpec{}, ""},
		"priority zero":              {local(web("n", priority(0))), *sizedScan, ""},
		"a policy with no class":     {nodeScan("n"), corev1.PodSpec{PreemptionPolicy: ptr.To(corev1.PreemptNever)}, "sets preemptionPolicy"},
		"a policy with a class":      {nodeScan("n"), corev1.PodSpec{PreemptionPolicy: ptr.To(corev1.PreemptNever), PriorityClassName: "scan"}, ""},
		"admission's own values":     {nodeScan("n"), corev1.PodSpec{PreemptionPolicy: ptr.To(corev1.PreemptLowerPriority), Priority: ptr.To[int32](0)}, ""},
		"a priority with no class":   {nodeScan("n"), corev1.PodSpec{Priority: ptr.To[int32](5)}, "sets priority"},
		"Never":                      {anywhere, corev1.PodSpec{Containers: never("scanner:1")}, "Never for scanner:1"},
		"Never, an init container":   {pull, corev1.PodSpec{InitContainers: never("setup:1")}, "Never for setup:1"},
		"Never, an image volume":     {anywhere, volume(corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: "db:1", PullPolicy: corev1.PullNever}}), "Never for db:1"},
		"Never, the target's image":  {pull, corev1.PodSpec{Containers: never(webImage)}, ""},
		"Never, pinned":              {local(web("n")), corev1.PodSpec{Containers: never("scanner:1")}, ""},
		"any replica's pull secret":  {private, corev1.PodSpec{}, "pull secrets (regcred)"},
		"which is copied":            {copied, corev1.PodSpec{}, ""},
		"which is mounted":           {private, volume(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "regcred"}}), ""},
		"which the kubelet needs":    {scanOf(placement.ImagePull, private.Pods...), *sizedScan, "lacks the target's pull secrets (regcred)"},
		"also for a cached image":    {local(private.Pods[1]), *sizedScan, "lacks the target's pull secrets (regcred)"},
		"unless the holder has none": {local(web("n"), web("gone", pullingWith("regcred"))), *sizedScan, ""},
		"or the pod lists it":        {local(private.Pods[1]), corev1.PodSpec{Containers: sizedScan.Containers, ImagePullSecrets: private.Pods[1].Spec.ImagePullSecrets}, ""},
		"or no pod is given":         {scanOf(placement.ImagePull, private.Pods...), corev1.PodSpec{}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := placement.Decide(c.target, n(), &c.scanPod, placement.Config{})
			require.NoError(t, err)
			require.Equal(t, placement.Place, d.Outcome, d.Message)
			if c.want == "" {
				assert.Empty(t, d.Warnings)
				return
			}
			require.Len(t, d.Warnings, 1)
			assert.Contains(t, d.Warnings[0], c.want)
		})
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	const mismatch = "Skip AffinityMismatch"
	scans := placement.Config{NodeSelector: map[string]string{"pool": "scans"}}
	twoOff := corev1.NodeSelectorTerm{MatchExpressions: append(term("a", "Exists").MatchExpressions, term("b", "Exists").MatchExpressions...)}
	checkAll(t, map[string]situation{
		"another value": {target: nodeScan("n"), nodes: n(pt.Label("pool", "web")), cfg: scans, want: mismatch, says: list("pool In (scans) where it has pool=web")},
		"no label":      {target: scanOf(placement.Anywhere, web("n")), nodes: n(), cfg: scans, want: mismatch, says: list("pool In (scans) where it has no such label")},
		"the closest term": {
			target: local(web("n")), nodes: n(pt.Label("spot", "true")), cfg: placement.Config{Affinity: anyOf(twoOff, term("spot", "DoesNotExist"))},
			want: mismatch, says: list("need spot DoesNotExist where it has spot=true;"),
		},
		"the node's name": {
			target: nodeScan("n"), nodes: n(), cfg: placement.Config{Affinity: anyOf(corev1.NodeSelectorTerm{MatchFields: term("metadata.name", "In", "m").MatchExpressions})},
			want: mismatch, says: list("metadata.name In (m) where it has the name n"),
		},
		"vcluster": {
			target: local(web("n")), nodes: n(pt.Label("vcluster.loft.sh/fake-node", "true"), pt.Versions("v1.34.0", "docker://19.3.12")), cfg: placement.Config{Mount: true},
			want: "Skip MountUnsupported", says: list("sync.fromHost.nodes.enabled"),
		},
	})
}
