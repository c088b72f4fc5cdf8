package lifecycle

import (
	"slices"
	"strings"

	"github.com/scanjob/scanjob/internal/quota"
)

// Kubernetes gives one reason to errors with very different cures. These phrases,
// in lower case, tell them apart in the messages of containerd, CRI-O and Docker.
var (
	diskTrouble     = []string{"no space left", "not enough space", "disk space", "disk quota exceeded", "input/output error", "read-only file system"}
	platformTrouble = []string{
		"no match for platform", "no matching manifest", "no image found in manifest list", "no image found in image index",
		"cannot be used on this platform", "does not match the host", "the specified platform", "-based image is incompatible",
	}
	runtimeTrouble = []string{
		"deadline exceeded", "deadlineexceeded", "context canceled", "timed out", "is reserved", "already in use", "dial unix",
		"code = unavailable", "rst_stream", "operation timeout", "ttrpc: closed", "system load", "no space left", "input/output error",
	}
	// badContainerConfig is a CreateContainerConfigError, whose event does not give that reason.
	badContainerConfig = []string{
		`secret "`, `configmap "`, "in secret ", "in configmap ", "secret cache", "configmap cache", "runasnonroot", "runasuser", "subpath",
	}
	missingCommand = []string{"executable file", "open executable", "no command specified", "exec format error", `exec: "`, `exec: \"`}
	missingClaim   = []string{`persistentvolumeclaim "`, `persistentvolume "`, "unbound immediate persistentvolumeclaims", "non-existent pv", "persistent volumes to bind"}
	// clusterRefusal is a refusal that is not about this pod's spec, and may end by itself.
	clusterRefusal = []string{
		"on resourcequotas", "failed calling webhook", "failed calling admission webhook",
		"internal error occurred", "etcdserver", "too many requests", "timeout:", "i/o timeout", "timed out", "deadline exceeded", "connection refused",
		"unable to handle the request",
	}
)

func containsAny(message string, phrases ...string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

func isImageError(reason string) bool {
	return slices.Contains([]string{
		"ErrImageNeverPull", "InvalidImageName", "ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed",
	}, reason)
}

// causeOfWaiting explains the reason for which a container waits, if that is an
// error with its image or its creation. The name is empty if an event gives none.
func (s *scan) causeOfWaiting(name, reason, message string) cause {
	var c cause
	switch {
	case isImageError(reason):
		c = s.causeOfImageError(name, reason, message)
	case reason == "CreateContainerConfigError":
		c = because(ReasonContainerConfigError, "%s", quote(reason, message))
	case slices.Contains([]string{"CreateContainerError", "PreCreateHookError", "PreStartHookError", "ImageVolumeMountFailed"}, reason):
		c = s.causeOfCreateError(name, quote(reason, message))
	default:
		return cause{}
	}
	if name != "" {
		c.detail = quote("container "+name, c.detail)
	}
	return c
}

func (s *scan) causeOfImageError(name, reason, message string) cause {
	which, owner := s.imageIn(message, name)
	words := quote(which, reason, message)
	switch {
	case reason == "ErrImageNeverPull" && which != "" && owner == FaultConfig:
		// The cure for ErrImageNeverPull, to pin the scan elsewhere, suits only the scanned image.
		return because(ReasonImagePullFailed, "%s", words).withoutGrace().
			hinting("It is not the scanned image: load it onto every node, or let it be pulled.")
	case reason == "ErrImageNeverPull":
		return because(ReasonErrImageNeverPull, "%s", words).withoutGrace()
	case reason == "InvalidImageName":
		return because(ReasonInvalidImageName, "%s", words).blame(owner).withoutGrace()
	case containsAny(message, diskTrouble...):
		return because(ReasonNodeCannotPull, "%s", words).hinting("Free or repair the node's disk.")
	case containsAny(message, platformTrouble...):
		return because(ReasonNodeCannotPull, "%s", words).hinting("Select nodes of a platform that the image is built for.")
	case containsAny(message, "dial unix"), reason == "ImageInspectError" && !containsAny(message, "short name", "short-name", "invalid reference"):
		return because(ReasonRuntimeError, "%s", words)
	default:
		return because(ReasonImagePullFailed, "%s", words).blame(owner)
	}
}

func (s *scan) causeOfCreateError(name, words string) cause {
	switch {
	case containsAny(words, `failed to mkdir ""`) && len(imageVolumesOf(&s.Job.Spec.Template.Spec, name)) > 0:
		return because(ReasonImageVolumeFailed, "%s", words).hinting("This node's containerd is too old to mount an image.").withoutGrace()
	case containsAny(words, "imagevolumemountfailed", "failed to mount image volume"):
		return because(ReasonImageVolumeFailed, "%s", words).hinting("Read the container runtime's log on the node.")
	case containsAny(words, missingCommand...):
		return because(ReasonStartError, "%s", words).blame(s.ownerOfImage(name)).withoutGrace()
	case containsAny(words, runtimeTrouble...):
		return because(ReasonRuntimeError, "%s", words)
	default:
		return because(ReasonRuntimeError, "%s", words).blame(FaultConfig).hinting("Check the container's user, mounts and security settings.")
	}
}

// causeOfUnschedulable explains the scheduler's refusal. No node, and no added
// capacity, helps a pod whose volume claim is missing or unbound.
func (s *scan) causeOfUnschedulable(words string) cause {
	filters, _, _ := strings.Cut(words, "preemption:")
	switch noRoom := containsAny(filters, "insufficient ", "too many pods"); {
	case containsAny(words, missingClaim...):
		return because(ReasonVolumeFailed, "%s", words)
	case s.pinnedTo(s.nodeName) && noRoom:
		return because(ReasonUnschedulable, "%s", words).blame(FaultNode).lacking(ShortageNodeRoom)
	case noRoom:
		return because(ReasonUnschedulable, "%s", words).lacking(ShortageClusterRoom)
	case s.nodeName != "":
		return because(ReasonUnschedulable, "%s", words).blame(FaultNode)
	default:
		return because(ReasonUnschedulable, "%s", words)
	}
}

// causeOfRefusal explains a FailedCreate event.
func causeOfRefusal(words string) cause {
	c := because(ReasonPodRefused, "%s", words)
	c.podRefused = true
	switch {
	case quota.Refused(words):
		c.detail = quote("FailedCreate", quota.Words(words))
		return c.blame(FaultCluster).lacking(ShortageQuota)
	case containsAny(words, "denied the request", "denied request", "violates podsecurity"), !containsAny(words, clusterRefusal...):
		return c
	case containsAny(words, "quota"):
		return c.blame(FaultCluster)
	default:
		return c.blame(FaultCluster).hinting("First check that the API server and its webhooks are up.")
	}
}
