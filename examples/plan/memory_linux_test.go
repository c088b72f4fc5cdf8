package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkLargestCluster runs the built command on a dump of 5,000 nodes and
// 150,000 pods, and fails if its peak resident memory reaches 2 GiB. The dump
// is a temporary file of 1.4 GiB.
//
//	go test ./examples/plan -run '^$' -bench LargestCluster -benchtime 1x
func BenchmarkLargestCluster(b *testing.B) {
	const nodes, mib, limit = 5000, 1 << 20, 2 << 30
	dir := b.TempDir()
	program, path := filepath.Join(dir, "plan"), filepath.Join(dir, "cluster.json")
	output, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput()
	require.NoError(b, err, "%s", output)

	file, err := os.Create(path)
	require.NoError(b, err)
	defer file.Close()
	images, err := writeBusyCluster(file, nodes)
	require.NoError(b, err)
	info, err := file.Stat()
	require.NoError(b, err)

	for _, format := range []string{"table", "yaml"} {
		b.Run(format, func(b *testing.B) {
			var peak int64
			var cpuSeconds float64
			for range b.N {
				command := exec.Command(program, "-f", path, "--by-image", "-o", format)
				output, err := command.CombinedOutput()
				tail := string(output[max(0, len(output)-1000):])
				require.NoError(b, err, tail)
				require.Contains(b, tail, fmt.Sprintf("Coverage: %d of %d images placed", images, images))
				state := command.ProcessState
				peak = max(peak, state.SysUsage().(*syscall.Rusage).Maxrss<<10)
				cpuSeconds += (state.UserTime() + state.SystemTime()).Seconds()
			}
			b.ReportMetric(float64(peak)/mib, "peak-MiB")
			b.ReportMetric(cpuSeconds/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(info.Size())/mib, "dump-MiB")
			b.ReportMetric(float64(images), "scans")
			require.Less(b, peak, int64(limit), "peak resident bytes")
		})
	}
}
