package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

func forbid(client *fake.Clientset, verb, resource string) {
	client.PrependReactor(verb, resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("RBAC"))
	})
}

func TestThePriorityClassIsUsedWhereItCanBe(t *testing.T) {
	for name, c := range map[string]struct {
		policy     corev1.PreemptionPolicy
		forbidden  bool
		file, want string
	}{
		"it exists":               {policy: corev1.PreemptNever, want: priorityClass},
		"it does not":             {},
		"it may not be read":      {policy: corev1.PreemptNever, forbidden: true},
		"it would evict":          {policy: corev1.PreemptLowerPriority},
		"the scanner has its own": {policy: corev1.PreemptNever, file: "nodes: {template: {spec: {priorityClassName: own}}}", want: "own"},
	} {
		t.Run(name, func(t *testing.T) {
			client := fake.NewClientset()
			if c.policy != "" {
				client = fake.NewClientset(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: priorityClass}, PreemptionPolicy: &c.policy})
			}
			if c.forbidden {
				forbid(client, "get", "priorityclasses")
			}
			cfg, err := load(t, c.file)
			require.NoError(t, err)
			require.NoError(t, usePriorityClass(context.Background(), client, cfg))
			assert.Equal(t, c.want, cfg.nodes.Template.Spec.PriorityClassName)
		})
	}
}

func TestWithNoRightToListPodsItNamesTheRight(t *testing.T) {
	client := fake.NewClientset()
	forbid(client, "list", "pods")
	cfg, err := load(t, "", "--once")
	require.NoError(t, err)
	err = serve(context.Background(), cluster{client: client}, cfg, slog.Default(), func(context.Context, *operator) bool { return true })
	assert.ErrorContains(t, err, "needs the right to list pods across the cluster")
}

func TestAMissingRightIsNamedBeforeTheWaitForTheLease(t *testing.T) {
	for name, c := range map[string]struct{ verb, resource, scan, want string }{
		"pods":                  {"list", "pods", "images", "needs the right to list pods across the cluster"},
		"pods, for nodes alone": {"list", "pods", "nodes", ""},
		"the lease":             {"get", "leases", "nodes", "needs the right to get lease scans/scanjob-operator"},
	} {
		t.Run(name, func(t *testing.T) {
			client := fake.NewClientset()
			forbid(client, c.verb, c.resource)
			cfg, err := load(t, "", "--scan", c.scan)
			require.NoError(t, err)
			lock := &resourcelock.LeaseLock{LeaseMeta: metav1.ObjectMeta{Namespace: "scans", Name: operatorName}, Client: client.CoordinationV1()}
			err = checkAccess(context.Background(), cluster{client, lock}, cfg)
			if c.want == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.want)
			}
		})
	}
}

// slowLock takes a while over each renewal, and gives up as a client does when its context ends.
type slowLock struct {
	resourcelock.Interface
	renewing chan struct{}
}

func (l slowLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.renewing <- struct{}{}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(100 * time.Millisecond):
		return l.Interface.Update(ctx, record)
	}
}

func TestATermThatEndsDuringARenewalLogsNoError(t *testing.T) {
	var logged strings.Builder
	log := slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
	klog.SetSlogLogger(log)
	defer klog.ClearLogger()
	lock := slowLock{&resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: "scans", Name: operatorName}, Client: fake.NewClientset().CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: "me"},
	}, make(chan struct{}, 10)}
	require.NoError(t, asLeader(context.Background(), lock, log, func(context.Context) error { <-lock.renewing; return nil }))
	assert.Empty(t, logged.String())
	record, _, err := lock.Get(context.Background())
	require.NoError(t, err)
	assert.Empty(t, record.HolderIdentity, "it has released the lease")
}
