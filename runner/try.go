package runner

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// roomUse is what a Job asks of a node, and what it has found there.
type roomUse struct {
	// pin and size are as planned, since the next plans are compared with them. Prepare and admission
	// may add to the size. Both are empty for a Job that this call of Start did not create.
	pin  string
	size podSize
	// isTry says that its key was waiting for room or behind a quota when it was created.
	isTry bool
	// lacked is what its pod was last seen to lack, until that is on a node.
	lacked       lifecycle.Shortage
	podPlacement podPlacement
}

type podPlacement uint8

const (
	podNotPlaced podPlacement = iota
	podOnNode                 // its kubelet has admitted it
	podLeftNode
)

// beginRoomUse is for a Job that e is about to create.
func (l *loop) beginRoomUse(e *entry, planned *batchv1.Job) roomUse {
	if e.holdsNode() {
		l.setTimer(e.turn(), time.Now().Add(tryLength(len(e.room.shortages), planned)), func(*shortage) { l.endTurn(e) })
	}
	return roomUse{pin: e.place.node, size: sizeOf(planned), isTry: l.publishNoRoom(e) || e.state.isShortage()}
}

// tryLength is how long a Job may wait on one of its key's full nodes. The key goes round them all,
// and is planned again, in a minute and a half. And the wait uses up the deadline, which the scan will need.
func tryLength(fullNodes int, job *batchv1.Job) time.Duration {
	const shortest, round = 5 * time.Second, 90 * time.Second
	length := round / time.Duration(fullNodes)
	if deadline := job.Spec.ActiveDeadlineSeconds; deadline != nil && *deadline/4 < int64(length.Seconds()) {
		length = time.Duration(*deadline) * time.Second / 4
	}
	return max(length, shortest)
}

// mustLeaveNode reports whether j lacks room on its node, and it is not its turn to wait there.
func (j *job) mustLeaveNode(s lifecycle.Status) bool {
	return s.Lacks == lifecycle.ShortageNodeRoom && !j.entry.holdsNode()
}

// showsNothingNew reports whether j is a try that leaves its key waiting for what it was.
func (j *job) showsNothingNew(s lifecycle.Status, pods []*corev1.Pod, now time.Time) bool {
	switch {
	case !j.isTry || j.podPlacement >= podOnNode || !j.entry.state.isShortage():
		return false
	case s.Lacks == "":
		return j.isStartingAsUsual(s, pods, now)
	case s.Lacks == lifecycle.ShortageQuota:
		return now.Before(j.seenAt.Add(usualStart)) // it leaves at once if our own scans use the quota
	}
	return j.entry.state.Stage == Waiting
}

// noteRoomUse tells the other keys what j's pod has found on its node.
func (l *loop) noteRoomUse(j *job, pods []*corev1.Pod) {
	e, s := j.entry, j.status
	if s.Lacks != "" {
		if s.Lacks == lifecycle.ShortageNodeRoom && j.lacked != s.Lacks && j.pin != "" && j.isCurrent() {
			exact := len(pods) > 0 && !sameRequests(j.size.requests, requestsOf(&pods[0].Spec))
			l.noteShortage(e, shortage{node: j.pin, size: j.size, exact: exact, message: s.Message})
		}
		j.lacked = s.Lacks
		return
	}
	// A binding is not enough, since a kubelet can refuse again and again what the scheduler binds.
	if j.podPlacement < podOnNode && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Status.StartTime != nil }) {
		j.podPlacement, j.lacked = podOnNode, ""
		if e.setbacks != nil {
			e.setbacks.lacks = ""
		}
		if turn := e.turn(); turn != nil {
			l.expectRoom(turn)
		}
		l.stopWaitingForRoom(e)
	}
	if j.podPlacement == podOnNode && hasFinished(s) {
		j.podPlacement = podLeftNode
		l.noteRoom(j)
	}
}

// noteNoRoom is for a Job that has ended for lack of room or quota.
func (l *loop) noteNoRoom(j *job) {
	e, s := j.entry, j.status
	past := e.ensureSetbacks()
	past.lacks, past.noRoomMessage = s.Lacks, s.Message
	if s.Lacks == lifecycle.ShortageNodeRoom && j.made != nil && j.pin == "" {
		// A kubelet has refused an unpinned pod. No shortage paces its key, and the scheduler may choose that node again.
		past.refusals++
		past.lacks, past.refusedOn, past.nextTry = lifecycle.ShortageClusterRoom, s.Node, time.Now().Add(inform.RetryDelay(past.refusals))
	}
	if s.Lacks == lifecycle.ShortageQuota {
		past.failure = j.failureState(s) // the limiter counts it as one unless our own scans use the quota
		l.letOthersTry(e)
	} else {
		l.endTurn(e)
	}
}
