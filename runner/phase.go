package runner

import (
	"cmp"
	"time"

	"github.com/scanjob/scanjob/lifecycle"
)

// phase is where a Job is in its life. A healthy one goes through creating, awaited,
// running, collecting, reporting, deleting and deleted.
type phase uint8

const (
	creating   phase = iota // it has a slot; Prepare or the create is under way
	awaited                 // it has been created, or may have been, and the informer has not shown it
	settingUp               // its Secrets are being made, or the Created hook runs
	running                 // its pod waits or runs
	confirming              // the caches say that it has to end, and the API server is asked
	collecting              // its results are being stored
	reporting               // Ended and Changed are told how it ended
	kept                    // it stays for keepSucceeded or keepFailed
	deleting                // its deletion is being requested
	deleted                 // nothing is left to do but to see it go
)

// situation is what decides the phase of a Job that the informer has shown.
type situation struct {
	status     lifecycle.Status
	needsSetUp bool
	outcome    Outcome // empty while the Job goes on
	proven     bool    // the outcome does not rest on what a cache lacks
	// reported is the outcome that the hooks have been given. They are waited for until hooksDeadline.
	reported      Outcome
	hooksDeadline time.Time
	surplus       bool
	beingDeleted  bool
}

// nextPhase is a Job's whole life. Each step holds only while none above it does, so
// a Job whose result shows late is collected even if its deletion has been tried.
func nextPhase(current phase, s situation, now time.Time) phase {
	switch {
	case current == deleted:
		return deleted
	case s.outcome != "" && !s.proven:
		return confirming
	case s.needsSetUp:
		return settingUp
	case s.outcome == "":
		return running
	case s.status.Action == lifecycle.Collect:
		return collecting
	case s.reported != s.outcome, now.Before(s.hooksDeadline):
		return reporting
	case s.beingDeleted:
		return deleted
	case hasFinished(s.status) && s.status.Action == lifecycle.Wait && s.outcome != NoRoom && !s.surplus:
		return kept
	default:
		return deleting
	}
}

// hasFinished reports whether the scan has ended by itself, and holds no slot.
func hasFinished(s lifecycle.Status) bool {
	return s.Phase == lifecycle.Succeeded || s.Phase == lifecycle.Failed
}

// isOver reports whether there is nothing more to wait for from the scan.
func isOver(s lifecycle.Status) bool {
	return hasFinished(s) || s.Phase == lifecycle.Stuck || s.Phase == lifecycle.Deleting
}

// outcomeOf says how j has ended or has to end, or "" if it goes on.
func (j *job) outcomeOf(s lifecycle.Status, now time.Time) Outcome {
	unwanted := !j.isCurrent() || j.isHalfMade()
	switch {
	case s.Whole():
		return Succeeded
	case s.Lacks != "" && (isOver(s) || j.surplus || j.mustLeaveNode(s)):
		return NoRoom
	case unwanted && (s.Phase == lifecycle.Deleting || !isOver(s) && !now.Before(j.replaceAt)):
		return cmp.Or(j.reported, Replaced) // the hooks are not told of a second end
	case isOver(s), j.setUpFailure != nil:
		return Failed
	case j.surplus && s.Stalled():
		return GaveWay
	default:
		return ""
	}
}
