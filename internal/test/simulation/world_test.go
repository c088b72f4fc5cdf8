//go:build go1.25

package simulation

import (
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/internal/simcluster"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

const (
	// namespace is where every Job runs.
	namespace = "scans"
	// These annotations on a Job tell the ledger whose scan it is.
	keyAnnotation, revisionAnnotation = "simulation.example/key", "simulation.example/revision"
	// spinLimit is how long, in real time, the simulated clock may stand still.
	spinLimit = 2 * time.Minute
	// memoryNeeded is the least limit under which a scan is not killed.
	memoryNeeded = 200 << 20
)

var nodeNames = []string{"node-a", "node-b", "node-c"}

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	debug.SetGCPercent(400) // the heap is small, and collecting it is much of the cost
	os.Exit(m.Run())
}

// A world is a cluster of three nodes, and the ledger of what happens in it.
type world struct {
	*simcluster.Cluster
	*ledger
	t *testing.T
	// script says what the pod of a key's nth Job does, from 1. Set it before a host starts.
	script func(key string, n int) simcluster.Run
	ticks  *atomic.Int64
}

// simulate runs scenario in a new world, in simulated time.
func simulate(t *testing.T, scenario func(*testing.T, *world)) {
	ticks, stop := watchForSpin(t.Name())
	defer stop()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // hooks and backoffs that sleep must end before the bubble does
		w := &world{t: t, ledger: newLedger(), ticks: ticks}
		w.script = func(string, int) simcluster.Run { return simcluster.Run{For: 10 * time.Second} }
		w.Cluster = simcluster.New(t, simcluster.Options{Script: w.runOf, Pace: simcluster.RealPace()})
		w.Observe(w.observe)
		for _, name := range nodeNames {
			w.Put(pt.Node(name))
		}
		scenario(t, w)
	})
}

// watchForSpin ends the process, with every goroutine's stack, if ticks stops growing.
// A goroutine that spins stops a bubble's clock, and nothing else can end it.
func watchForSpin(name string) (ticks *atomic.Int64, stop func()) {
	ticks = new(atomic.Int64)
	done := make(chan struct{})
	go func() {
		for last := int64(-1); last != ticks.Load(); {
			last = ticks.Load()
			select {
			case <-time.After(spinLimit):
			case <-done:
				return
			}
		}
		debug.SetTraceback("all")
		panic(fmt.Sprintf("%s spins: the simulated clock has stood still for %s of real time", name, spinLimit))
	}()
	return ticks, func() { close(done) }
}

func (w *world) runOf(job *batchv1.Job) simcluster.Run {
	key := job.Annotations[keyAnnotation]
	run := w.script(key, w.numberOf(job))
	run.Log, run.Message = reportOn(key), reportOn(key)
	if limit := job.Spec.Template.Spec.Containers[0].Resources.Limits.Memory().Value(); limit > 0 && limit < memoryNeeded {
		run.ExitCode = 137
	}
	w.noteRun(job, run)
	return run
}

func reportOn(key string) string { return "report on " + key }

// wait lets d pass.
func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	w.ticks.Add(1)
}

// waitFor lets time pass until done, which it asks each second, and reports whether that came within limit.
func (w *world) waitFor(limit time.Duration, done func() bool) bool {
	for end := time.Now().Add(limit); !done(); w.ticks.Add(1) {
		if !time.Now().Before(end) {
			return false
		}
		time.Sleep(min(time.Second, time.Until(end)))
	}
	return true
}

// waitForResults waits until n keys have a stored result, and reports whether that came within limit.
func (w *world) waitForResults(n int, limit time.Duration) bool {
	return w.waitFor(limit, func() bool { return w.tally().Scanned >= n })
}

// fill has tenants take all the CPU of some nodes, until the function that it returns is called.
func (w *world) fill(tenant string, nodes ...string) (free func()) {
	var pods []*corev1.Pod
	for _, node := range nodes {
		pod := pt.Pod("apps", tenant+"-"+node, node, "registry.example/tenant:1")
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
		w.Put(pod)
		pods = append(pods, pod)
	}
	return func() {
		for _, pod := range pods {
			w.Remove(pod)
		}
	}
}

// addOtherJob creates a Job that is no scan, as another program would.
func (w *world) addOtherJob(labels map[string]string) {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{GenerateName: "other-", Labels: labels}, Spec: batchv1.JobSpec{Template: scanOf("").Spec.Template}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	if _, err := w.Client().BatchV1().Jobs(namespace).Create(w.t.Context(), job, metav1.CreateOptions{}); err != nil {
		w.t.Fatal(err)
	}
}
