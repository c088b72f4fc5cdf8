package scenario

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
)

const (
	namespace = "shop"
	appImage  = "registry.example.com/shop/app:1.2"
)

func (g generator) target() placement.Target {
	t := placement.Target{Mode: pick(g.Rand, placement.Anywhere, placement.ImageLocal, placement.ImagePull, placement.OnNode)}
	if t.Mode == placement.OnNode {
		t.Node = g.nodeOrMissing()
	} else {
		g.fillWorkload(&t)
	}
	if g.chance(20) {
		t.Avoid = some(g.Rand, 3, g.nodeOrMissing)
	}
	return t
}

// addHistory adds what a host has learnt from earlier tries, and its settings for registries.
func (g generator) addHistory(t *placement.Target, cfg *placement.Config) {
	named := []string{t.Node}
	for _, pod := range t.Pods {
		named = append(named, pod.Spec.NodeName)
	}
	someNamed := func() []string { return some(g.Rand, 2, func() string { return pick(g.Rand, named...) }) }
	if g.chance(10) {
		t.Full = someNamed()
	}
	if g.chance(10) {
		t.Uncached = someNamed()
	}
	t.CopyPullSecrets = g.chance(30)
	if g.chance(10) {
		t.TriedNamespaces = []string{namespace}
	}
	if g.chance(15) {
		cfg.Mirrors = map[string]string{"docker.io": "mirror.example.com/hub", "registry.example.com/shop": "mirror.example.com/shop"}
	}
	if g.chance(10) {
		cfg.ExcludeImages = some(g.Rand, 2, func() string { return pick(g.Rand, "nginx", "docker.io/*", "*/shop/*") })
	}
}

func (g generator) fillWorkload(t *placement.Target) {
	name := fmt.Sprintf("web-%d", g.IntN(1000))
	shape := g.shape(name)
	spec := &placementtest.Pod(namespace, name, "", appImage, shape...).Spec
	subject := corev1.ObjectReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Namespace: namespace, Name: name}
	if g.chance(12) {
		t.Subject, t.PodSpec = subject, spec
		return
	}
	for i := range 1 + g.IntN(4) {
		t.Pods = append(t.Pods, g.replica(fmt.Sprintf("%s-%d", name, i), shape))
	}
	if g.chance(20) {
		*t = pick(g.Rand, placement.ByImage(t.Mode, t.Pods, g.nodes)...)
		return
	}
	if g.chance(50) {
		t.Subject = subject
	}
	if g.chance(30) {
		t.PodSpec = spec
		if g.chance(20) {
			spec.Containers[0].Image = "registry.example.com/shop/app:1.3"
		}
	}
	if g.chance(20) {
		t.Containers = some(g.Rand, 2, func() string { return pick(g.Rand, spec.Containers...).Name })
	}
}

// shape returns what a workload's replicas have in common.
func (g generator) shape(name string) []placementtest.PodOption {
	options := []placementtest.PodOption{placementtest.OwnedBy("apps/v1", "ReplicaSet", name)}
	if g.chance(35) {
		options = append(options, placementtest.Container("proxy", "nginx:1.27"))
	}
	if g.chance(20) {
		options = append(options, placementtest.InitContainer("migrate", pick(g.Rand, appImage, "busybox")))
	}
	if g.chance(50) {
		options = append(options, placementtest.Tolerating(g.tolerations()...))
	}
	var own corev1.PodSpec
	switch {
	case g.chance(10):
		own.OS = &corev1.PodOS{Name: pick(g.Rand, corev1.Linux, corev1.Windows)}
	case g.chance(20):
		own.NodeSelector = g.selector()
	case g.chance(20): //nolint:gocritic // each call draws anew
		own.Affinity = g.affinity()
	}
	if g.chance(15) {
		own.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
	}
	if g.chance(20) {
		own.RuntimeClassName = ptr.To(RuntimeClass)
	}
	return append(options, func(pod *corev1.Pod) {
		s := own.DeepCopy()
		pod.Spec.RuntimeClassName = s.RuntimeClassName
		pod.Spec.OS, pod.Spec.NodeSelector, pod.Spec.Affinity, pod.Spec.ImagePullSecrets = s.OS, s.NodeSelector, s.Affinity, s.ImagePullSecrets
	})
}

func (g generator) replica(name string, shape []placementtest.PodOption) *corev1.Pod {
	pod := placementtest.Pod(namespace, name, g.nodeOrMissing(), appImage, shape...)
	if g.chance(25) {
		// Another digest of the tag, an imported image, and one loaded as kind does.
		repository := pick(g.Rand, imageref.Repository(appImage)+"@", "", "docker.io/library/import-2025-01-01@")
		placementtest.ImageID("app", fmt.Sprintf("%ssha256:%064x", repository, 1+g.IntN(2)))(pod)
	}
	if g.chance(10) {
		placementtest.Tolerating(g.toleration())(pod)
	}
	switch {
	case g.chance(12):
		placementtest.Pending()(pod)
		pod.Spec.NodeName = pick(g.Rand, "", pod.Spec.NodeName)
	case g.chance(5):
		pod.Status.Phase = pick(g.Rand, corev1.PodSucceeded, corev1.PodFailed)
	case g.chance(5): //nolint:gocritic // each call draws anew
		pod.DeletionTimestamp = ptr.To(metav1.Unix(1700000000, 0))
	}
	return pod
}
