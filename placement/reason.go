package placement

// Reason is the cause of a [Decision] or a [NodeVerdict]. Later releases may add more.
type Reason string

// The reasons for Place.
const (
	// ReasonEligible means that a node can run the scan.
	ReasonEligible Reason = "Eligible"
	// ReasonImageOnNode means that the chosen node holds the images.
	ReasonImageOnNode Reason = "ImageOnNode"
	// ReasonPullFallback means that no holder can be used, so the scan pulls.
	ReasonPullFallback Reason = "PullFallback"
	// ReasonAutoscaled means that no node is eligible, and one is expected.
	ReasonAutoscaled Reason = "Autoscaled"
)

// The reasons for Wait.
const (
	// ReasonNoRoom means that the node is in [Target.Full].
	ReasonNoRoom Reason = "NoRoom"
	// ReasonNodeCordoned means that the node is marked unschedulable.
	ReasonNodeCordoned Reason = "NodeCordoned"
	// ReasonNodePressure means that the node is short of memory, disk or PIDs.
	ReasonNodePressure Reason = "NodePressure"
	// ReasonNodeNotReady means that the node is not ready or not reachable, or that
	// node-problem-detector has found it broken.
	ReasonNodeNotReady Reason = "NodeNotReady"
	// ReasonTransientTaint means that the node has some other Transient taint.
	ReasonTransientTaint Reason = "TransientTaint"
	// ReasonPodNotStarted means that no replica has created the containers yet.
	ReasonPodNotStarted Reason = "PodNotStarted"
	// ReasonImageNotRunning means that the replicas run other images than the wanted ones.
	ReasonImageNotRunning Reason = "ImageNotRunning"
	// ReasonNoPod means that the scan needs a running pod and the target has none.
	ReasonNoPod Reason = "NoPod"
	// ReasonNoNodes means that an unpinned scan was given no nodes at all.
	ReasonNoNodes Reason = "NoNodes"
)

// The reasons for Skip.
const (
	// ReasonUntoleratedTaint means that the policy gives no toleration for a Reserved taint.
	ReasonUntoleratedTaint Reason = "UntoleratedTaint"
	// ReasonNodeTooSmall means that the scan requests more than the node's allocatable.
	ReasonNodeTooSmall Reason = "NodeTooSmall"
	// ReasonMountUnsupported means that the node's kubelet or container runtime
	// cannot mount an image volume.
	ReasonMountUnsupported Reason = "MountUnsupported"
	// ReasonRuntimeHandlerMissing means that the node lacks the handler of the
	// scan's runtime class.
	ReasonRuntimeHandlerMissing Reason = "RuntimeHandlerMissing"
	// ReasonNodeLeaving means that the node is being removed.
	ReasonNodeLeaving Reason = "NodeLeaving"
	// ReasonAffinityMismatch means that the user's selector or affinity excludes the node.
	ReasonAffinityMismatch Reason = "AffinityMismatch"
	// ReasonArchitectureMismatch means that the scan cannot run on that architecture.
	ReasonArchitectureMismatch Reason = "ArchitectureMismatch"
	// ReasonVirtualNode means that the node has no host of its own, as with Fargate or a virtual kubelet.
	ReasonVirtualNode Reason = "VirtualNode"
	// ReasonOSMismatch means that the node or the target has another OS than the scanner,
	// or that the node has another Windows build than the target.
	ReasonOSMismatch Reason = "OSMismatch"
	// ReasonPodFinished means that only a finished pod ran the images, which
	// the node may have removed since.
	ReasonPodFinished Reason = "PodFinished"
	// ReasonNodeNotFound means that the node is not among those given.
	ReasonNodeNotFound Reason = "NodeNotFound"
	// ReasonInvalidImage means that the target's image is not a valid reference.
	ReasonInvalidImage Reason = "InvalidImage"
	// ReasonImagesExcluded means that [Config.ExcludeImages] leaves out every image of the target.
	ReasonImagesExcluded Reason = "ImagesExcluded"
	// ReasonConflictingConstraints means that no node could ever meet the
	// selectors, the affinity and the platform together.
	ReasonConflictingConstraints Reason = "ConflictingConstraints"
	// ReasonNotTargetNode is given only by [Survey], for a node that the target
	// of a pinned scan does not name.
	ReasonNotTargetNode Reason = "NotTargetNode"
)

// obstacle is a reason to reject a node. The values are ordered from the easiest
// to cure to the hardest, and a refusal reports the lowest among its nodes.
type obstacle uint8

const (
	none obstacle = iota
	noRoom
	transientTaint
	nodeCordoned
	nodePressure
	nodeNotReady
	podNotStarted
	imageNotRunning
	noPod
	noNodes
	untoleratedTaint // from here on, the outcome is Skip
	nodeTooSmall
	mountUnsupported
	runtimeHandlerMissing
	nodeLeaving
	affinityMismatch
	architectureMismatch
	virtualNode
	osMismatch
	podFinished
	nodeNotFound
	invalidImage
	imagesExcluded
	conflictingConstraints
	notTargetNode
	obstacleCount
)

func (o obstacle) outcome() Outcome {
	switch {
	case o == none:
		return Place
	case o < untoleratedTaint:
		return Wait
	}
	return Skip
}

func (o obstacle) reason() Reason {
	return [obstacleCount]Reason{
		none:                   ReasonEligible,
		noRoom:                 ReasonNoRoom,
		transientTaint:         ReasonTransientTaint,
		nodeCordoned:           ReasonNodeCordoned,
		nodePressure:           ReasonNodePressure,
		nodeNotReady:           ReasonNodeNotReady,
		podNotStarted:          ReasonPodNotStarted,
		imageNotRunning:        ReasonImageNotRunning,
		noPod:                  ReasonNoPod,
		noNodes:                ReasonNoNodes,
		untoleratedTaint:       ReasonUntoleratedTaint,
		nodeTooSmall:           ReasonNodeTooSmall,
		mountUnsupported:       ReasonMountUnsupported,
		runtimeHandlerMissing:  ReasonRuntimeHandlerMissing,
		nodeLeaving:            ReasonNodeLeaving,
		affinityMismatch:       ReasonAffinityMismatch,
		architectureMismatch:   ReasonArchitectureMismatch,
		virtualNode:            ReasonVirtualNode,
		osMismatch:             ReasonOSMismatch,
		podFinished:            ReasonPodFinished,
		nodeNotFound:           ReasonNodeNotFound,
		invalidImage:           ReasonInvalidImage,
		imagesExcluded:         ReasonImagesExcluded,
		conflictingConstraints: ReasonConflictingConstraints,
		notTargetNode:          ReasonNotTargetNode,
	}[o]
}
