package simcluster_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

var forever = simcluster.Options{Script: always(simcluster.Run{For: simcluster.Forever})}

func TestANodeHasRoomForWhatItCanAllocate(t *testing.T) {
	for name, amount := range map[corev1.ResourceName]string{"cpu": "1500m", "pods": "1"} {
		t.Run(string(name), func(t *testing.T) {
			c := simcluster.New(t, forever, pt.Node("node-1", allocatable(name, amount)))
			large := func(name string) *batchv1.Job {
				job := newJob(name)
				job.Spec.Template.Spec.Containers[0].Resources.Limits = amounts("cpu", "1") // it is also the request
				return job
			}
			first := create(t, c, large("first"))
			awaitReason(t, c, "first", lifecycle.ReasonRunning)
			create(t, c, large("second"))
			awaitReason(t, c, "second", lifecycle.ReasonUnschedulable, lifecycle.ShortageClusterRoom)

			c.SetRun(first, simcluster.Run{})
			awaitReason(t, c, "first", lifecycle.ReasonCompleted)
			awaitReason(t, c, "second", lifecycle.ReasonRunning)
		})
	}
}

func TestAQuotaOnJobsFallsLate(t *testing.T) {
	c := simcluster.New(t, simcluster.Options{Pace: simcluster.Pace{Quota: simcluster.Forever}}, pt.Node("node-1"), quota(amounts("count/jobs.batch", "1")))
	jobs := c.Client().BatchV1().Jobs(namespace)
	create(t, c, newJob("first"))
	awaitReason(t, c, "first", lifecycle.ReasonCompleted)
	require.NoError(t, jobs.Delete(ctx, "first", metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}))
	awaitCount[*corev1.Pod](t, c, 0)

	_, err := jobs.Create(ctx, newJob("second"), metav1.CreateOptions{})
	assert.True(t, apierrors.IsForbidden(err))
	assert.EqualError(t, err, `jobs.batch "second" is forbidden: exceeded quota: q, requested: count/jobs.batch=1, used: count/jobs.batch=1, limited: count/jobs.batch=1`)
}

func TestAQuotaOnPodsIsFreedWhenOneEnds(t *testing.T) {
	c := simcluster.New(t, forever, pt.Node("node-1"), quota(amounts("pods", "1")))
	first := create(t, c, newJob("first"))
	awaitReason(t, c, "first", lifecycle.ReasonRunning)
	create(t, c, newJob("second"))
	awaitReason(t, c, "second", lifecycle.ReasonPodRefused, lifecycle.ShortageQuota)
	c.SetRun(first, simcluster.Run{})
	awaitReason(t, c, "second", lifecycle.ReasonRunning)
}

func TestAQuotaOnRequestsWantsThemSet(t *testing.T) {
	c := simcluster.New(t, forever, pt.Node("node-1"), quota(amounts("requests.cpu", "1")))
	create(t, c, newJob("scan"))
	assert.Contains(t, awaitReason(t, c, "scan", lifecycle.ReasonPodRefused).Message, "must specify requests.cpu for: scan")
}

func TestSuspendAndResume(t *testing.T) {
	c := simcluster.New(t, forever, pt.Node("node-1"))
	job := newJob("scan")
	job.Spec.Suspend = ptr.To(true)
	create(t, c, job)
	suspend := func(value string) {
		_, err := c.Client().BatchV1().Jobs(namespace).Patch(ctx, "scan", types.MergePatchType, []byte(`{"spec":{"suspend":`+value+`}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	for range 2 {
		awaitReason(t, c, "scan", lifecycle.ReasonSuspended)
		awaitCount[*corev1.Pod](t, c, 0)
		suspend("false")
		awaitReason(t, c, "scan", lifecycle.ReasonRunning)
		suspend("true")
	}
	assert.Zero(t, observe(c, "scan").Job.Status.Failed)
}

func TestWhatAJobOwnsGoesWithIt(t *testing.T) {
	for policy, left := range map[metav1.DeletionPropagation]int{metav1.DeletePropagationBackground: 0, metav1.DeletePropagationForeground: 0, "": 1} {
		t.Run(string(policy), func(t *testing.T) {
			c := simcluster.New(t, forever, pt.Node("node-1"))
			job := create(t, c, newJob("scan"))
			awaitReason(t, c, "scan", lifecycle.ReasonRunning)
			secret := &corev1.Secret{ObjectMeta: named("owned")}
			secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}
			c.Put(secret)

			var options metav1.DeleteOptions
			if policy != "" {
				options.PropagationPolicy = &policy
			}
			require.NoError(t, c.Client().BatchV1().Jobs(namespace).Delete(ctx, "scan", options))
			awaitCount[*batchv1.Job](t, c, 0)
			awaitCount[*corev1.Pod](t, c, left)
			awaitCount[*corev1.Secret](t, c, left)
		})
	}
}

func TestAFailingJobIsTriedUpToItsBackoffLimit(t *testing.T) {
	for policy, pods := range map[corev1.RestartPolicy]int{corev1.RestartPolicyNever: 3, corev1.RestartPolicyOnFailure: 0} {
		t.Run(string(policy), func(t *testing.T) {
			c := simcluster.New(t, simcluster.Options{Script: always(simcluster.Run{ExitCode: 1})}, pt.Node("node-1"))
			job := newJob("scan")
			job.Spec.BackoffLimit, job.Spec.Template.Spec.RestartPolicy = ptr.To[int32](2), policy
			create(t, c, job)
			require.Eventually(t, func() bool { return len(observe(c, "scan").Job.Status.Conditions) == 2 }, patience, tick)
			assert.Equal(t, batchv1.JobReasonBackoffLimitExceeded, observe(c, "scan").Job.Status.Conditions[1].Reason)
			awaitCount[*corev1.Pod](t, c, pods)
		})
	}
}

func TestAPodGoesWithItsNode(t *testing.T) {
	c := simcluster.New(t, forever, pt.Node("node-1"))
	create(t, c, newJob("scan"))
	awaitReason(t, c, "scan", lifecycle.ReasonRunning)
	c.Remove(pt.Node("node-1"))
	awaitCount[*corev1.Pod](t, c, 0)
	require.Eventually(t, func() bool { return observe(c, "scan").Job.Status.Failed == 1 }, patience, tick)
}

func TestContainersRunThePlannedImageAndEndApart(t *testing.T) {
	run := simcluster.Run{Containers: map[string]simcluster.Run{"other": {ExitCode: 2}}}
	c := simcluster.New(t, simcluster.Options{Script: always(run)}, pt.Node("node-1"))
	digest, job := "sha256:"+strings.Repeat("a", 64), newJob("scan")
	job.Annotations = map[string]string{keys.ExpectedDigests: `{"scan":"` + digest + `"}`}
	job.Spec.Template.Spec.Containers = append(job.Spec.Template.Spec.Containers, corev1.Container{Name: "other", Image: "scanner:1"})
	create(t, c, job)

	status := awaitReason(t, c, "scan", lifecycle.ReasonScanFailed)
	assert.Equal(t, lifecycle.ContainerSucceeded, status.Containers[0].Outcome)
	assert.Equal(t, int32(2), status.Containers[1].ExitCode)
	assert.Equal(t, "scanner:1@"+digest, observe(c, "scan").Pods[0].Status.ContainerStatuses[0].ImageID)
}

func TestSeededObjectsAreLeftAsTheyAre(t *testing.T) {
	c := simcluster.New(t, simcluster.Options{}, pt.Node("node-1"), newJob("seeded"), &corev1.Pod{ObjectMeta: named("tenant")})
	job, pod := simcluster.List[*batchv1.Job](c)[0], simcluster.List[*corev1.Pod](c)[0]
	assert.Equal(t, newJob("seeded").Spec, job.Spec)
	create(t, c, newJob("z"))
	awaitReason(t, c, "z", lifecycle.ReasonCompleted)
	assert.Equal(t, job, simcluster.List[*batchv1.Job](c)[0])
	assert.Equal(t, pod, simcluster.List[*corev1.Pod](c)[0])
}
