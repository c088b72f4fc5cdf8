package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/slotlog"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

type workload struct {
	scans, bad, slots                  int
	deadline, countingDeadline, cutoff time.Duration
	verbose, underQuota                bool
}

// bench is the cluster, with a running pod on each node for scans to be aimed at.
type bench struct {
	config    *rest.Config
	client    kubernetes.Interface
	namespace string
	nodes     []*corev1.Node
	holders   []*corev1.Pod
}

func newBench(ctx context.Context, config *rest.Config) (_ *bench, err error) {
	b := &bench{config: config}
	if b.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	nodes, err := b.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	if b.namespace, err = b.newNamespace(ctx); err != nil {
		return nil, err
	}
	for _, node := range nodes.Items {
		pod, err := b.runPod(ctx, b.namespace, node.Name, nil)
		if err != nil {
			b.close()
			return nil, fmt.Errorf("starting a pod on %s: %w", node.Name, err)
		}
		b.nodes, b.holders = append(b.nodes, &node), append(b.holders, pod)
	}
	return b, nil
}

func (b *bench) close() { b.remove(b.namespace) }

func (b *bench) runPod(ctx context.Context, namespace, node string, requests corev1.ResourceList) (*corev1.Pod, error) {
	pods := b.client.CoreV1().Pods(namespace)
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: corev1.PodSpec{
		NodeName: node, TerminationGracePeriodSeconds: ptr.To[int64](0),
		Containers: []corev1.Container{{
			Name: "app", Image: "localhost/busybox:1", Command: []string{"sleep", "86400"}, Resources: corev1.ResourceRequirements{Requests: requests},
		}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	err = await(ctx, time.Minute, func() bool {
		pod, err = pods.Get(ctx, node, metav1.GetOptions{})
		return err == nil && pod.Status.Phase == corev1.PodRunning
	})
	return pod, err
}

func (b *bench) newNamespace(ctx context.Context) (string, error) {
	ns, err := b.client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "drain-"}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return ns.Name, await(ctx, time.Minute, func() bool {
		_, err := b.client.CoreV1().ServiceAccounts(ns.Name).Get(ctx, "default", metav1.GetOptions{})
		return err == nil
	})
}

// remove waits for the namespace to go, so that its clean-up does not slow the next trial.
func (b *bench) remove(namespace string) {
	ctx := context.Background()
	err := b.client.CoreV1().Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{})
	if err == nil {
		err = await(ctx, 2*time.Minute, func() bool {
			_, err := b.client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
			return err != nil
		})
	}
	if err != nil {
		log.Printf("removing namespace %s: %v", namespace, err)
	}
}

func await(ctx context.Context, timeout time.Duration, done func() bool) error {
	return wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, timeout, true, func(context.Context) (bool, error) { return done(), nil })
}

// scans returns the bad targets' scans, and then the good ones'.
func (b *bench) scans(namespace string, w workload, f fault) (scans []runner.Scan) {
	newScan := func(name string) runner.Scan {
		return runner.Scan{
			Key:    name,
			Target: placement.Target{Mode: placement.ImageLocal, Subject: corev1.ObjectReference{Kind: "Workload", Name: name}, Pods: b.holders},
			Spec: jobspec.Config{
				Namespace: namespace,
				Deadline:  metav1.Duration{Duration: w.deadline},
				PerImage:  &corev1.Container{Command: []string{"sh", "-c", "sleep 2; cat /marker"}},
			},
		}
	}
	for i := range w.bad {
		scans = append(scans, newScan(badName(i)))
	}
	for i := range w.scans {
		scans = append(scans, newScan(fmt.Sprint("good-", i)))
	}
	for i := range scans {
		if f.crowding != nil {
			f.crowding.aim(&scans[i], i < w.bad)
		} else if i < w.bad {
			f.spoil(&scans[i])
		}
	}
	return scans
}

// try runs a row once, until every good target has been scanned, or the cutoff.
func (b *bench) try(ctx context.Context, r *row, w workload) (result, error) {
	if r.fault.id == cleanID {
		w.bad = 0
	}
	crowding := r.fault.crowding
	if crowding != nil {
		w.scans, w.bad, w.slots, w.underQuota = crowding.scans, crowding.bad, crowding.slots, crowding.underQuota
	}
	namespace, err := b.newNamespace(ctx)
	if err != nil {
		return result{}, err
	}
	defer b.remove(namespace)
	if crowding != nil && crowding.setUp != nil {
		if err := crowding.setUp(ctx, b, namespace); err != nil {
			return result{}, err
		}
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	watched, err := slotlog.Start(running, b.client, namespace)
	if err != nil {
		return result{}, err
	}
	var counted requests
	config := rest.CopyConfig(b.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &counted} })
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return result{}, err
	}
	t := &trial{workload: w, client: client, namespace: namespace, nodes: b.nodes, wanted: b.scans(namespace, w, r.fault)}
	ended := make(chan error, 1)
	go func() { defer stop(); ended <- r.way.drive(running, t) }()
	complete := await(running, w.cutoff, func() bool { return succeeded(watched.Scans()) >= w.scans }) == nil
	if complete && r.way.id != limitID {
		if await(running, 30*time.Second, func() bool { return t.results() >= w.scans }) != nil {
			return result{}, fmt.Errorf("only %d of %d results were read", t.results(), w.scans)
		}
		time.Sleep(time.Second) // so that the last Job's delete is counted
	}
	scans := watched.Scans()
	stop()
	if err := <-ended; err != nil || ctx.Err() != nil {
		return result{}, fmt.Errorf("stopped early: %w", cmp.Or(ctx.Err(), err))
	}
	events, err := b.client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return result{}, err
	}
	if crowding != nil {
		err = crowding.confirm(events.Items, scans)
	} else {
		err = r.fault.confirm(events.Items, w.bad)
	}
	if err != nil {
		return result{}, err
	}
	return measure(w, scans, &counted)
}

// requests counts a driver's requests, but for watches and logs.
type requests struct{ writes, reads atomic.Int64 }

type counter struct {
	next http.RoundTripper
	*requests
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		c.writes.Add(1)
	} else if !r.URL.Query().Has("watch") && !strings.HasSuffix(r.URL.Path, "/log") {
		c.reads.Add(1)
	}
	return c.next.RoundTrip(r)
}
