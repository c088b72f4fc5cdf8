//go:build go1.25

package simulation

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

// scanOf returns an unpinned scan of a workload that is named key.
func scanOf(key string, edits ...func(*runner.Scan)) runner.Scan {
	s := runner.Scan{Key: key, Revision: "1", Target: placement.Target{
		Mode:    placement.Anywhere,
		Subject: corev1.ObjectReference{Kind: "Deployment", Namespace: "apps", Name: key},
		PodSpec: &corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.example/app:1"}}},
	}}
	s.Spec.Namespace, s.Spec.Annotations = namespace, map[string]string{keyAnnotation: key, revisionAnnotation: s.Revision}
	s.Spec.Template.Spec.Containers = []corev1.Container{{
		Name: "scan", Image: "registry.example/scanner:1", Command: []string{"scan"},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}},
	}}
	for _, edit := range edits {
		edit(&s)
	}
	return s
}

// scansOf returns those of the keys prefix-0 to prefix-(n-1).
func scansOf(prefix string, n int, edits ...func(*runner.Scan)) []runner.Scan {
	scans := make([]runner.Scan, n)
	for i := range scans {
		scans[i] = scanOf(fmt.Sprint(prefix, "-", i), edits...)
	}
	return scans
}

// withStorageLimit gives a scan the limit for which Run.Evicted evicts it.
func withStorageLimit(s *runner.Scan) {
	pod := &s.Spec.Template.Spec
	pod.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: ptr.To(resource.MustParse("1Mi"))}}}}
	pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "tmp", MountPath: "/tmp"}}
}

// A host describes an operator. The zero value has a fast client, a cap of 10, and storeLog for Collect.
type host struct {
	client kubernetes.Interface
	config runner.Config
	hooks  runner.Hooks
	scans  []runner.Scan
}

// A process is one life of a host.
type process struct {
	*runner.Runner
	// kill ends it, and leaves its Jobs.
	kill func()
}

// clientWith returns a client that is held to qps. Zero is client-go's default: 5 for each API group.
func (w *world) clientWith(qps int) kubernetes.Interface {
	config := w.Config()
	config.QPS, config.Burst = float32(qps), 2*qps
	return kubernetes.NewForConfigOrDie(config)
}

// storeMessage is a Collect hook that takes the termination message for the result.
func (w *world) storeMessage(_ context.Context, result runner.Result) error {
	w.store(result.Job, result.Revision)
	return nil
}

// storeLog is a Collect hook that reads the log.
func (w *world) storeLog(ctx context.Context, result runner.Result) error {
	if _, err := readLog(ctx, result); err != nil {
		return err
	}
	return w.storeMessage(ctx, result)
}

func readLog(ctx context.Context, result runner.Result) (string, error) {
	log, err := result.Outputs[0].Open(ctx)
	if err != nil {
		return "", err
	}
	defer log.Close()
	text, err := io.ReadAll(log)
	return string(text), err
}

// newRunner makes h's runner and submits its scans.
func (w *world) newRunner(h host) (*runner.Runner, error) {
	h.config.Name, h.config.Namespaces = "host", []string{namespace}
	if h.hooks.Collect == nil {
		h.hooks.Collect = w.storeLog
	}
	if h.client == nil {
		h.client = w.clientWith(200)
	}
	r, err := runner.New(h.client, h.config, h.hooks)
	for _, s := range h.scans {
		if err == nil {
			err = r.Submit(w.withLast(s))
		}
	}
	return r, err
}

// withLast gives s the time of its stored result.
func (w *world) withLast(s runner.Scan) runner.Scan {
	if result := w.resultOf(s.Key); result.revision == s.Revision {
		s.Last = result.at
	}
	return s
}

// start runs a new runner for h until it is killed or the test ends.
func (w *world) start(h host) process {
	r, err := w.newRunner(h)
	require.NoError(w.t, err)
	return w.run(r)
}

func (w *world) run(r *runner.Runner) process {
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	start := func() {
		for {
			began := time.Now()
			// Start gives up on credentials that are refused for a minute.
			if err := r.Start(ctx); !apierrors.IsUnauthorized(err) || time.Since(began) < time.Minute {
				assert.NoError(w.t, err)
				return
			}
		}
	}
	running.Go(func() { assert.NotPanics(w.t, start) }) // a panic would not say which seed it came from
	kill := func() {
		cancel()
		running.Wait()
	}
	w.t.Cleanup(kill)
	return process{r, kill}
}

func (w *world) submit(p process, scans ...runner.Scan) {
	for _, s := range scans {
		require.NoError(w.t, p.Submit(s))
	}
}

// writeEvent is what many a Changed hook does, with the runner's own client.
func writeEvent(ctx context.Context, client kubernetes.Interface, s runner.State) error {
	event := &corev1.Event{Reason: string(s.Stage), Message: s.Message, InvolvedObject: corev1.ObjectReference{Kind: "Deployment", Name: s.Key}}
	event.GenerateName = s.Key + "."
	_, err := client.CoreV1().Events("apps").Create(ctx, event, metav1.CreateOptions{})
	return err
}
