package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

// news is the part of a state whose change is logged, and may get an Event.
type news struct {
	level slog.Level
	text  string
	// event is the reason of its Event, if it gets one.
	event    string
	reason   string
	failures int
}

func newsOf(s runner.State) news {
	switch {
	// Every new pod passes through PodNotStarted, and what ran on a deleted node is no target any more.
	case s.Reason == string(placement.ReasonPodNotStarted), s.Stage == runner.Skipped && s.Reason == string(placement.ReasonNodeNotFound):
		return news{}
	case s.Stage == runner.Waiting:
		return news{slog.LevelInfo, "scan waits", "ScanWaiting", s.Reason, 0}
	case s.Stage == runner.Skipped:
		return news{slog.LevelInfo, "scan skipped", "ScanSkipped", s.Reason, 0}
	case s.Stalled:
		return news{slog.LevelWarn, "scan stalled", "ScanStalled", s.Reason, 0}
	case s.Stage == runner.Running && s.Reason == runner.ReasonCollecting:
		return news{}
	case s.Stage == runner.Running:
		return news{level: slog.LevelInfo, text: "started"}
	case s.Stage == runner.Retrying && (s.GaveWay || s.Failures == 0):
		return news{slog.LevelInfo, "scan gave way", "", s.Reason, 0}
	case s.Stage == runner.Retrying:
		return news{slog.LevelWarn, "scan failed", "", s.Reason, s.Failures}
	case s.Stage == runner.GivenUp:
		return news{slog.LevelWarn, "scan given up", "ScanGivenUp", s.Reason, s.Failures}
	}
	return news{}
}

// stateChanged is the runner's Changed hook. The runner repeats it after an error, and
// --once would wait for that, so an Event is tried only once.
func (o *operator) stateChanged(ctx context.Context, s runner.State) error {
	k := parseKey(s.Key)
	unsaved := o.saveFailure(ctx, k, s)
	if err := errors.Join(unsaved, o.report(ctx, k, s)); err != nil && ctx.Err() == nil {
		o.log.Warn("cannot record an Event or a failure", "target", k.title(""), "error", err)
	}
	if apierrors.IsForbidden(unsaved) {
		return nil // it would be refused again
	}
	return unsaved
}

// report logs a new state, and writes an Event if the scan waits, is skipped, stalls or is given up.
func (o *operator) report(ctx context.Context, k key, s runner.State) error {
	n := newsOf(s)
	o.mu.Lock()
	t, known := o.targets[k], o.reported[k] == n
	delete(o.reported, k)
	if n != (news{}) {
		o.reported[k] = n
	}
	o.mu.Unlock()
	if known || n == (news{}) {
		return nil
	}
	log := o.log.With("target", k.title(t.reference))
	if n.reason == "" {
		log.Log(ctx, n.level, n.text, "job", s.Job.Name, "node", s.Node, "warnings", s.Warnings)
	} else {
		log.Log(ctx, n.level, n.text, "reason", s.Reason, "message", s.Message)
	}
	if n.event == "" || !t.wanted {
		return nil
	}
	return o.recordEvent(ctx, k, t, n, s.Message)
}

// recordEvent names the Event by what it says, so the API server refuses the same
// one from a later start for as long as it keeps the first.
func (o *operator) recordEvent(ctx context.Context, k key, t target, n news, message string) error {
	if k.kind == kindImage {
		message = "image " + shortLine(cmp.Or(t.reference, k.name)) + ": " + message
	}
	eventType := corev1.EventTypeNormal
	if n.level == slog.LevelWarn {
		eventType = corev1.EventTypeWarning
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	now := metav1.Now()
	_, err := o.client.CoreV1().Events(cmp.Or(t.object.Namespace, metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: "scanjob-" + hash(o.cfg.namespace, string(t.object.UID), k.String(), n.event, n.reason)},
		InvolvedObject: t.object, Type: eventType, Reason: n.event, Message: n.reason + ": " + message,
		Source:         corev1.EventSource{Component: operatorName},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
