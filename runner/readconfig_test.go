package runner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner"
)

func TestAHostsOwnConfigTakesTheLibrarysForms(t *testing.T) {
	var cfg struct {
		Runner  runner.Config  `json:"runner"`
		Scanner jobspec.Config `json:"scanner"`
	}
	const file = "Runner: {limiter: {max: '3'}}\nscanner: {deadline: 1d, placement: {os: Linux, architectures: [ARM64]}}"
	require.NoError(t, runner.ReadConfig(strings.NewReader(file), &cfg))
	assert.Equal(t, 24*time.Hour, cfg.Scanner.Deadline.Duration)
	assert.Equal(t, []string{"linux", "arm64"}, append([]string{cfg.Scanner.Placement.OS}, cfg.Scanner.Placement.Architectures...))

	assert.ErrorContains(t, runner.ReadConfig(strings.NewReader("runner: {}\nscaner: {}"), &cfg), "scaner: unknown key")
	assert.ErrorContains(t, runner.ReadConfig(strings.NewReader(strings.Repeat("#", 5<<20)), &cfg), "size limit of 4 MiB")
	assert.Equal(t, 3, cfg.Runner.Limiter.Max, "an error changes nothing")
}
