package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

var (
	mount      = placement.Config{Mount: true}
	oldRuntime = pt.Versions("v1.34.3", "containerd://1.7.27")
)

func TestWhichVersionsCanMount(t *testing.T) {
	for versions, can := range map[[2]string]bool{
		{"v1.34.3", "containerd://2.1.0"}:                     true,
		{"v1.33.1+k3s1", "containerd://2.1.4-k3s1"}:           true,
		{"v1.35.0-eks-abc", "containerd://2.10.0+bottlerock"}: true,
		{"v1.35.0", "containerd://v3.0.0"}:                    true,
		{"v1.31.0", "cri-o://1.31.1-2.rhaos4.18"}:             true,
		{"v1.34.3", "containerd://2.0.7"}:                     false,
		{"v1.34.3", "containerd://1.6.20~ds1"}:                false,
		{"v1.34.3", "cri-o://1.30.9"}:                         false,
		{"v1.34.3", "docker://28.1.1"}:                        false,
		{"v1.34.3", "containerd://Unknown"}:                   false,
		{"v1.30.14", "containerd://2.1.0"}:                    false,
		{"v1.4.0", "containerd://2.1.0"}:                      false,
		{"", ""}:                                              false,
	} {
		t.Run(fmt.Sprint(versions), func(t *testing.T) {
			for _, mode := range list(placement.ImageLocal, placement.ImagePull) {
				d := decide(t, scanOf(mode, web("n")), n(pt.Versions(versions[0], versions[1])), mount)
				assert.Equal(t, can, d.Outcome == placement.Place, d.Message)
				assert.Equal(t, !can, d.Reason == placement.ReasonMountUnsupported, d.Message)
			}
		})
	}
}

func TestMount(t *testing.T) {
	mixed := list(pt.Node("new"), pt.Node("old", oldRuntime), pt.Node("old-cordoned", oldRuntime, pt.Cordoned()))
	pull := scanOf(placement.ImagePull, web("old"))
	const refused = "Skip MountUnsupported"
	withVolume := &corev1.PodSpec{Volumes: list(corev1.Volume{Name: "db", VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: "db:1"}}})}
	checkAll(t, map[string]situation{
		"takes the holder that can":     {target: local(web("old"), web("new")), nodes: mixed, cfg: mount, want: "Place ImageOnNode", landsOn: list("new")},
		"names both versions":           {target: local(web("old")), nodes: mixed, cfg: mount, want: refused, says: list("v1.34.3", "containerd://1.7.27", "containerd 2.1")},
		"does not wait for an old node": {target: local(web("old-cordoned")), nodes: mixed, cfg: mount, want: refused},
		"falls back to a pull": {
			target: local(web("old")), nodes: mixed, cfg: placement.Config{Mount: true, PullFallback: true}, want: "Place PullFallback", landsOn: list("new"),
		},
		"an unpinned scan keeps off old nodes": {target: pull, nodes: mixed, cfg: mount, want: "Place Eligible", landsOn: list("new")},
		"a tainted old node is no nearer": {
			target: pull, nodes: list(pt.Node("old", oldRuntime), pt.Node("control", oldRuntime, pt.ControlPlane())), cfg: mount, want: refused,
		},
		"an autoscaler adds only more old nodes": {target: pull, nodes: mixed[1:], cfg: placement.Config{Mount: true, Autoscaled: true}, want: refused},
		"a pool at zero is unknown": {
			target: pull, nodes: mixed[1:], cfg: placement.Config{Mount: true, Autoscaled: true, NodeSelector: map[string]string{"pool": "scans"}}, want: "Place Autoscaled",
		},
		"not on Windows":                 {target: local(web("n")), nodes: n(pt.OS("windows")), cfg: placement.Config{Mount: true, OS: "windows"}, want: refused, says: list("Windows")},
		"Anywhere ignores it":            {target: scanOf(placement.Anywhere, web("old")), nodes: mixed, cfg: mount, want: "Place Eligible", landsOn: list("new", "old")},
		"OnNode ignores it":              {target: nodeScan("old"), nodes: mixed, cfg: mount, want: "Place Eligible", landsOn: list("old")},
		"the scan's own image volume":    {target: nodeScan("old"), nodes: mixed, scanPod: withVolume, want: refused},
		"on a node stripped of versions": {target: nodeScan("n"), nodes: n(pt.Versions("", "")), scanPod: withVolume, want: "Place Eligible", landsOn: list("n")},
	})
	uncordoned := pt.Node("old-cordoned", oldRuntime)
	assert.Empty(t, landsOn(decide(t, pull, mixed, mount), list(uncordoned)), "an old node that is uncordoned while the pod is Pending")
	assert.Equal(t, decide(t, pull, list(pt.Node("old")), placement.Config{}).Affinity, decide(t, pull, list(pt.Node("old")), mount).Affinity, "no node is named without need")
}

func TestMountedTagIsWarnedOfAndNeverVerified(t *testing.T) {
	for name, c := range map[string]struct {
		imageID, reference string
		keepTag            bool
	}{
		"pulled":         {imageID: "example.com/web@" + digest("a"), reference: "example.com/web@" + digest("a")},
		"imported":       {imageID: digest("a"), reference: digest("a")},
		"loaded by kind": {imageID: "docker.io/library/import-2026-01-01@" + digest("a"), reference: webImage},
		"keepTag":        {imageID: "example.com/web@" + digest("a"), reference: webImage, keepTag: true},
	} {
		t.Run(name, func(t *testing.T) {
			d := decide(t, local(web("n", pt.ImageID("app", c.imageID))), n(), placement.Config{Mount: true, KeepTag: c.keepTag})
			assert.True(t, d.Mount)
			assertSame(t, list(placement.Image{Container: "app", Name: webImage, Digest: digest("a"), Reference: c.reference}), d.Images)
			assert.Equal(t, c.reference == webImage, strings.Contains(fmt.Sprint(d.Warnings), "cannot be checked against a digest"), d.Warnings)
		})
	}
}

func TestAffinityStaysSmallAmongThousandsOfOldNodes(t *testing.T) {
	var nodes []*corev1.Node
	for i := range 3000 {
		nodes = append(nodes, pt.Node(fmt.Sprint("old-", i), oldRuntime), pt.Node(fmt.Sprint("new-", i)), pt.Node(fmt.Sprint("cordoned-", i), pt.Cordoned()))
	}
	target := scanOf(placement.ImagePull, web("old-0"))
	d := decide(t, target, nodes, mount)
	assert.Less(t, d.Affinity.Size(), 20_000)
	landed := landsOn(d, nodes)
	assert.Len(t, landed, 100)
	for _, name := range landed {
		assert.Regexp(t, "^new-", name)
	}
	slices.Reverse(nodes)
	assertSame(t, d.Affinity, decide(t, target, nodes, mount).Affinity)
	target.Subject.Name = "other"
	assert.NotEqual(t, d.Affinity, decide(t, target, nodes, mount).Affinity, "targets spread over the nodes")
}

func handlers(names ...string) pt.NodeOption {
	return func(node *corev1.Node) {
		for _, name := range append(names, "") {
			node.Status.RuntimeHandlers = append(node.Status.RuntimeHandlers, corev1.NodeRuntimeHandler{Name: name})
		}
	}
}

func TestRuntimeHandlers(t *testing.T) {
	class := func(name string) pt.PodOption { return func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = &name } }
	pull := func(name string) placement.Target {
		return scanOf(placement.ImagePull, web("gpu", class(name), pt.Tolerating(exists("gpu"))))
	}
	taint, derived := pt.Taint("gpu", "", noSchedule), list(exact("gpu", "", noSchedule))
	cpu := pt.Node("cpu", handlers("runc", "runsc"))
	nodes := list(cpu, pt.Node("gpu", taint, handlers("runc", "nvidia", "nvidia-cdi")), pt.Node("gpu-2", taint, handlers("runc", "nvidia")))
	spec := specWith(webImage)
	spec.RuntimeClassName = ptr.To("nvidia")
	const placed = "Place Eligible"
	checkAll(t, map[string]situation{
		"a handler of the class's name":  {target: pull("nvidia"), nodes: nodes, want: placed, landsOn: list("gpu", "gpu-2"), tolerations: derived},
		"another name needs all of them": {target: pull("accelerated"), nodes: nodes, want: placed, landsOn: list("gpu"), tolerations: derived},
		"that the replicas' nodes share": {
			target: scanOf(placement.ImagePull, web("gpu", class("default")), web("cpu", class("default"))), nodes: nodes, want: placed, landsOn: list("cpu"),
		},
		"waits for the node that has it": {target: pull("nvidia"), nodes: list(cpu, pt.Node("gpu", pt.Cordoned(), handlers("nvidia"))), want: "Wait NodeCordoned"},
		"a selector that leaves it out": {
			target: pull("nvidia"), nodes: nodes, cfg: placement.Config{NodeSelector: map[string]string{corev1.LabelHostname: "cpu"}},
			want: "Skip RuntimeHandlerMissing", says: list("handler nvidia"),
		},
		"or, failing that, one of them": {
			target: pull("accelerated"), nodes: list(cpu, pt.Node("gpu", pt.Draining(), handlers("runc", "nvidia", "kata")), pt.Node("scans", handlers("runc", "nvidia"))),
			want: placed, landsOn: list("scans"), warns: list("runtime class accelerated"),
		},
		"but not just runc": {
			target: pull("accelerated"), nodes: list(cpu, pt.Node("gpu", pt.Draining(), handlers("runc", "nvidia", "kata"))), want: "Skip RuntimeHandlerMissing",
		},
		"a workload with no pod": {
			target: wanting(spec, scanOf(placement.ImagePull)), nodes: list(cpu, pt.Node("gpu", handlers("nvidia"))), want: placed, landsOn: list("gpu"),
		},
		"a Pending replica proves nothing": {
			target: scanOf(placement.ImagePull, web("cpu", class("nvidia"), pt.Pending())), nodes: list(cpu, pt.Node("gpu", handlers("nvidia"))), want: placed, landsOn: list("gpu"),
		},
		"the scan's own class wins":    {target: pull("nvidia"), nodes: nodes, scanPod: &corev1.PodSpec{RuntimeClassName: ptr.To("runsc")}, want: placed, landsOn: list("cpu")},
		"and counts in Anywhere":       {target: scanOf(placement.Anywhere, web("cpu")), nodes: list(cpu, pt.Node("b", handlers("nvidia"))), scanPod: spec, want: placed, landsOn: list("b")},
		"a mounted image has no class": {target: pull("nvidia"), nodes: nodes, cfg: mount, want: placed, landsOn: list("cpu")},
		"nodes that list no handlers": {
			target: pull("nvidia"), nodes: list(pt.Node("cpu"), pt.Node("gpu", taint)), want: placed, landsOn: list("cpu", "gpu"), tolerations: derived, warns: list("runtime class nvidia"),
		},
	})
	warnings := decide(t, pull("nvidia"), nodes, placement.Config{}).Warnings
	require.Len(t, warnings, 1, "the handler is proven, so only the exclusion by name is warned of")
	assert.Contains(t, warnings[0], "autoscaler may add no node")
	preferred := decide(t, pull("nvidia"), list(pt.Node("cpu"), pt.Node("gpu")), placement.Config{}).Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	require.Len(t, preferred, 1)
	assert.Equal(t, term("metadata.name", "In", "gpu").MatchExpressions, preferred[0].Preference.MatchFields)
}

// The Job's name follows the scanned digest, so it would change with the replica.
func TestListedHandlersDoNotChangeWhichReplicaIsScanned(t *testing.T) {
	replica := func(node string) *corev1.Pod {
		return web(node, pt.ImageID("app", "example.com/web@"+digest(node)), func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = ptr.To("runsc") })
	}
	d := decide(t, scanOf(placement.ImagePull, replica("a"), replica("b")), list(pt.Node("a"), pt.Node("b", handlers("runsc"))), placement.Config{})
	assert.Equal(t, digest("a"), d.Images[0].Digest)
}

func TestPinnedScanWithItsOwnRuntimeClass(t *testing.T) {
	nodes := list(pt.Node("plain", handlers("runc")), pt.Node("gpu", handlers("runc", "nvidia")), pt.Node("sandbox", handlers("runc", "runsc")), pt.Node("unlisted"))
	class := func(name string) *corev1.PodSpec { return &corev1.PodSpec{RuntimeClassName: &name} }
	everywhere := local(web("plain"), web("gpu"), web("sandbox"))
	everywhere.Avoid = list("sandbox")
	const placed = "Place ImageOnNode"
	checkAll(t, map[string]situation{
		"takes the holder with the handler": {target: everywhere, nodes: nodes, scanPod: class("runsc"), want: placed, landsOn: list("sandbox")},
		"or with one that the class may name": {
			target: local(web("plain"), web("sandbox")), nodes: nodes, scanPod: class("gvisor"), want: placed, landsOn: list("sandbox"),
		},
		"warns of its only holder": {target: local(web("plain")), nodes: nodes, scanPod: class("gvisor"), want: placed, landsOn: list("plain"), warns: list("runtime class gvisor")},
		"and in a node scan":       {target: nodeScan("plain"), nodes: nodes, scanPod: class("gvisor"), want: "Place Eligible", landsOn: list("plain"), warns: list("runtime class gvisor")},
	})
	for node, name := range map[string]string{"plain": "runc", "sandbox": "gvisor", "unlisted": "gvisor"} {
		d, err := placement.Decide(nodeScan(node), nodes, class(name), placement.Config{})
		require.NoError(t, err)
		assert.Empty(t, d.Warnings, node)
	}
}

func TestWindowsBuild(t *testing.T) {
	const server2019, server2022 = "10.0.17763", "10.0.20348"
	windows := func(name, build string, options ...pt.NodeOption) *corev1.Node {
		return pt.Node(name, append(options, pt.OS("windows"), pt.Label(corev1.LabelWindowsBuild, build))...)
	}
	nodes := list(windows("2019", server2019), windows("2022", server2022))
	cfg := placement.Config{OS: "windows"}
	spec := specWith(webImage)
	spec.NodeSelector = map[string]string{corev1.LabelWindowsBuild: server2022}
	pull := scanOf(placement.ImagePull, web("2022"))
	const placed = "Place Eligible"
	checkAll(t, map[string]situation{
		"from the pod's node":    {target: pull, nodes: nodes, cfg: cfg, want: placed, landsOn: list("2022")},
		"from the selector":      {target: wanting(spec, scanOf(placement.ImagePull)), nodes: nodes, cfg: cfg, want: placed, landsOn: list("2022")},
		"from the old revision":  {target: wanting(specWith("example.com/web:2"), pull), nodes: nodes, cfg: cfg, want: placed, landsOn: list("2022")},
		"no other build will do": {target: pull, nodes: list(nodes[0], windows("2022", server2022, pt.Cordoned())), cfg: cfg, want: "Wait NodeCordoned"},
		"the refusal names both": {
			target: wanting(spec, scanOf(placement.ImagePull)), nodes: nodes[:1], cfg: cfg, want: "Skip OSMismatch", says: list(server2019, server2022),
		},
		"Anywhere runs no target": {target: scanOf(placement.Anywhere, web("2022")), nodes: nodes, cfg: cfg, want: placed, landsOn: list("2019", "2022")},
	})
}
