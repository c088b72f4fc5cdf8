package tolerations_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/tolerations"
)

func TestCatalogue(t *testing.T) {
	for class, keys := range map[tolerations.Class][]string{
		"Reserved": {
			"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "CriticalAddonsOnly", "nvidia.com/gpu",
			"kubernetes.azure.com/scalesetpriority", "sandbox.gke.io/runtime", "kubernetes.io/arch", "unheard-of", "",
			"example.com/startup-team", "example.com/tls-termination", "example.com/ready", "example.com/virtualization", "not-ready.example.com/pool",
			"example.com/do-not-drain", "example.com/DoNotDrain", "no-shutdown", "example.com/auto-shutdown", "example.com/non-terminating",
		},
		"Transient": {
			"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.kubernetes.io/unschedulable",
			"node.kubernetes.io/memory-pressure", "node.kubernetes.io/disk-pressure", "node.kubernetes.io/pid-pressure",
			"node.kubernetes.io/network-unavailable", "node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered",
			"startup-taint.cluster-autoscaler.kubernetes.io/x", "ignore-taint.cluster-autoscaler.kubernetes.io/x",
			"status-taint.cluster-autoscaler.kubernetes.io/x", "node.cilium.io/agent-not-ready", "cni.istio.io/not-ready",
			"ebs.csi.aws.com/agent-not-ready", "efs.csi.aws.com/agent-not-ready", "readiness.k8s.io/network",
			"node.gardener.cloud/critical-components-not-ready", "node.machine.sapcloud.io/instance-not-ready", "node.cluster.x-k8s.io/uninitialized",
			"node.deckhouse.io/bashible-uninitialized", "node.deckhouse.io/csi-not-bootstrapped", "remediator.kubernetes.azure.com/unschedulable",
			"cloud.google.com/maintenance-window-started", "medik8s.io/remediation", "node.gke.io/balloon-pod-resize",
			"git-cache-not-ready", "example.com/NetworkNotReady", "example.com/agent_not_ready", "example.com/startup", "example.com/drain",
			"example.com/not-ready-yet", "example.com/uninitialized-disks",
			"NodeReadiness", "nidhogg.uswitch.com/kube-system.kiam", "example.com/arduino-startup",
		},
		"Leaving": {
			"node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown", "karpenter.sh/disrupted",
			"karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler",
			"aws-node-termination-handler/spot-itn", "aws-node-termination-handler/rebalance-recommendation",
			"cloud.google.com/impending-node-termination", "node.cluster.x-k8s.io/outdated-revision", "atlassian.com/escalator",
			"autoscaling.cast.ai/draining", "example.com/terminating", "example.com/ToBeDeleted", "example.com/spot-termination",
			"example.com/marked-for-deletion", "example.com/ScheduledForRemoval", "example.com/pending-termination",
		},
		"Virtual": {
			"virtual-kubelet.io/provider", "virtual-node.liqo.io/not-allowed", "virtual-node.interlink/no-schedule", "kwok.x-k8s.io/node",
			"eks.tke.cloud.tencent.com/eklet", "vci.vke.volcengine.com/node-type", "example.com/virtual-node",
		},
	} {
		for _, key := range keys {
			t.Run(key, func(t *testing.T) { assert.Equal(t, class, tolerations.Policy{}.ClassOf(corev1.Taint{Key: key})) })
		}
	}
	const computeType = "eks.amazonaws.com/compute-type"
	assert.Equal(t, tolerations.Virtual, tolerations.Policy{}.ClassOf(corev1.Taint{Key: computeType, Value: "fargate"}))
	assert.Equal(t, tolerations.Reserved, tolerations.Policy{}.ClassOf(corev1.Taint{Key: computeType, Value: "hybrid"}))
}

func TestPolicyOnlyRaisesAClass(t *testing.T) {
	policy := tolerations.Policy{
		Transient: []string{"warming", "karpenter.sh/", "both"},
		Leaving:   []string{"node.kubernetes.io/unschedulable", "virtual-kubelet.io/", "both", "remote"},
		Virtual:   []string{"remote"},
	}
	for key, want := range map[string]tolerations.Class{
		"warming":                          tolerations.Transient,
		"remote":                           tolerations.Virtual,
		"both":                             tolerations.Leaving,
		"karpenter.sh/disrupted":           tolerations.Leaving,
		"node.kubernetes.io/unschedulable": tolerations.Leaving,
		"virtual-kubelet.io/provider":      tolerations.Virtual,
	} {
		t.Run(key, func(t *testing.T) {
			assert.Equal(t, want, policy.ClassOf(corev1.Taint{Key: key}))
		})
	}
}

func TestKeysAndPrefixes(t *testing.T) {
	policy := tolerations.Policy{Deny: []string{"dedicated", "example.com/", "team-", "gpu*", "nvidia.com"}}
	require.NoError(t, policy.Validate())
	for key, want := range map[string]bool{
		"dedicated": true, "dedicated-too": false, "example.com/a": true, "example.community/a": false,
		"team-a": true, "team": false, "gpus": true, "nvidia.com/gpu": true, "nvidia.company/gpu": false,
	} {
		t.Run(key, func(t *testing.T) {
			assert.Equal(t, want, policy.Denies(corev1.Taint{Key: key}))
		})
	}
}

func TestValidateNamesEveryBadField(t *testing.T) {
	err := tolerations.Policy{
		Always: []corev1.Toleration{
			{Value: "x"},
			{Key: "a", Operator: "Exists", Value: "x"},
			{Key: "a", Effect: "NoSchedule", TolerationSeconds: ptr.To[int64](1)},
			{Key: "a b", Operator: "In", Effect: "Never"},
		},
		Derive: "Some", Deny: []string{""}, Transient: []string{"a b"}, Leaving: []string{"ok", "a/b/"}, Virtual: []string{"a b"},
	}.Validate()
	for _, path := range []string{
		"always[0].operator", "always[1].value", "always[2].effect", "always[3].key", "always[3].operator", "always[3].effect",
		"derive", "deny[0]", "transient[0]", "leaving[1]", "virtual[0]",
	} {
		assert.ErrorContains(t, err, path+":")
	}
	assert.NoError(t, tolerations.Policy{Derive: "Auto"}.Validate())
}

func TestDeriveTakesAnyCase(t *testing.T) {
	for text, want := range map[string]tolerations.Derive{"auto": "", "ALL": "All", "none": "None", "Some": "Some"} {
		t.Run(text, func(t *testing.T) {
			var policy tolerations.Policy
			require.NoError(t, json.Unmarshal([]byte(`{"derive":"`+text+`"}`), &policy))
			assert.Equal(t, want, policy.Derive)
		})
	}
}

func TestTolerates(t *testing.T) {
	taint := corev1.Taint{Key: "level", Value: "5", Effect: corev1.TaintEffectNoSchedule}
	for toleration, want := range map[corev1.Toleration]bool{
		{Operator: "Exists"}:                           true,
		{Operator: "Exists", Effect: "NoExecute"}:      false,
		{Key: "level", Value: "5"}:                     true,
		{Key: "level"}:                                 false,
		{Key: "other", Operator: "Exists"}:             false,
		{Key: "level", Operator: "Lt", Value: "6"}:     true,
		{Key: "level", Operator: "Lt", Value: "06"}:    false,
		{Key: "level", Operator: "Gt", Value: "4"}:     true,
		{Key: "level", Operator: "Gt", Value: "5"}:     false,
		{Key: "level", Operator: "Strange", Value: ""}: false,
	} {
		t.Run(toleration.String(), func(t *testing.T) {
			assert.Equal(t, want, tolerations.Tolerates([]corev1.Toleration{toleration}, taint))
		})
	}
}
