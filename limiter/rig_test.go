package limiter_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

var (
	epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

	jobsResource   = batchv1.Resource("jobs")
	errTimeout     = apierrors.NewTimeoutError("the request timed out", 0)
	errExists      = apierrors.NewAlreadyExists(jobsResource, "scan")
	errForbidden   = apierrors.NewForbidden(jobsResource, "scan", errors.New("denied by policy"))
	errWebhookDown = apierrors.NewInternalError(errors.New(`failed calling webhook "validate.policy.example": connection refused`))
	errQuota       = apierrors.NewForbidden(jobsResource, "scan", errors.New("exceeded quota: scans, requested: count/jobs.batch=1"))
	errNoQuota     = apierrors.NewForbidden(jobsResource, "scan", errors.New("exceeded quota: scans, requested: count/jobs.batch=1, used: count/jobs.batch=0, limited: count/jobs.batch=0"))

	running       = lifecycle.Status{Phase: lifecycle.Running, Action: lifecycle.Wait}
	starting      = lifecycle.Status{Phase: lifecycle.Pending, Action: lifecycle.Wait, Reason: lifecycle.ReasonStarting}
	unpullable    = stalledFor(lifecycle.ReasonImagePullFailed, lifecycle.FaultConfig)
	unschedulable = stalledFor(lifecycle.ReasonUnschedulable, lifecycle.FaultCluster)
	nodeIsFull    = lacking(unschedulable, lifecycle.ShortageNodeRoom)
	clusterIsFull = lacking(unschedulable, lifecycle.ShortageClusterRoom)
	stuck         = lifecycle.Status{Phase: lifecycle.Stuck, Action: lifecycle.Delete}
	failed        = lifecycle.Status{Phase: lifecycle.Failed, Action: lifecycle.Delete}
	keptBad       = lifecycle.Status{Phase: lifecycle.Failed, Action: lifecycle.Wait}
	toCollect     = lifecycle.Status{Phase: lifecycle.Succeeded, Action: lifecycle.Collect}
	collected     = lifecycle.Status{Phase: lifecycle.Succeeded, Action: lifecycle.Delete}
	keptGood      = lifecycle.Status{Phase: lifecycle.Succeeded, Action: lifecycle.Wait}
)

func stalledFor(reason lifecycle.Reason, fault lifecycle.Fault) lifecycle.Status {
	return lifecycle.Status{
		Phase: lifecycle.Pending, Action: lifecycle.Wait, Reason: reason, Fault: fault, Message: "the cluster says " + string(reason),
		Containers: []lifecycle.ContainerStatus{{Name: "scan", Outcome: lifecycle.ContainerWaiting}},
	}
}

func lacking(s lifecycle.Status, what lifecycle.Shortage) lifecycle.Status {
	s.Lacks = what
	return s
}

// afterGrace is what becomes of a stall that lasts.
func afterGrace(s lifecycle.Status) lifecycle.Status {
	s.Phase, s.Action, s.Retry = lifecycle.Stuck, lifecycle.Delete, true
	return s
}

// A rig is a synced limiter on a fake clock, with no goroutine and no jitter.
// Each key's Job bears the key as its name.
type rig struct {
	*limiter.Limiter[string]
	t            *testing.T
	clock        *clocktesting.FakeClock
	events       cache.ResourceEventHandler
	wakes        []string
	surplusWakes int
	uids         int
}

func newRig(t *testing.T, cfg limiter.Config, opts ...limiter.Option) *rig {
	t.Helper()
	r := newUnsyncedRig(t, cfg, opts...)
	r.Open()
	return r
}

// newUnsyncedRig also checks, when the test ends, that nothing outlives the Jobs.
func newUnsyncedRig(t *testing.T, cfg limiter.Config, opts ...limiter.Option) *rig {
	t.Helper()
	r := &rig{t: t, clock: clocktesting.NewFakeClock(epoch)}
	var err error
	r.Limiter, err = limiter.New(cfg, func(key string) { r.wakes = append(r.wakes, key) },
		append(opts, limiter.WithClock(r.clock), limiter.WithSurplusWake(func() { r.surplusWakes++ }))...)
	require.NoError(t, err)
	r.SetJitter(func() float64 { return 0 })
	shown := map[types.UID]*batchv1.Job{}
	handler := r.Handler()
	note := func(obj any) {
		if job, ok := obj.(*batchv1.Job); ok && job != nil {
			shown[types.UID(job.Namespace+job.Name)+job.UID] = job
		}
	}
	r.events = cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { note(obj); handler.OnAdd(obj, false) },
		UpdateFunc: func(old, obj any) { note(obj); handler.OnUpdate(old, obj) },
		DeleteFunc: handler.OnDelete,
	}
	t.Cleanup(func() {
		for _, job := range shown {
			handler.OnDelete(job)
		}
		r.pass(time.Hour)
		r.pass(24 * time.Hour)
		require.Empty(t, r.Leftovers(), "with no Jobs and time advanced")
	})
	return r
}

func newJob(name, node string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: name}}
	if node != "" {
		job.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
			}}},
		}}
	}
	return job
}

func request(key, node string) limiter.Request[string] {
	return limiter.Request[string]{Key: key, Job: newJob(key, node)}
}

func withCondition(job *batchv1.Job, kind batchv1.JobConditionType, at time.Time) *batchv1.Job {
	job = job.DeepCopy()
	job.Status.Conditions = append(job.Status.Conditions,
		batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(at)})
	return job
}

func duration(d time.Duration) metav1.Duration { return metav1.Duration{Duration: d} }

// stored returns a Job as the API server would, with a new UID.
func (r *rig) stored(name, node string) *batchv1.Job {
	r.uids++
	job := newJob(name, node)
	job.UID = types.UID(fmt.Sprint("uid-", r.uids))
	job.CreationTimestamp = metav1.NewTime(r.clock.Now())
	return job
}

func (r *rig) admit(key, node string) {
	r.t.Helper()
	require.Equal(r.t, limiter.Verdict{Admitted: true}, r.Acquire(request(key, node)), key)
}

func (r *rig) refuse(key, node string, reason limiter.Reason) limiter.Verdict {
	r.t.Helper()
	v := r.Acquire(request(key, node))
	require.False(r.t, v.Admitted, key)
	require.Equal(r.t, reason, v.Reason, v.Message)
	require.NotEmpty(r.t, v.Message)
	require.Positive(r.t, v.RetryAfter)
	return v
}

// create admits key and creates its Job, which the informer does not show.
func (r *rig) create(key, node string) *batchv1.Job {
	r.t.Helper()
	r.admit(key, node)
	job := r.stored(key, node)
	r.Created(key, job, nil)
	return job
}

// start is create, and then the informer's Add.
func (r *rig) start(key, node string) *batchv1.Job {
	r.t.Helper()
	return r.add(r.create(key, node))
}

func (r *rig) add(job *batchv1.Job) *batchv1.Job {
	r.events.OnAdd(job, false)
	return job
}

func (r *rig) end(job *batchv1.Job, kind batchv1.JobConditionType) *batchv1.Job {
	ended := withCondition(job, kind, r.clock.Now())
	r.events.OnUpdate(job, ended)
	return ended
}

// fail runs one Job for key to a reported failure, and deletes it.
func (r *rig) fail(key, node string, s lifecycle.Status) {
	r.t.Helper()
	job := r.start(key, node)
	r.Report(job, s)
	r.events.OnDelete(job)
}

// pass advances the clock, and then does what Run's timer would.
func (r *rig) pass(d time.Duration) {
	r.clock.Step(d)
	r.Stats()
}

func (r *rig) passUntilDue(key string) { r.pass(r.History(key).Due.Sub(r.clock.Now())) }

// woken requires exactly these wakes since it was last called.
func (r *rig) woken(keys ...string) {
	r.t.Helper()
	require.Equal(r.t, keys, r.wakes, "wakes")
	r.wakes = nil
}

func (r *rig) inUse(n int) {
	r.t.Helper()
	s := r.Stats()
	require.Equal(r.t, n, s.Running+s.Reserved, "slots in use: %+v", s)
}

func (r *rig) failures(key string, n int) {
	r.t.Helper()
	require.Equal(r.t, n, r.History(key).Failures, "failures of %s", key)
}
