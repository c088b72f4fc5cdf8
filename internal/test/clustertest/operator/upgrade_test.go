//go:build cluster

package operator_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/internal/test/slotlog"
)

// buildRelease builds the operator of a commit. It takes today's go.mod, since the
// cluster has no network and those modules are compiled already.
func buildRelease(t *testing.T, commit string) string {
	dir := t.TempDir()
	const script = `git archive "$1" | tar -xC "$2"; cp go.mod go.sum "$2"; go -C "$2" build -ldflags '-s -w' -o operator ./examples/operator`
	build := exec.Command("bash", "-eo", "pipefail", "-c", script, "-", commit, dir)
	build.Dir, build.Env = clustertest.Root(t), append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "building commit %s, which a shallow clone lacks: %s", commit, out)
	return filepath.Join(dir, "operator")
}

func TestItTakesOverFromEachRelease(t *testing.T) {
	for name, c := range map[string]struct {
		commit string
		packed bool
	}{"the first": {"d5d8492", false}, "the second": {"8d951c2", false}, "the second, packed": {"8d951c2", true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			release := buildRelease(t, c.commit)
			r := newRig(t)
			targets := markers("slow", 5)
			r.deploy(nodeA, targets...)
			const config = markerScanner + "limiter: {max: 2}\n"
			args, dir := []string{"--scan", "images"}, t.TempDir()
			if c.packed {
				args = append(args, "--output-dir", dir)
			}
			old := r.startProgram(release, config+"lifecycle: {keepSucceeded: 1d}", args...)
			r.eventually(func() error {
				if results, jobs := len(r.results()), r.jobCount(); results < 2 || jobs < 4 {
					return fmt.Errorf("there are %d results and %d Jobs", results, jobs)
				}
				return nil
			})
			old.stop()
			before := r.results()
			require.Greater(t, r.jobCount(), len(before), "it has left Jobs with a result and Jobs without")

			p := r.start(config, append(args, "--once")...)
			p.requireExit(0)
			assert.Equal(t, "5 of 5 scanned; 0 pending, 0 waiting, 0 skipped, 0 failed\n", p.stdout.String())
			assert.NotContains(t, p.stderr.String(), "ERROR")
			r.awaitResults(targets...)
			r.awaitNothingLeft()
			assert.Len(t, r.log.Scans(), len(targets), "no scan is run twice")
			assert.LessOrEqual(t, slotlog.Peak(r.log.Scans()), 2)
			for name, result := range r.results() {
				assert.Subset(t, result, before[name])
				assert.Equal(t, r.tenants+"/Pod/"+r.Pods(t, r.tenants)[0].Name, result["workloads"])
				if c.packed {
					report, err := os.ReadFile(filepath.Join(dir, result["file"]))
					require.NoError(t, err)
					assert.Equal(t, "node="+clustertest.NodeA+"\nos="+name+"\npackages=1\n", string(report))
				}
			}
		})
	}
}
