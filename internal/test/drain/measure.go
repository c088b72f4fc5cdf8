package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/scanjob/scanjob/internal/test/slotlog"
)

// result is the measurements of one trial.
type result struct {
	workload workload
	scans    []slotlog.Scan
	start    time.Time
	// took runs from the first create to the end of the last good scan, or to the cutoff.
	took time.Duration
	done int
	// refills run from a scan's end to the create that took its slot, and
	// badHolds from a bad target's create to the end of that Job.
	refills, badHolds []time.Duration
	writes, reads     int64
}

func succeeded(scans []slotlog.Scan) int {
	names := map[string]bool{}
	for _, s := range scans {
		if s.Succeeded {
			names[s.Job.Name] = true
		}
	}
	return len(names)
}

func measure(w workload, scans []slotlog.Scan, counted *requests) (result, error) {
	if len(scans) == 0 {
		return result{}, errors.New("no Job was created")
	}
	r := result{workload: w, scans: scans, start: scans[0].Created.Time, done: succeeded(scans)}
	r.writes, r.reads = counted.writes.Load(), counted.reads.Load()
	var ends []slotlog.Scan
	for _, s := range scans {
		if s.Ended.IsZero() {
			continue
		}
		ends = append(ends, s)
		if s.Succeeded {
			r.took = max(r.took, s.Ended.Sub(r.start))
		}
		if isOfBadTarget(s.Job.Name) {
			r.badHolds = append(r.badHolds, s.Ended.Sub(s.Created.Time))
		}
	}
	if r.cutOff() {
		r.took = w.cutoff
	}
	// Once the slots are full, the nth end makes room for the nth further create.
	// That does not hold where a quota keeps slots empty.
	slices.SortFunc(ends, func(a, b slotlog.Scan) int { return a.Ended.Compare(b.Ended.Time) })
	for n := 0; !w.underQuota && n < len(ends) && w.slots+n < len(scans); n++ {
		if ends[n].Succeeded {
			r.refills = append(r.refills, max(scans[w.slots+n].Created.Sub(ends[n].Ended.Time), 0))
		}
	}
	return r, nil
}

func (r result) cutOff() bool { return r.done < r.workload.scans }

func (r result) time() string {
	if r.cutOff() {
		return fmt.Sprintf("cut off at %.0f s, with %d of %d done", r.took.Seconds(), r.done, r.workload.scans)
	}
	return fmt.Sprintf("%.1f s", r.took.Seconds())
}
