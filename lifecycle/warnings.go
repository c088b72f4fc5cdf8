package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/keys"
)

// causeOfEvent reads the problem that a pod's event reports. Most report none.
func (s *scan) causeOfEvent(e *corev1.Event) cause {
	words := quote(e.Reason, e.Message)
	switch {
	case isVolumeWarning(e) && s.Job.Annotations[keys.ImageVolumes] != "" && noVolumePlugin.in(e.Message):
		return because(ReasonImageVolumeFailed, "%s", words) // the kubelet's feature gate is off
	case isVolumeWarning(e):
		return cmp.Or(s.causeOfHostPath(e.Message, words), because(ReasonVolumeFailed, "%s", words))
	case isSandboxWarning(e) && tooLittleMemory.in(e.Message):
		return because(ReasonOOMKilled, "%s", words)
	case isSandboxWarning(e):
		return because(ReasonSandboxFailed, "%s", words)
	}
	switch e.Reason {
	case "FailedScheduling":
		return s.causeOfUnschedulable(words)
	case "ErrImageNeverPull":
		return s.causeOfWaiting(containerOfEvent(e), e.Reason, e.Message)
	case "InspectFailed":
		if unparsableImage.in(e.Message) {
			return s.causeOfWaiting(containerOfEvent(e), "InvalidImageName", e.Message)
		}
		return s.causeOfWaiting(containerOfEvent(e), "ImageInspectError", e.Message)
	case "NodeNotReady":
		return because(ReasonNodeNotReady, "%s", words)
	case "Preempted":
		return because(ReasonPreempted, "%s", words)
	case "TaintManagerEviction":
		if markedForTaint.in(e.Message) {
			return because(ReasonEvicted, "a NoExecute taint: %s", words)
		}
	case "Failed", "BackOff":
		return s.causeOfContainerEvent(e)
	default:
		if e.Type != corev1.EventTypeNormal {
			return s.causeOfPodReason(e.Reason, e.Message)
		}
	}
	return cause{}
}

// causeOfContainerEvent reads a Failed or BackOff event, whose cause is only in its message.
func (s *scan) causeOfContainerEvent(e *corev1.Event) cause {
	switch name, m := containerOfEvent(e), e.Message; {
	case restartBackOff.in(m):
		return because(ReasonCrashLoop, "%s", m)
	case isPullFailure(e):
		return s.causeOfWaiting(name, "ErrImagePull", m)
	case e.Reason == "BackOff", isBareReason(e):
		return cause{}
	case badContainerConfig.in(m):
		return because(ReasonContainerConfigError, "%s", m)
	default:
		return s.causeOfRuntimeError(name, m, m, failedStart.in(m))
	}
}

func isPullFailure(e *corev1.Event) bool {
	return e.Reason == "Failed" && failedPull.in(e.Message)
}

// isBareReason spots an event such as "Error: ErrImagePull", which only repeats a fuller one.
func isBareReason(e *corev1.Event) bool {
	reason, ok := strings.CutPrefix(e.Message, "Error: ")
	return ok && !strings.Contains(reason, " ")
}

// firstPullError is when a pull first failed. The kubelet drops events when there
// are many, so a back-off counts too.
func (list events) firstPullError() time.Time {
	return list.where(func(e *corev1.Event) bool {
		return isPullFailure(e) || e.Reason == "InspectFailed" || isImageError(strings.TrimPrefix(e.Message, "Error: ")) ||
			e.Reason == "BackOff" && pullBackOff.in(e.Message)
	}).began()
}

// firstCreateError is when the kubelet first failed to create a container, or
// without that event, when it had the image.
func (list events) firstCreateError() time.Time {
	failures := list.where(func(e *corev1.Event) bool { return e.Reason == "Failed" && !isPullFailure(e) && !isBareReason(e) })
	if len(failures) > 0 {
		return failures.began()
	}
	return list.where(func(e *corev1.Event) bool { return e.Reason == "Pulled" }).began()
}

// lastVolumeOrSandboxEvent is the last time that the pod was seen to wait for
// its volumes or its sandbox, which come before any pull.
func (list events) lastVolumeOrSandboxEvent() time.Time {
	for _, e := range slices.Backward(list) {
		if isVolumeWarning(e) || isSandboxWarning(e) || e.Reason == "SuccessfulAttachVolume" {
			return lastSeen(e)
		}
	}
	return time.Time{}
}

// unresolvedWarning returns the newest event that reports a problem which the pod has
// not since got past, with its cause.
func (s *scan) unresolvedWarning(list events) (*corev1.Event, cause) {
	for _, e := range slices.Backward(list) {
		if c := s.causeOfEvent(e); c.found() && !list.gotPast(e) {
			return e, c
		}
	}
	return nil, cause{}
}

// gotPast reports whether a later event shows that the step which failed in e has succeeded.
func (list events) gotPast(e *corev1.Event) bool {
	var progress *corev1.Event
	switch {
	case e.Reason == "FailedScheduling":
		return list.last("Scheduled", "Pulling", "Pulled", "Started") != nil
	case e.Reason == "FailedAttachVolume":
		progress = list.last("SuccessfulAttachVolume", "Pulling", "Pulled", "Created", "Started")
	case isVolumeWarning(e), isSandboxWarning(e):
		progress = list.last("Pulling", "Pulled", "Created", "Started")
	case e.Reason == "Failed", e.Reason == "ErrImageNeverPull", e.Reason == "InspectFailed":
		progress = list.where(func(other *corev1.Event) bool {
			return containerOfEvent(e) == "" || containerOfEvent(other) == containerOfEvent(e)
		}).last("Started")
	}
	return progress != nil && !lastSeen(progress).Before(lastSeen(e))
}

func isVolumeWarning(e *corev1.Event) bool {
	return e.Reason == "FailedMount" || e.Reason == "FailedAttachVolume" || e.Reason == "FailedMapVolume"
}

func isSandboxWarning(e *corev1.Event) bool {
	return slices.Contains([]string{"FailedCreatePodSandBox", "FailedCreatePodContainer", "FailedPodSandBoxStatus", "NetworkNotReady"}, e.Reason)
}
