package main

import (
	"bufio"
	"io"
	"slices"
	"time"

	"github.com/scanjob/scanjob/examples/internal/cli"
)

var printers = map[string]func(io.Writer, report) error{"table": printTable, "json": cli.JSON[report]}

// printTable gives one row for each Job, and then the causes and cures, which
// are too long for columns.
func printTable(out io.Writer, r report) error {
	w := bufio.NewWriter(out)
	if len(r.Jobs) == 0 {
		where := r.Source
		if r.Namespace != "" {
			where = "namespace " + r.Namespace + " of " + where
		}
		cli.Linef(w, "No Jobs found in %s.", where)
		return w.Flush()
	}
	mixed := slices.ContainsFunc(r.Jobs, func(f finding) bool { return f.Namespace != r.Jobs[0].Namespace })
	name := func(f finding) string {
		if mixed {
			return f.Namespace + "/" + f.Name
		}
		return f.Name
	}
	table := cli.NewTable(w, "JOB", "PHASE", "AGE", "NODE", "REASON", "FAULT", "SLOT")
	for _, f := range r.Jobs {
		slot := ""
		if f.WastesSlot {
			slot = "wasted"
		}
		table.Row(name(f), string(f.Phase), f.Age, f.Node, string(f.Reason), string(f.Fault), slot)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, f := range r.Jobs {
		printDetails(w, name(f), f)
	}
	cli.Linef(w, "")
	cli.Linef(w, "Unfinished Jobs that hold a slot for nothing: %d of %d, in %s as of %s.", r.WastedSlots, r.Unfinished, r.Source, r.Now.Format(time.RFC3339))
	for _, note := range r.Notes {
		cli.Linef(w, "Note: %s.", note)
	}
	return w.Flush()
}

func printDetails(w io.Writer, name string, f finding) {
	troubled := f.Fault != "" || f.WastesSlot
	if !troubled && f.Warning == "" {
		return
	}
	cli.Linef(w, "")
	cli.Linef(w, "%s", name)
	if troubled {
		cli.Linef(w, "  cause: %s", f.Cause)
	}
	if f.Cure != "" {
		cli.Linef(w, "  cure:  %s", f.Cure)
	}
	if f.Warning != "" {
		cli.Linef(w, "  warning: %s", f.Warning)
	}
}
