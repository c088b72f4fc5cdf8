//go:build go1.25

package simulation

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/scanjob/scanjob/internal/simcluster"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

// Every fault begins within faultsBegin, and lasts for longestFault at most.
const faultsBegin, longestFault = 3 * time.Minute, 12 * time.Minute

// A fault is something that goes wrong for a time.
type fault struct {
	name        string
	from, lasts time.Duration
	// begin returns what ends the fault, or nil if that needs no step.
	begin func(*trial) (end func())
}

// faultKinds each draw a fault that lasts for the given time. id is unique among a seed's faults.
var faultKinds = []func(d dice, id string, lasts time.Duration) (name string, begin func(*trial) func()){
	watchLags, watchLags, outage, requestsFail, requestsFail, hostIsKilled, hostIsKilled, leaseIsLost, hookMisbehaves, storeIsDown,
	nodeLeaves, nodeJoins, nodesAreFull, quotaIsSet, targetChanges, scansAreDeleted,
}

func drawFaults(d dice) []fault {
	faults := make([]fault, d.IntN(7))
	for i := range faults {
		f := &faults[i]
		f.from, f.lasts = d.between(0, pick(d, 20*time.Second, faultsBegin)), d.between(time.Second, pick(d, time.Minute, 4*time.Minute, longestFault))
		f.name, f.begin = pick(d, faultKinds...)(d, fmt.Sprint("fault-", i), f.lasts)
	}
	return faults
}

func watchLags(d dice, _ string, _ time.Duration) (string, func(*trial) func()) {
	watched, lag := pick(d, "jobs", "pods", "events", "nodes"), d.between(time.Second, pick(d, 10*time.Second, time.Minute, 4*time.Minute))
	return fmt.Sprintf("the watch of %s lags by %s", watched, lag), func(t *trial) func() {
		t.Lag(watched, lag)
		return func() { t.Lag(watched, 0) }
	}
}

func outage(d dice, _ string, lasts time.Duration) (string, func(*trial) func()) {
	compacts := d.oneIn(2)
	return fmt.Sprintf("the API server is down (and then forgets past changes: %t)", compacts), func(t *trial) func() {
		t.Outage(lasts)
		t.locked(func() { t.outageEnd = time.Now().Add(lasts) })
		if compacts {
			return t.Compact
		}
		return nil
	}
}

// A requestFault is what becomes of some requests of one kind.
type requestFault struct {
	request string // such as "create jobs"; empty means all
	oneIn   int
	answer  func(ctx context.Context, serve func() error) error
}

func refusal(status int) error {
	return apierrors.NewGenericServerResponse(status, "", schema.GroupResource{}, "", "a fault of the simulation", 0, false)
}

func requestsFail(d dice, _ string, _ time.Duration) (string, func(*trial) func()) {
	f := &requestFault{oneIn: pick(d, 1, 1, 2, 5), request: pick(d, "", "", "create jobs", "create jobs", "delete jobs", "delete jobs", "patch jobs",
		"create secrets", "get pods/log", "list jobs", "list pods", "list events", "list nodes")}
	statuses := []int{http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable}
	if f.request != "" && !strings.HasPrefix(f.request, "list") { // a missing right to list ends Start, as it should
		statuses = append(statuses, http.StatusForbidden)
	}
	var how string
	switch status, delay := pick(d, statuses...), d.between(time.Second, 50*time.Second); d.IntN(5) {
	case 0, 1:
		how, f.answer = fmt.Sprint("refused with ", status), func(context.Context, func() error) error { return refusal(status) }
	case 2:
		lost := pick[error](d, errors.New("http2: stream closed"), refusal(http.StatusGatewayTimeout))
		how, f.answer = fmt.Sprintf("served, and answered with %q", lost), func(_ context.Context, serve func() error) error {
			_ = serve() // the client never learns how it went
			return lost
		}
	case 3:
		how, f.answer = fmt.Sprint("served ", delay, " late"), func(ctx context.Context, serve func() error) error {
			if err := sleep(ctx, delay); err != nil {
				return err
			}
			return serve()
		}
	default:
		how, f.answer = fmt.Sprint("answered ", delay, " late"), func(ctx context.Context, serve func() error) error {
			served := serve()
			if err := sleep(ctx, delay); err != nil {
				return err
			}
			return served
		}
	}
	return fmt.Sprintf("one in %d requests %q is %s", f.oneIn, f.request, how), func(t *trial) func() {
		t.locked(func() { t.requestFaults[f] = true })
		return func() { t.locked(func() { delete(t.requestFaults, f) }) }
	}
}

func hostIsKilled(d dice, _ string, lasts time.Duration) (string, func(*trial) func()) {
	if d.oneIn(3) {
		return "the host is down", func(t *trial) func() {
			t.stopHost()
			return t.startHost
		}
	}
	life := d.between(max(lasts/8, time.Second)-10*time.Millisecond, 2*time.Minute)
	return fmt.Sprint("the host is killed every ", life), func(t *trial) func() {
		for at := time.Duration(0); at < lasts; at += life {
			t.after(at, func() {
				t.stopHost()
				t.startHost()
			})
		}
		return nil
	}
}

func leaseIsLost(dice, string, time.Duration) (string, func(*trial) func()) {
	return "the host is a standby", func(t *trial) func() {
		t.process.kill()
		t.standby = true
		return func() {
			if t.standby && t.downs == 0 {
				t.process, t.standby = t.run(t.process.Runner), false
			}
		}
	}
}

// A hookFault comes before a hook's own work, which its error prevents.
type hookFault func(context.Context) error

var errHook = errors.New("a fault of the simulation")

func drawHookFault(d dice) (string, hookFault) {
	switch delay := d.between(time.Second, 25*time.Second); d.IntN(5) {
	case 0:
		return fmt.Sprint("takes ", delay), func(ctx context.Context) error { return sleep(ctx, delay) }
	case 1:
		return "hangs", func(ctx context.Context) error { return sleep(ctx, time.Hour) }
	case 2:
		return "panics", func(context.Context) error { panic(errHook) }
	}
	return "fails", func(context.Context) error { return errHook }
}

func hookMisbehaves(d dice, _ string, _ time.Duration) (string, func(*trial) func()) {
	return breakHook(d, pick(d, "Prepare", "Created", "Changed", "Ended"))
}

func storeIsDown(d dice, _ string, _ time.Duration) (string, func(*trial) func()) {
	return breakHook(d, "Collect")
}

func breakHook(d dice, hook string) (string, func(*trial) func()) {
	how, f := drawHookFault(d)
	return hook + " " + how, func(t *trial) func() {
		t.locked(func() { t.hookFaults[hook] = f })
		return func() { t.locked(func() { delete(t.hookFaults, hook) }) }
	}
}

func nodeLeaves(d dice, _ string, _ time.Duration) (string, func(*trial) func()) {
	name, how := pick(d, nodeNames...), pick(d, "deleted", "deleted", "cordoned", "drained")
	return fmt.Sprint(name, " is ", how), func(t *trial) func() {
		switch how {
		case "cordoned":
			t.Put(pt.Node(name, pt.Cordoned()))
		case "drained":
			t.Put(pt.Node(name, pt.Draining()))
		default:
			t.Remove(pt.Node(name))
		}
		return func() { t.Put(pt.Node(name)) }
	}
}

func nodeJoins(_ dice, id string, _ time.Duration) (string, func(*trial) func()) {
	return "node " + id + " joins for a time", func(t *trial) func() {
		t.Put(pt.Node(id))
		return func() { t.Remove(pt.Node(id)) }
	}
}

func nodesAreFull(d dice, id string, _ time.Duration) (string, func(*trial) func()) {
	nodes := nodeNames[:1+d.IntN(len(nodeNames))]
	if len(nodes) == 1 && d.oneIn(2) {
		return nodes[0] + " is full, and stays so", func(t *trial) func() {
			t.lastingFills = append(t.lastingFills, t.fill(id, nodes...))
			return nil
		}
	}
	return fmt.Sprint(nodes, " are full"), func(t *trial) func() { return t.fill(id, nodes...) }
}

func quotaIsSet(d dice, id string, _ time.Duration) (string, func(*trial) func()) {
	scans, limited := int64(d.IntN(4)), pick[corev1.ResourceName](d, "count/jobs.batch", corev1.ResourcePods, corev1.ResourceRequestsCPU)
	hard := resource.NewQuantity(scans, resource.DecimalSI)
	if limited == corev1.ResourceRequestsCPU {
		hard.SetMilli(100 * scans)
	}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: id}}
	quota.Spec.Hard = corev1.ResourceList{limited: *hard}
	stays := scans > 1 && d.oneIn(2)
	return fmt.Sprintf("a quota allows %s=%s (and may stay: %t)", limited, hard, stays), func(t *trial) func() {
		t.Put(quota)
		// Finished Jobs fill a quota on Jobs too, and the manual asks for room for those that are kept or uncollected.
		finishedJobsStay := t.has(unstorable) || t.config.Lifecycle.KeepSucceeded.Duration > 0
		if stays && (limited != "count/jobs.batch" || !finishedJobsStay) {
			return nil
		}
		return func() { t.Remove(quota) }
	}
}

func targetChanges(d dice, id string, _ time.Duration) (string, func(*trial) func()) {
	which, goes := d.Int(), d.oneIn(2)
	return fmt.Sprintf("a target gets a new revision (and is forgotten meanwhile: %t)", goes), func(t *trial) func() {
		changed := t.targets[which%len(t.targets)]
		t.revise(changed, id)
		if goes {
			t.forget(changed)
			return func() { t.want(changed) }
		}
		t.want(changed)
		return nil
	}
}

func scansAreDeleted(d dice, _ string, _ time.Duration) (string, func(*trial) func()) {
	wholeJobs := d.oneIn(2)
	return fmt.Sprintf("someone deletes the running pods (by deleting their Jobs: %t)", wholeJobs), func(t *trial) func() {
		for _, pod := range simcluster.List[*corev1.Pod](t.Cluster) {
			if pod.Namespace != namespace || pod.Status.Phase != corev1.PodRunning {
				continue
			}
			var victim simcluster.Object = pod
			t.locked(func() {
				a := t.attempts[pod.OwnerReferences[0].UID]
				t.noteInterference(a)
				if wholeJobs && !a.deleted {
					victim = a.job
				}
			})
			t.Remove(victim)
		}
		return nil
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
