//go:build cluster

package room_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
)

// onceConfig takes the requests of image scans, and those of node scans.
const onceConfig = `
images:
  perImage:
    command: [printf, "node=any\\nos=any\\npackages=1\\n"]
    resources: {requests: {%s}}
nodes:
  template:
    spec:
      containers:
        - {name: scan, image: "` + clustertest.Busybox + `", command: [printf, "node=any\\nos=any\\npackages=1\\n"], resources: {requests: {%s}}}
`

func TestOnceEndsAndNamesWhatIsLacking(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "operator")
	out, err := exec.Command("go", "build", "-ldflags", "-s -w", "-o", program, "../../../../examples/operator").CombinedOutput()
	require.NoError(t, err, "%s", out)

	// once scans one image and three nodes, and wants some left unscanned.
	once := func(s *site, imageRequests, nodeRequests string, want ...string) {
		config := filepath.Join(s.t.TempDir(), "config.yaml")
		require.NoError(s.t, os.WriteFile(config, fmt.Appendf(nil, onceConfig, imageRequests, nodeRequests), 0o600))
		began := time.Now()
		cmd := exec.Command(program, "--once", "--timeout", "5m", "-n", s.namespace, "-l", "test="+s.tenants, "--config", config, "--scanner-image", clustertest.Busybox)
		out, _ := cmd.CombinedOutput() // the exit status is checked below
		s.t.Logf("ended after %.1f s:\n%s", time.Since(began).Seconds(), out)
		assert.Equal(s.t, 1, cmd.ProcessState.ExitCode())
		assert.Less(s.t, time.Since(began), 5*time.Minute, "only --timeout ended it")
		for _, text := range want {
			assert.Contains(s.t, string(out), text)
		}
		jobs, err := s.BatchV1().Jobs(s.namespace).List(ctx, metav1.ListOptions{})
		require.NoError(s.t, err)
		for _, job := range jobs.Items {
			assert.NotNil(s.t, job.DeletionTimestamp, "Job %s is left", job.Name)
		}
	}
	for _, hard := range []string{"count/jobs.batch=0", "pods=0"} {
		t.Run(hard, func(t *testing.T) {
			s := newSite(t, "")
			s.quota(hard)
			s.holder(nodeA)
			once(s, "", "", "0 of 4 scanned", "exceeded quota")
		})
	}
	t.Run("a scan larger than the quota", func(t *testing.T) {
		s := newSite(t, "") // it gets no pod, and the others request nothing
		s.quota("requests.cpu=100m")
		s.holder(nodeA)
		once(s, "cpu: 200m", "cpu: 0", "3 of 4 scanned", "exceeded quota")
	})
	t.Run("every node full", func(t *testing.T) {
		s := newSite(t, storage)
		for _, node := range []string{nodeA, nodeB, nodeC} {
			s.run(s.filler(node))
		}
		once(s, "ephemeral-storage: 0", "ephemeral-storage: 10Mi", "1 of 4 scanned", "NoRoom")
	})
}
