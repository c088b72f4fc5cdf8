package lifecycle

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// causeOfRuntimeError explains why the runtime could not create or start a container.
// What containerd finds on starting, CRI-O finds on creating, so the two share their rules.
// They differ only for an unknown error: one in creating is mostly about the
// container's settings, and one in starting about the node.
//
// The message is the runtime's own, and words is how the status quotes it.
func (s *scan) causeOfRuntimeError(name, message, words string, starting bool) cause {
	hostPath := s.causeOfHostPath(message, words)
	switch {
	case noImageMounts.in(message) && len(imageVolumesOf(&s.Job.Spec.Template.Spec, name)) > 0:
		return because(ReasonImageVolumeFailed, "%s", words).hinting("This node's containerd is too old to mount an image.").withoutGrace()
	case imageVolumeTrouble.in(message):
		return because(ReasonImageVolumeFailed, "%s", words).hinting("Read the container runtime's log on the node.")
	case tooLittleMemory.in(message):
		return because(ReasonOOMKilled, "%s", words).withoutGrace()
	case otherArchitecture.in(message):
		return s.causeOfOtherArchitecture(words).withoutGrace()
	case runtimeTrouble.in(message):
		return because(ReasonRuntimeError, "%s", words)
	case unusableCommand.in(message):
		return because(ReasonStartError, "%s", words).blame(s.ownerOfImage(name)).withoutGrace()
	case failedExec.MatchString(message) && missingLoader.in(message):
		return because(ReasonStartError, "%s; the image lacks the command's interpreter or dynamic loader", words).
			blame(s.ownerOfImage(name)).hinting("A command that is copied into another image must be linked statically.")
	case hostPath.found():
		return hostPath
	case starting && !badSettings.in(message):
		return because(ReasonRuntimeError, "%s", words)
	default:
		return because(ReasonRuntimeError, "%s", words).blame(FaultConfig).hinting("Check the container's user, mounts and security settings.")
	}
}

// causeOfOtherArchitecture blames the config even where the container runs the
// target's image, since the command in it is the scanner.
func (s *scan) causeOfOtherArchitecture(words string) cause {
	c := because(ReasonStartError, "%s; the command is not built for the node's architecture", words).
		hinting("List the scanner's architectures in placement's config, or use an image that is built for this node.")
	if node := s.observedNode(); node != nil {
		c.detail = quote(c.detail, cmp.Or(node.Labels[corev1.LabelArchStable], node.Status.NodeInfo.Architecture))
	}
	c.retry = !s.pinnedTo(s.nodeName) // another node may have another architecture
	return c
}

// causeOfHostPath finds the hostPath volume that an error of the kubelet or the
// runtime is about. The first names the volume, and the second only its path.
func (s *scan) causeOfHostPath(message, words string) cause {
	if !unusablePath.in(message) {
		return cause{}
	}
	var paths []string
	for _, match := range pathOnNode.FindAllStringSubmatch(message, -1) {
		paths = append(paths, path.Clean(match[1]))
	}
	for _, v := range s.Job.Spec.Template.Spec.Volumes {
		if v.HostPath == nil {
			continue
		}
		if strings.Contains(message, `for volume "`+v.Name+`"`) || slices.Contains(paths, path.Clean(v.HostPath.Path)) {
			return because(ReasonVolumeFailed, "the hostPath volume %s needs %s, which the node lacks or cannot mount: %s", v.Name, v.HostPath.Path, words).
				hinting("Take that volume out of the template, or scan only nodes that have the path.")
		}
	}
	return cause{}
}
