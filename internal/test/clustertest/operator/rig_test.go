//go:build cluster

package operator_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/internal/test/slotlog"
	"github.com/scanjob/scanjob/jobspec"
)

var (
	ctx       = context.Background()
	realNodes = []string{clustertest.NodeA, clustertest.NodeB, clustertest.NodeC}
	// program is the operator, built as for its image.
	program string
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "operator")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "operator")
	build := exec.Command("go", "build", "-ldflags", "-s -w", "-o", program, "../../../../examples/operator")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		// A race then changes the operator's exit status. Such a build does not run in an image.
		build.Env = append(build.Env, "CGO_ENABLED=1", "GOFLAGS=-race")
	}
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building the operator: %v\n%s", err, out))
	}
	m.Run()
}

// markerScanner acts as the target image's /marker says.
const markerScanner = `
images:
  perImage:
    env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
    command:
      - sh
      - -c
      - |
        read marker </marker
        case $marker in
          failing*) exit 1 ;;
          garbled*) echo '<html>'; exit 0 ;;
          slow*) sleep 4 ;;
        esac
        printf 'node=%s\nos=%s\npackages=1\n' "$NODE" "$marker"
`

// rig is a namespace for the operator, one for its targets, and a witness.
type rig struct {
	*clustertest.Cluster
	t                  *testing.T
	namespace, tenants string
	proxy              *proxy
	log                *slotlog.Log
}

func newRig(t *testing.T) *rig { return newRigIn(t, nil) }

// newRigIn gives the operator's namespace labels.
func newRigIn(t *testing.T, labels map[string]string) *rig {
	c := clustertest.Connect(t)
	r := &rig{Cluster: c, t: t, namespace: c.Namespace(t, labels), tenants: c.Namespace(t, nil), proxy: newProxy(t, c.Config)}
	watching, stop := context.WithCancel(ctx)
	t.Cleanup(stop)
	var err error
	r.log, err = slotlog.Start(watching, c, r.namespace)
	require.NoError(t, err)
	return r
}

func markers(kind string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint(kind, "-", i)
	}
	return all
}

// deploy makes an image for each marker, and runs them all on each of the nodes and no other.
func (r *rig) deploy(nodes []string, markers ...string) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "app-", Labels: map[string]string{"test": r.tenants}}}
	pod.Spec.TerminationGracePeriodSeconds = ptr.To[int64](0)
	for _, marker := range markers {
		image := "localhost/" + marker + ":" + r.tenants
		// The second line makes the image differ from that of any other test.
		archive := clustertest.MakeImage(r.t, image, marker+"\n"+r.tenants)
		for _, node := range nodes {
			clustertest.Script(r.t, "load", node, archive)
		}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: marker, Image: image, ImagePullPolicy: corev1.PullNever})
	}
	for _, pod.Spec.NodeName = range nodes {
		_, err := r.CoreV1().Pods(r.tenants).Create(ctx, pod, metav1.CreateOptions{})
		require.NoError(r.t, err)
	}
	r.awaitTenants()
}

// awaitTenants returns once every target's pod runs.
func (r *rig) awaitTenants() {
	r.eventually(func() error {
		for _, pod := range r.Pods(r.t, r.tenants) {
			if pod.Status.Phase != corev1.PodRunning {
				return fmt.Errorf("pod %s is %s", pod.Name, pod.Status.Phase)
			}
		}
		return nil
	})
}

func (r *rig) undeploy() {
	require.NoError(r.t, r.CoreV1().Pods(r.tenants).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

func (r *rig) eventually(check func() error) {
	r.t.Helper()
	clustertest.Eventually(r.t, 2*clustertest.Patience, check)
}

// results returns the stored results, by node name or by image marker.
func (r *rig) results() map[string]map[string]string {
	list, err := r.CoreV1().ConfigMaps(r.namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by=scanjob-operator"})
	require.NoError(r.t, err)
	results := map[string]map[string]string{}
	for _, result := range list.Items {
		name := result.Data["name"]
		if image := result.Data["image"]; image != "" {
			name, _, _ = strings.Cut(strings.TrimPrefix(image, "localhost/"), ":")
		}
		results[name] = result.Data
	}
	return results
}

func (r *rig) awaitResults(names ...string) {
	r.t.Helper()
	r.eventually(func() error {
		if have := slices.Sorted(maps.Keys(r.results())); !slices.Equal(have, slices.Sorted(slices.Values(names))) {
			return fmt.Errorf("want results for %v, have %v", names, have)
		}
		return nil
	})
}

// scansOf returns the Jobs so far for the images whose marker has the prefix.
func (r *rig) scansOf(prefix string) []slotlog.Scan {
	return slices.DeleteFunc(r.log.Scans(), func(s slotlog.Scan) bool {
		record, err := jobspec.RecordOf(s.Job)
		require.NoError(r.t, err)
		return len(record.Images) == 0 || !strings.HasPrefix(record.Images[0].Container, prefix)
	})
}

// awaitRunning returns a scan that has a node and has not ended.
func (r *rig) awaitRunning() slotlog.Scan {
	r.t.Helper()
	var found slotlog.Scan
	r.eventually(func() error {
		for _, found = range slices.Backward(r.log.Scans()) {
			if found.Node != "" && found.Ended.IsZero() {
				return nil
			}
		}
		return fmt.Errorf("no scan is running")
	})
	return found
}

func (r *rig) jobCount() int {
	jobs, err := r.BatchV1().Jobs(r.namespace).List(ctx, metav1.ListOptions{})
	require.NoError(r.t, err)
	return len(jobs.Items)
}

func (r *rig) awaitNothingLeft() {
	r.t.Helper()
	r.eventually(func() error {
		if jobs, pods := r.jobCount(), len(r.Pods(r.t, r.namespace)); jobs+pods > 0 {
			return fmt.Errorf("%d Jobs and %d pods are left", jobs, pods)
		}
		return nil
	})
}

// awaitEvent waits for an Event whose message starts with cause. An empty object matches any.
func (r *rig) awaitEvent(namespace, object, reason, cause string) {
	r.t.Helper()
	r.eventually(func() error {
		for _, e := range r.Events(r.t, namespace) {
			if (object == "" || e.InvolvedObject.Name == object) && e.Reason == reason && strings.HasPrefix(e.Message, cause) &&
				!e.CreationTimestamp.Before(ptr.To(r.proxy.started.Rfc3339Copy())) {
				return nil
			}
		}
		return fmt.Errorf("no Event %s (%s) on %q", reason, cause, object)
	})
}
