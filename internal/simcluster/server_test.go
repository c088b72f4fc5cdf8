package simcluster_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/simcluster"
)

func TestAnObjectsLife(t *testing.T) {
	for _, format := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		t.Run(format, func(t *testing.T) {
			config := simcluster.New(t, simcluster.Options{}).Config()
			config.ContentType = format
			pods := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(namespace)
			list, err := pods.List(ctx, metav1.ListOptions{})
			require.NoError(t, err)

			created, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "app-"}}, metav1.CreateOptions{})
			require.NoError(t, err)
			assert.Len(t, created.Name, len("app-")+5)
			_, err = pods.Create(ctx, &corev1.Pod{ObjectMeta: named(created.Name)}, metav1.CreateOptions{})
			assert.True(t, apierrors.IsAlreadyExists(err), err)

			for kind, patch := range map[types.PatchType]string{
				types.MergePatchType:          `{"metadata":{"labels":{"merge":"yes"}}}`,
				types.StrategicMergePatchType: `{"metadata":{"annotations":{"strategic":"yes"}}}`,
				types.JSONPatchType:           `[{"op":"add","path":"/spec/nodeName","value":"node-1"}]`,
			} {
				_, err = pods.Patch(ctx, created.Name, kind, []byte(patch), metav1.PatchOptions{})
				require.NoError(t, err)
			}
			_, err = pods.Update(ctx, created, metav1.UpdateOptions{})
			assert.True(t, apierrors.IsConflict(err), err)

			selected := metav1.ListOptions{LabelSelector: "merge", FieldSelector: "spec.nodeName=node-1,status.phase=Pending"}
			found, err := pods.List(ctx, selected)
			require.NoError(t, err)
			require.Len(t, found.Items, 1)
			pod := &found.Items[0]
			assert.Equal(t, "yes", pod.Annotations["strategic"])
			pod.Status.Phase = corev1.PodRunning
			same, err := pods.Update(ctx, pod, metav1.UpdateOptions{})
			require.NoError(t, err)
			assert.Equal(t, pod.ResourceVersion, same.ResourceVersion, "an update leaves the status")
			_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			require.NoError(t, err)

			selected.ResourceVersion = list.ResourceVersion
			w, err := pods.Watch(ctx, selected)
			require.NoError(t, err)
			defer w.Stop()
			assert.Equal(t, watch.Added, (<-w.ResultChan()).Type, "it came to match")
			event := <-w.ResultChan()
			if event.Type == watch.Modified {
				event = <-w.ResultChan()
			}
			assert.Equal(t, watch.Deleted, event.Type, "it no longer matches")

			err = pods.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions("another"))
			assert.True(t, apierrors.IsConflict(err), err)
			require.NoError(t, pods.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
			_, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), err)
		})
	}
}

func TestOtherKindsAreServed(t *testing.T) {
	client := simcluster.New(t, simcluster.Options{}, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}},
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "low"}, Value: -5}, &coordinationv1.Lease{ObjectMeta: named("leader")}).Client()
	_, err := client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	require.NoError(t, err)
	_, err = client.CoordinationV1().Leases(namespace).Get(ctx, "leader", metav1.GetOptions{})
	require.NoError(t, err)
	class, err := client.SchedulingV1().PriorityClasses().Get(ctx, "low", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, int32(-5), class.Value)
}

func TestBadRequestsAreRefused(t *testing.T) {
	client := simcluster.New(t, simcluster.Options{}).Client()
	_, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.hostname=a"})
	assert.ErrorContains(t, err, "field label not supported: spec.hostname")
	_, err = client.BatchV1().Jobs(namespace).Create(ctx, &batchv1.Job{ObjectMeta: named("empty")}, metav1.CreateOptions{})
	assert.True(t, apierrors.IsInvalid(err), err)
	_, err = client.CoreV1().Secrets(namespace).Patch(ctx, "a", types.ApplyPatchType, []byte("{}"), metav1.PatchOptions{})
	assert.ErrorContains(t, err, "use Attach")
}

// Newer informers list through a watch.
func TestAWatchCanBeginWithTheList(t *testing.T) {
	client := simcluster.New(t, simcluster.Options{}, &corev1.Secret{ObjectMeta: named("a")}).Client()
	w, err := client.CoreV1().Secrets("").Watch(ctx, metav1.ListOptions{SendInitialEvents: ptr.To(true), AllowWatchBookmarks: true})
	require.NoError(t, err)
	defer w.Stop()
	assert.Equal(t, watch.Added, (<-w.ResultChan()).Type)
	assert.Contains(t, (<-w.ResultChan()).Object.(*corev1.Secret).Annotations, metav1.InitialEventsAnnotationKey)
}

func TestFaults(t *testing.T) {
	c := simcluster.New(t, simcluster.Options{})
	secrets := c.Client().CoreV1().Secrets(namespace)
	add := func(name string) error {
		_, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: named(name)}, metav1.CreateOptions{})
		return err
	}

	c.Refuse("create secrets", http.StatusForbidden)
	assert.True(t, apierrors.IsForbidden(add("a")))
	c.Refuse("create secrets", 0)

	c.Intercept(func(_ context.Context, _ simcluster.Request, serve func() error) error {
		return errors.Join(serve(), errors.New("the answer was lost"))
	})
	assert.ErrorContains(t, add("a"), "the answer was lost")
	c.Intercept(nil)
	assert.True(t, apierrors.IsAlreadyExists(add("a")))
	assert.Equal(t, map[string]int{"create secrets": 3}, c.Requests())

	c.Compact()
	_, err := secrets.Watch(ctx, metav1.ListOptions{ResourceVersion: "1"})
	assert.True(t, apierrors.IsResourceExpired(err), err)

	w, err := secrets.Watch(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	defer w.Stop()
	assert.Equal(t, watch.Added, (<-w.ResultChan()).Type)
	c.Lag("secrets", time.Hour)
	require.NoError(t, add("late"))
	c.Outage(time.Hour)
	_, open := <-w.ResultChan()
	assert.False(t, open, "the watch breaks before the late change is due")
	assert.ErrorContains(t, add("b"), "connection refused")
}
