package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/scanjob/scanjob/runner"
)

func TestChangedStoresAnEntry(t *testing.T) {
	const revision = "uid/2"
	entry := func(state State, reason, message string) NodeStatus {
		return NodeStatus{Revision: revision, State: state, Reason: reason, Message: message}
	}
	state := func(stage runner.Stage, reason string) runner.State {
		return runner.State{Revision: revision, Stage: stage, Reason: reason, Message: "why"}
	}
	failedOnce := state(runner.Retrying, "ScanFailed")
	failedOnce.Failures = 1
	gaveWay := state(runner.Retrying, "Unschedulable")
	gaveWay.GaveWay, gaveWay.Failures = true, 1 // an earlier Job failed
	waiting := entry(Waiting, "Full", "why")
	result := NodeStatus{Revision: revision, State: Scanned, Result: "clean"}
	cases := map[string]struct {
		nodeGone bool
		stored   NodeStatus
		state    runner.State
		want     NodeStatus
	}{
		"queued":         {state: state(runner.Queued, "Full"), want: waiting},
		"running":        {stored: waiting, state: state(runner.Running, "Starting"), want: entry(Scanning, "Starting", "why")},
		"backing off":    {state: failedOnce, want: entry(Failed, "Backoff", "ScanFailed: why")},
		"create refused": {state: state(runner.Retrying, "CreateRefused"), want: entry(Failed, "CreateFailed", "CreateRefused: why")},
		"gave way":       {state: gaveWay, want: entry(Waiting, "Unschedulable", "why")},
		"not counted":    {state: state(runner.Retrying, "JobNotSeen"), want: entry(Waiting, "JobNotSeen", "why")},
		"parked":         {state: state(runner.GivenUp, "ScanFailed"), want: entry(Failed, "Parked", "ScanFailed: why")},
		"invalid":        {state: state(runner.GivenUp, runner.ReasonInvalidScan), want: entry(Skipped, "InvalidSpec", "why")},

		"a late call keeps the result":            {stored: result, state: state(runner.Running, "Running"), want: result},
		"a late call of an older spec is ignored": {stored: waiting, state: runner.State{Revision: "uid/1", Stage: runner.Running}, want: waiting},
		"an older spec's result is replaced": {
			stored: NodeStatus{Revision: "uid/1", State: Scanned, Result: "clean"}, state: state(runner.Queued, "Full"), want: waiting,
		},
		"a node that is gone loses its entry": {nodeGone: true, stored: result, state: state(runner.Skipped, "NodeNotFound")},
		"a node that is gone gets no entry":   {nodeGone: true, state: state(runner.Skipped, "NodeNotFound")},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			scan := &NodeScan{ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: "kernel", UID: "uid", Generation: 2}}
			k := key{Scan: client.ObjectKeyFromObject(scan), Node: "worker"}
			if tc.stored != (NodeStatus{}) {
				scan.Status.Nodes = map[string]NodeStatus{k.Node: tc.stored}
			}
			cluster := fake.NewClientBuilder().WithScheme(newScheme()).WithObjects(scan).WithStatusSubresource(scan).Build()
			if !tc.nodeGone {
				require.NoError(t, cluster.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: k.Node}}))
			}

			tc.state.Key = k.String()
			require.NoError(t, (&reconciler{client: cluster, live: cluster}).changed(t.Context(), tc.state))

			var got NodeScan
			require.NoError(t, cluster.Get(t.Context(), k.Scan, &got))
			if diff := cmp.Diff(tc.want, got.Status.Nodes[k.Node]); diff != "" {
				t.Errorf("entry (-want +got):\n%s", diff)
			}
		})
	}
}
