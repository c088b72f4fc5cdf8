package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/lifecycle"
)

type report struct {
	Source    string    `json:"source"`
	Namespace string    `json:"namespace,omitempty"`
	Now       time.Time `json:"now"`
	Jobs      []finding `json:"jobs"`
	// Unfinished counts the Jobs that take a slot in an operator's limit.
	Unfinished  int      `json:"unfinished"`
	WastedSlots int      `json:"wastedSlots"`
	Notes       []string `json:"notes,omitempty"`
}

type finding struct {
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Phase     lifecycle.Phase  `json:"phase"`
	Age       string           `json:"age,omitempty"`
	Node      string           `json:"node,omitempty"`
	Reason    lifecycle.Reason `json:"reason"`
	Fault     lifecycle.Fault  `json:"fault,omitempty"`
	Cause     string           `json:"cause"`
	Cure      string           `json:"cure,omitempty"`
	// WastesSlot says that the scan is stuck or over, while the Job is unfinished.
	WastesSlot bool   `json:"wastesSlot"`
	Warning    string `json:"warning,omitempty"`
}

// diagnose judges each Job. A zero now leaves the time to the source.
func diagnose(snapshot cli.Snapshot, cfg lifecycle.Config, now time.Time) report {
	r := report{Source: snapshot.Origin, Namespace: snapshot.Namespace, Jobs: []finding{}, Notes: gaps(snapshot)}
	switch {
	case !now.IsZero():
	case snapshot.Live:
		now = time.Now()
	default:
		now = newestTimestamp(snapshot.Objects)
		if !snapshot.Sample {
			r.Notes = append(r.Notes, "the time is the dump's newest timestamp; if it was taken just now, pass --now now")
		}
	}
	r.Now = now.UTC().Truncate(time.Second)
	evidence := index(snapshot)
	for _, job := range snapshot.Jobs {
		o := evidence.observe(job)
		o.Now = now
		f := examine(o, cfg)
		if takesSlot(job) {
			r.Unfinished++
		}
		if f.WastesSlot {
			r.WastedSlots++
		}
		r.Jobs = append(r.Jobs, f)
	}
	slices.SortFunc(r.Jobs, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Cause, b.Cause))
	})
	return r
}

// gaps says what the verdicts may miss.
func gaps(snapshot cli.Snapshot) []string {
	var notes []string
	for _, gap := range []struct {
		kind   cli.Kind
		effect string
	}{
		{cli.Pods, "an unfinished Job may be stuck without showing it"},
		{cli.Events, "a refused pod or a failing volume shows no cause"},
		{cli.Nodes, "a node that is gone or not ready goes unnoticed"},
	} {
		if err := snapshot.Unread[gap.kind]; err != nil {
			notes = append(notes, fmt.Sprintf("%s are unknown, so %s: %v", gap.kind, gap.effect, err))
		}
	}
	return notes
}

func examine(o lifecycle.Observation, cfg lifecycle.Config) finding {
	s := lifecycle.Classify(o, cfg)
	if s.Reason == lifecycle.ReasonResultLost { // its operator may well have read it in time
		o.Collected = true
		s = lifecycle.Classify(o, cfg)
	}
	job, cure := o.Job, s.Reason.Cure()
	f := finding{
		Namespace: job.Namespace, Name: job.Name, Phase: s.Phase, Node: s.Node, Reason: s.Reason, Fault: s.Fault,
		Cause:   strings.TrimRight(strings.TrimSuffix(s.Message, cure), ". "),
		Warning: unpinnedHostAccess(job),
	}
	if s.Fault != "" {
		f.Cure = cure
	}
	if !job.CreationTimestamp.IsZero() {
		f.Age = duration.HumanDuration(max(o.Now.Sub(job.CreationTimestamp.Time), 0))
	}
	switch s.Phase {
	case lifecycle.Stuck, lifecycle.Failed, lifecycle.Deleting:
		f.WastesSlot = takesSlot(job)
	case lifecycle.Succeeded:
		if others := stillRunning(o.Pods); takesSlot(job) && len(others) > 0 {
			f.WastesSlot = true
			f.Cause += ", but the Job cannot finish while " + strings.Join(others, ", ") + " runs"
			f.Cure = "Turn off injection for scan pods, or make it a native sidecar."
		}
	default:
	}
	return f
}

// takesSlot reports whether a Job is active as far as Kubernetes is concerned.
func takesSlot(job *batchv1.Job) bool {
	finished := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	})
	return !finished && (job.Spec.Suspend == nil || !*job.Spec.Suspend)
}

func stillRunning(pods []*corev1.Pod) []string {
	var names []string
	for _, pod := range pods {
		for _, c := range pod.Status.ContainerStatuses {
			if c.State.Running != nil {
				names = append(names, c.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func unpinnedHostAccess(job *batchv1.Job) string {
	spec := &job.Spec.Template.Spec
	var access []string
	if slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil }) {
		access = append(access, "hostPath")
	}
	if spec.HostPID {
		access = append(access, "hostPID")
	}
	if len(access) == 0 || lifecycle.NodeOf(job, nil) != "" {
		return ""
	}
	return fmt.Sprintf("it reads its host (%s) but is pinned to no node, so it may report on the wrong one", strings.Join(access, ", "))
}
