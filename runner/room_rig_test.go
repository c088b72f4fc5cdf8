//go:build go1.25

package runner_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// crowded is a simulated cluster with the nodes a, b and c, and a host, for the tests
// of room and quotas. Each node has 4 CPUs, and a scan requests 100m and takes 10 s.
type crowded struct {
	*simcluster.Cluster
	*runner.Runner
	t     *testing.T
	began time.Time
	stop  func()

	// These may be set before start.
	cfg     runner.Config
	prepare func(context.Context, runner.Scan, *batchv1.Job) error
	script  simcluster.Script

	submitted []runner.Scan
	tenants   map[string]*corev1.Pod // by node

	mu       sync.Mutex
	created  []crowdedJob
	changes  []runner.State
	attempts []runner.Attempt
}

type crowdedJob struct {
	key string
	at  time.Time
}

// whenCrowded runs f in simulated time.
func whenCrowded(t *testing.T, f func(*testing.T, *crowded)) {
	synctest.Test(t, func(t *testing.T) {
		c := &crowded{t: t, began: time.Now(), tenants: map[string]*corev1.Pod{}, cfg: runner.Config{Name: "crowded", Limiter: limiter.Config{Max: 5}}}
		c.script = func(*batchv1.Job) simcluster.Run { return simcluster.Run{For: 10 * time.Second} }
		options := simcluster.Options{Pace: simcluster.RealPace(), Script: func(job *batchv1.Job) simcluster.Run { return c.script(job) }}
		c.Cluster = simcluster.New(t, options, placementtest.Node("a"), placementtest.Node("b"), placementtest.Node("c"))
		c.Observe(func(change simcluster.Change) {
			if job, ok := change.Object.(*batchv1.Job); ok && change.Type == watch.Added {
				c.locked(func() { c.created = append(c.created, crowdedJob{job.Annotations["key"], time.Now()}) })
			}
		})
		f(t, c)
	})
}

func (c *crowded) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// start runs a new runner, with scans and all that earlier ones were given.
func (c *crowded) start(scans ...runner.Scan) {
	r, err := runner.New(c.Client(), c.cfg, runner.Hooks{
		Prepare: c.prepare,
		Collect: func(context.Context, runner.Result) error { return nil },
		Changed: func(_ context.Context, s runner.State) error {
			c.locked(func() { c.changes = append(c.changes, s) })
			return nil
		},
		Ended: func(_ context.Context, a runner.Attempt) error {
			c.locked(func() { c.attempts = append(c.attempts, a) })
			return nil
		},
	})
	require.NoError(c.t, err)
	scans, c.Runner, c.submitted = slices.Concat(c.submitted, scans), r, nil
	c.submit(scans...)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- r.Start(ctx) }()
	c.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(c.t, <-ended)
	})
	c.t.Cleanup(c.stop)
}

func (c *crowded) submit(scans ...runner.Scan) {
	for _, s := range scans {
		require.NoError(c.t, c.Submit(s))
	}
	c.submitted = append(c.submitted, scans...)
}

// amounts reads a list such as "cpu=1,memory=1Gi".
func (*crowded) amounts(list string) corev1.ResourceList {
	parsed := corev1.ResourceList{}
	for _, pair := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) {
		name, amount, _ := strings.Cut(pair, "=")
		parsed[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return parsed
}

// occupy gives each node a tenant with these requests, in place of the last.
func (c *crowded) occupy(requests string, nodes ...string) {
	for _, node := range nodes {
		pod := placementtest.Pod("tenants", "tenant-"+node+"-"+requests, node, "example.com/tenant:1")
		pod.Spec.Containers[0].Resources.Requests = c.amounts(requests)
		c.Put(pod)
		if last := c.tenants[node]; last != nil && last.Name != pod.Name {
			c.Remove(last)
		}
		c.tenants[node] = pod
	}
}

func (c *crowded) fill(nodes ...string) { c.occupy("cpu=4", nodes...) }
func (c *crowded) free(nodes ...string) { c.occupy("", nodes...) }

// scan is of an image that is cached on holders. With none, it is unpinned.
func (c *crowded) scan(key string, holders ...string) runner.Scan {
	s := runner.Scan{Key: key, Spec: jobspec.Config{Namespace: "scans", Annotations: map[string]string{"key": key}}}
	s.Spec.PerImage = &corev1.Container{Command: []string{"scan"}, Resources: corev1.ResourceRequirements{Requests: c.amounts("cpu=100m")}}
	s.Target = placement.Target{Mode: placement.ImageLocal, Subject: corev1.ObjectReference{Kind: "Workload", Name: key}}
	if len(holders) == 0 {
		s.Target.Mode, holders = placement.ImagePull, []string{"a"}
	}
	for _, node := range holders {
		s.Target.Pods = append(s.Target.Pods, placementtest.Pod("tenants", key+"-"+node, node, "example.com/"+key+":1"))
	}
	return s
}

func (c *crowded) scans(prefix string, n int, holders ...string) (scans []runner.Scan) {
	for i := range n {
		scans = append(scans, c.scan(fmt.Sprint(prefix, "-", i), holders...))
	}
	return scans
}

func (c *crowded) nodeScan(key, node string) runner.Scan {
	s := c.scan(key)
	s.Target = placement.Target{Mode: placement.OnNode, Node: node}
	s.Spec.PerImage.Name, s.Spec.PerImage.Image = "scan", "example.com/scanner:1"
	s.Spec.PerImage, s.Spec.Template.Spec.Containers = nil, []corev1.Container{*s.Spec.PerImage}
	return s
}

// requesting replaces the requests of scans.
func (c *crowded) requesting(requests string, scans ...runner.Scan) []runner.Scan {
	for _, s := range scans {
		s.Spec.PerImage.Resources.Requests = c.amounts(requests)
	}
	return scans
}

func (c *crowded) limitRange(namespace string, item corev1.LimitRangeItem) {
	item.Type = corev1.LimitTypeContainer
	c.Put(&corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "limits"}, Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}})
}

func (c *crowded) quota(hard string) {
	c.Put(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: "quota"}, Spec: corev1.ResourceQuotaSpec{Hard: c.amounts(hard)}})
}

// awaitScanned returns how long it took until all keys with the prefix were Scanned.
func (c *crowded) awaitScanned(prefix string, within time.Duration) time.Duration {
	c.t.Helper()
	for began := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		synctest.Wait()
		left := slices.DeleteFunc(c.States(), func(s runner.State) bool { return s.Stage == runner.Scanned || !strings.HasPrefix(s.Key, prefix) })
		if len(left) == 0 {
			require.NotEmpty(c.t, c.jobTimes(prefix), "no key has the prefix %q", prefix)
			return time.Since(began)
		}
		require.LessOrEqual(c.t, time.Since(began), within, "%d keys are not scanned, such as %+v", len(left), left[0])
	}
}

// jobTimes returns when each Job was created for a key with the prefix, from the test's start.
func (c *crowded) jobTimes(prefix string) (times []time.Duration) {
	c.locked(func() {
		for _, job := range c.created {
			if strings.HasPrefix(job.key, prefix) {
				times = append(times, job.at.Sub(c.began))
			}
		}
	})
	return times
}

// announced returns what Changed was told of the keys with the prefix.
func (c *crowded) announced(prefix string) (states []runner.State) {
	c.locked(func() { states = slices.Clone(c.changes) })
	return slices.DeleteFunc(states, func(s runner.State) bool { return !strings.HasPrefix(s.Key, prefix) })
}

func (c *crowded) outcomes() (outcomes []runner.Outcome) {
	c.locked(func() {
		for _, a := range c.attempts {
			outcomes = append(outcomes, a.Outcome)
		}
	})
	return outcomes
}

func (c *crowded) requireNoFailure() {
	c.t.Helper()
	for _, s := range c.announced("") {
		require.False(c.t, s.Failures > 0 || s.Stage == runner.Retrying || s.Stage == runner.GivenUp, "%+v", s)
	}
	require.NotContains(c.t, c.outcomes(), runner.Failed)
	require.Empty(c.t, c.Summary().Limiter.SharedReason)
}

func (c *crowded) requireNoRoom(prefix string) {
	c.t.Helper()
	synctest.Wait()
	for _, s := range c.States() {
		if strings.HasPrefix(s.Key, prefix) {
			require.Equal(c.t, "Waiting NoRoom", fmt.Sprint(s.Stage, " ", s.Reason), "%+v", s)
		}
	}
}

// requireStalled checks all that a host that runs once looks at, each second for ten minutes.
// It returns the reasons that were shared.
func (c *crowded) requireStalled() (reasons []string) {
	c.t.Helper()
	for range 600 {
		time.Sleep(time.Second)
		synctest.Wait()
		sum := c.Summary()
		require.True(c.t, sum.UnderWay && sum.SharedReason != "" && sum.SharedMessage != "", "after %s: %+v\n%+v", time.Since(c.began), sum, c.States())
		reasons = append(reasons, sum.SharedReason)
	}
	slices.Sort(reasons)
	return slices.Compact(reasons)
}

// requireDone checks that nothing is left to do, or left behind.
func (c *crowded) requireDone() {
	c.t.Helper()
	time.Sleep(10 * time.Second)
	sum := c.Summary()
	require.False(c.t, sum.UnderWay || sum.SharedReason != "", "%+v", sum)
	require.Empty(c.t, simcluster.List[*batchv1.Job](c.Cluster))
}
