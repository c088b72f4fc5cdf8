package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// row is one way behind one fault, with the trials that have finished.
type row struct {
	way    way
	fault  fault
	trials []result
}

func (r *row) String() string { return r.way.id + ":" + r.fault.id }

// median is the middle trial by time, or the slower of the middle two.
func (r *row) median() result {
	sorted := slices.SortedFunc(slices.Values(r.trials), func(a, b result) int { return cmp.Compare(a.took, b.took) })
	return sorted[len(sorted)/2]
}

// chooseRows reads -ways and -faults. The rows come way by way, in the order of
// ways() and faults(). The way "limit" comes first, and has only the clean run. It is left
// out if it is not named and every row has a workload of its own. Such a row brings its clean run.
func chooseRows(wayList, faultList string) ([]*row, error) {
	var wayIDs, faultIDs []string
	for _, w := range ways() {
		wayIDs = append(wayIDs, w.id)
	}
	for _, f := range faults() {
		faultIDs = append(faultIDs, f.id)
	}
	common := strings.Split(faultList, ",")
	chosen := map[string][]string{}
	named := slices.Clone(common)
	for _, entry := range strings.Split(wayList, ",") {
		id, only, narrowed := strings.Cut(entry, ":")
		if !slices.Contains(wayIDs, id) {
			return nil, fmt.Errorf("there is no way %q; choose from %s", id, strings.Join(wayIDs, ", "))
		}
		if narrowed {
			chosen[id], named = append(chosen[id], only), append(named, only)
		} else {
			chosen[id] = append(chosen[id], common...)
		}
	}
	for _, id := range named {
		if !slices.Contains(faultIDs, id) {
			return nil, fmt.Errorf("there is no fault %q; choose from %s", id, strings.Join(faultIDs, ", "))
		}
	}
	_, withLimit := chosen[limitID]
	for _, f := range faults() {
		for id := range chosen {
			if slices.Contains(chosen[id], f.id) && f.crowding != nil {
				chosen[id] = append(chosen[id], f.clean())
			}
			withLimit = withLimit || slices.Contains(chosen[id], f.id) && f.crowding == nil
		}
	}
	if withLimit {
		chosen[limitID] = []string{cleanID}
	}

	var rows []*row
	for _, w := range ways() {
		for _, f := range faults() {
			if slices.Contains(chosen[w.id], f.id) {
				rows = append(rows, &row{way: w, fault: f})
			}
		}
	}
	return rows, nil
}

// finished returns the rows that have a trial, fault by fault.
func finished(rows []*row) (done []*row) {
	for _, f := range faults() {
		for _, r := range rows {
			if r.fault.id == f.id && len(r.trials) > 0 {
				done = append(done, r)
			}
		}
	}
	return done
}
