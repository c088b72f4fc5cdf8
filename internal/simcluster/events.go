package simcluster

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// note is the content of an event.
type note struct {
	source, severity, reason, message string
	fieldPath                         string
}

func normal(source, reason, message string) note {
	return note{source: source, severity: corev1.EventTypeNormal, reason: reason, message: message}
}

func warning(source, reason, message string) note {
	return note{source: source, severity: corev1.EventTypeWarning, reason: reason, message: message}
}

// The sources of events.
const fromJobController, fromScheduler, fromKubelet = "job-controller", "default-scheduler", "kubelet"

func (n note) at(fieldPath string) note {
	n.fieldPath = fieldPath
	return n
}

// record creates an event. Like a real recorder, it drops one that is refused, and then returns nil.
func (c *controllers) record(about Object, n note) *corev1.Event {
	c.reported++
	k := kindOf(about)
	created, _ := c.api.create(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: about.GetNamespace(), Name: fmt.Sprintf("%s.%x", about.GetName(), time.Now().UnixNano()+int64(c.reported))},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: k.GroupVersion().String(), Kind: k.Kind, Namespace: about.GetNamespace(), Name: about.GetName(), UID: about.GetUID(), FieldPath: n.fieldPath,
		},
		Type: n.severity, Reason: n.reason, Message: n.message, Source: corev1.EventSource{Component: n.source}, ReportingController: n.source,
		Count: 1, FirstTimestamp: now(), LastTimestamp: now(),
	})
	event, _ := created.(*corev1.Event)
	return event
}

// recordOnce records an event about a pod, unless it has been already.
func (c *controllers) recordOnce(pod *corev1.Pod, n note) {
	events := c.pods[pod.UID].events
	if _, recorded := events[n]; !recorded {
		events[n] = c.record(pod, n)
	}
}

// keepRecording counts an event about a pod up, ever more slowly, as the kubelet does while it retries.
func (c *controllers) keepRecording(pod *corev1.Pod, n note) {
	c.recordOnce(pod, n)
	events := c.pods[pod.UID].events
	next := func() time.Time {
		return events[n].LastTimestamp.Add(min(time.Second<<min(events[n].Count, 7), 2*time.Minute))
	}
	for events[n] != nil && c.await(pod, next()) {
		again := events[n].DeepCopy()
		again.Count, again.LastTimestamp = again.Count+1, now()
		updated, _ := c.api.update(again, "")
		events[n], _ = updated.(*corev1.Event)
	}
}
