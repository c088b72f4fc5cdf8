package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/scanjob/scanjob/internal/test/slotlog"
)

const tableHead = "| Bad targets | Way | Trials | Time | × clean run | × limit | Most at once | End to next create | A bad Job's time in its slot | Writes per Job | Lists and gets |\n" +
	"|---|---|---|---|---|---|---|---|---|---|---|\n"

// table shows the median trial of each row that has one.
func table(rows []*row) string {
	text := tableHead
	for _, r := range finished(rows) {
		text += line(r, rows)
	}
	return text
}

// line compares a row with its own way's clean run and with the limit, if those are among rows.
func line(r *row, rows []*row) string {
	m := r.median()
	overCleanRunOf := func(wayID string) string {
		i := slices.IndexFunc(rows, func(other *row) bool {
			return other.way.id == wayID && other.fault.id == r.fault.clean() && len(other.trials) > 0
		})
		if i < 0 || rows[i].median().cutOff() {
			return "-"
		}
		ratio := fmt.Sprintf("%.2f", m.took.Seconds()/rows[i].median().took.Seconds())
		if m.cutOff() {
			return "over " + ratio
		}
		return ratio
	}
	return fmt.Sprintf("| %s | %s | %d | %s | %s | %s | %d | %s | %s | %.2f | %d |\n",
		r.fault.name, r.way.name, len(r.trials), m.time(), overCleanRunOf(r.way.id), overCleanRunOf(limitID),
		slotlog.Peak(m.scans), median(m.refills), median(m.badHolds), float64(m.writes)/float64(len(m.scans)), m.reads)
}

func median(all []time.Duration) string {
	if len(all) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f s", slices.Sorted(slices.Values(all))[len(all)/2].Seconds())
}
