package main

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/runner"
)

// samples returns the metrics that have prefix, each under the rest of its name
// and its labels' values. A histogram gives its count and its sum.
func samples(t require.TestingT, registry prometheus.Gatherer, prefix string) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		name, wanted := strings.CutPrefix(family.GetName(), prefix)
		if !wanted {
			continue
		}
		for _, metric := range family.GetMetric() {
			labels := ""
			for _, label := range metric.GetLabel() {
				labels += " " + label.GetValue()
			}
			switch histogram := metric.GetHistogram(); {
			case histogram != nil:
				got[name+"_count"+labels], got[name+"_sum"+labels] = float64(histogram.GetSampleCount()), histogram.GetSampleSum()
			case strings.HasSuffix(family.GetName(), "_total"):
				got[strings.TrimSpace(name+labels)] = metric.GetCounter().GetValue()
			default:
				got[name+labels] = metric.GetGauge().GetValue()
			}
		}
	}
	return got
}

func TestAnAttemptIsCountedAndItsStepsAreTimed(t *testing.T) {
	at := func(second int) time.Time { return time.Date(2026, 1, 1, 0, 0, second, 0, time.UTC) }
	completed, unschedulable := lifecycle.Status{Reason: lifecycle.ReasonCompleted}, lifecycle.Status{Reason: lifecycle.ReasonUnschedulable}
	cases := map[string]struct {
		attempts []runner.Attempt
		want     map[string]float64
	}{
		"two results, one of which took no time": {
			attempts: []runner.Attempt{
				{Outcome: runner.Succeeded, Status: completed, Queued: at(0), Created: at(5), Started: at(7), Ended: at(37)},
				{Outcome: runner.Succeeded, Status: completed, Queued: at(1), Created: at(1), Started: at(1), Ended: at(1)},
			},
			want: map[string]float64{
				"attempts_total Succeeded Completed":    2,
				"attempt_wait_seconds_count Succeeded":  2,
				"attempt_wait_seconds_sum Succeeded":    5,
				"attempt_start_seconds_count Succeeded": 2,
				"attempt_start_seconds_sum Succeeded":   2,
				"attempt_run_seconds_count Succeeded":   2,
				"attempt_run_seconds_sum Succeeded":     30,
			},
		},
		"a pod that never started has only a wait": {
			attempts: []runner.Attempt{{Outcome: runner.GaveWay, Status: unschedulable, Queued: at(0), Created: at(5), Ended: at(40)}},
			want: map[string]float64{
				"attempts_total GaveWay Unschedulable": 1,
				"attempt_wait_seconds_count GaveWay":   1,
				"attempt_wait_seconds_sum GaveWay":     5,
			},
		},
		"a Job from before a restart has no wait": {
			attempts: []runner.Attempt{{Outcome: runner.Failed, Status: lifecycle.Status{Reason: lifecycle.ReasonScanFailed}, Created: at(5), Started: at(7), Ended: at(8)}},
			want: map[string]float64{
				"attempts_total Failed ScanFailed":   1,
				"attempt_start_seconds_count Failed": 1,
				"attempt_start_seconds_sum Failed":   2,
				"attempt_run_seconds_count Failed":   1,
				"attempt_run_seconds_sum Failed":     1,
			},
		},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			metrics, registry := newAttemptMetrics(), prometheus.NewPedanticRegistry()
			registry.MustRegister(metrics.collectors()...)
			for _, attempt := range tc.attempts {
				require.NoError(t, metrics.ended(t.Context(), attempt))
			}
			assert.Equal(t, tc.want, samples(t, registry, "scanjob_"))
		})
	}
}
