package runner

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// A job is one of the runner's Jobs, from its admission, or from when it is found,
// until it is gone and its hooks have returned.
type job struct {
	identity
	entry  *entry
	name   types.NamespacedName
	origin origin
	phase  phase

	// object is nil until the informer shows it. It is from the cache, so not to be changed.
	object    *batchv1.Job
	gone      bool // the informer has shown its deletion
	forgotten bool // Forget has been called for its key
	surplus   bool // the limiter names it for deletion
	// replaceAt is the earliest that it is deleted for being of no use to its key.
	replaceAt                   time.Time
	queuedAt, createdAt, seenAt time.Time
	eventKeys                   []string
	status                      lifecycle.Status // the last that was believed
	made                        *making          // nil unless this call of Start created it

	call
	live *liveRead
	setUp
	collection
	report
	roomUse
}

// origin says who created a Job.
type origin uint8

const (
	created   origin = iota // this call of Start
	inherited               // a runner of this name, earlier or elsewhere
	adopted                 // the host, before it had a runner
)

// making is what a Job was created from.
type making struct {
	scan            *Scan
	triedNamespaces []string
	raisedMemory    string // in words; empty if it was not raised
	// stop ends the work that comes before the create.
	stop context.CancelCauseFunc
}

// isCurrent reports whether j's outcome counts for its key: the key has not been
// forgotten since, and has no other revision.
func (j *job) isCurrent() bool { return !j.forgotten && j.entry.hasRevision(j.revision) }

// blocksKey reports whether j keeps its key from starting another Job. Once a deletion
// is in the cache, the limiter has counted it and guards the name.
func (j *job) blocksKey() bool {
	return j.phase != kept && (j.phase != deleted || j.object.DeletionTimestamp == nil)
}

// call is the one request or hook that a Job's phase waits for.
type call struct {
	busy     bool
	failures int       // in the Job's life, so that no two phases can take turns without a backoff
	nextCall time.Time // the earliest
}

// backOff delays the next call, after one that did not help.
func (c *call) backOff() {
	c.failures++
	c.nextCall = time.Now().Add(inform.RetryDelay(c.failures))
}

// callFor runs work with no lock held, then record under the lock, and then reconciles j's key.
func (l *loop) callFor(j *job, work func() error, record func(error)) {
	j.busy = true
	l.async(j.entry, work, func(err error) {
		j.busy = false
		record(err)
	})
}
