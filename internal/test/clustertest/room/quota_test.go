//go:build cluster

package room_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/runner"
)

func TestAQuotaIsACapAndNoFailure(t *testing.T) {
	t.Parallel()
	for hard, own := range map[string]corev1.ResourceName{"count/jobs.batch=2": "", "pods=2": "", "requests.memory=64Mi": memory} {
		t.Run(hard, func(t *testing.T) {
			s := newSite(t, own)
			const n = 8
			s.cfg.Limiter.Max = 10
			s.quota(hard)
			s.start(s.scans("app", n, s.holder(nodeB))...)
			s.awaitScanned("app")
			s.requireNoFailure()
			states := s.announced()
			assert.True(t, slices.ContainsFunc(states, func(state runner.State) bool { return state.Reason == string(limiter.ReasonQuotaFull) }))
			t.Log(len(states), "calls of Changed, and", len(s.ended(runner.NoRoom)), "Jobs with no pod")
		})
	}
}

// The cure for NoRoom advises requests of zero. These are the limits of that advice.
func TestWhatAdmissionMakesOfZeroRequests(t *testing.T) {
	t.Parallel()
	zero := corev1.ResourceRequirements{Requests: amounts("cpu=0,memory=0"), Limits: amounts("cpu=1,memory=64Mi")}
	defaults := &corev1.LimitRangeItem{DefaultRequest: amounts("cpu=50m,memory=8Mi")}
	cases := map[string]struct {
		resources corev1.ResourceRequirements
		limits    *corev1.LimitRangeItem
		quota     string

		wantCPU, wantErr string
		wantClass        corev1.PodQOSClass
	}{
		"zero stays beside a limit":    {resources: zero, wantCPU: "0", wantClass: corev1.PodQOSBurstable},
		"zero with no limit":           {resources: corev1.ResourceRequirements{Requests: zero.Requests}, wantCPU: "0", wantClass: corev1.PodQOSBestEffort},
		"defaultRequest leaves zero":   {resources: zero, limits: defaults, wantCPU: "0", wantClass: corev1.PodQOSBurstable},
		"defaultRequest fills a gap":   {limits: defaults, wantCPU: "50m", wantClass: corev1.PodQOSBurstable},
		"a limit fills a gap first":    {resources: corev1.ResourceRequirements{Limits: zero.Limits}, limits: defaults, wantCPU: "1", wantClass: corev1.PodQOSGuaranteed},
		"a minimum refuses zero":       {resources: zero, limits: &corev1.LimitRangeItem{Min: amounts("cpu=1m")}, wantErr: "minimum cpu usage per Container"},
		"any ratio refuses zero":       {resources: zero, limits: &corev1.LimitRangeItem{MaxLimitRequestRatio: amounts("cpu=1000")}, wantErr: "request is 0"},
		"a full quota takes zero":      {resources: zero, quota: "requests.cpu=0,requests.memory=0", wantCPU: "0", wantClass: corev1.PodQOSBurstable},
		"a quota still charges limits": {resources: zero, quota: "limits.cpu=500m", wantErr: "exceeded quota"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "")
			if tc.limits != nil {
				s.limitRange(*tc.limits)
			}
			if tc.quota != "" {
				s.quota(tc.quota)
			}
			pod := s.pod("", clustertest.Busybox)
			pod.Namespace, pod.Spec.Containers[0].Resources = s.namespace, tc.resources
			pod, err := s.CoreV1().Pods(s.namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.wantCPU, pod.Spec.Containers[0].Resources.Requests.Cpu().String())
			assert.Equal(t, tc.wantClass, pod.Status.QOSClass)
		})
	}
}
