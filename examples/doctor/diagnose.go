package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/lifecycle"
)

type report struct {
	Source    string `json:"source"`
	Namespace string `json:"namespace,omitempty"`
	// Now is absent for a dump with no timestamps.
	Now          *time.Time    `json:"now,omitempty"`
	SharedCauses []sharedCause `json:"sharedCauses,omitempty"`
	Jobs         []finding     `json:"jobs"`
	// Unfinished counts the Jobs that take a slot in an operator's limit.
	Unfinished  int      `json:"unfinished"`
	WastedSlots int      `json:"wastedSlots"`
	Notes       []string `json:"notes,omitempty"`

	sample bool
}

type finding struct {
	Namespace string             `json:"namespace"`
	Name      string             `json:"name"`
	Phase     lifecycle.Phase    `json:"phase"`
	Age       string             `json:"age,omitempty"`
	Node      string             `json:"node,omitempty"`
	Reason    lifecycle.Reason   `json:"reason"`
	Fault     lifecycle.Fault    `json:"fault,omitempty"`
	Lacks     lifecycle.Shortage `json:"lacks,omitempty"`
	Cause     string             `json:"cause"`
	Cure      string             `json:"cure,omitempty"`
	// WastesSlot says that the Job is unfinished, while its scan is stuck, over or too old.
	WastesSlot bool   `json:"wastesSlot"`
	Warning    string `json:"warning,omitempty"`
}

// diagnose judges each Job. A zero now means the present for a cluster, and the
// clock's estimate for a dump.
func diagnose(snapshot cli.Snapshot, c criteria, now time.Time, clock dumpClock) report {
	r := report{Source: snapshot.Origin, Namespace: snapshot.Namespace, Jobs: []finding{}, sample: snapshot.Sample}
	evidence := index(snapshot)
	r.Notes = slices.Concat(snapshot.Notes, gaps(snapshot, evidence))
	if now.IsZero() && snapshot.Live {
		now = time.Now()
	}
	clock.addHeartbeats(snapshot.Nodes)
	var asOf time.Time // the earliest time by which a Job is judged
	for _, job := range snapshot.Jobs {
		o := evidence.observe(job)
		if o.Now = now; now.IsZero() {
			o.Now = clock.timeFor(o)
		}
		if asOf.IsZero() || !o.Now.IsZero() && o.Now.Before(asOf) {
			asOf = o.Now
		}
		f := examine(o, c)
		if takesSlot(job) {
			r.Unfinished++
		}
		if f.WastesSlot {
			r.WastedSlots++
		}
		r.Jobs = append(r.Jobs, f)
	}
	if asOf = cmp.Or(asOf, now, clock.shared); !asOf.IsZero() {
		r.Now = ptr.To(asOf.UTC().Truncate(time.Second))
	}
	switch {
	case !now.IsZero() || snapshot.Sample || len(snapshot.Jobs) == 0:
	case r.Now == nil:
		r.Notes = append(r.Notes, "the dump has no timestamps, so no Job has an age and no grace period ends")
	default:
		r.Notes = append(r.Notes, clock.notes()...)
	}
	slices.SortFunc(r.Jobs, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Cause, b.Cause))
	})
	r.SharedCauses = sharedCauses(r.Jobs)
	return r
}

// gaps says what the verdicts may miss.
func gaps(snapshot cli.Snapshot, e evidence) []string {
	if snapshot.Unread[cli.Jobs] != nil && len(e.podsOfJob) > 0 {
		return []string{fmt.Sprintf("the dump has the pods of %s but no Jobs, which 'kubectl cluster-info dump' leaves out; to judge them, pass the output of: %s",
			cli.Count(len(e.podsOfJob), "Job"), request(nil).DumpCommand())}
	}
	if len(snapshot.Jobs) == 0 {
		return nil
	}
	const withoutPods = "an unfinished Job may be stuck without showing it"
	var notes []string
	for _, gap := range []struct {
		kind   cli.Kind
		effect string
	}{
		{cli.Pods, withoutPods},
		{cli.Events, "a refused pod or a failing volume shows no cause"},
		{cli.Nodes, "a node that is gone or not ready goes unnoticed"},
	} {
		if err := snapshot.Unread[gap.kind]; err != nil {
			notes = append(notes, fmt.Sprintf("%s are unknown, so %s: %v", gap.kind, gap.effect, err))
		}
	}
	uncovered := sets.New[string]()
	for _, job := range snapshot.Jobs {
		if !e.podsKnown(job) && snapshot.Unread[cli.Pods] == nil {
			uncovered.Insert(job.Namespace)
		}
	}
	if len(uncovered) > 0 {
		notes = append(notes, fmt.Sprintf("pods are unknown in namespace %s, so %s: the dump holds none from there", cli.Some(sets.List(uncovered)), withoutPods))
	}
	return notes
}
