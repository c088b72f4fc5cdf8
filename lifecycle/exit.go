package lifecycle

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/text"
)

// exitKilled is the exit code of a process that got SIGKILL.
const exitKilled = 137

// reasonStatusUnknown is the kubelet's reason for a container that it cannot find.
const reasonStatusUnknown = "ContainerStatusUnknown"

// causeOfExit explains a run of a container that gave no result.
func (s *scan) causeOfExit(a attempt, status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) cause {
	name := status.Name
	words := quote(fmt.Sprintf("container %s ended with exit code %d", name, exit.ExitCode), exit.Reason, excerpt(exit.Message))
	switch {
	case s.ranOutOfMemory(a, status, exit):
		return s.causeOfMemory(a.pod, name, exit, words)
	case neverRan(exit) && exit.Message == "": // a missing command is by far the usual cause
		return because(ReasonStartError, "%s", words).blame(s.ownerOfImage(name))
	case neverRan(exit):
		return s.causeOfRuntimeError(name, exit.Message, words, true)
	case exit.Reason == reasonStatusUnknown, exit.Reason == "Unknown":
		return because(ReasonRuntimeError, "%s; the container runtime lost it, as in a restart of the runtime or the node", words)
	case otherArchitecture.in(exit.Message) && exit.ExitCode != exitKilled:
		// A shell says so of the scanner, but a scanner that ran may only have quoted it.
		c := s.causeOfOtherArchitecture(words)
		c.retry = true
		return c
	case exit.ExitCode != exitKilled:
		return because(ReasonScanFailed, "%s", words)
	}
	if kill := a.killOf(status, exit); kill != nil && a.pod.DeletionTimestamp == nil {
		return a.causeOfKill(kill)
	}
	return because(ReasonScanFailed, "%s", words).hinting("It was killed: check its probes, and whether the node ran out of memory.")
}

// neverRan reports whether a container ended before its command began. The kernel refuses
// a command only after the runtime has started the container, which then exits with 1 or 255.
func neverRan(exit *corev1.ContainerStateTerminated) bool {
	return exit.Reason == "StartError" || exit.Reason == "ContainerCannotRun" ||
		(exit.ExitCode == 1 || exit.ExitCode == 255) && failedExec.MatchString(exit.Message)
}

// excerpt shortens a termination message so that the rest of a Status.Message
// fits. It keeps more of the end, since a log has its error there.
func excerpt(message string) string {
	const head, tail = 120, 400
	message = strings.Join(strings.Fields(text.Plain(message)), " ")
	if len(message) <= head+tail {
		return message
	}
	return strings.ToValidUTF8(message[:head]+" ... "+message[len(message)-tail:], "")
}
