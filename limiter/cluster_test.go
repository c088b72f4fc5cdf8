//go:build cluster

package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/limiter"
)

// doomedJob needs no kubelet: it is pinned to no node that exists, and fails by its deadline.
func doomedJob(namespace, name string) *batchv1.Job {
	job := newJob(name, "no-such-node")
	job.Namespace = namespace
	job.Spec.ActiveDeadlineSeconds = ptr.To[int64](1)
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "scan", Image: clustertest.Busybox}}
	return job
}

func TestClusterJobsFreeTheirSlotsWithNoReport(t *testing.T) {
	c := clustertest.Connect(t)
	namespace := c.Namespace(t, nil)
	jobs := c.BatchV1().Jobs(namespace)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	keys := []string{"a", "b", "c", "d", "e"}
	wakes := make(chan string, 100)
	l, err := limiter.New(limiter.Config{Max: 2, Backoff: duration(clustertest.Patience)}, func(key string) { wakes <- key })
	require.NoError(t, err)
	for _, key := range keys {
		require.Equal(t, limiter.ReasonNotSynced, l.Acquire(limiter.Request[string]{Key: key, Job: doomedJob(namespace, key)}).Reason)
	}
	factory := informers.NewSharedInformerFactoryWithOptions(c, 0, informers.WithNamespace(namespace))
	registration, err := factory.Batch().V1().Jobs().Informer().AddEventHandler(l.Handler())
	require.NoError(t, err)
	factory.Start(ctx.Done())
	run(t, l, registration.HasSynced)

	for _, key := range keys {
		awaitWake(t, wakes, key)
		job := doomedJob(namespace, key)
		require.True(t, l.Acquire(limiter.Request[string]{Key: key, Job: job}).Admitted)
		created, err := jobs.Create(ctx, job, metav1.CreateOptions{})
		l.Created(key, created, err)
		require.NoError(t, err)

		list, err := jobs.List(ctx, metav1.ListOptions{})
		require.NoError(t, err)
		unfinished := 0
		for i := range list.Items {
			if !hasCondition(&list.Items[i], batchv1.JobFailed) {
				unfinished++
			}
		}
		require.LessOrEqual(t, unfinished, 2)
	}
	clustertest.Eventually(t, clustertest.Patience, func() error {
		if got, want := l.Stats(), (limiter.Stats{Max: 2, BackingOff: 5, Admissions: 5, Failures: 5}); got != want {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return nil
	})
	require.Contains(t, l.History("a").Message, "deadline")
}

func TestClusterRefusalsAreToldApart(t *testing.T) {
	c := clustertest.Connect(t)
	namespace := c.Namespace(t, nil)
	ctx := context.Background()
	r := newRig(t, limiter.Config{ParkAfter: 1})
	create := func(key string, job *batchv1.Job) {
		require.True(t, r.Acquire(limiter.Request[string]{Key: key, Job: job}).Admitted)
		created, err := c.BatchV1().Jobs(namespace).Create(ctx, job, metav1.CreateOptions{})
		require.Error(t, err)
		r.Created(key, created, err)
	}

	create("invalid", doomedJob(namespace, "Not-A-Name"))
	require.True(t, r.History("invalid").Parked)
	r.inUse(0)

	_, err := c.BatchV1().Jobs(namespace).Create(ctx, doomedJob(namespace, "twin"), metav1.CreateOptions{})
	require.NoError(t, err)
	create("twin", doomedJob(namespace, "twin"))
	r.inUse(1)

	quotas := c.CoreV1().ResourceQuotas(namespace)
	_, err = quotas.Create(ctx, &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "jobs"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"count/jobs.batch": resource.MustParse("1")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	clustertest.Eventually(t, clustertest.Patience, func() error {
		_, err := c.BatchV1().Jobs(namespace).Create(ctx, doomedJob(namespace, "probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			return errors.New("the quota is not yet enforced")
		}
		return nil
	})
	create("quota", doomedJob(namespace, "quota"))
	require.Zero(t, r.History("quota"), "the twin fills the quota, so the refusal is no failure")
	verdict := r.Acquire(limiter.Request[string]{Key: "quota", Job: doomedJob(namespace, "quota")})
	require.Equal(t, limiter.ReasonQuotaFull, verdict.Reason)
	require.Contains(t, verdict.Message, "quota: jobs")
	r.inUse(1)
}
