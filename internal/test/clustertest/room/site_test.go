//go:build cluster

// Package room_test runs scans on full nodes and under quotas. The tests log the times
// that they take, which mean something only on a quiet machine.
package room_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

const (
	nodeA, nodeB, nodeC  = clustertest.NodeA, clustertest.NodeB, clustertest.NodeC
	cpu, memory, storage = corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage
	patience             = 2 * clustertest.Patience
)

var (
	ctx = context.Background()
	// The scheduler checks only what a pod requests. So tests run side by side on the
	// same nodes, as long as only one at a time fills or requests each resource.
	resourceLocks = map[corev1.ResourceName]*sync.Mutex{cpu: {}, memory: {}, storage: {}}
	// usual is what a scan requests of its test's resource.
	usual = amounts("cpu=100m,memory=32Mi,ephemeral-storage=10Mi")
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so their number need not follow the number of CPUs.
	if err := flag.Set("test.parallel", "64"); err != nil {
		panic(err)
	}
	m.Run()
}

// amounts reads a list such as "cpu=1,memory=1Gi".
func amounts(list string) corev1.ResourceList {
	parsed := corev1.ResourceList{}
	for _, pair := range strings.Split(list, ",") {
		name, amount, _ := strings.Cut(pair, "=")
		parsed[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return parsed
}

// site is a namespace for scans, one for tenants, and a host.
type site struct {
	*clustertest.Cluster
	*runner.Runner
	t                  *testing.T
	namespace, tenants string
	resource           corev1.ResourceName
	cfg                runner.Config

	mu       sync.Mutex
	changes  []runner.State
	attempts []runner.Attempt
}

// newSite runs the test beside the others. It may fill, and its scans request, one resource or none.
func newSite(t *testing.T, own corev1.ResourceName) *site {
	t.Parallel()
	if lock := resourceLocks[own]; lock != nil {
		lock.Lock()
		t.Cleanup(lock.Unlock)
	}
	s := newSiteAlone(t)
	s.resource = own
	return s
}

func newSiteAlone(t *testing.T) *site {
	c := clustertest.Connect(t)
	s := &site{Cluster: c, t: t, namespace: c.Namespace(t, nil), tenants: c.Namespace(t, nil)}
	s.cfg = runner.Config{Name: "room", Namespaces: []string{s.namespace}, Limiter: limiter.Config{Max: 5}}
	return s
}

func (s *site) requests() corev1.ResourceList {
	if s.resource == "" {
		return nil
	}
	return corev1.ResourceList{s.resource: usual[s.resource]}
}

func (s *site) pod(node, image string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "app-", Namespace: s.tenants, Labels: map[string]string{"test": s.tenants}},
		Spec: corev1.PodSpec{
			NodeName: node, TerminationGracePeriodSeconds: ptr.To[int64](0), AutomountServiceAccountToken: ptr.To(false),
			Containers: []corev1.Container{{Name: "app", Image: image, Command: []string{"sleep", "86400"}}},
		},
	}
}

// filler is a tenant that requests all that node has of the test's resource.
func (s *site) filler(node string) *corev1.Pod {
	found, err := s.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	require.NoError(s.t, err)
	left := found.Status.Allocatable[s.resource]
	for _, pod := range s.podsOn(node) {
		left.Sub(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[s.resource])
	}
	pod := s.pod(node, clustertest.Busybox)
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{s.resource: left}
	return pod
}

func (s *site) podsOn(node string) []*corev1.Pod {
	return slices.DeleteFunc(s.Pods(s.t, metav1.NamespaceAll), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != node || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
}

// run returns pod once it runs. A kubelet may still count the pods of the last test, and reject it at first.
func (s *site) run(pod *corev1.Pod) (running *corev1.Pod) {
	pods := s.CoreV1().Pods(pod.Namespace)
	s.eventually(func() (err error) {
		if running == nil || running.Status.Phase == corev1.PodFailed {
			running, err = pods.Create(ctx, pod, metav1.CreateOptions{})
			require.NoError(s.t, err)
		}
		running, err = pods.Get(ctx, running.Name, metav1.GetOptions{})
		require.NoError(s.t, err)
		if running.Status.Phase != corev1.PodRunning {
			time.Sleep(500 * time.Millisecond)
			return fmt.Errorf("pod %s is %s: %s", running.Name, running.Status.Phase, running.Status.Message)
		}
		return nil
	})
	return running
}

func (s *site) holder(node string) *corev1.Pod { return s.run(s.pod(node, clustertest.Busybox)) }

func (s *site) remove(pod *corev1.Pod) {
	require.NoError(s.t, s.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}))
}

// push puts an image in the registry, and on no node.
func (s *site) push() (image string) {
	image = clustertest.Registry + "/" + s.tenants + ":1"
	clustertest.Script(s.t, "node", nodeA, "ctr", "-n", s.tenants, "images", "import", "--no-unpack", clustertest.MakeImage(s.t, image, s.tenants))
	clustertest.Script(s.t, "node", nodeA, "ctr", "-n", s.tenants, "images", "push", "--plain-http", image)
	return image
}

// quota returns once the API server enforces it.
func (s *site) quota(hard string) {
	quotas := s.CoreV1().ResourceQuotas(s.namespace)
	_, err := quotas.Create(ctx, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}, Spec: corev1.ResourceQuotaSpec{Hard: amounts(hard)}}, metav1.CreateOptions{})
	require.NoError(s.t, err)
	s.eventually(func() error {
		quota, err := quotas.Get(ctx, "quota", metav1.GetOptions{})
		if err == nil && len(quota.Status.Used) < len(quota.Spec.Hard) {
			err = fmt.Errorf("the quota is not counted: %v", quota.Status)
		}
		return err
	})
}

func (s *site) limitRange(item corev1.LimitRangeItem) {
	item.Type = corev1.LimitTypeContainer
	limits := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "limits"}, Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}}
	_, err := s.CoreV1().LimitRanges(s.namespace).Create(ctx, limits, metav1.CreateOptions{})
	require.NoError(s.t, err)
}

// scan is of the image that holders run.
func (s *site) scan(key string, holders ...*corev1.Pod) runner.Scan {
	return runner.Scan{
		Key:    key,
		Target: placement.Target{Mode: placement.ImageLocal, Subject: corev1.ObjectReference{Kind: "Workload", Name: key}, Pods: holders},
		Spec: jobspec.Config{
			Namespace: s.namespace,
			PerImage:  &corev1.Container{Command: []string{"cat", "/marker"}, Resources: corev1.ResourceRequirements{Requests: s.requests()}},
		},
	}
}

func (s *site) scans(prefix string, n int, holders ...*corev1.Pod) (scans []runner.Scan) {
	for i := range n {
		scans = append(scans, s.scan(fmt.Sprint(prefix, "-", i), holders...))
	}
	return scans
}

// start runs the host until the test ends.
func (s *site) start(scans ...runner.Scan) {
	record := func(f func()) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
		return nil
	}
	var err error
	s.Runner, err = runner.New(s.Cluster, s.cfg, runner.Hooks{
		Collect: func(context.Context, runner.Result) error { return nil },
		Changed: func(_ context.Context, state runner.State) error {
			return record(func() { s.changes = append(s.changes, state) })
		},
		Ended: func(_ context.Context, a runner.Attempt) error {
			return record(func() { s.attempts = append(s.attempts, a) })
		},
	})
	require.NoError(s.t, err)
	s.submit(scans...)
	running, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- s.Start(running) }()
	s.t.Cleanup(func() {
		stop()
		assert.NoError(s.t, <-ended)
	})
}

func (s *site) submit(scans ...runner.Scan) {
	for _, scan := range scans {
		require.NoError(s.t, s.Submit(scan))
	}
}

func (s *site) eventually(check func() error) {
	s.t.Helper()
	clustertest.Eventually(s.t, patience, check)
}

// await waits until each key with the prefix has the stage and the reason, and logs how long that took.
func (s *site) await(prefix string, stage runner.Stage, reason string) {
	s.t.Helper()
	began := time.Now()
	s.eventually(func() error {
		states := slices.DeleteFunc(s.States(), func(state runner.State) bool { return !strings.HasPrefix(state.Key, prefix) })
		require.NotEmpty(s.t, states)
		for _, state := range states {
			if state.Stage != stage || state.Reason != reason {
				return fmt.Errorf("want %s %s, have %+v", stage, reason, state)
			}
		}
		return nil
	})
	s.t.Logf("%s* %s %s after %.1f s", prefix, stage, reason, time.Since(began).Seconds())
}

func (s *site) awaitScanned(prefix string) { s.t.Helper(); s.await(prefix, runner.Scanned, "") }
func (s *site) awaitNoRoom(prefix string) {
	s.t.Helper()
	s.await(prefix, runner.Waiting, string(placement.ReasonNoRoom))
}

// ended returns the Jobs that have come to this outcome.
func (s *site) ended(outcome runner.Outcome) []runner.Attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.attempts), func(a runner.Attempt) bool { return a.Outcome != outcome })
}

func (s *site) announced() []runner.State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.changes)
}

func (s *site) requireNoFailure() {
	s.t.Helper()
	for _, state := range s.announced() {
		require.False(s.t, state.Failures > 0 || state.Stage == runner.GivenUp, "%+v", state)
	}
	require.Empty(s.t, s.ended(runner.Failed))
}
