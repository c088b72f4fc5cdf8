package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner"
)

// collect is the runner's Collect hook.
func (o *operator) collect(ctx context.Context, result runner.Result) error {
	k := parseKey(result.Key)
	err := o.storeResult(ctx, k, result)
	if err != nil && ctx.Err() == nil && !errors.Is(err, runner.ErrUnusable) { // an unusable one is reported as a failed scan
		t, _ := o.target(k)
		o.log.Warn("cannot store a result, and will try again", "target", k.title(t.reference), "error", err)
	}
	return err
}

func (o *operator) storeResult(ctx context.Context, k key, result runner.Result) error {
	record, err := jobspec.RecordOf(result.Job)
	if err != nil {
		return fmt.Errorf("%w: %w", runner.ErrUnusable, err)
	}
	var reference string
	if len(record.Images) > 0 {
		reference = record.Images[0].Name
	}
	packed := slices.IndexFunc(result.Outputs, func(output runner.Output) bool { return jobspec.IsPacked(result.Job, output.Container) })
	otherScanner := result.Revision != o.cfg.scanner(k).revision
	if otherScanner && (o.dir != nil || packed >= 0) {
		o.log.Info("dropped the result of a Job that was made with another scanner or --output-dir setting", "target", k.title(reference))
		return nil
	}

	var fields map[string]string
	name := result.Job.Name
	switch {
	case o.dir == nil:
		fields, err = readReport(ctx, result.Outputs[0])
	case packed < 0:
		err = fmt.Errorf("%w: the scanner's container has no result: %s", runner.ErrUnusable, result.Status.Message)
	default:
		err = o.dir.write(k, reference, func(w io.Writer) error { return copyOutput(ctx, w, result.Outputs[packed]) })
		name, fields = outputRecordName(k), map[string]string{"file": o.dir.find(k).name, "node": result.Status.Node}
	}
	if err != nil {
		return err
	}
	t, _ := o.target(k)
	fields["image"], fields["scanned"], fields["workloads"] = reference, timestamp(time.Now()), t.workloads
	if err := o.results.save(ctx, k, name, fields); err != nil {
		return err
	}
	log := o.log.With("target", k.title(reference))
	for _, field := range []string{"node", "os", "packages", "file"} {
		if fields[field] != "" {
			log = log.With(field, fields[field])
		}
	}
	log.Info("scanned")
	if otherScanner {
		return o.resubmit(k) // its report stays good
	}
	return nil
}

func readReport(ctx context.Context, output runner.Output) (map[string]string, error) {
	log, err := output.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	text, err := io.ReadAll(io.LimitReader(log, maxReport))
	if err != nil {
		return nil, err
	}
	return parseReport(string(text))
}

// copyOutput unpacks a log. The runner does so only where the config's packImage had it pack.
func copyOutput(ctx context.Context, w io.Writer, output runner.Output) error {
	log, err := output.Open(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	report := io.Reader(log)
	if !output.Packed {
		report = jobspec.Unpack(log)
	}
	_, err = io.Copy(w, report)
	if errors.Is(err, jobspec.ErrDamaged) {
		return fmt.Errorf("%w: %w", runner.ErrUnusable, err)
	}
	return err
}
