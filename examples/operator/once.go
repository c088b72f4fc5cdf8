package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

const (
	progressTick = 200 * time.Millisecond
	// sharedCauseWait is how long every scan must fail or stall for one reason before
	// --once ends. It is longer than a brief stall and than the limiter's first backoff.
	sharedCauseWait = 20 * time.Second
	// autoscalerWait takes its place for pods that get no node or no room, since either may be on its way.
	autoscalerWait = 2 * time.Minute
	// cleanUpWait bounds the deletion of the Jobs that an early end leaves.
	cleanUpWait = 10 * time.Second
)

// outcome is how --once ended.
type outcome struct {
	counts counts
	// missing has a line for each target with no result.
	missing []string
	// sharedCause is why it ended early, if it did.
	sharedCause string
}

// finish shows progress until nothing is under way, nothing can succeed or ctx ends.
func (o *operator) finish(ctx context.Context, out *display) outcome {
	defer out.clear()
	defer o.keepUp(ctx) // after the outcome is taken, or a pod that starts meanwhile would count as unfinished
	var shared sharedCause
	ticker := time.NewTicker(progressTick)
	defer ticker.Stop()
	for ctx.Err() == nil {
		idle, summary := o.idle(), o.runner.Summary()
		if idle && !summary.UnderWay && o.idle() {
			break
		}
		if shared.lasts(summary, time.Now()) {
			return o.giveUp(ctx, summary)
		}
		out.progress(countStages(o.states()).String(), time.Since(o.started))
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	return o.outcome(o.states())
}

// giveUp fails the scans that are under way, and deletes their Jobs, which the
// next run would otherwise find still stalled.
func (o *operator) giveUp(ctx context.Context, summary runner.Summary) outcome {
	states := o.states()
	for i, state := range states {
		if stageWords[state.Stage] == "pending" {
			states[i].Stage = runner.GivenUp
		}
	}
	for end := time.Now().Add(cleanUpWait); o.runner.Summary().UnderWay && ctx.Err() == nil && time.Now().Before(end); {
		// This is repeated, since a change to a pod submits its image again.
		for _, state := range o.runner.States() {
			o.runner.Forget(state.Key)
		}
		time.Sleep(progressTick)
	}
	result := o.outcome(states)
	result.sharedCause = summary.SharedReason + ": " + summary.SharedMessage
	return result
}

// states has that of each wanted target.
func (o *operator) states() (states []runner.State) {
	for _, k := range o.wanted() {
		s := o.runner.State(k.String())
		if s.Stage == "" { // the watcher holds it back
			s.Stage, s.Reason, s.Message = runner.Waiting, string(placement.ReasonPodNotStarted), "no pod has started the image on a known node"
		}
		states = append(states, s)
	}
	return states
}

func (o *operator) outcome(states []runner.State) outcome {
	result := outcome{counts: countStages(states)}
	for _, s := range states {
		if s.Stage != runner.Scanned {
			k := parseKey(s.Key)
			t, _ := o.target(k)
			line := fmt.Sprintf("%s %s: %s: %s", stageWords[s.Stage], k.title(t.reference), s.Reason, s.Message)
			result.missing = append(result.missing, strings.TrimRight(line, ": "))
		}
	}
	slices.Sort(result.missing)
	return result
}

// summarize prints the outcome, and returns an errIncomplete unless every target
// that can be scanned has a result.
func (r outcome) summarize(w io.Writer) error {
	for _, line := range r.missing {
		fmt.Fprintln(w, line)
	}
	fmt.Fprintln(w, r.counts)
	switch {
	case r.sharedCause != "":
		return fmt.Errorf("%w: every scan that is left fails or stalls for one reason: %s", errIncomplete, r.sharedCause)
	case len(r.missing) > r.counts[runner.Skipped]:
		return errIncomplete
	}
	return nil
}

// sharedCause adds up how long all scans have failed or stalled for one reason.
// The time that a retry runs neither counts nor starts the count again.
type sharedCause struct {
	reason  string
	scanned int
	seen    time.Time
	total   time.Duration
}

func (c *sharedCause) lasts(s runner.Summary, now time.Time) bool {
	elapsed := now.Sub(c.seen)
	c.seen = now
	if s.SharedReason == "" || s.Stages[runner.Running] > s.Stalled {
		return false
	}
	if s.SharedReason != c.reason || s.Stages[runner.Scanned] != c.scanned {
		*c = sharedCause{reason: s.SharedReason, scanned: s.Stages[runner.Scanned], seen: now}
		return false
	}
	c.total += elapsed
	if c.reason == string(lifecycle.ReasonUnschedulable) || c.reason == string(placement.ReasonNoRoom) {
		return c.total >= autoscalerWait
	}
	return c.total >= sharedCauseWait
}

var stageWords = map[runner.Stage]string{
	runner.Queued: "pending", runner.Running: "pending", runner.Retrying: "pending",
	runner.Waiting: "waiting", runner.Skipped: "skipped", runner.GivenUp: "failed", runner.Scanned: "scanned",
}

// counts has the number of targets at each stage.
type counts map[runner.Stage]int

func countStages(states []runner.State) counts {
	c := counts{}
	for _, s := range states {
		c[s.Stage]++
	}
	return c
}

func (c counts) String() string {
	total, byWord := 0, map[string]int{}
	for stage, n := range c {
		total += n
		byWord[stageWords[stage]] += n
	}
	return fmt.Sprintf("%d of %d scanned; %d pending, %d waiting, %d skipped, %d failed",
		byWord["scanned"], total, byWord["pending"], byWord["waiting"], byWord["skipped"], byWord["failed"])
}
