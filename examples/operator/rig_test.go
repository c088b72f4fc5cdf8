//go:build go1.25

package main

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/jobspec"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

const report = "node=a\nos=Debian\npackages=1\n"

// rig is a simulated cluster with the nodes a and b. A scan takes ten seconds, and fails if its image's name has "failing".
type rig struct {
	t      *testing.T
	client kubernetes.Interface
	// dir takes the place of DIR in the operator's arguments.
	dir string

	mu   sync.Mutex
	jobs int
}

func simulate(t *testing.T, objects []runtime.Object, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, dir: t.TempDir()}
		r.client = runnertest.New(t, r.script, append(objects, pt.Node("a"), pt.Node("b"))...)
		test(t, r)
	})
}

func (r *rig) script(job *batchv1.Job) runnertest.Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs++
	run := runnertest.Run{For: 10 * time.Second, Log: report}
	if record, _ := jobspec.RecordOf(job); len(record.Images) > 0 && strings.Contains(record.Images[0].Name, "failing") {
		run.ExitCode = 1
	}
	return run
}

func (r *rig) jobCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.jobs
}

func (r *rig) serve(ctx context.Context, file, args string, watch func(context.Context, *operator) bool) {
	cfg, err := load(r.t, file, strings.Fields("--scan images "+strings.ReplaceAll(args, "DIR", r.dir))...)
	require.NoError(r.t, err)
	assert.NoError(r.t, serve(ctx, cluster{client: r.client}, cfg, slog.New(slog.DiscardHandler), watch))
}

// runFor runs the operator for d, and calls each step a minute after the one before.
func (r *rig) runFor(d time.Duration, file, args string, steps ...func()) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.serve(ctx, file, args, func(ctx context.Context, _ *operator) bool { <-ctx.Done(); return false })
	}()
	for _, step := range steps {
		time.Sleep(time.Minute)
		step()
	}
	<-done
}

// once returns the summary of --once, how long it took, and its error.
func (r *rig) once(file, args string) (string, time.Duration, error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	var result outcome
	r.serve(ctx, file, "--once "+args, func(ctx context.Context, o *operator) bool {
		result = o.finish(ctx, newDisplay(io.Discard))
		return true
	})
	var out strings.Builder
	err := result.summarize(&out)
	return out.String(), time.Since(start), err
}

func (r *rig) stored(with labels.Set) []corev1.ConfigMap {
	list, err := r.client.CoreV1().ConfigMaps("scans").List(r.t.Context(), metav1.ListOptions{LabelSelector: with.String()})
	require.NoError(r.t, err)
	return list.Items
}

func (r *rig) onlyResult() map[string]string {
	results := r.stored(ownLabels())
	require.Len(r.t, results, 1)
	return results[0].Data
}

func (r *rig) create(pod *corev1.Pod) {
	_, err := r.client.CoreV1().Pods(pod.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

func (r *rig) delete(namespace, name string) {
	require.NoError(r.t, r.client.CoreV1().Pods(namespace).Delete(r.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

func (r *rig) deleteResults() {
	for _, result := range r.stored(ownLabels()) {
		require.NoError(r.t, r.client.CoreV1().ConfigMaps("scans").Delete(r.t.Context(), result.Name, metav1.DeleteOptions{}))
	}
}

func webPod(name, node string) *corev1.Pod {
	pod := pt.Pod("shop", name, node, "example.com/web:1", pt.OwnedBy("apps/v1", "ReplicaSet", "web-5d4f"))
	pod.Labels = map[string]string{"pod-template-hash": "5d4f"}
	return pod
}

func pods(pods ...runtime.Object) []runtime.Object { return pods }
