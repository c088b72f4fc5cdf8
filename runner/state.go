package runner

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/scanjob/scanjob/lifecycle"
)

// Stage is how far a key has come. It is empty for a key that the runner does not know.
type Stage string

// The stages. After each one's meaning comes what State.Reason holds.
const (
	Queued   Stage = "Queued"   // it waits for a slot; a limiter.Reason once it has asked, or one below
	Waiting  Stage = "Waiting"  // it cannot be placed now, or has no room; a placement.Reason
	Skipped  Stage = "Skipped"  // it cannot be placed, and time will not help; a placement.Reason
	Running  Stage = "Running"  // it has a Job; a lifecycle.Reason
	Retrying Stage = "Retrying" // it failed or gave way, and will be tried again; the cause of that
	GivenUp  Stage = "GivenUp"  // it failed too often, and is parked until Due; the last cause
	Scanned  Stage = "Scanned"  // it has a whole result for its revision
)

// The runner's own reasons.
const (
	ReasonAdmitted      = "Admitted"      // Queued: it has a slot, and its Job is being created
	ReasonCollecting    = "Collecting"    // Running: the scan has ended, and its result is not yet stored
	ReasonPrepareFailed = "PrepareFailed" // the Prepare hook failed
	ReasonCreatedFailed = "CreatedFailed" // the Created hook failed
	ReasonSecretsFailed = "SecretsFailed" // a pull secret could not be read, or the Job's Secrets could not be made
	ReasonNotBefore     = "NotBefore"     // Queued: it waits for Scan.NotBefore
	ReasonFailedEarlier = "FailedEarlier" // Retrying, GivenUp: its failures are those that Scan gave
	ReasonInvalidScan   = "InvalidScan"   // GivenUp: no valid Job can be built until the scan is changed
)

// State is what has become of one key.
type State struct {
	Key, Revision string
	Stage         Stage
	// Reason is for programs, and Message gives a person the cause and the cure. Each
	// is one line that fits an Event.
	Reason, Message string
	// Stalled says that the key is Running but its pod cannot start, for Reason.
	Stalled bool
	// GaveWay says that the key is Retrying because its last Job gave way, and did not fail.
	GaveWay bool
	// Fault says who has to act about a stall or a failure, if that is known.
	Fault lifecycle.Fault
	// Failures counts those since the last success or new revision. Giving way is none,
	// and nor is lack of room.
	Failures int
	// Job is the one that is running, or that failed.
	Job types.NamespacedName
	// Node is where the scan is pinned, runs, failed or gave its result, if that is known.
	Node string
	// Warnings are those of the placement decision, and about pull secrets that were passed over.
	Warnings []string
	// Due is when a key that is Retrying, GivenUp or Scanned, or waits for NotBefore,
	// may next start. It is zero if no time is set.
	Due time.Time
}

func (s State) clone() State {
	s.Warnings = slices.Clone(s.Warnings)
	return s
}

// State returns the state of key. Its Stage is empty if the key is not known.
func (r *Runner) State(key string) State {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.entries[encode(key)]; e != nil && e.state.Stage != "" {
		return e.state.clone()
	}
	return State{Key: key}
}

// States returns the state of every known key, sorted by key.
func (r *Runner) States() []State {
	r.mu.Lock()
	states := make([]State, 0, len(r.entries))
	for _, e := range r.entries {
		if e.state.Stage != "" {
			states = append(states, e.state.clone())
		}
	}
	r.mu.Unlock()
	slices.SortFunc(states, func(a, b State) int { return cmp.Compare(a.Key, b.Key) })
	return states
}
