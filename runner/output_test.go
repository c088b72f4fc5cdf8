//go:build go1.25

package runner_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/internal/pack"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner"
)

func readLog(ctx context.Context, output runner.Output) (string, error) {
	log, err := output.Open(ctx)
	if err != nil {
		return "", err
	}
	defer log.Close()
	all, err := io.ReadAll(log)
	return string(all), err
}

func packedScans() map[string]runner.Scan {
	planned, own := scanOf("a"), scanOf("a")
	own.Spec, own.Job = jobspec.Config{}, ownJob("own")
	planned.Spec.PackImage, planned.Spec.Template.Spec.Containers[0].Command = "busybox:1", []string{"/scan"}
	own.Spec.PackImage, own.Job.Spec.Template.Spec.Containers[0].Command = "busybox:1", []string{"/scan"}
	return map[string]runner.Scan{"planned": planned, "the host's own": own}
}

func TestPackedOutputIsGivenWholeAlsoAfterARestart(t *testing.T) {
	for name, scan := range packedScans() {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			report := strings.Repeat("a finding \x00\xff\n", 10_000)
			r.always(run{For: time.Second, Log: report})
			r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
				log, err := readLog(ctx, result.Outputs[0])
				assert.True(t, result.Outputs[0].Packed && log == report)
				return err
			}
			r.submit(scan)
			r.start()
			r.awaitJob(1)
			r.crash()
			r.start()
			r.awaitTold("a", runner.Scanned, "")
		}))
	}
}

func TestPackedOutputThatIsCutIsUnusable(t *testing.T) {
	whole := pack.Encode(strings.Repeat("a finding\n", 1000))
	for name, log := range map[string]string{"no start": whole[20:], "no end": whole[:len(whole)/2], "empty": ""} {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Backoff = duration(time.Hour)
			r.always(succeeds)
			r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
				r.SetLog(r.pods()[0], "scan", log)
				_, err := result.Outputs[0].Open(ctx)
				assert.ErrorIs(t, err, runner.ErrUnusable)
				return err
			}
			r.submit(packedScans()["planned"])
			r.start()
			r.awaitTold("a", runner.Retrying, "ResultLost")
		}))
	}
}

func TestOutputThatTheHostPackedIsLeftToIt(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := packedScans()["the host's own"]
		job, err := jobspec.Pack(scan.Job, "busybox:1")
		require.NoError(t, err)
		scan.Spec.PackImage, scan.Job = "", job
		r.always(run{Log: "report"})
		r.hooks.Collect = func(ctx context.Context, result runner.Result) error {
			log, err := readLog(ctx, result.Outputs[0])
			assert.False(t, result.Outputs[0].Packed)
			assert.Equal(t, pack.Encode("report"), log)
			return err
		}
		r.submit(scan)
		r.start()
		r.awaitTold("a", runner.Scanned, "")
	})
}
