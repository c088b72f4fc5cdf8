package lifecycle

import (
	"slices"
	"time"
)

// Status is what became of a scan Job, and what its host should do next.
type Status struct {
	Phase  Phase
	Reason Reason
	// Message gives the cause in the cluster's own words, then Cure. It is one line of at most
	// 1024 bytes, so it fits an Event. It quotes up to about 500 bytes of a failed container's
	// termination message, mostly its end, which a tenant's image can choose.
	Message string
	// Cure is the end of Message: any advice for this case, then Reason.Cure.
	Cure   string
	Action Action
	// RecheckAfter is how long until the same observation gives another phase
	// or action. Zero means that only a change to the observation can. If the
	// observation has events, it also comes once, 3 seconds after a pod is bound,
	// in case a volume fails: that changes no object that a host watches.
	RecheckAfter time.Duration

	// Retry says that a new Job for the same target may do better, with no
	// change to the config. It is false while this Job may yet succeed.
	Retry bool
	// AvoidNode says that the new Job should go elsewhere than Node, if it can. It is set
	// with Retry whatever the Fault, since a node can be broken without showing it.
	AvoidNode bool
	// Fault says where the trouble lies. It is empty if there is none. It is set from the
	// first evidence. The default scheduler's silence counts as evidence after 5 seconds.
	// A failed pull is the target's fault for the scanned image, and the config's for the scanner's.
	// A refused pod is the cluster's for a quota or an outage, and the config's for a policy.
	Fault Fault
	// ResultLost says that a scan ended well, but its result was not stored and
	// no longer can be: its pod or logs have vanished, CollectErrFinal is set, or CollectErr
	// is set after Config.CollectTimeout. Retry is then set too. It comes with Collect if other pods of
	// the Job still have results. Record it then, as Observation.Collected may clear it.
	ResultLost bool
	// Lacks says, from the first sight of it, that the scan waits for room or for a
	// quota. It stays set if the Job turns Stuck or Failed for that cause. It is empty
	// for a pod with a nominatedNodeName, for which the scheduler is making room.
	Lacks Shortage
	// PodRefused says that the API server refuses to create the Job's pod, or
	// did until the Job's deadline passed. Only the Job's events show that.
	PodRefused bool
	// OutOfMemory names the containers, init containers too, that were killed for
	// memory or probably were, in any pod of the Job. It is sorted.
	OutOfMemory []string

	// Node is what NodeOf gives for the observation.
	Node string
	// Containers has each scan container, in the order of the Job's template.
	// On Collect, read those whose outcome is ContainerSucceeded. A Job that
	// needs several pods to complete lists the containers of each pod.
	Containers []ContainerStatus
}

// Stalled reports whether the scan is Pending with a Fault: something is wrong,
// and its grace period is not over. A pod with a nominatedNodeName is not stalled.
// If it were deleted, the pods that it preempted would have gone for nothing.
func (s Status) Stalled() bool { return s.Phase == Pending && s.Fault != "" }

// Started reports whether a container of the scan runs or has a result.
func (s Status) Started() bool {
	return s.Phase == Running || s.Phase == Succeeded || slices.ContainsFunc(s.Containers, func(c ContainerStatus) bool {
		return c.Outcome == ContainerRunning || c.Outcome == ContainerSucceeded
	})
}

// Whole reports whether every scan container has a result, and none is lost.
// Unlike the phase Succeeded, it still holds while the Job is being deleted.
func (s Status) Whole() bool {
	hadSucceeded := s.Phase == Deleting && s.Fault == "" && !s.Retry && len(s.Containers) > 0
	return !s.ResultLost && (s.Phase == Succeeded || hadSucceeded)
}

// Shortage is what a scan lacks through no fault of its own. Room means CPU,
// memory, ephemeral storage, an extended resource, or a place in the pod count.
type Shortage string

// The shortages.
const (
	// ShortageNodeRoom: Status.Node has no room. Either the pod is pinned to it, or its kubelet rejected the pod.
	ShortageNodeRoom Shortage = "NodeRoom"
	// ShortageClusterRoom: no node has room for a pod that is not pinned. An autoscaler may yet add one.
	ShortageClusterRoom Shortage = "ClusterRoom"
	// ShortageQuota: a ResourceQuota that is used up, or not yet counted, refuses the pod.
	ShortageQuota Shortage = "Quota"
)

// Phase is how far a scan has come.
type Phase string

// The phases. A scan is over once it is Stuck, Succeeded or Failed.
const (
	Pending   Phase = "Pending"   // nothing runs at present, and something still may
	Running   Phase = "Running"   // a scan container, or an init container before it, runs
	Suspended Phase = "Suspended" // the Job is suspended or its parallelism is 0, and no grace period runs
	Stuck     Phase = "Stuck"     // the Job is active, but not worth waiting for
	Succeeded Phase = "Succeeded" // every scan container ended well
	Failed    Phase = "Failed"    // the scan ended without a whole result
	Deleting  Phase = "Deleting"  // the Job has been deleted and is not yet gone
)

// Action is what the host should do with a Job.
type Action string

// The actions.
const (
	// Wait: classify again when an object changes, or after RecheckAfter.
	Wait Action = "Wait"
	// Collect: store the result, then classify again with Collected or CollectErr set.
	// After an error it stays Collect until RecheckAfter, so retry with a backoff.
	Collect Action = "Collect"
	// Delete: delete the Job with DeleteOptions.
	Delete Action = "Delete"
)

// Fault says who has to act for a scan to succeed.
type Fault string

// The faults.
const (
	FaultTarget  Fault = "Target"  // the image or node that is scanned; other targets are not affected
	FaultNode    Fault = "Node"    // the node that the scan was sent to
	FaultConfig  Fault = "Config"  // the scanner's template, limits or namespace
	FaultCluster Fault = "Cluster" // capacity, quota, preemption or a controller
	FaultUnknown Fault = "Unknown" // the evidence does not say
)

// ContainerStatus is the state of one scan container, and where its logs are.
type ContainerStatus struct {
	Name string
	// Pod is in the Job's namespace. It is empty if the observation lacks the
	// pod. A host that is told to collect and cannot find it sets CollectErr.
	Pod     string
	Outcome ContainerOutcome
	// Reason is the kubelet's word for the state, such as OOMKilled, or this
	// package's where an exit code of zero is not a success.
	Reason string
	// ExitCode is zero unless the container has ended.
	ExitCode int32
}

// ContainerOutcome is how far one scan container has come.
type ContainerOutcome string

// The outcomes of a container.
const (
	ContainerUnknown   ContainerOutcome = "Unknown" // its pod was not observed
	ContainerWaiting   ContainerOutcome = "Waiting" // to start, or to be restarted
	ContainerRunning   ContainerOutcome = "Running"
	ContainerSucceeded ContainerOutcome = "Succeeded" // it has a result
	ContainerFailed    ContainerOutcome = "Failed"    // it has ended, and its output is not a result
)
