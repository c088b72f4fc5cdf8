//go:build go1.25

package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/scanjob/scanjob/runner"
)

// unstarted returns an operator that watches nothing, so that a test can call its parts.
func unstarted(t *testing.T, client *fake.Clientset, args ...string) *operator {
	cfg, err := load(t, "", args...)
	require.NoError(t, err)
	o, err := newOperator(cfg, client, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return o
}

func TestAFailureIsSavedAgainUnlessThatIsForbidden(t *testing.T) {
	client := fake.NewClientset()
	down := true
	client.PrependReactor("create", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
		return down, nil, apierrors.NewServiceUnavailable("etcd has no leader")
	})
	o := unstarted(t, client)
	state := runner.State{Key: "Node  a", Stage: runner.GivenUp, Failures: 5}
	require.Error(t, o.stateChanged(t.Context(), state), "only an error has the runner repeat the call")
	down = false
	require.NoError(t, o.stateChanged(t.Context(), state))
	assert.NotNil(t, o.failures.get(parseKey(state.Key)))

	forbid(client, "patch", "configmaps")
	state.Failures++
	assert.NoError(t, o.stateChanged(t.Context(), state))
}

func TestAFullQuotaOfConfigMapsDoesNotStopPruning(t *testing.T) {
	client, dir := fake.NewClientset(), t.TempDir()
	gone, undescribed := key{kind: kindNode, name: "gone"}, key{kind: kindNode, name: "a"}
	require.NoError(t, os.WriteFile(filepath.Join(dir, fileName(undescribed, "")), nil, 0o600))
	o := unstarted(t, client, "--output-dir", dir, "--prune-after", "1h")
	o.targets[undescribed] = target{wanted: true}
	require.NoError(t, o.results.save(t.Context(), gone, "old", map[string]string{"file": "old.out", "goneSince": "2000-01-01T00:00:00Z"}))
	forbid(client, "create", "configmaps")
	client.ClearActions()

	o.keepUp(t.Context())
	// The fake client would carry out a request that the refusal has cancelled, so the order is what shows.
	var verbs []string
	for _, action := range client.Actions() {
		verbs = append(verbs, action.GetVerb())
	}
	assert.Equal(t, []string{"delete", "create"}, verbs)
}

func TestOnceDoesNotFailForATargetThatComesDuringItsLastWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: "old", Labels: ownLabels()}, Data: map[string]string{"kind": kindNode, "name": "gone"},
		})
		o := unstarted(t, client, "--once")
		client.PrependReactor("patch", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.targets[key{kind: kindNode, name: "new"}] = target{wanted: true}
			return false, nil, nil
		})
		var result outcome
		require.NoError(t, o.run(t.Context(), func(ctx context.Context, o *operator) { result = o.finish(ctx, newDisplay(io.Discard)) }))
		require.Len(t, o.wanted(), 1)
		assert.NoError(t, result.summarize(io.Discard))
	})
}
