package main

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/scanjob/scanjob/runner"
)

// attemptMetrics count the Jobs that have ended, and time their steps. No label
// names a NodeScan or a node, so the series do not grow with the cluster.
type attemptMetrics struct {
	total            *prometheus.CounterVec
	wait, start, run *prometheus.HistogramVec
}

func newAttemptMetrics() attemptMetrics {
	seconds := func(step, help string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "scanjob_attempt_" + step + "_seconds", Help: help,
			// A node gives its times to the second, and a scan may wait for hours.
			Buckets: prometheus.ExponentialBuckets(1, 2, 15),
		}, []string{"outcome"})
	}
	return attemptMetrics{
		total: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "scanjob_attempts_total", Help: "Jobs that have ended, by outcome and by the reason of their last status.",
		}, []string{"outcome", "reason"}),
		wait:  seconds("wait", "Time from when a scan was due until its Job was created."),
		start: seconds("start", "Time from a Job's creation until its scanner started."),
		run:   seconds("run", "Time from a scanner's start until it ended or was stopped."),
	}
}

func (m attemptMetrics) collectors() []prometheus.Collector {
	return []prometheus.Collector{m.total, m.wait, m.start, m.run}
}

// ended is the Ended hook. It leaves out a step that did not happen, or whose times are not known.
func (m attemptMetrics) ended(_ context.Context, a runner.Attempt) error {
	observe := func(step *prometheus.HistogramVec, from, to time.Time) {
		if !from.IsZero() && !to.IsZero() {
			step.WithLabelValues(string(a.Outcome)).Observe(to.Sub(from).Seconds())
		}
	}
	observe(m.wait, a.Queued, a.Created)
	observe(m.start, a.Created, a.Started)
	observe(m.run, a.Started, a.Ended)
	m.total.WithLabelValues(string(a.Outcome), string(a.Status.Reason)).Inc()
	return nil
}
