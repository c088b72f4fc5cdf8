package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

var imageModes = list(placement.Anywhere, placement.ImageLocal, placement.ImagePull)

func pullingWith(secret string) pt.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.ImagePullSecrets = list(corev1.LocalObjectReference{Name: secret}) }
}

func running(letter string) pt.PodOption { return pt.ImageID("app", "example.com/web@"+digest(letter)) }

func TestMirrors(t *testing.T) {
	cfg := placement.Config{Mirrors: map[string]string{"example.com": "mirror.test/example"}}
	for name, c := range map[string]struct {
		target placement.Target
		want   string
	}{
		"the digest is kept":            {scanOf(placement.Anywhere, web("n", running("a"))), "mirror.test/example/web@" + digest("a")},
		"the runtime names the mirror":  {scanOf(placement.Anywhere, web("n", pt.ImageID("app", "mirror.test/example/web@"+digest("b")))), "mirror.test/example/web@" + digest("b")},
		"no digest yet":                 {scanOf(placement.Anywhere, web("n", pt.Pending())), "mirror.test/example/web:1"},
		"the kubelet pulls":             {scanOf(placement.ImagePull, web("n", running("a"))), "example.com/web@" + digest("a")},
		"the cache has the spec's name": {local(web("n", running("a"))), "example.com/web@" + digest("a")},
	} {
		images := decide(t, c.target, n(), cfg).Images
		require.Len(t, images, 1, name)
		assert.Equal(t, c.want, images[0].Reference, name)
		assert.Equal(t, webImage, images[0].Name, name)
	}
}

func TestExcludeImages(t *testing.T) {
	const own = "own.example.com/mesh/proxy:1"
	cfg := placement.Config{ExcludeImages: list("own.example.com/*"), PullFallback: true}
	ownPod := pt.Pod("shop", "a", "n", own, pt.ImageID("app", "own.example.com/mesh/proxy@"+digest("a")))
	withProxy := func(image string) *corev1.Pod { return web("n", pt.Container("proxy", image)) }
	unstarted := withProxy(own)
	unstarted.Status.ContainerStatuses = unstarted.Status.ContainerStatuses[:1]
	for name, c := range map[string]struct {
		target  placement.Target
		skipped bool
	}{
		"one of two containers":       {target: placement.Target{Pods: list(withProxy(own))}},
		"which has not started":       {target: placement.Target{Pods: list(unstarted)}},
		"which is being rolled out":   {target: placement.Target{Pods: list(withProxy(own)), PodSpec: &withProxy("own.example.com/mesh/proxy:2").Spec}},
		"which an injector fills in":  {target: placement.Target{Pods: list(withProxy(own)), PodSpec: &withProxy("auto").Spec}},
		"one digest under two names":  {target: placement.Target{Pods: list(ownPod, web("n", running("a"))), Image: digest("a")}},
		"every container":             {placement.Target{Pods: list(ownPod)}, true},
		"the one that is asked for":   {placement.Target{Pods: list(withProxy(own)), Containers: list("proxy")}, true},
		"an image":                    {placement.Target{Pods: list(ownPod, web("n", running("b"))), Image: digest("a")}, true},
		"a workload with no pod":      {placement.Target{PodSpec: specWith(own)}, true},
		"the revision that is wanted": {placement.Target{Pods: list(web("n")), PodSpec: specWith(own)}, true},
	} {
		for _, mode := range imageModes {
			t.Run(name+"/"+string(mode), func(t *testing.T) {
				c.target.Mode = mode
				d := decide(t, c.target, n(), cfg)
				if c.skipped {
					assert.Equal(t, "Skip ImagesExcluded", string(d.Outcome)+" "+string(d.Reason))
					assert.Contains(t, d.Message, own)
					assert.Empty(t, d.Images)
					return
				}
				require.Equal(t, placement.Place, d.Outcome, d.Message)
				assert.Equal(t, mode, d.Mode)
				require.Len(t, d.Images, 1)
				assert.Equal(t, webImage, d.Images[0].Name)
			})
		}
	}
	assert.Equal(t, placement.Place, decide(t, nodeScan("n"), n(), placement.Config{ExcludeImages: list("*")}).Outcome)
}

func TestBadMirrorsAndPatternsAreNamed(t *testing.T) {
	err := placement.Config{
		Mirrors:       map[string]string{"https://quay.io": "m.test", "ghcr.io": "mirror", "docker.io": "m.test", "index.docker.io/": "m.test"},
		ExcludeImages: list("good.test/*", "own.example.com"),
	}.Validate()
	for _, part := range list("mirrors[https://quay.io]: Invalid", "mirrors[ghcr.io]: Invalid", "mirrors[index.docker.io/]: Duplicate", "excludeImages[1]: ", `"own.example.com/*"`) {
		assert.ErrorContains(t, err, part)
	}
}

func TestEachRetryTakesAnotherNamespacesCredentials(t *testing.T) {
	finishing := func(pod *corev1.Pod) { pod.DeletionTimestamp = &pod.CreationTimestamp }
	tenant := func(namespace string, options ...pt.PodOption) *corev1.Pod {
		return pt.Pod(namespace, "web", "on-"+namespace, webImage, append(list(running("a")), options...)...)
	}
	pods := list(
		tenant("bare"), tenant("blank", pullingWith("")), tenant("first", pullingWith("one")), tenant("second", pullingWith("two"), finishing),
		// Neither runs the scanned image, so their secrets must never be used.
		tenant("another-digest", pullingWith("x"), running("b")), tenant("a-pending-pod", pullingWith("x"), pt.Pending()),
	)
	var nodes []*corev1.Node
	for _, pod := range pods {
		nodes = append(nodes, pt.Node("on-"+pod.Namespace))
	}
	for _, mode := range imageModes {
		t.Run(string(mode), func(t *testing.T) {
			target := scanOf(mode, pods...)
			target.CopyPullSecrets = true
			for _, want := range list("first", "second", "") {
				d := decide(t, target, nodes, placement.Config{})
				require.Equal(t, digest("a"), d.Images[0].Digest)
				if mode == placement.ImageLocal {
					assert.Equal(t, "on-"+d.Source.Namespace, d.Node, "the source is the holder")
				}
				if want == "" {
					assert.Contains(t, list("bare", "blank"), d.Source.Namespace)
				} else {
					assert.Equal(t, want, d.Source.Namespace)
					assert.Len(t, d.Source.ImagePullSecrets, 1)
				}
				target.TriedNamespaces = append(target.TriedNamespaces, d.Source.Namespace)
			}
			target.Pods = pods[2:]
			d := decide(t, target, nodes, placement.Config{})
			assert.Equal(t, placement.Place, d.Outcome)
			assert.Empty(t, d.Source.ImagePullSecrets, "all that run the image have been tried")
		})
	}
}

// Another tenant's tag may name any image, and its result would be filed under the digest.
func TestCredentialsDoNotTurnADigestIntoATag(t *testing.T) {
	target := scanOf(placement.Anywhere, web("n", running("a")), pt.Pod("other", "web", "n", "other.test/web:1", pt.ImageID("app", digest("a")), pullingWith("x")))
	target.CopyPullSecrets = true
	d := decide(t, target, n(), placement.Config{})
	assert.Equal(t, "example.com/web@"+digest("a"), d.Images[0].Reference)
	assert.Empty(t, d.Source.ImagePullSecrets)
}

func TestCopyHasItsOwnMirrorsAndPatterns(t *testing.T) {
	build := func() *placement.Config {
		return &placement.Config{Mirrors: map[string]string{"docker.io": "m.test"}, ExcludeImages: list("nginx")}
	}
	cfg := build()
	copied := cfg.DeepCopy()
	assertSame(t, cfg, copied)
	copied.Mirrors["docker.io"], copied.ExcludeImages[0] = "", ""
	assertSame(t, build(), cfg)
}
