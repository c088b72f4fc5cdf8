package main

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/scanjob/scanjob/examples/internal/cli"
)

var printers = map[string]func(io.Writer, report) error{"table": printTable, "json": cli.JSON[report]}

// printTable gives the causes that many Jobs share, one row for each Job, and
// then the other causes and cures, which are too long for columns.
func printTable(out io.Writer, r report) error {
	w := bufio.NewWriter(out)
	if r.sample {
		cli.Linef(w, "This is a built-in sample. Pass -n NAMESPACE to read your cluster, or -f FILE to read a dump.")
		cli.Linef(w, "")
	}
	if len(r.Jobs) == 0 {
		where := r.Source
		if r.Namespace != "" {
			where = "namespace " + r.Namespace + " of " + where
		}
		cli.Linef(w, "No Jobs found in %s.", where)
		printNotes(w, r.Notes)
		return w.Flush()
	}
	mixed := slices.ContainsFunc(r.Jobs, func(f finding) bool { return f.Namespace != r.Jobs[0].Namespace })
	name := func(namespace, job string) string {
		if mixed {
			return namespace + "/" + job
		}
		return job
	}
	summarized := map[causeKey]bool{}
	for _, shared := range r.SharedCauses {
		summarized[shared.groupedBy] = true
		printShared(w, shared, name)
	}
	table := cli.NewTable(w, "JOB", "PHASE", "AGE", "NODE", "REASON", "FAULT", "SLOT")
	for _, f := range r.Jobs {
		slot := ""
		if f.WastesSlot {
			slot = "wasted"
		}
		table.Row(name(f.Namespace, f.Name), string(f.Phase), f.Age, f.Node, string(f.Reason), string(f.Fault), slot)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	sharedWarnings := map[string]bool{}
	for _, jobs := range groupBy(r.Jobs, func(f finding) string { return f.Warning }) {
		if f := jobs[0]; len(jobs) >= manyJobs {
			sharedWarnings[f.Warning] = true
			printDetails(w, andMore(name(f.Namespace, f.Name), len(jobs)), finding{Warning: f.Warning})
		}
	}
	for _, f := range r.Jobs {
		if summarized[keyOf(f)] || !f.troubled() {
			f.Cause, f.Cure = "", ""
		}
		if sharedWarnings[f.Warning] {
			f.Warning = ""
		}
		printDetails(w, name(f.Namespace, f.Name), f)
	}
	cli.Linef(w, "")
	source := r.Source
	if r.Now != nil {
		source += " as of " + r.Now.Format(time.RFC3339)
	}
	cli.Linef(w, "Unfinished Jobs that hold a slot for nothing: %d of %d, in %s.", r.WastedSlots, r.Unfinished, source)
	printNotes(w, r.Notes)
	return w.Flush()
}

func printNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		cli.Linef(w, "Note: %s.", note)
	}
}

func andMore(first string, count int) string {
	if count == 1 {
		return first
	}
	return fmt.Sprintf("%s and %d more", first, count-1)
}

func printShared(w io.Writer, shared sharedCause, name func(namespace, job string) string) {
	const mostMessages = 5
	cli.Linef(w, "%d Jobs share the cause %s; slots held for nothing: %d", shared.Count, shared.Reason, shared.WastedSlots)
	left := shared.Count
	for _, m := range shared.Messages[:min(len(shared.Messages), mostMessages)] {
		if shared.Lacks != "" {
			m.Cause = "for " + cli.Count(m.Count, "Job") + ", " + m.Cause
		}
		cli.Linef(w, "  cause: %s (%s)", m.Cause, andMore(name(m.Namespace, m.Job), m.Count))
		left -= m.Count
	}
	if left > 0 {
		cli.Linef(w, "  and %s with other details, which -o json gives", cli.Count(left, "Job"))
	}
	if shared.Cure != "" {
		cli.Linef(w, "  cure:  %s", shared.Cure)
	}
	cli.Linef(w, "")
}

func printDetails(w io.Writer, heading string, f finding) {
	if f.Cause+f.Cure+f.Warning == "" {
		return
	}
	cli.Linef(w, "")
	cli.Linef(w, "%s", heading)
	if f.Cause != "" {
		cli.Linef(w, "  cause: %s", f.Cause)
	}
	if f.Cure != "" {
		cli.Linef(w, "  cure:  %s", f.Cure)
	}
	if f.Warning != "" {
		cli.Linef(w, "  warning: %s", f.Warning)
	}
}
