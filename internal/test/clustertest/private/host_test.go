//go:build cluster

// Package private_test runs the runner on real kubelets, against a registry that
// demands a password, and reads packed output. $SYFT and $TRIVY name those programs.
package private_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

var ctx = context.Background()

// patience covers an image's import and a scanner's run, beside the other tests.
const patience = 2 * clustertest.Patience

// TestMain runs all the tests at once, since they mostly wait for the cluster.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	m.Run()
}

// host runs a runner in a namespace of the restricted Pod Security level, as a user of the same name.
type host struct {
	*clustertest.Cluster
	*runner.Runner
	t         *testing.T
	namespace string
	log       klog.Logger
	// copies sets copyPullSecrets.
	copies bool
	// dieAt picks the request at which the next runner is killed. Neither that request nor a later one is sent.
	dieAt func(*http.Request) bool

	mu       sync.Mutex
	attempts map[string][]attempt
	states   []runner.State
}

// attempt is what Ended got, with the first container's log.
type attempt struct {
	runner.Attempt
	log    string
	logErr error
}

func newHost(t *testing.T) *host {
	cluster := clustertest.Connect(t)
	h := &host{
		Cluster: cluster, t: t, namespace: cluster.Namespace(t, map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}),
		log: ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(5))), attempts: map[string][]attempt{},
	}
	h.Grant(t, h.namespace, "", "list nodes", "watch nodes")
	h.Grant(t, h.namespace, h.namespace,
		"list jobs", "watch jobs", "create jobs", "delete jobs", "list pods", "watch pods", "get pods/log", "list events", "watch events")
	return h
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// start starts a new runner, as a new process would. The channel closes when it has stopped.
func (h *host) start(scans ...runner.Scan) <-chan struct{} {
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, h.log))
	config, dieAt := rest.CopyConfig(h.Config), h.dieAt
	config.Impersonate.UserName, h.dieAt = h.namespace, nil
	var dead atomic.Bool
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if dead.Load() || dieAt != nil && dieAt(r) {
				dead.Store(true)
				cancel()
				return nil, errors.New("the host was killed")
			}
			return next.RoundTrip(r)
		})
	})
	cfg := runner.Config{Name: "test", Namespaces: []string{h.namespace}, CopyPullSecrets: h.copies}
	r, err := runner.New(kubernetes.NewForConfigOrDie(config), cfg, runner.Hooks{
		Collect: func(context.Context, runner.Result) error { return nil }, Ended: h.ended, Changed: h.changed,
	})
	require.NoError(h.t, err)
	for _, scan := range scans {
		require.NoError(h.t, r.Submit(scan))
	}
	h.Runner = r
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		assert.NoError(h.t, r.Start(ctx))
	}()
	h.t.Cleanup(func() {
		cancel()
		<-stopped
		h.mu.Lock()
		defer h.mu.Unlock()
		told := fmt.Sprint(h.states, h.log.GetSink().(ktesting.Underlier).GetBuffer())
		assert.NotContains(h.t, told, clustertest.RegistryPassword)
		assert.NotContains(h.t, told, basicAuth(clustertest.RegistryPassword))
	})
	return stopped
}

func (h *host) ended(ctx context.Context, ended runner.Attempt) error {
	a := attempt{Attempt: ended}
	if len(a.Outputs) > 0 {
		a.log, a.logErr = read(ctx, a.Outputs[0])
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attempts[a.Key] = append(h.attempts[a.Key], a)
	return nil
}

func read(ctx context.Context, output runner.Output) (string, error) {
	log, err := output.Open(ctx)
	if err != nil {
		return "", err
	}
	defer log.Close()
	text, err := io.ReadAll(log)
	return string(text), err
}

func (h *host) changed(_ context.Context, state runner.State) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.states = append(h.states, state)
	return nil
}

// attempt waits for a key's nth attempt, counted from zero.
func (h *host) attempt(key string, n int) (a attempt) {
	h.t.Helper()
	clustertest.Eventually(h.t, patience, func() error {
		state := h.State(key)
		h.mu.Lock()
		defer h.mu.Unlock()
		if len(h.attempts[key]) <= n {
			return fmt.Errorf("attempt %d has not ended: %+v", n, state)
		}
		a = h.attempts[key][n]
		return nil
	})
	return a
}

// output returns what a key's first attempt printed, which must have succeeded.
func (h *host) output(key string) string {
	h.t.Helper()
	a := h.attempt(key, 0)
	require.Equal(h.t, runner.Succeeded, a.Outcome, a.Status.Message)
	require.NoError(h.t, a.logErr)
	return a.log
}

// awaitTold waits until Changed has got a state for which want holds.
func (h *host) awaitTold(want func(runner.State) bool) {
	h.t.Helper()
	clustertest.Eventually(h.t, patience, func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !slices.ContainsFunc(h.states, want) {
			return fmt.Errorf("Changed has got only %+v", h.states)
		}
		return nil
	})
}

// objects counts what is in the host's namespace.
type objects struct{ jobs, pods, secrets int }

func (h *host) objects() objects {
	jobs, err := h.BatchV1().Jobs(h.namespace).List(ctx, metav1.ListOptions{})
	require.NoError(h.t, err)
	secrets, err := h.CoreV1().Secrets(h.namespace).List(ctx, metav1.ListOptions{})
	require.NoError(h.t, err)
	return objects{len(jobs.Items), len(h.Pods(h.t, h.namespace)), len(secrets.Items)}
}

func (h *host) awaitNothingLeft() {
	h.t.Helper()
	clustertest.Eventually(h.t, patience, func() error {
		if left := h.objects(); left != (objects{}) {
			return fmt.Errorf("left behind: %+v", left)
		}
		return nil
	})
}

// scan returns a packed scan of pods' image on one node. Outside Anywhere, the command runs in that image.
func (h *host) scan(key string, mode placement.Mode, pods []*corev1.Pod, node string, command ...string) runner.Scan {
	s := runner.Scan{Key: key, Revision: "1", Target: placement.Target{Mode: mode, Pods: pods, Subject: corev1.ObjectReference{Kind: "Test", Name: key}}}
	s.Spec.Namespace, s.Spec.PackImage = h.namespace, clustertest.Busybox
	s.Spec.Placement.NodeSelector = map[string]string{corev1.LabelHostname: node}
	s.Spec.PerImage = &corev1.Container{Image: clustertest.Busybox, Command: command, SecurityContext: &corev1.SecurityContext{
		RunAsNonRoot: ptr.To(true), RunAsUser: ptr.To[int64](1000), AllowPrivilegeEscalation: ptr.To(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}}
	return s
}
