package simcluster_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

const (
	namespace      = "scans"
	patience, tick = 20 * time.Second, 2 * time.Millisecond
)

var ctx = context.Background()

func always(run simcluster.Run) simcluster.Script {
	return func(*batchv1.Job) simcluster.Run { return run }
}

func amounts(name corev1.ResourceName, amount string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(amount)}
}

func allocatable(name corev1.ResourceName, amount string) pt.NodeOption {
	return func(node *corev1.Node) { node.Status.Allocatable[name] = resource.MustParse(amount) }
}

func quota(hard corev1.ResourceList) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{ObjectMeta: named("q"), Spec: corev1.ResourceQuotaSpec{Hard: hard}}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

func newJob(name string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: named(name), Spec: batchv1.JobSpec{BackoffLimit: ptr.To[int32](0)}}
	job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "scan", Image: "scanner:1"}}}
	return job
}

func create(t *testing.T, c *simcluster.Cluster, job *batchv1.Job) *batchv1.Job {
	t.Helper()
	created, err := c.Client().BatchV1().Jobs(namespace).Create(ctx, job, metav1.CreateOptions{})
	require.NoError(t, err)
	return created
}

// observe needs the Job to exist.
func observe(c *simcluster.Cluster, name string) lifecycle.Observation {
	jobs := simcluster.List[*batchv1.Job](c)
	job := jobs[slices.IndexFunc(jobs, func(job *batchv1.Job) bool { return job.Name == name })]
	return lifecycle.Observation{
		Job: job, Pods: lifecycle.PodsOf(job, simcluster.List[*corev1.Pod](c)), PodsKnown: true, Events: simcluster.List[*corev1.Event](c), Now: time.Now(),
	}
}

// awaitReason returns the Job's status once it has this reason and, if given, this shortage.
func awaitReason(t *testing.T, c *simcluster.Cluster, name string, reason lifecycle.Reason, lacks ...lifecycle.Shortage) (status lifecycle.Status) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		status = lifecycle.Classify(observe(c, name), lifecycle.Config{})
		assert.Equal(t, reason, status.Reason, status.Message)
		assert.Subset(t, []lifecycle.Shortage{status.Lacks}, lacks, status.Message)
	}, patience, tick)
	return status
}

func awaitCount[T simcluster.Object](t *testing.T, c *simcluster.Cluster, n int) {
	t.Helper()
	require.Eventually(t, func() bool { return len(simcluster.List[T](c)) == n }, patience, tick, "want %d of %T", n, *new(T))
}
