package discover_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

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

func TestAListInPagesIsReadToItsEnd(t *testing.T) {
	for _, expires := range []bool{false, true} {
		t.Run(fmt.Sprint("the second page expires: ", expires), func(t *testing.T) {
			nodes := []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
			client := fake.NewClientset()
			client.PrependReactor("list", "nodes", func(action clienttesting.Action) (bool, runtime.Object, error) {
				list := &corev1.NodeList{Items: nodes}
				switch options := action.(clienttesting.ListActionImpl).ListOptions; {
				case options.Continue != "" && expires:
					return true, nil, apierrors.NewResourceExpired("the continue token is too old")
				case options.Continue != "":
					list.Items = nodes[1:]
				case options.Limit > 0:
					list.Items, list.Continue = nodes[:1], "b"
				}
				return true, list.DeepCopy(), nil
			})
			r, err := runner.New(client, runner.Config{Name: "test"}, runner.Hooks{Collect: func(context.Context, runner.Result) error { return nil }})
			require.NoError(t, err)
			var found atomic.Int32
			w, err := discover.New(client, r, discover.Config{Mode: placement.OnNode}, discover.Hooks{
				Scan: func(context.Context, discover.Found) (scan runner.Scan, _ error) {
					found.Add(1)
					scan.Spec.Template.Spec.Containers = []corev1.Container{{Name: "scan", Image: "example.com/scanner:1"}}
					return scan, nil
				},
			})
			require.NoError(t, err)
			ctx, stop := context.WithCancel(context.Background())
			done := make(chan error)
			go func() { done <- w.Start(ctx) }()
			assert.Eventually(t, w.Idle, time.Minute, 10*time.Millisecond)
			stop()
			require.NoError(t, <-done)
			assert.EqualValues(t, len(nodes), found.Load())
		})
	}
}
