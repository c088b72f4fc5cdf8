//go:build go1.25

package guide_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

// revision changes with the scanner. An image's digest is already in its key.
const revision = "syft-v1.44.0"

var syft = jobspec.Config{Namespace: "scans", PackImage: "docker.io/library/busybox:1.37-musl", PerImage: &corev1.Container{
	Image:   "docker.io/anchore/syft:v1.44.0",
	Command: []string{"/syft", "registry:$(SCANJOB_IMAGE)", "--output=cyclonedx-json"},
}}

// nightly is a host that scans every running image from its registry at 02:00 UTC.
// Its results and failures outlast a restart.
type nightly struct{ store store }

func (h nightly) run(ctx context.Context, client kubernetes.Interface) error {
	cfg := runner.Config{Name: "sbom", Namespaces: []string{"scans"}, CopyPullSecrets: true}
	cfg.Limiter.Backoff = metav1.Duration{Duration: time.Hour}
	r, err := runner.New(client, cfg, runner.Hooks{Collect: h.collect, Changed: h.changed, Ended: h.ended})
	if err != nil {
		return err
	}
	images, err := discover.New(client, r, discover.Config{Mode: placement.Anywhere}, discover.Hooks{Scan: h.scan, Gone: h.store.delete})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { defer stop(); done <- r.Start(ctx) }()
	go func() { defer stop(); done <- images.Start(ctx) }()
	return errors.Join(<-done, <-done)
}

func nextTwoOClock(last time.Time) time.Time {
	const day, hour = 24 * time.Hour, 2 * time.Hour
	return last.Add(-hour).Truncate(day).Add(day + hour)
}

func (h nightly) collect(ctx context.Context, result runner.Result) error {
	output, err := result.Outputs[0].Open(ctx)
	if err != nil {
		return err
	}
	defer output.Close()
	report, err := io.ReadAll(io.LimitReader(output, maxReport+1))
	switch {
	case err != nil:
		return err
	case len(report) > maxReport:
		return fmt.Errorf("%w: the report has more than %d bytes", runner.ErrUnusable, maxReport)
	case !json.Valid(report):
		return fmt.Errorf("%w: the report is not JSON", runner.ErrUnusable)
	}
	return h.store.update(ctx, result.Key, func(r *record) {
		r.Report, r.ReportRevision, r.ReportTime = report, result.Revision, time.Now()
	})
}

func (h nightly) changed(ctx context.Context, state runner.State) error {
	now := failures{Revision: state.Revision, Count: state.Failures, GivenUp: state.Stage == runner.GivenUp}
	if state.Stage == runner.Retrying || state.Stage == runner.GivenUp {
		now.Due = state.Due
	}
	return h.store.update(ctx, state.Key, func(r *record) { r.Failures = now })
}

func (h nightly) scan(ctx context.Context, found discover.Found) (runner.Scan, error) {
	stored, err := h.store.get(ctx, found.Key)
	scan := runner.Scan{Revision: revision, Spec: syft, Next: nextTwoOClock}
	if stored.ReportRevision == revision {
		scan.Last = stored.ReportTime
	}
	if f := stored.Failures; f.Revision == revision {
		scan.Failures, scan.GivenUp, scan.NotBefore = f.Count, f.GivenUp, f.Due
	}
	return scan, err
}

func (h nightly) ended(ctx context.Context, attempt runner.Attempt) error {
	return h.store.update(ctx, attempt.Key, func(r *record) {
		if r.LastJob != attempt.Job.UID { // the hook may be repeated
			r.Attempts, r.LastJob = r.Attempts+1, attempt.Job.UID
		}
	})
}
