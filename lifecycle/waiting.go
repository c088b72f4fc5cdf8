package lifecycle

import "slices"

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
		words := quote(reason, message)
		c = s.causeOfRuntimeError(name, words, words, false)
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
	case diskTrouble.in(message):
		return because(ReasonNodeCannotPull, "%s", words).hinting("Free or repair the node's disk.")
	case platformTrouble.in(message):
		return because(ReasonNodeCannotPull, "%s", words).hinting("Select nodes of a platform that the image is built for.")
	case runtimeDown.in(message), reason == "ImageInspectError" && !ambiguousImage.in(message):
		return because(ReasonRuntimeError, "%s", words)
	default:
		return because(ReasonImagePullFailed, "%s", words).blame(owner)
	}
}
