package main

import (
	"cmp"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/lifecycle"
)

// The API server names a Job's pod by cutting its prefix and adding random letters.
const maxPodPrefix, podSuffix = 58, 5

func podPrefix(job string) string { return (job + "-")[:min(len(job)+1, maxPodPrefix)] }

type objectName struct{ namespace, name string }

// evidence is a snapshot indexed by Job. Classify reads every event that it is
// given, so giving each Job all of them would take quadratic time.
type evidence struct {
	snapshot     cli.Snapshot
	podsOfJob    map[objectName][]*corev1.Pod
	eventsOfJob  map[objectName][]*corev1.Event // those of its pods too
	nodeByName   map[string]*corev1.Node
	nodeWithHost map[string]*corev1.Node // by hostname label
}

func index(snapshot cli.Snapshot) evidence {
	e := evidence{
		snapshot:     snapshot,
		podsOfJob:    map[objectName][]*corev1.Pod{},
		eventsOfJob:  map[objectName][]*corev1.Event{},
		nodeByName:   map[string]*corev1.Node{},
		nodeWithHost: map[string]*corev1.Node{},
	}
	for _, pod := range snapshot.Pods {
		if job := (objectName{pod.Namespace, lifecycle.JobOf(pod).Name}); job.name != "" {
			e.podsOfJob[job] = append(e.podsOfJob[job], pod)
		}
	}
	jobOfPod := podOwners(snapshot)
	for _, event := range snapshot.Events {
		job := subjectOf(event)
		if event.InvolvedObject.Kind != "Job" {
			job.name = jobOfPod(job)
		}
		if job.name != "" {
			e.eventsOfJob[job] = append(e.eventsOfJob[job], event)
		}
	}
	for _, node := range snapshot.Nodes {
		e.nodeByName[node.Name], e.nodeWithHost[node.Labels[corev1.LabelHostname]] = node, node
	}
	return e
}

func subjectOf(e *corev1.Event) objectName {
	return objectName{cmp.Or(e.InvolvedObject.Namespace, e.Namespace), e.InvolvedObject.Name}
}

// podOwners returns a function that finds the Job of a pod, even of one that is
// gone: by the Job's SuccessfulCreate event, or else by the pod's name. It gives
// "" for a name that could belong to several Jobs.
func podOwners(snapshot cli.Snapshot) func(pod objectName) string {
	known := map[objectName]string{}
	for _, event := range snapshot.Events {
		if _, pod, found := strings.Cut(event.Message, "Created pod: "); found && event.InvolvedObject.Kind == "Job" {
			job := subjectOf(event)
			known[objectName{job.namespace, pod}] = job.name
		}
	}
	for _, pod := range snapshot.Pods {
		known[objectName{pod.Namespace, pod.Name}] = lifecycle.JobOf(pod).Name
	}
	byPrefix := map[objectName]string{}
	for _, job := range snapshot.Jobs {
		prefix := objectName{job.Namespace, podPrefix(job.Name)}
		if other, taken := byPrefix[prefix]; taken && other != job.Name {
			byPrefix[prefix] = ""
		} else {
			byPrefix[prefix] = job.Name
		}
	}
	return func(pod objectName) string {
		if job, found := known[pod]; found {
			return job
		}
		return byPrefix[objectName{pod.namespace, pod.name[:max(len(pod.name)-podSuffix, 0)]}]
	}
}

func (e evidence) observe(job *batchv1.Job) lifecycle.Observation {
	name := objectName{job.Namespace, job.Name}
	o := lifecycle.Observation{Job: job, Pods: e.podsOfJob[name], PodsKnown: e.podsKnown(job), Events: e.eventsOfJob[name]}
	if node := lifecycle.NodeOf(job, o.Pods); node != "" && e.snapshot.Unread[cli.Nodes] == nil {
		o.Node = cmp.Or(e.nodeByName[node], e.nodeWithHost[node])
		o.NodeGone = o.Node == nil
	}
	return o
}

func (e evidence) podsKnown(job *batchv1.Job) bool {
	return e.snapshot.Knows(cli.Pods, job.Namespace) || neverHadPod(job)
}

// neverHadPod reads the Job's status. It matters when admission refuses all of a
// namespace's pods, since no dump can then have a pod from there.
func neverHadPod(job *batchv1.Job) bool {
	s := job.Status
	uncounted := ptr.Deref(s.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	return s.StartTime != nil && s.Active+s.Succeeded+s.Failed+ptr.Deref(s.Terminating, 0) == 0 &&
		len(uncounted.Succeeded)+len(uncounted.Failed) == 0
}
