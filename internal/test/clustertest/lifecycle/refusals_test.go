//go:build cluster

package lifecycle_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/lifecycle"
)

func amount(name corev1.ResourceName, quantity string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(quantity)}
}

func TestPodRefusedByQuota(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		hard  corev1.ResourceList
		lacks lifecycle.Shortage
		fault lifecycle.Fault
		says  string
	}{
		"on pods":          {amount(corev1.ResourcePods, "0"), lifecycle.ShortageQuota, lifecycle.FaultCluster, "exceeded quota: q, requested: pods=1, limited: pods=0."},
		"on requests":      {amount(corev1.ResourceRequestsCPU, "1m"), lifecycle.ShortageQuota, lifecycle.FaultCluster, "requested: requests.cpu=2m, limited: requests.cpu=1m."},
		"on what is unset": {amount(corev1.ResourceLimitsMemory, "1Gi"), "", lifecycle.FaultConfig, "the pod is forbidden: failed quota: q: must specify"},
	} {
		t.Run(name, func(t *testing.T) {
			scanner := shell("scanner", "true")
			scanner.Resources.Requests = amount(corev1.ResourceCPU, "2m")
			s := newScan(t, clustertest.NodeA, scanner)
			s.cfg.Grace.PodCreation = seconds(3600)
			quotas := s.CoreV1().ResourceQuotas(s.job.Namespace)
			_, err := quotas.Create(ctx, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "q"}, Spec: corev1.ResourceQuotaSpec{Hard: tc.hard}}, metav1.CreateOptions{})
			require.NoError(t, err)
			clustertest.Eventually(t, clustertest.Patience, func() error {
				quota, err := quotas.Get(ctx, "q", metav1.GetOptions{})
				if err == nil && len(quota.Status.Used) == 0 {
					err = errors.New("the quota has no status")
				}
				return err
			})
			s.create()
			s.await(lifecycle.Pending, lifecycle.ReasonPodRefused)
			s.cfg.Grace.PodCreation = seconds(2)
			status := s.await(lifecycle.Stuck, lifecycle.ReasonPodRefused)
			assert.Contains(t, status.Message, tc.says)
			assert.Equal(t, tc.lacks, status.Lacks)
			assert.Equal(t, tc.fault, status.Fault)
			assert.True(t, status.PodRefused)
			s.remove()
		})
	}
}

// awaitFault follows the Job to the first sign of trouble that mentions words.
func (s *scan) awaitFault(words string) lifecycle.Status {
	s.t.Helper()
	var status lifecycle.Status
	clustertest.Eventually(s.t, clustertest.Patience, func() error {
		if status = s.classify(); status.Fault == "" || !strings.Contains(status.Message, words) {
			return fmt.Errorf("want a fault with %q, have %+v", words, status)
		}
		return nil
	})
	s.t.Log(status.Message)
	return status
}

func TestNoRoom(t *testing.T) {
	t.Parallel()
	pinned := func(*corev1.PodSpec) {}
	for name, tc := range map[string]struct {
		resource corev1.ResourceName
		place    func(*corev1.PodSpec)
		says     string
		want     lifecycle.Shortage
	}{
		"memory":               {corev1.ResourceMemory, pinned, "Insufficient memory", lifecycle.ShortageNodeRoom},
		"storage":              {corev1.ResourceEphemeralStorage, pinned, "Insufficient ephemeral-storage", lifecycle.ShortageNodeRoom},
		"an extended resource": {"example.com/gpu", pinned, "Insufficient example.com/gpu", lifecycle.ShortageNodeRoom},
		"unpinned":             {corev1.ResourceMemory, func(spec *corev1.PodSpec) { spec.Affinity = nil }, "Insufficient memory", lifecycle.ShortageClusterRoom},
		"with nodeName": {
			corev1.ResourceMemory, func(spec *corev1.PodSpec) { spec.Affinity, spec.NodeName = nil, clustertest.NodeA }, "OutOfmemory", lifecycle.ShortageNodeRoom,
		},
		"on a node that has other labels too": {
			corev1.ResourceMemory, func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"example.com/pool": "none"} }, "didn't match", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			huge := shell("scanner", "true")
			huge.Resources.Limits = amount(tc.resource, "1000T")
			s := newScan(t, clustertest.NodeA, huge)
			tc.place(&s.job.Spec.Template.Spec)
			s.create()
			s.awaitFault(tc.says)
			// The scheduler's event comes before the pod's status, and only that proves a lack of room.
			clustertest.Eventually(t, clustertest.Patience, func() error {
				if status := s.Pods(t, s.job.Namespace)[0].Status; len(status.Conditions) == 0 && status.Phase == corev1.PodPending {
					return errors.New("the pod's status shows no refusal")
				}
				return nil
			})
			assert.Equal(t, tc.want, s.classify().Lacks)
		})
	}
}

func TestAdmissionAddsANodeSelector(t *testing.T) {
	s := newScan(t, clustertest.NodeA, shell("scanner", "true"))
	classes := s.NodeV1().RuntimeClasses()
	class, err := classes.Create(ctx, &nodev1.RuntimeClass{
		ObjectMeta: metav1.ObjectMeta{Name: s.job.Namespace}, Handler: "runc",
		Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{"example.com/pool": "apps"}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, classes.Delete(ctx, class.Name, metav1.DeleteOptions{})) })
	s.job.Spec.Template.Spec.RuntimeClassName = &class.Name
	s.create()
	assert.Equal(t, lifecycle.FaultConfig, s.awaitFault("admission added the node selector example.com/pool=apps").Fault)
}

func TestContainerThatCannotStart(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		change func(*corev1.PodSpec)
		says   string
		reason lifecycle.Reason
	}{
		"a missing command": {func(spec *corev1.PodSpec) { spec.Containers[0].Command = []string{"/none"} }, "/none", lifecycle.ReasonStartError},
		"a command that the kernel cannot run": {func(spec *corev1.PodSpec) {
			spec.InitContainers = []corev1.Container{shell("copy", `printf '\177ELF other' > /v/scan; chmod +x /v/scan`)}
			spec.InitContainers[0].VolumeMounts = spec.Containers[0].VolumeMounts
			spec.Containers[0].Command, spec.Containers[0].TerminationMessagePolicy = []string{"/v/scan"}, corev1.TerminationMessageFallbackToLogsOnError
		}, "architecture", lifecycle.ReasonStartError},
		"a command with no interpreter": {func(spec *corev1.PodSpec) {
			spec.InitContainers = []corev1.Container{shell("copy", `echo '#!/none' > /v/scan; chmod +x /v/scan`)}
			spec.InitContainers[0].VolumeMounts = spec.Containers[0].VolumeMounts
			spec.Containers[0].Command, spec.Containers[0].TerminationMessagePolicy = []string{"/v/scan"}, corev1.TerminationMessageFallbackToLogsOnError
		}, "interpreter", lifecycle.ReasonStartError},
		"a host path that cannot be made": {func(spec *corev1.PodSpec) {
			spec.Volumes[0].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/proc/none"}}
		}, "hostPath volume v needs /proc/none", lifecycle.ReasonVolumeFailed},
		"a host path that must exist": {func(spec *corev1.PodSpec) {
			spec.Volumes[0].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/proc/none", Type: ptr.To(corev1.HostPathDirectory)}}
		}, "hostPath volume v needs /proc/none", lifecycle.ReasonVolumeFailed},
	} {
		t.Run(name, func(t *testing.T) {
			scanner := shell("scanner", "true")
			scanner.VolumeMounts = []corev1.VolumeMount{{Name: "v", MountPath: "/v"}}
			s := newScan(t, clustertest.NodeB, scanner)
			spec := &s.job.Spec.Template.Spec
			spec.Volumes = []corev1.Volume{{Name: "v"}}
			tc.change(spec)
			s.create()
			status := s.awaitFault(tc.says)
			assert.Equal(t, tc.reason, status.Reason)
			assert.Equal(t, lifecycle.FaultConfig, status.Fault)
		})
	}
}
