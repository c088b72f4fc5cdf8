package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scanjob/scanjob/runner"
)

func TestTheSummaryIsCompleteOnlyIfAllThatCanBeScannedWas(t *testing.T) {
	for stage, word := range stageWords {
		t.Run(string(stage), func(t *testing.T) {
			var out bytes.Buffer
			err := new(operator).outcome([]runner.State{{Key: "Node  a", Stage: stage, Reason: "Why", Message: "one line"}}).summarize(&out)
			assert.Equal(t, stage == runner.Scanned || stage == runner.Skipped, err == nil)
			assert.Equal(t, stage != runner.Scanned, strings.Contains(out.String(), word+" Node a: Why: one line\n"))
			assert.Contains(t, out.String(), " of 1 scanned")
		})
	}
}

func TestASharedCauseMustLast(t *testing.T) {
	stalled := func(reason string, scanned int) runner.Summary {
		return runner.Summary{SharedReason: reason, Stalled: 2, Stages: map[runner.Stage]int{runner.Running: 2, runner.Scanned: scanned}}
	}
	pull, retry := stalled("ImagePullFailed", 0), stalled("ImagePullFailed", 0)
	retry.Stalled--
	// Each summary is seen ten seconds after the one before.
	for name, c := range map[string]struct {
		seen []runner.Summary
		ends bool
	}{
		"a lasting stall":       {[]runner.Summary{pull, pull, pull}, true},
		"a short one":           {[]runner.Summary{pull, pull}, false},
		"one that passes":       {[]runner.Summary{pull, pull, {}, {}}, false},
		"a retry is running":    {[]runner.Summary{pull, pull, retry, retry}, false},
		"the retry stalls too":  {[]runner.Summary{pull, pull, retry, pull}, true},
		"the reason changes":    {[]runner.Summary{pull, pull, stalled("ScanFailed", 0)}, false},
		"a scan has succeeded":  {[]runner.Summary{pull, pull, stalled("ImagePullFailed", 1)}, false},
		"a node may be started": {[]runner.Summary{stalled("Unschedulable", 0), stalled("Unschedulable", 0), stalled("Unschedulable", 0)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var shared sharedCause
			for i, summary := range c.seen {
				assert.Equal(t, c.ends && i == len(c.seen)-1, shared.lasts(summary, time.Unix(int64(10*i), 0)), "summary %d", i)
			}
		})
	}
}

func TestProgress(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "0 of 1\nstalled\n",
		true:  "^0 of 1 (0s)^0 of 1 (1s)^stalled\n0 of 1 (1s)^",
	} {
		t.Run(fmt.Sprint("terminal ", terminal), func(t *testing.T) {
			var out bytes.Buffer
			d := &display{out: &out, terminal: terminal}
			for _, elapsed := range []time.Duration{0, 200 * time.Millisecond, time.Second} {
				d.progress("0 of 1", elapsed)
			}
			fmt.Fprintln(d, "stalled")
			d.clear()
			assert.Equal(t, want, strings.ReplaceAll(out.String(), eraseLine, "^"))
		})
	}
}
