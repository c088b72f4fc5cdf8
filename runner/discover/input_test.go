package discover_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

func TestKeysStayAsTheyAreStoredOnJobs(t *testing.T) {
	assert.Equal(t, "Image linux/arm64 sha256:ab", discover.KeyOf(corev1.ObjectReference{Kind: "Image", Name: "sha256:ab", FieldPath: "linux/arm64"}))
	assert.Equal(t, "Node  a", discover.KeyOf(corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: "a", UID: "1"}))
}

func TestEveryBadArgumentIsNamed(t *testing.T) {
	_, err := discover.New(nil, nil, discover.Config{
		Mode: "Local", Namespaces: []string{"Shop"}, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": ""}},
	}, discover.Hooks{})
	for _, field := range []string{"mode", "namespaces[0]", "selector.matchLabels", "client", "runner", "hooks.Scan"} {
		assert.ErrorContains(t, err, field+":")
	}
	assert.ErrorContains(t, discover.Config{Mode: placement.OnNode, Namespaces: []string{"shop"}}.Validate(), "nodes have no namespace")
}

func TestAMissingRightIsNamedAtOnce(t *testing.T) {
	for want, c := range map[string]struct {
		cfg      discover.Config
		resource string
	}{
		"list pods across the cluster":  {discover.Config{}, "pods"},
		"list pods in namespace shop":   {discover.Config{Namespaces: []string{"shop"}}, "pods"},
		"list nodes across the cluster": {discover.Config{Mode: placement.OnNode}, "*"},
	} {
		t.Run(want, func(t *testing.T) {
			client := fake.NewClientset()
			client.PrependReactor("list", c.resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
				return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("RBAC"))
			})
			r, err := runner.New(client, runner.Config{Name: "test"}, runner.Hooks{Collect: func(context.Context, runner.Result) error { return nil }})
			require.NoError(t, err)
			w, err := discover.New(client, r, c.cfg, discover.Hooks{Scan: func(context.Context, discover.Found) (runner.Scan, error) { return runner.Scan{}, nil }})
			require.NoError(t, err)
			assert.ErrorContains(t, w.Start(context.Background()), "needs the right to "+want)
		})
	}
}
