package runner

import (
	"hash/fnv"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/limiter"
)

// An entry is all that the runner knows of one key. It exists while the key is
// submitted, has a result or has a Job.
type entry struct {
	id string // the encoded key
	// key is empty if it was too long to keep on a Job and has not been submitted since.
	key string
	// scan is the latest submitted, or nil. It is replaced and never changed.
	scan     *Scan
	revision string // scan's, encoded
	order    uint64 // of its first submission
	result   *storedResult
	// given is the failures that came with this revision's first Submit, until a success.
	given *limiter.History
	state State

	progress
}

// storedResult says that the host has a whole result.
type storedResult struct {
	revision string // encoded
	at       time.Time
	node     string
	due      time.Time // by the scan's schedule; zero for never
	rescanAt time.Time // when Rescan was called, if it was
}

// progress is the part of an entry that lasts for one call of Start.
type progress struct {
	// forgotten is set from Forget until the key's Jobs have been dealt with.
	forgotten bool
	// planned says that place is the answer for the present scan and nodes.
	planned          bool
	nameTaken        bool // another key or someone else's Job has its planned name
	asking           bool // it has called Acquire, and not Cancel since
	hadUnfinishedJob bool // when Start read the cluster
	tookGiven        bool // the limiter has been told of entry.given

	place       *place               // nil if the scan cannot be placed
	warnings    []string             // of the last decision
	watched     []string             // the nodes whose changes call for a new plan
	claimedName types.NamespacedName // the planned name that other keys must not use
	queuedAt    time.Time

	jobs     []*job    // oldest first
	setbacks *setbacks // nil until a Job has come to nothing
	room     *roomWait // nil unless a full node is in its way

	notifications
	timer *time.Timer
}

// keyPhase says what keeps a key from starting a Job, if anything.
type keyPhase uint8

const (
	scanned      keyPhase = iota // it has a result that is not due
	hasJob                       // one of its Jobs goes on, or is being dealt with
	notSubmitted                 // only a Job or a result is known of it
	putOff                       // its NotBefore has not come
	due                          // it needs a place and a slot
)

func (e *entry) phase(now time.Time) keyPhase {
	switch {
	case e.isScanned(now):
		return scanned
	case e.hasBlockingJob():
		return hasJob
	case e.scan == nil:
		return notSubmitted
	case now.Before(e.scan.NotBefore):
		return putOff
	default:
		return due
	}
}

func (e *entry) hasBlockingJob() bool { return slices.ContainsFunc(e.jobs, (*job).blocksKey) }

// submit makes s the scan that is wanted.
func (e *entry) submit(s *Scan, revision string) {
	if e.scan != nil && e.revision != revision {
		e.setbacks = nil
	}
	isNew := e.scan == nil || e.revision != revision
	if e.result != nil && e.result.revision != revision {
		e.result = nil
	}
	e.key, e.scan, e.revision, e.planned = s.Key, s, revision, false
	if old := ptr.Deref(e.result, storedResult{}); s.Last.After(latest(old.at, old.rescanAt)) {
		e.result = &storedResult{revision: revision, at: s.Last, node: old.node}
		e.given = nil // a standby learns of the leader's success only from this
	}
	if isNew {
		e.given, e.tookGiven = givenFailures(s), false
	}
	e.scheduleResult()
	if e.state.Stage == "" || e.state.Revision != s.Revision || e.state.Stage == Scanned || e.isScanned(time.Now()) {
		e.resetState()
	}
}

// scheduleResult sets when e's result is due. The jitter comes from the key, so that
// neither a Submit nor a restart draws it again.
func (e *entry) scheduleResult() {
	switch {
	case e.result == nil:
	case e.scan != nil && e.scan.Next != nil:
		e.result.due = e.scan.Next(e.result.at)
	case e.scan != nil && e.scan.Every != 0:
		hash := fnv.New32a()
		hash.Write([]byte(e.id))
		const spread = 2654435761 // FNV alone gives similar keys similar high bits
		share := float64(hash.Sum32()*spread) / math.MaxUint32
		e.result.due = e.result.at.Add(e.scan.Every).Add(time.Duration(share * float64(e.scan.Every/10)))
	default:
		e.result.due = time.Time{}
	}
}

// rescan makes e's result due, and ends the wait for failures that the limiter does not have.
func (e *entry) rescan() {
	now := time.Now()
	if e.result != nil {
		e.result.rescanAt = now
	}
	if e.given != nil {
		e.given.Parked, e.given.Due = false, now
	}
	if e.setbacks != nil && e.setbacks.held != nil {
		e.setbacks.held.Parked, e.setbacks.held.Due = false, now
	}
	if e.state.Stage == Scanned {
		e.resetState()
	}
}

// resetState gives e the state that follows from its scan and result alone.
func (e *entry) resetState() {
	switch {
	case e.isScanned(time.Now()):
		e.state = e.scannedState()
	case e.scan == nil:
		e.state = State{}
	case e.given != nil:
		e.state = e.failureState(*e.given)
		e.state.Key, e.state.Revision = e.key, e.scan.Revision
	default:
		e.state = State{Key: e.key, Revision: e.scan.Revision, Stage: Queued}
	}
}

func (e *entry) forget() {
	e.scan, e.result, e.given, e.state, e.forgotten = nil, nil, nil, State{}, true
	e.setbacks, e.warnings, e.unsent, e.last, e.hadUnfinishedJob = nil, nil, nil, nil, false
	for _, j := range e.jobs {
		j.forgotten = true
	}
}

// hasRevision reports whether a Job of the encoded revision is of use to the key.
// Any is, until the key is submitted.
func (e *entry) hasRevision(revision string) bool { return e.scan == nil || e.revision == revision }

// revisionText decodes a revision. One that was too long to keep is known only if it is the scan's.
func (e *entry) revisionText(revision string) (text string, ok bool) {
	if e.scan != nil && e.revision == revision {
		return e.scan.Revision, true
	}
	return decode(revision)
}

// isScanned reports whether e has a result that is not yet due to be replaced.
// NotBefore does not prolong that, or it would hide the failures of the next scan.
func (e *entry) isScanned(now time.Time) bool {
	at := e.resultDue()
	return e.result != nil && (at.IsZero() || now.Before(at))
}

// resultDue is when e's result is to be replaced, or zero for never.
func (e *entry) resultDue() time.Time {
	if e.result == nil {
		return time.Time{}
	}
	return earliest(e.result.due, e.result.rescanAt)
}

func (e *entry) scannedState() State {
	revision, _ := e.revisionText(e.result.revision)
	due := e.resultDue()
	if !due.IsZero() && e.scan != nil {
		due = latest(due, e.scan.NotBefore)
	}
	return State{Key: e.key, Revision: revision, Stage: Scanned, Node: e.result.node, Warnings: e.warnings, Due: due}
}

// hasWorkLeft reports whether anything but the next scan is still to be done for e.
func (e *entry) hasWorkLeft() bool {
	unreported := e.scan != nil && e.last == nil
	return e.hasBlockingJob() || e.forgotten || unreported || len(e.unsent) > 0
}

// wakeAt replaces e's timer. The zero time stops it.
func (e *entry) wakeAt(at time.Time, wake func()) {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
	if !at.IsZero() {
		e.timer = time.AfterFunc(time.Until(at), wake)
	}
}
