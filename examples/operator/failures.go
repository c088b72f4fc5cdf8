package main

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/scanjob/scanjob/runner"
)

// failureLabels mark the ConfigMaps that carry failures across a restart. Nothing that
// selects results by ownLabels finds them.
func failureLabels() labels.Set {
	return labels.Set{"app.kubernetes.io/managed-by": operatorName + "-failures"}
}

// saveFailure notes a state whose failures the target's record lacks. keepUp deletes the record.
func (o *operator) saveFailure(ctx context.Context, k key, s runner.State) error {
	failures, known := strconv.Itoa(s.Failures), o.failures.get(k)
	if o.cfg.once || s.Failures == 0 || s.Stage != runner.Retrying && s.Stage != runner.GivenUp ||
		known != nil && known.Data["revision"] == s.Revision && known.Data["failures"] == failures {
		return nil
	}
	return o.failures.save(ctx, k, "failure-"+k.id(), map[string]string{
		"revision": s.Revision, "failures": failures, "stage": string(s.Stage), "due": timestamp(s.Due),
		"failed": timestamp(time.Now()), "reason": s.Reason, "message": s.Message,
	})
}

// restoreFailures has the scan go on from where an earlier process left the same scanner.
func (o *operator) restoreFailures(k key, scan *runner.Scan) {
	record := o.failures.get(k)
	if record == nil || record.Data["revision"] != scan.Revision || o.recovered(k, record) {
		return
	}
	if failedAt(record).After(o.started) {
		return // the runner knows of it, and may retry sooner than it said
	}
	// A field that cannot be read counts as zero, which only brings the next try forward.
	failures, _ := strconv.ParseUint(record.Data["failures"], 10, 31)
	scan.NotBefore, _ = time.Parse(time.RFC3339, record.Data["due"])
	scan.Failures, scan.GivenUp = int(failures), record.Data["stage"] == string(runner.GivenUp)
}

// recovered reports whether the target has a result from after its last failure.
func (o *operator) recovered(k key, failure *corev1.ConfigMap) bool {
	return o.last(k).After(failedAt(failure))
}

func failedAt(failure *corev1.ConfigMap) time.Time {
	failed, _ := time.Parse(time.RFC3339, failure.Data["failed"]) // zero is older than any result
	return failed
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
