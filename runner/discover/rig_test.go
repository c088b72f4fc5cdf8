//go:build go1.25

package discover_test

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
	"github.com/scanjob/scanjob/runner/runnertest"
)

const web, db = "example.com/web:1", "example.com/db:1"

// rig is a running runner in a cluster with the nodes a and b. It records what the hooks are told.
type rig struct {
	t       *testing.T
	client  kubernetes.Interface
	runner  *runner.Runner
	watcher *discover.Watcher

	records // as of the last pass
	mu      sync.Mutex
	live    records
}

type records struct {
	found     map[string][]discover.Found
	gone      []string
	collected []runner.Result
}

// newRig's scans take ten seconds.
func newRig(t *testing.T, objects ...runtime.Object) *rig {
	script := func(*batchv1.Job) runnertest.Run { return runnertest.Run{For: 10 * time.Second} }
	r := &rig{t: t, client: runnertest.New(t, script, append(objects, pt.Node("a"), pt.Node("b"))...)}
	r.live.found = map[string][]discover.Found{}
	var err error
	r.runner, err = runner.New(r.client, runner.Config{Name: "test", Namespaces: []string{"scans"}}, runner.Hooks{
		Collect: func(_ context.Context, result runner.Result) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.live.collected = append(r.live.collected, result)
			return nil
		},
	})
	require.NoError(t, err)
	r.run(r.runner.Start)
	return r
}

func (r *rig) run(start func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard)))))
	done := make(chan struct{})
	go func() { defer close(done); assert.NoError(r.t, start(ctx)) }()
	stop = func() { cancel(); <-done }
	r.t.Cleanup(stop)
	return stop
}

func scanner(mode placement.Mode) jobspec.Config {
	spec := jobspec.Config{Namespace: "scans"}
	switch mode {
	case placement.OnNode, placement.Anywhere:
		spec.Template.Spec.Containers = []corev1.Container{{Name: "scan", Image: "example.com/scanner:1"}}
	default:
		spec.PerImage = &corev1.Container{Command: []string{"scan"}}
	}
	return spec
}

// watch starts a watcher. The Scan and Gone of hooks, if set, are called after the rig's own, for their errors.
func (r *rig) watch(cfg discover.Config, hooks discover.Hooks) (stop func()) {
	var err error
	r.watcher, err = discover.New(r.client, r.runner, cfg, discover.Hooks{
		Filter: hooks.Filter,
		Scan: func(ctx context.Context, found discover.Found) (_ runner.Scan, err error) {
			r.mu.Lock()
			r.live.found[found.Key] = append(r.live.found[found.Key], found)
			r.mu.Unlock()
			if hooks.Scan != nil {
				_, err = hooks.Scan(ctx, found)
			}
			return runner.Scan{Spec: scanner(found.Target.Mode)}, err
		},
		Gone: func(ctx context.Context, key string) (err error) {
			r.mu.Lock()
			r.live.gone = append(r.live.gone, key)
			r.mu.Unlock()
			if hooks.Gone != nil {
				err = hooks.Gone(ctx, key)
			}
			return err
		},
	})
	require.NoError(r.t, err)
	return r.run(r.watcher.Start)
}

// pass lets time pass, and then copies the records for the test to read while hooks go on.
func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = r.live
	r.found = maps.Clone(r.live.found)
}

func (r *rig) latest(key string) discover.Found {
	require.NotEmpty(r.t, r.found[key], key)
	return r.found[key][len(r.found[key])-1]
}

func (r *rig) collectedKeys() (keys []string) {
	for _, result := range r.collected {
		keys = append(keys, result.Key)
	}
	slices.Sort(keys)
	return keys
}

func (r *rig) create(pod *corev1.Pod) {
	_, err := r.client.CoreV1().Pods(pod.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

// delete removes a pod of the namespace shop.
func (r *rig) delete(name string) {
	require.NoError(r.t, r.client.CoreV1().Pods("shop").Delete(r.t.Context(), name, *metav1.NewDeleteOptions(0)))
}

// keyOf is the key of an image that runs on linux/amd64.
func keyOf(image string) string {
	return discover.KeyOf(placement.ByImage(placement.Anywhere, []*corev1.Pod{pt.Pod("any", "any", "a", image)}, []*corev1.Node{pt.Node("a")})[0].Subject)
}

func labelled(pod *corev1.Pod, key, value string) *corev1.Pod {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value)
	return pod
}

func workloadNames(found discover.Found) (names []string) {
	for _, w := range found.Workloads {
		names = append(names, w.Namespace+"/"+w.Kind+"/"+w.Name)
	}
	return names
}
