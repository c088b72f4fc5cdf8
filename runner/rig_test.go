package runner_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

const (
	namespace = "scans"
	patience  = 20 * time.Second
)

type run = simcluster.Run

// What a Job can do. It has no pod unless the test says otherwise.
var (
	hasNoPod   = run{Stall: lifecycle.ReasonAwaitingPod}
	runs       = run{For: simcluster.Forever}
	succeeds   = run{}
	fails      = run{ExitCode: 1}
	lacksImage = run{Stall: lifecycle.ReasonErrImageNeverPull}
	cannotPull = run{Stall: lifecycle.ReasonImagePullFailed}
)

var ctx = klog.NewContext(context.Background(), klog.Logger{})

// TestMain keeps client-go's informers from logging each request of an outage.
func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	m.Run()
}

func duration(d time.Duration) metav1.Duration { return metav1.Duration{Duration: d} }

// rig is a host on a cluster in memory, which records what its hooks are given.
// Change cfg, hooks and script before the first use of the runner.
type rig struct {
	*simcluster.Cluster
	client kubernetes.Interface
	script simcluster.Script
	t      *testing.T
	cfg    runner.Config
	hooks  runner.Hooks
	built  *runner.Runner
	stop   func()

	mu           sync.Mutex
	created      []*batchv1.Job
	interceptors map[string]interceptor
	results      []runner.Result
	changes      []runner.State
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, interceptors: map[string]interceptor{}}
	r.always(hasNoPod)
	r.Cluster = simcluster.New(t, simcluster.Options{
		Script: func(job *batchv1.Job) run { return r.script(job) },
		Pace:   simcluster.Pace{Controller: time.Millisecond}, // as on a real cluster, a pod ends before its Job
	}, pt.Node("node-1"), pt.Node("node-2"))
	r.client = r.Client()
	r.Observe(r.noteCreated)
	r.Intercept(r.dispatch)
	r.cfg = runner.Config{Name: "test", Namespaces: []string{namespace}}
	r.cfg.Limiter.Backoff = duration(10 * time.Millisecond)
	r.hooks = runner.Hooks{Collect: r.collect, Changed: r.changed}
	return r
}

// always has every Job do the same.
func (r *rig) always(same run) { r.script = func(*batchv1.Job) run { return same } }

func (r *rig) noteCreated(change simcluster.Change) {
	if job, ok := change.Object.(*batchv1.Job); ok && change.Type == watch.Added {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.created = append(r.created, job.DeepCopy())
	}
}

// createdJobs returns every Job as it was created, oldest first.
func (r *rig) createdJobs() []*batchv1.Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.created)
}

func (r *rig) exists(job *batchv1.Job) bool {
	return slices.ContainsFunc(simcluster.List[*batchv1.Job](r.Cluster), func(other *batchv1.Job) bool { return other.UID == job.UID })
}

func (r *rig) pods() []*corev1.Pod { return simcluster.List[*corev1.Pod](r.Cluster) }

type interceptor func(request simcluster.Request, serve func() error) error

// intercept has f answer every request of one kind, such as "create jobs".
func (r *rig) intercept(request string, f interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interceptors[request] = f
}

func (r *rig) dispatch(_ context.Context, request simcluster.Request, serve func() error) error {
	r.mu.Lock()
	f := r.interceptors[request.String()]
	r.mu.Unlock()
	if f == nil {
		return serve()
	}
	return f(request, serve)
}

// refuse fails the first n requests of one kind.
func (r *rig) refuse(request string, n int32, err error) {
	var seen atomic.Int32
	r.intercept(request, func(_ simcluster.Request, serve func() error) error {
		if seen.Add(1) <= n {
			return err
		}
		return serve()
	})
}

func (r *rig) collect(_ context.Context, result runner.Result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = append(r.results, result)
	return nil
}

func (r *rig) changed(_ context.Context, state runner.State) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes = append(r.changes, state)
	return nil
}

func (r *rig) collected() []runner.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.results)
}

func (r *rig) told(key string) []runner.State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.changes), func(s runner.State) bool { return s.Key != key })
}

func (r *rig) runner() *runner.Runner {
	if r.built == nil {
		var err error
		r.built, err = runner.New(r.client, r.cfg, r.hooks)
		require.NoError(r.t, err)
	}
	return r.built
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(ctx)
	done, started := make(chan error), r.runner()
	go func() { done <- started.Start(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, <-done)
	})
	r.t.Cleanup(r.stop)
}

// crash stops the runner and loses all that it knew.
func (r *rig) crash() {
	r.stop()
	r.built = nil
}

// scanOf returns a scan of node-1, with a Job of its own for each key.
func scanOf(key string) runner.Scan {
	s := runner.Scan{Key: key, Revision: "1", Target: placement.Target{Mode: placement.OnNode, Node: "node-1"}}
	s.Target.Subject = corev1.ObjectReference{Kind: "Test", Name: key}
	s.Spec.Namespace = namespace
	s.Spec.Template.Spec.Containers = []corev1.Container{{Name: "scan", Image: "scanner:1"}}
	return s
}

func ownJob(name string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": "old"}}}
	job.Spec.BackoffLimit = new(int32)
	job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "scan", Image: "scanner:1"}}}
	return job
}

func (r *rig) submit(scans ...runner.Scan) {
	r.t.Helper()
	for _, s := range scans {
		require.NoError(r.t, r.runner().Submit(s))
	}
}

// createOther creates a Job that is not the runner's.
func (r *rig) createOther(job *batchv1.Job) *batchv1.Job {
	created, err := r.client.BatchV1().Jobs(job.Namespace).Create(ctx, job, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return created
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond + time.Since(start)/20) {
		if time.Since(start) > patience {
			r.t.Fatalf("waited in vain for %s; the states are %.3000s", what, fmt.Sprintf("%+v", r.runner().States()))
		}
	}
}

// awaitJob returns the nth Job to be created, from 1.
func (r *rig) awaitJob(n int) *batchv1.Job {
	r.t.Helper()
	r.await("a Job", func() bool { return len(r.createdJobs()) >= n })
	return r.createdJobs()[n-1]
}

func (r *rig) awaitGone(job *batchv1.Job) {
	r.t.Helper()
	r.await("the deletion of "+job.Name, func() bool { return !r.exists(job) })
}

// awaitTold returns the first state that Changed got with this stage, and with this reason if there is one.
func (r *rig) awaitTold(key string, stage runner.Stage, reason string) (state runner.State) {
	r.t.Helper()
	r.await(string(stage)+" "+reason, func() bool {
		told := r.told(key)
		i := slices.IndexFunc(told, func(s runner.State) bool { return s.Stage == stage && (reason == "" || s.Reason == reason) })
		if i >= 0 {
			state = told[i]
		}
		return i >= 0
	})
	return state
}

func (r *rig) awaitRest() {
	r.t.Helper()
	r.await("all work to end", func() bool { return !r.runner().Summary().UnderWay })
}

func subjectOf(job *batchv1.Job) string {
	return job.Annotations["scanjob.scanjob.github.io/subject-name"]
}
