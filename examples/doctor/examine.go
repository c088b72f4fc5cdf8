package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/scanjob/scanjob/lifecycle"
)

// sidecarAfter is how long a container must outlive one that ended well before
// it is suspected of being a sidecar.
const sidecarAfter = time.Hour

// criteria are what Jobs are judged by.
type criteria struct {
	lifecycle lifecycle.Config
	maxAge    time.Duration // zero means that no Job is too old
}

func (c criteria) tooOld(since, now time.Time) bool {
	return c.maxAge > 0 && !since.IsZero() && now.Sub(since) >= c.maxAge
}

func examine(o lifecycle.Observation, c criteria) finding {
	s := lifecycle.Classify(o, c.lifecycle)
	if s.Reason == lifecycle.ReasonResultLost { // Its operator may have read the result before the pod was deleted.
		o.Collected = true
		s = lifecycle.Classify(o, c.lifecycle)
	}
	job, cure := o.Job, s.Cure
	f := finding{
		Namespace: job.Namespace, Name: job.Name, Phase: s.Phase, Node: s.Node, Reason: s.Reason, Fault: s.Fault, Lacks: s.Lacks,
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
		if others := stillRunning(job, o.Pods); takesSlot(job) && len(others) > 0 {
			f.WastesSlot = true
			f.Cause += ", but the Job cannot finish while " + strings.Join(others, ", ") + " runs"
			f.Cure = "Turn off injection for scan pods, or make it a native sidecar."
		}
	case lifecycle.Suspended:
		if c.tooOld(suspendedSince(job), o.Now) {
			f.WastesSlot = true
			f.Cause += ", and has held a slot for over " + duration.HumanDuration(c.maxAge)
			f.Cure = "Resume or delete the Job, or check the queue that should resume it."
		}
	case lifecycle.Running, lifecycle.Pending:
		c.examineActive(&f, o, s)
	}
	return f
}

// examineActive looks at a Job that Classify would wait for. With no deadline,
// that wait may never end.
func (c criteria) examineActive(f *finding, o lifecycle.Observation, s lifecycle.Status) {
	const sidecarCure = "If the container that still runs does not scan, name it under sidecars in the lifecycle config, or make it a native sidecar."
	job, sidecar := o.Job, suspectedSidecar(o, s)
	var started time.Time
	if job.Status.StartTime != nil {
		started = job.Status.StartTime.Time
	} else if s.Phase == lifecycle.Running {
		started = job.CreationTimestamp.Time
	}
	if job.Spec.ActiveDeadlineSeconds != nil || !c.tooOld(started, o.Now) {
		if sidecar != "" {
			f.Warning = strings.TrimPrefix(f.Warning+"; "+sidecar+". "+sidecarCure, "; ")
		}
		return
	}
	f.WastesSlot = true
	old := "the Job has no deadline, and has been active for over " + duration.HumanDuration(c.maxAge) + ": "
	if sidecar != "" {
		f.Cause, f.Cure = old+sidecar, sidecarCure
		return
	}
	f.Cause, f.Cure = old+f.Cause, strings.TrimSpace("Delete the Job, and give scans an activeDeadlineSeconds. "+f.Cure)
}

// suspectedSidecar describes a container of the Job's template that runs on long
// after another in its pod ended well. It returns "" if there is none.
func suspectedSidecar(o lifecycle.Observation, s lifecycle.Status) string {
	for _, ended := range s.Containers {
		if ended.Outcome != lifecycle.ContainerSucceeded {
			continue
		}
		running := slices.IndexFunc(s.Containers, func(c lifecycle.ContainerStatus) bool {
			return c.Pod == ended.Pod && c.Outcome == lifecycle.ContainerRunning
		})
		if at := finishedAt(o.Pods, ended); running >= 0 && !at.IsZero() && o.Now.Sub(at) >= sidecarAfter {
			return fmt.Sprintf("container %s succeeded more than an hour ago, and %s runs on", ended.Name, s.Containers[running].Name)
		}
	}
	return ""
}

func finishedAt(pods []*corev1.Pod, container lifecycle.ContainerStatus) time.Time {
	for _, pod := range pods {
		for _, c := range pod.Status.ContainerStatuses {
			if pod.Name == container.Pod && c.Name == container.Name && c.State.Terminated != nil {
				return c.State.Terminated.FinishedAt.Time
			}
		}
	}
	return time.Time{}
}

// suspendedSince falls back on the creation time, as for a Job that is paused by
// a parallelism of 0, which leaves no condition.
func suspendedSince(job *batchv1.Job) time.Time {
	for _, c := range job.Status.Conditions {
		if c.Type == batchv1.JobSuspended && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Time
		}
	}
	if job.Status.Active > 0 {
		return time.Time{} // The Job controller has yet to act on a new suspension.
	}
	return job.CreationTimestamp.Time
}

// takesSlot reports whether a Job is unfinished. A suspended one is.
func takesSlot(job *batchv1.Job) bool {
	return !slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	})
}

// stillRunning names the running containers of the Job's own pods.
func stillRunning(job *batchv1.Job, pods []*corev1.Pod) []string {
	var names []string
	for _, pod := range lifecycle.PodsOf(job, pods) {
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
