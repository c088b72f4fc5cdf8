package lifecycle_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
)

const cpuFull = "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity]."

func TestLacks(t *testing.T) {
	const nodeRoom, clusterRoom, quota = lifecycle.ShortageNodeRoom, lifecycle.ShortageClusterRoom, lifecycle.ShortageQuota
	for name, tc := range map[string]struct {
		build func(*world)
		want  lifecycle.Shortage
	}{
		"CPU":                  {notScheduled(cpuFull), nodeRoom},
		"memory and storage":   {notScheduled("0/12 nodes are available: 1 Insufficient ephemeral-storage, 1 Insufficient memory."), nodeRoom},
		"the pod count":        {notScheduled("0/3 nodes are available: 1 Too many pods, 2 node is filtered out by the prefilter result."), nodeRoom},
		"an extended resource": {notScheduled("0/3 nodes are available: 1 Insufficient example.com/gpu."), nodeRoom},
		"pinned by hostname, among tainted nodes": {func(w *world) {
			notScheduled("0/3 nodes are available: 1 Insufficient cpu, 2 node(s) had untolerated taint(s).")(w.pinByHostname("node-a"))
		}, nodeRoom},
		"the kubelet's refusal":     {rejected("OutOfmemory", "Pod was rejected: Node didn't have enough resource: memory"), nodeRoom},
		"the same, between retries": {func(w *world) { rejected("OutOfpods", "")(w.retries(3)) }, nodeRoom},
		"after the deadline":        {leftEvent("FailedScheduling", cpuFull), nodeRoom},
		"unpinned":                  {unpinned(notScheduled("0/3 nodes are available: 2 Insufficient cpu, 1 node(s) had untolerated taint(s).")), clusterRoom},

		"a taint":                {notScheduled("0/3 nodes are available: 1 node(s) had untolerated taint(s)."), ""},
		"only after preemption:": {notScheduled("0/3 nodes are available: 1 node(s) didn't have free ports. preemption: 0/3 nodes are available: 1 Insufficient cpu."), ""},
		"other nodes are full":   {notScheduled("0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu."), ""},
		"the node has gone":      {func(w *world) { notScheduled(cpuFull)(w); w.NodeGone = true }, ""},
		"another rejection":      {rejected("NodePorts", "Pod was rejected: Predicate NodePorts failed"), ""},
		"placed at last":         {func(w *world) { w.boundPod(0).with("scanner", running(0)).event("FailedScheduling", cpuFull, 0, 0) }, ""},

		"a quota on requests":         {refused("exceeded quota: q, requested: requests.cpu=1, used: requests.cpu=2, limited: requests.cpu=2"), quota},
		"a quota that is not counted": {refused("status unknown for quota: q, resources: pods"), quota},
		"a quota, until the deadline": {func(w *world) { refused("exceeded quota: q")(w.failed("DeadlineExceeded", minute)) }, quota},
		"a quota, with no pod cache":  {func(w *world) { refused("exceeded quota: q")(w); w.PodsKnown = false }, quota},
		"must specify":                {refused("failed quota: q: must specify limits.cpu for: scanner"), ""},
		"an outage":                   {refused("failed calling webhook"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			tc.build(w)
			first := w.classify(0)
			assert.Equal(t, tc.want, first.Lacks, "at first sight")
			if tc.want != "" && first.Phase == lifecycle.Pending {
				assert.True(t, first.Stalled())
			}
			assert.Equal(t, tc.want, w.classify(hour).Lacks, "after its grace")
			w.Job.DeletionTimestamp = ptr.To(at(hour))
			assert.Equal(t, tc.want, w.classify(hour).Lacks, "while it is being deleted")
		})
	}
}

func TestANominatedPodIsWaitedFor(t *testing.T) {
	w := newWorld()
	p := w.pod(0).event("FailedScheduling", cpuFull, 0, 0)
	assert.Empty(t, w.classify(0).Lacks, "the event does not say whether a node is nominated")
	p.unschedulable(cpuFull)
	p.Status.NominatedNodeName = "node-a"
	s := w.classify(minute)
	assert.False(t, s.Stalled())
	assert.Empty(t, s.Lacks)
	assert.Contains(t, s.Message, "making room on node node-a")

	s = w.classify(minute + s.RecheckAfter)
	assert.Equal(t, lifecycle.Stuck, s.Phase, "but no longer than any other")
	assert.Empty(t, s.Lacks)
}

func TestARefusalReadsTheSameAtEachTry(t *testing.T) {
	for _, format := range []string{
		`pods "scan-0000%[1]d" is forbidden: exceeded quota: q, requested: cpu=9, used: cpu=%[1]d, limited: cpu=9`,
		`pods "scan-0000%d" is forbidden: violates PodSecurity "restricted:latest"`,
		`Pod "scan-0000%d" is invalid: spec.containers[0].resources.requests: Invalid value`,
	} {
		w := newWorld()
		refused(fmt.Sprintf(format, 1))(w)
		first := w.classify(0)
		w.jobEvent("FailedCreate", "(combined from similar events): Error creating: "+fmt.Sprintf(format, 2), sec)
		assert.Equal(t, first.Message, w.classify(sec).Message)
		assert.True(t, first.PodRefused)
		assert.True(t, w.failed("DeadlineExceeded", minute).classify(minute).PodRefused, "after the deadline")
	}
	assert.False(t, newWorld().classify(hour).PodRefused, "no event shows a refusal")
}
