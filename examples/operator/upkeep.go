package main

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/scanjob/scanjob/runner"
)

// upkeepPeriod turns a burst of changes, as in a rollout, into one write.
const upkeepPeriod = 3 * time.Second

// keepUpUntilDone calls keepUp until ctx ends, and less often while it fails.
func (o *operator) keepUpUntilDone(ctx context.Context) {
	for wait := upkeepPeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = min(2*wait, time.Minute)
		if o.keepUp(ctx) {
			wait = upkeepPeriod
		}
	}
}

// keepUp compares what is stored with the cluster, and makes a request only where they differ.
func (o *operator) keepUp(ctx context.Context) (ok bool) {
	var err error
	permitted, stop := context.WithCancel(ctx)
	defer stop()
	note := func(result error) {
		err = cmp.Or(err, result)
		if apierrors.IsForbidden(result) {
			stop() // the other requests would be refused too
		}
	}
	if o.dir != nil {
		note(o.dir.refresh())
	}
	for k, record := range o.results.all() {
		note(o.updateResult(permitted, k, record))
	}
	for k, record := range o.failures.all() {
		if _, exists := o.target(k); o.cfg.scans(k) && (!exists || o.recovered(k, record)) {
			note(o.failures.remove(permitted, record))
		}
	}
	// What creates comes after what deletes, since a full quota refuses it too.
	for _, k := range o.wanted() {
		// The result is looked for last too, since it is stored before its key is Scanned.
		if o.last(k).IsZero() && o.runner.State(k.String()).Stage == runner.Scanned && o.last(k).IsZero() {
			o.runner.Rescan(k.String()) // its result was deleted
		}
		note(o.describeFile(permitted, k))
	}
	switch {
	case err == nil || ctx.Err() != nil:
	case apierrors.IsForbidden(err):
		o.warnForbidden.Do(func() {
			o.log.Warn("results cannot be kept up to date; grant patch and delete on configmaps, as deploy.yaml does", "error", err)
		})
	default:
		o.log.Warn("cannot keep results up to date, and will try again", "error", err)
	}
	return err == nil
}

// updateResult notes on a result which workloads run its image, or since when
// its target has been gone, and deletes it after --prune-after.
func (o *operator) updateResult(ctx context.Context, k key, record *corev1.ConfigMap) error {
	if !o.cfg.scans(k) {
		return nil
	}
	t, exists := o.target(k)
	goneSince := ""
	if !exists {
		since, err := time.Parse(time.RFC3339, record.Data["goneSince"])
		if err != nil {
			since = time.Now().Add(time.Second).Truncate(time.Second) // rounded up, so never pruned early
		}
		if o.cfg.pruneAfter > 0 && time.Since(since) >= o.cfg.pruneAfter {
			return o.prune(ctx, k, record)
		}
		goneSince = timestamp(since)
	}
	if record.Data["workloads"] == t.workloads && record.Data["goneSince"] == goneSince {
		return nil
	}
	return o.results.patch(ctx, record.Name, map[string]string{"workloads": t.workloads, "goneSince": goneSince})
}

// prune deletes the file first, since only the ConfigMap leads back to it.
func (o *operator) prune(ctx context.Context, k key, record *corev1.ConfigMap) error {
	o.log.Info("pruning a result", "target", k.title(record.Data["image"]), "goneSince", record.Data["goneSince"])
	if o.dir != nil {
		if err := o.dir.remove(k); err != nil {
			return err
		}
	}
	return o.results.remove(ctx, record)
}

// describeFile makes the ConfigMap for a file that has lost its own.
func (o *operator) describeFile(ctx context.Context, k key) error {
	if o.dir == nil || o.results.get(k) != nil {
		return nil
	}
	file := o.dir.find(k)
	if file.name == "" {
		return nil
	}
	t, _ := o.target(k)
	return o.results.save(ctx, k, outputRecordName(k), map[string]string{
		"file": file.name, "image": t.reference, "workloads": t.workloads, "scanned": timestamp(file.written),
	})
}

// outputRecordName names the ConfigMap that describes a file.
func outputRecordName(k key) string { return "output-" + k.id() }
