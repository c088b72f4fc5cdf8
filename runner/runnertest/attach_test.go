//go:build cluster

package runnertest_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

// The API server validates every state that the controllers write, and Attach fails the test if it refuses one.
func TestAttach(t *testing.T) {
	kubeconfig := os.Getenv("BARE_KUBECONFIG")
	if kubeconfig == "" {
		t.Skip("it needs an API server with no controllers: run it through .ci/cluster/bare.sh")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)
	config.QPS = -1
	config = runnertest.Attach(t, config, func(job *batchv1.Job) runnertest.Run {
		switch job.Name {
		case "fails", "crashes":
			return runnertest.Run{ExitCode: 3}
		case "endless", "late":
			return runnertest.Run{For: patience * 100}
		}
		return runnertest.Run{Log: "a report\n", Stall: lifecycle.Reason(job.Annotations["stall"])}
	})
	client := kubernetes.NewForConfigOrDie(config)
	_, err = client.CoreV1().Nodes().Create(ctx, placementtest.Node("node-1"), metav1.CreateOptions{})
	require.NoError(t, err)
	jobs := client.BatchV1().Jobs(namespace)
	awaitCondition := func(t *testing.T, name string, kind batchv1.JobConditionType) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			job, err := jobs.Get(ctx, name, metav1.GetOptions{})
			require.NoError(t, err)
			require.NotEmpty(t, job.Status.Conditions)
			assert.Equal(t, kind, job.Status.Conditions[len(job.Status.Conditions)-1].Type)
		}, patience, tick)
	}

	t.Run("a scan succeeds, and its log can be read", func(t *testing.T) {
		job := newJob("succeeds")
		job.Spec.Template.Spec.InitContainers = []corev1.Container{
			{Name: "init", Image: "helper:1"}, {Name: "sidecar", Image: "helper:1", RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways)},
		}
		create(t, client, job)
		awaitCondition(t, "succeeds", batchv1.JobComplete)
		assert.Equal(t, "a report\n", logOf(t, client, await(t, client, "succeeds", lifecycle.Succeeded, lifecycle.ReasonCompleted)))
		_, err := client.CoreV1().Pods(namespace).GetLogs("none", &corev1.PodLogOptions{}).DoRaw(ctx)
		assert.True(t, apierrors.IsNotFound(err), err)
	})
	t.Run("reading a log takes the right to", func(t *testing.T) {
		create(t, client, newJob("guarded"))
		awaitCondition(t, "guarded", batchv1.JobComplete)
		pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=guarded"})
		require.NoError(t, err)
		require.Len(t, pods.Items, 1)
		host := rest.CopyConfig(config)
		host.Impersonate.UserName = "host"
		read := func() ([]byte, error) {
			return kubernetes.NewForConfigOrDie(host).CoreV1().Pods(namespace).GetLogs(pods.Items[0].Name, &corev1.PodLogOptions{}).DoRaw(ctx)
		}
		_, err = read()
		assert.True(t, apierrors.IsForbidden(err), err)

		name := metav1.ObjectMeta{Name: "logs"}
		rule := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}}
		_, err = client.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{rule}}, metav1.CreateOptions{})
		require.NoError(t, err)
		binding := &rbacv1.RoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "host"}}}
		_, err = client.RbacV1().RoleBindings(namespace).Create(ctx, binding, metav1.CreateOptions{})
		require.NoError(t, err)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			log, err := read()
			require.NoError(t, err)
			assert.Equal(t, "a report\n", string(log))
		}, patience, tick)
	})
	t.Run("scans fail", func(t *testing.T) {
		crashes, late := newJob("crashes"), newJob("late")
		crashes.Spec.BackoffLimit, crashes.Spec.Template.Spec.RestartPolicy = ptr.To[int32](2), corev1.RestartPolicyOnFailure
		late.Spec.ActiveDeadlineSeconds = ptr.To[int64](1)
		for _, job := range []*batchv1.Job{newJob("fails"), crashes, late} {
			awaitCondition(t, create(t, client, job).Name, batchv1.JobFailed)
		}
		await(t, client, "fails", lifecycle.Failed, lifecycle.ReasonScanFailed)
		await(t, client, "late", lifecycle.Failed, lifecycle.ReasonDeadlineExceeded)
	})
	for _, reason := range stalls {
		t.Run(string(reason), func(t *testing.T) {
			job := newJob(strings.ToLower(string(reason)))
			job.Annotations = map[string]string{"stall": string(reason)}
			await(t, client, create(t, client, job).Name, lifecycle.Stuck, reason)
		})
	}
	t.Run("a Job is resumed, suspended and deleted with what it owns", func(t *testing.T) {
		job := newJob("endless")
		job.Spec.Suspend = ptr.To(true)
		job = create(t, client, job)
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "owned", OwnerReferences: []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}}}
		_, err := client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
		require.NoError(t, err)
		for _, suspend := range []string{"false", "true", "false"} {
			_, err := jobs.Patch(ctx, job.Name, types.MergePatchType, []byte(`{"spec":{"suspend":`+suspend+`}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				job, err := jobs.Get(ctx, job.Name, metav1.GetOptions{})
				require.NoError(t, err)
				assert.Equal(t, suspend == "false", ptr.Deref(job.Status.Ready, 0) == 1)
			}, patience, tick)
		}
		require.NoError(t, jobs.Delete(ctx, job.Name, metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationForeground)}))
		require.Eventually(t, func() bool {
			_, err := jobs.Get(ctx, job.Name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		}, patience, tick)
		_, err = client.CoreV1().Secrets(namespace).Get(ctx, secret.Name, metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err), err)
		pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)})
		require.NoError(t, err)
		assert.Empty(t, pods.Items)
	})
	t.Run("a quota is counted", func(t *testing.T) {
		quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}}
		quota.Spec.Hard = corev1.ResourceList{"count/jobs.batch": resource.MustParse("1")}
		_, err := client.CoreV1().ResourceQuotas(namespace).Create(ctx, quota, metav1.CreateOptions{})
		require.NoError(t, err)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			_, err := jobs.Create(ctx, newJob("refused"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			assert.ErrorContains(t, err, "exceeded quota: none")
		}, patience, tick)
	})
}
