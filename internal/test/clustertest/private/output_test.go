//go:build cluster

package private_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// script returns a packed scan that runs a shell script in busybox.
func (h *host) script(key, script string) runner.Scan {
	return h.scan(key, placement.Anywhere, []*corev1.Pod{pt.Pod("shop", "web", holder, "example.com/web:1")}, holder, "sh", "-c", script)
}

func TestPackedOutputArrivesWhole(t *testing.T) {
	t.Parallel()
	const lines = 5_000_000 / 16
	var large strings.Builder
	for i := 1; i <= lines; i++ {
		fmt.Fprintf(&large, "%015d\n", i)
	}
	h := newHost(t)
	scans := []runner.Scan{h.script("large", fmt.Sprintf(`awk 'BEGIN { for (i = 1; i <= %d; i++) printf "%%015d\n", i }'; echo noise >&2`, lines))}
	// containerd 1.6 can lose the end of the log of a scanner that prints much and exits at once.
	for i := range 4 {
		scans = append(scans, h.script(fmt.Sprint("quick-", i), `awk 'BEGIN { for (i = 1; i <= 20000; i++) printf "%015d\n", i }' >/tmp/out; exec cat /tmp/out`))
	}
	h.start(scans...)
	for _, scan := range scans {
		want := large.String()
		if scan.Key != "large" {
			want = want[:20000*16]
		}
		got := h.output(scan.Key)
		assert.True(t, got == want, "%s: got %d bytes, and want %d", scan.Key, len(got), len(want))
	}
}

func TestAnImageWithNoShellIsPacked(t *testing.T) {
	t.Parallel()
	const image = "localhost/no-shell:1"
	clustertest.Script(t, "load", holder, clustertest.MakeImageWithOnly(t, image, "ls"))
	h := newHost(t)
	scan := h.script("a", "")
	c := scan.Spec.PerImage
	c.Image, c.Command, c.Args, c.SecurityContext.ReadOnlyRootFilesystem = image, []string{"ls"}, []string{"/bin"}, ptr.To(true)
	h.start(scan)
	assert.Equal(t, "ls\n", h.output("a"))
}

func TestAFailedPackedScanKeepsItsExitCodeAndStandardError(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(h.script("a", "echo so far; seq 10000 >&2; echo no database >&2; exit 3"))
	a := h.attempt("a", 0)
	require.Equal(t, runner.Failed, a.Outcome)
	assert.EqualValues(t, 3, a.Status.Containers[0].ExitCode)
	assert.Contains(t, a.Outputs[0].Message, "10000\nno database")
	assert.Contains(t, a.Status.Message, "no database")
	require.NoError(t, a.logErr)
	assert.Equal(t, "so far\n", a.log)
}
