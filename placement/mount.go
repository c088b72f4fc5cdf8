package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
)

// mounts reports whether a scan in this mode gets the target's images as volumes.
func (c *Config) mounts(mode Mode) bool { return c.Mount && (mode == ImageLocal || mode == ImagePull) }

// mountCheck judges whether nodes can mount an image volume. No field of a Node
// says so, which leaves the versions of its kubelet and runtime. A nil
// mountCheck accepts every node.
type mountCheck struct {
	// acceptUnreported accepts a node that reports neither version.
	acceptUnreported bool
	// parsed holds the answer for each pair of versions seen so far.
	parsed map[[2]string]bool
}

func (q *question) newMountCheck(mode Mode) *mountCheck {
	mount := q.cfg.mounts(mode)
	if !mount && !slices.ContainsFunc(q.scanPod.Volumes, func(v corev1.Volume) bool { return v.Image != nil }) {
		return nil
	}
	// A host that does not set Mount may have trimmed the versions from its nodes.
	return &mountCheck{acceptUnreported: !mount, parsed: map[[2]string]bool{}}
}

func (m *mountCheck) accepts(node *corev1.Node) bool {
	if m == nil {
		return true
	}
	if isWindows(node) {
		return false
	}
	versions := [2]string{node.Status.NodeInfo.KubeletVersion, node.Status.NodeInfo.ContainerRuntimeVersion}
	accepted, seen := m.parsed[versions]
	if !seen {
		accepted = m.acceptUnreported && versions == [2]string{} || atLeast(versions[0], 1, 31) && runtimeMounts(versions[1])
		m.parsed[versions] = accepted
	}
	return accepted
}

// isWindows reports a node on which containerd does not support image volumes, whatever its version.
func isWindows(node *corev1.Node) bool {
	return node.Labels[corev1.LabelOSStable] == string(corev1.Windows)
}

// runtimeMounts takes a runtime as the kubelet reports it, such as "containerd://2.1.4-k3s1".
func runtimeMounts(runtime string) bool {
	switch name, release, _ := strings.Cut(runtime, "://"); name {
	case "containerd":
		return atLeast(release, 2, 1)
	case "cri-o":
		return atLeast(release, 1, 31)
	}
	return false
}

func atLeast(release string, major, minor uint) bool {
	v, err := version.ParseGeneric(release)
	return err == nil && v.AtLeast(version.MajorMinor(major, minor))
}

func explainCannotMount(node *corev1.Node) string {
	if isWindows(node) {
		return "runs Windows, where the runtime cannot mount an image volume; scan without mount and image volumes"
	}
	if node.Labels["vcluster.loft.sh/fake-node"] == "true" {
		return "is one of vcluster's fake nodes, whose made-up runtime does not tell whether the real one can mount an image volume; " +
			"set sync.fromHost.nodes.enabled in vcluster's config, or scan without mount and image volumes"
	}
	info := &node.Status.NodeInfo
	return fmt.Sprintf("cannot mount an image volume: it has kubelet %s and runtime %s, and needs kubelet 1.31 with containerd 2.1 or CRI-O 1.31, or later; "+
		"upgrade it, or scan without mount and image volumes", cmp.Or(info.KubeletVersion, "(not reported)"), cmp.Or(info.ContainerRuntimeVersion, "(not reported)"))
}
