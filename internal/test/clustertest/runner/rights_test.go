//go:build cluster

package runner_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2/ktesting"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/runner"
)

// needed are the rights that the manual lists, but for events.
var needed = []string{"list nodes", "watch nodes", "list jobs", "watch jobs", "create jobs", "delete jobs", "list pods", "watch pods", "get pods/log"}

// grant has the runner act as a user with just these rights: on nodes across the cluster, and otherwise in its namespace.
func (h *host) grant(rights []string) {
	user := "runner-" + h.namespace
	for _, right := range rights {
		namespace := h.namespace
		if strings.HasSuffix(right, " nodes") {
			namespace = ""
		}
		h.Grant(h.t, user, namespace, right)
	}
	h.access.Impersonate.UserName = user
}

func TestRightsToEventsAreOptional(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.grant(needed)
	h.start(h.scan("a", "echo ok"))
	h.awaitTold("a", runner.Scanned, "")
	h.awaitRest()
	assert.Equal(t, map[string][]string{"a": {"ok"}}, h.results())
	assert.Empty(t, h.jobNames())

	require.Len(t, h.Summary().Warnings, 1)
	assert.Contains(t, h.Summary().Warnings[0], "list events in namespace "+h.namespace)
	logged := h.log.GetSink().(ktesting.Underlier).GetBuffer().String()
	assert.Equal(t, 1, strings.Count(logged, "events cannot be read"), logged)
	assert.Equal(t, 1, h.sent()["GET/events"])
}

func TestRightsThatAreMissingAreNamedByStart(t *testing.T) {
	t.Parallel()
	for _, missing := range []string{"list nodes", "watch nodes", "list jobs", "watch jobs", "list pods", "watch pods"} {
		t.Run(missing, func(t *testing.T) {
			h := newHost(t)
			h.grant(slices.DeleteFunc(slices.Clone(needed), func(right string) bool { return right == missing }))
			h.build()
			limited, cancel := context.WithTimeout(ctx, clustertest.Patience)
			defer cancel()
			err := h.Start(limited)
			require.ErrorContains(t, err, "needs the right to "+missing)
			assert.Equal(t, 1, strings.Count(err.Error(), "needs the right"))
		})
	}
}
