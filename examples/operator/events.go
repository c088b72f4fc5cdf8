package main

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/placement"
)

// note records a target's state, and tells people when it stops short of a scan.
func (o *operator) note(ctx context.Context, k key, s state) {
	// The Event is written before the state counts, so that --once does not end without it.
	defer o.progress.set(k, s)
	eventType, eventReason := corev1.EventTypeNormal, ""
	switch s.stage {
	case waiting:
		eventReason = "ScanWaiting"
	case skipped:
		eventReason = "ScanSkipped"
	case failed:
		eventType, eventReason = corev1.EventTypeWarning, "ScanGivenUp"
	default:
		return
	}
	// Every new pod passes through PodNotStarted, and has events of its own for that.
	if old := o.progress.get(k); old.stage == s.stage && old.reason == s.reason || s.reason == string(placement.ReasonPodNotStarted) {
		return
	}
	o.log.Info("not scanned", "target", title(k), "state", s.stage, "reason", s.reason, "message", s.message)
	if err := o.recordEvent(ctx, k, eventType, eventReason, s.reason+": "+s.message); err != nil {
		o.log.Warn("cannot record an Event", "target", title(k), "error", err)
	}
}

// recordEvent puts an Event on the node, or on the first pod that runs the image.
func (o *operator) recordEvent(ctx context.Context, k key, eventType, reason, message string) error {
	target, nodes, exists := o.cache.target(k)
	if !exists {
		return nil
	}
	var about corev1.ObjectReference
	if target.Mode == placement.OnNode {
		about = corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: nodes[0].Name, UID: nodes[0].UID}
	} else {
		pod := target.Pods[0]
		about = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	}
	now := metav1.Now()
	_, err := o.client.CoreV1().Events(cmp.Or(about.Namespace, metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "scanjob-"},
		InvolvedObject: about, Type: eventType, Reason: reason, Message: message,
		Source:         corev1.EventSource{Component: "scanjob-operator"},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	return err
}
