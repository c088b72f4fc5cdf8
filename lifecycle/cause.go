package lifecycle

import (
	"fmt"
	"strings"

	"github.com/scanjob/scanjob/internal/text"
)

// advice is what follows from a reason, unless the evidence says otherwise.
type advice struct {
	fault Fault
	retry bool
	cure  string
}

func (r Reason) advice() advice {
	if a, ok := r.stallAdvice(); ok {
		return a
	}
	return r.failureAdvice()
}

func (r Reason) stallAdvice() (advice, bool) {
	switch r {
	case ReasonAwaitingPod:
		return advice{FaultCluster, true, "If this lasts, read the Job's events and check the Job controller."}, true
	case ReasonPodRefused:
		return advice{FaultConfig, true, "Change the pod template, or the quota or policy that refuses it."}, true
	case ReasonSchedulingGated:
		return advice{FaultCluster, true, "Check the controller that removes the gate, or raise grace.schedulingGate."}, true
	case ReasonUnschedulable:
		return advice{FaultCluster, true, "Compare the pod's requests, selectors and tolerations with the nodes."}, true
	case ReasonStarting:
		return advice{FaultNode, true, "If this lasts, read the pod's events, or raise grace.start for large images."}, true
	case ReasonVolumeFailed:
		return advice{FaultConfig, true, "Create what the volume refers to, or repair its storage driver."}, true
	case ReasonSandboxFailed:
		return advice{FaultNode, true, "Check the node's network plugin and container runtime."}, true
	case ReasonImagePullFailed:
		return advice{FaultConfig, true, "Check the image's name, its pull secret, and that the node reaches the registry."}, true
	case ReasonNodeCannotPull:
		return advice{FaultNode, true, "Scan on another node."}, true
	case ReasonRuntimeError:
		return advice{FaultNode, true, "Scan again; if it recurs, read the container runtime's log on the node."}, true
	case ReasonImageVolumeFailed:
		return advice{FaultNode, true, "Scan on a node with containerd 2.1 or CRI-O 1.31 or later, whose kubelet has the ImageVolume feature gate on."}, true
	case ReasonErrImageNeverPull:
		return advice{FaultNode, true, "Either the image is absent from the node: pin the scan to a node that holds it. " +
			"Or, from Kubernetes 1.35, the pod lacks the pull secret that it was pulled with: add that secret."}, true
	case ReasonInvalidImageName:
		return advice{FaultConfig, false, "Correct the image reference."}, true
	case ReasonContainerConfigError:
		return advice{FaultConfig, true, "Create the Secret or ConfigMap that it needs, or correct the container's settings."}, true
	case ReasonCrashLoop:
		return advice{FaultTarget, true, "Read the logs of the container's previous run."}, true
	case ReasonNodeNotReady:
		return advice{FaultNode, true, "Repair the node, or scan on another."}, true
	case ReasonNodeLeaving, ReasonNodeGone:
		return advice{FaultNode, true, "Plan the scan again with the nodes that remain."}, true
	default:
		return advice{}, false
	}
}

func (r Reason) failureAdvice() advice {
	switch r {
	case ReasonScanFailed:
		return advice{FaultTarget, true, "Read the container's logs; keepFailed keeps them."}
	case ReasonOOMKilled:
		return advice{FaultConfig, true, "Give the container more memory."}
	case ReasonStartError:
		return advice{FaultConfig, false, "Check that the command exists in the image and suits its platform."}
	case ReasonInitFailed:
		return advice{FaultConfig, true, "Read the init container's logs; keepFailed keeps them."}
	case ReasonDigestMismatch:
		return advice{FaultNode, true, "The tag has moved on this node. Scan on another, or once the workload has restarted."}
	case ReasonImageVolumeDropped:
		return advice{FaultCluster, false, "Turn on the ImageVolume feature gate in the API server and the kubelets, or scan without mount."}
	case ReasonPodRejected:
		return advice{FaultNode, true, "Scan again, on a node that can run the pod."}
	case ReasonEvicted:
		return advice{FaultNode, true, "Scan again; if it recurs, raise the scan's requests and storage limit."}
	case ReasonPreempted:
		return advice{FaultCluster, true, "Scan again; if it recurs, give scans a higher priority class, which evicts other pods unless its preemptionPolicy is Never."}
	case ReasonNodeShutdown:
		return advice{FaultNode, true, "Scan again on a node that is up."}
	case ReasonPodDeleted:
		return advice{FaultCluster, true, "Scan again; if it recurs, find what deletes the pod."}
	case ReasonDeadlineExceeded:
		return advice{FaultTarget, true, "Remove what held the scan up, or raise its deadline."}
	case ReasonJobFailed:
		return advice{FaultUnknown, true, "The Job's pods and events may say why."}
	case ReasonResultLost:
		return advice{FaultUnknown, true, "Scan again."}
	default:
		return advice{}
	}
}

// Cure tells a person what to do about the reason, in a sentence or two.
// It is empty if there is nothing to do.
func (r Reason) Cure() string { return r.advice().cure }

// cause explains a state. The zero value means that none was found.
type cause struct {
	reason     Reason
	detail     string
	hint       string // advice for this case alone, which goes before the reason's cure
	fault      Fault
	retry      bool
	lacks      Shortage
	podRefused bool
	routine    bool // a healthy scan passes through it, so it is no fault until its grace is over
	hopeless   bool // waiting cannot help, so it gets no grace period
}

func because(reason Reason, format string, args ...any) cause {
	a := reason.advice()
	routine := reason == ReasonAwaitingPod || reason == ReasonStarting || reason == ReasonSchedulingGated
	return cause{reason: reason, detail: fmt.Sprintf(format, args...), fault: a.fault, retry: a.retry, routine: routine}
}

func (c cause) found() bool { return c.reason != "" }

func (c cause) blame(fault Fault) cause {
	c.fault = fault
	return c
}

func (c cause) hinting(hint string) cause {
	c.hint = hint
	return c
}

func (c cause) lacking(shortage Shortage) cause {
	c.lacks = shortage
	return c
}

// owingTo keeps c's reason and words, and takes the rest from what lay behind it.
func (c cause) owingTo(behind cause) cause {
	behind.reason, behind.detail = c.reason, c.detail
	return behind
}

func (c cause) withoutGrace() cause {
	c.hopeless = true
	return c
}

func (c cause) cure() string { return strings.TrimSpace(c.hint + " " + c.reason.Cure()) }

// message shortens the detail, never the cure.
func (c cause) message() string {
	cure := c.cure()
	detail := strings.TrimRight(text.Line(text.Plain(c.detail), text.MaxMessage-len(cure)-len(". ")), " ")
	if cure == "" {
		return detail
	}
	if !strings.HasSuffix(detail, ".") {
		detail += "."
	}
	return detail + " " + cure
}

// quote joins the cluster's own words, leaving out those that are empty.
func quote(words ...string) string {
	var kept []string
	for _, word := range words {
		if word = strings.TrimRight(word, " .:\n"); word != "" {
			kept = append(kept, word)
		}
	}
	return strings.Join(kept, ": ")
}
