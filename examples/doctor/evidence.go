package main

import (
	"cmp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/internal/dump"
	"github.com/scanjob/scanjob/lifecycle"
)

// evidence is a snapshot arranged for looking up what concerns one Job.
type evidence struct {
	unread     map[cli.Kind]error
	podsOfJob  map[types.NamespacedName][]*corev1.Pod
	events     map[string][]*corev1.Event // by namespace
	byName     map[string]*corev1.Node
	byHostname map[string]*corev1.Node
}

func index(snapshot cli.Snapshot) evidence {
	e := evidence{
		unread:     snapshot.Unread,
		podsOfJob:  map[types.NamespacedName][]*corev1.Pod{},
		events:     map[string][]*corev1.Event{},
		byName:     map[string]*corev1.Node{},
		byHostname: map[string]*corev1.Node{},
	}
	for _, pod := range snapshot.Pods {
		job := types.NamespacedName{Namespace: pod.Namespace, Name: cmp.Or(pod.Labels[batchv1.JobNameLabel], pod.Labels["job-name"])}
		if i := slices.IndexFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "Job" }); i >= 0 {
			job.Name = pod.OwnerReferences[i].Name
		}
		e.podsOfJob[job] = append(e.podsOfJob[job], pod)
	}
	for _, event := range snapshot.Events {
		e.events[event.Namespace] = append(e.events[event.Namespace], event)
	}
	for _, node := range snapshot.Nodes {
		e.byName[node.Name], e.byHostname[node.Labels[corev1.LabelHostname]] = node, node
	}
	return e
}

func (e evidence) observe(job *batchv1.Job) lifecycle.Observation {
	o := lifecycle.Observation{
		Job:       job,
		Pods:      e.podsOfJob[types.NamespacedName{Namespace: job.Namespace, Name: job.Name}],
		PodsKnown: e.unread[cli.Pods] == nil || neverHadPod(job),
		Events:    e.events[job.Namespace],
	}
	if name := lifecycle.NodeOf(job, o.Pods); name != "" && e.unread[cli.Nodes] == nil {
		o.Node = cmp.Or(e.byName[name], e.byHostname[name])
		o.NodeGone = o.Node == nil
	}
	return o
}

// neverHadPod takes the Job controller's word for it. A namespace whose pods
// are all refused gives a dump with no pods, however it is taken.
func neverHadPod(job *batchv1.Job) bool {
	s := job.Status
	uncounted := ptr.Deref(s.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	return s.StartTime != nil && s.Active+s.Succeeded+s.Failed+ptr.Deref(s.Terminating, 0) == 0 &&
		len(uncounted.Succeeded)+len(uncounted.Failed) == 0
}

// newestTimestamp is the last moment that a dump is known to show. Deletion
// timestamps are left out, since they lie in the future.
func newestTimestamp(objects dump.Objects) time.Time {
	var newest time.Time
	see := func(times ...metav1.Time) {
		for _, t := range times {
			if t.After(newest) {
				newest = t.Time
			}
		}
	}
	for _, job := range objects.Jobs {
		see(job.CreationTimestamp, ptr.Deref(job.Status.StartTime, metav1.Time{}))
		for _, c := range job.Status.Conditions {
			see(c.LastTransitionTime)
		}
	}
	for _, pod := range objects.Pods {
		see(pod.CreationTimestamp)
		for _, c := range pod.Status.Conditions {
			see(c.LastTransitionTime)
		}
	}
	for _, event := range objects.Events {
		see(event.LastTimestamp, metav1.Time(event.EventTime))
		if event.Series != nil {
			see(metav1.Time(event.Series.LastObservedTime))
		}
	}
	for _, node := range objects.Nodes {
		for _, c := range node.Status.Conditions {
			see(c.LastHeartbeatTime, c.LastTransitionTime)
		}
	}
	return newest
}
