//go:build cluster

package operator_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/internal/test/slotlog"
	"github.com/scanjob/scanjob/lifecycle"
)

// drain is five slow scans through two slots, with waits cut short.
type drain struct {
	*rig
	targets []string
}

func newDrain(t *testing.T, nodes ...string) drain {
	d := drain{newRig(t), markers("slow", 5)}
	d.deploy(nodes, d.targets...)
	return d
}

func (d drain) start() *process {
	const config = `
limiter: {max: 2, backoff: 2s, reservationTimeout: 20s}
lifecycle: {grace: {podCreation: 3s, nodeNotReady: 3s}}`
	return d.rig.start(markerScanner+config, "--scan", "images")
}

func (d drain) requireRecovery(p *process) {
	d.t.Helper()
	d.awaitResults(d.targets...)
	d.awaitNothingLeft()
	assert.LessOrEqual(d.t, slotlog.Peak(d.log.Scans()), 2)
	p.stop()
}

func TestFaultOperatorKilledInMidDrain(t *testing.T) {
	d := newDrain(t, clustertest.NodeA)
	first := d.start()
	d.eventually(func() error {
		if len(d.results()) == 0 {
			return fmt.Errorf("no result yet")
		}
		return nil
	})
	d.awaitRunning()
	first.kill()
	require.Less(t, len(d.results()), len(d.targets))
	d.requireRecovery(d.start())
	assert.Len(t, d.log.Scans(), len(d.targets), "no scan is run twice")
}

func TestAStandbyTakesOverInMidDrain(t *testing.T) {
	d := newDrain(t, clustertest.NodeC)
	leader := d.start()
	d.awaitRunning()
	before := d.proxy.counts()
	standby := d.start()
	d.eventually(func() error {
		// A process lists nodes at its start, to check its access.
		if d.proxy.counts()["list nodes"] == before["list nodes"] || len(d.results()) == 0 {
			return fmt.Errorf("the standby has not started, or there is no result yet")
		}
		return nil
	})
	require.Equal(t, before["list jobs"], d.proxy.counts()["list jobs"], "only the leader looks at Jobs")
	leader.stop()
	d.requireRecovery(standby)
	assert.Len(t, d.log.Scans(), len(d.targets), "no scan is run twice")
}

func TestFaultAPIServerCutOff(t *testing.T) {
	for name, outage := range map[string]time.Duration{"within the lease": 6 * time.Second, "beyond the lease": 20 * time.Second} {
		t.Run(name, func(t *testing.T) {
			d := newDrain(t, clustertest.NodeB)
			p := d.start()
			d.awaitRunning()
			d.proxy.cut()
			time.Sleep(outage)
			require.Less(t, len(d.results()), len(d.targets))
			d.proxy.connect()
			d.requireRecovery(p)
		})
	}
}

func TestFaultKubeletKilled(t *testing.T) {
	d := newDrain(t, clustertest.NodeB, clustertest.NodeC)
	p := d.start()
	victim := d.awaitRunning().Node
	restart := d.KillKubelet(t, victim)
	d.awaitResults(d.targets...)
	assert.Greater(t, len(d.log.Scans()), len(d.targets), "a scan on %s was given up and run on the other holder", victim)
	restart() // only a kubelet can finish deleting its pods
	d.requireRecovery(p)
}

func TestFaultJobDeletedByHand(t *testing.T) {
	d := newDrain(t, clustertest.NodeC)
	p := d.start()
	job := d.awaitRunning().Job
	require.NoError(t, d.BatchV1().Jobs(d.namespace).Delete(ctx, job.Name, lifecycle.DeleteOptions(job)))
	d.requireRecovery(p)
	assert.Len(t, d.log.Scans(), len(d.targets)+1)
}

var quotaKinds = map[string]corev1.ResourceName{"Jobs": "count/jobs.batch", "pods": corev1.ResourcePods}

// allowNone gives the operator's namespace a quota of zero, named "none".
func (r *rig) allowNone(counted corev1.ResourceName) {
	quotas := r.CoreV1().ResourceQuotas(r.namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}}
	quota.Spec.Hard = corev1.ResourceList{counted: resource.MustParse("0")}
	_, err := quotas.Create(ctx, quota, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.eventually(func() error {
		if quota, err = quotas.Get(ctx, "none", metav1.GetOptions{}); err != nil || len(quota.Status.Used) == 0 {
			return fmt.Errorf("the quota is not in force: %w", err)
		}
		return nil
	})
}

func TestOnceEndsUnderAQuotaOfZero(t *testing.T) {
	for name, counted := range quotaKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.allowNone(counted)
			p := r.start("", "--once", "--scan", "nodes")
			p.requireExit(1)
			assert.Regexp(t, "(?s)exceeded quota.*0 of 3 scanned; 0 pending", p.stdout.String())
			r.awaitNothingLeft()
		})
	}
}

func TestFaultQuotaRefuses(t *testing.T) {
	for name, counted := range quotaKinds {
		t.Run(name, func(t *testing.T) {
			d := newDrain(t, clustertest.NodeA)
			d.allowNone(counted)
			p := d.start()
			d.eventually(func() error {
				if tries := d.proxy.counts()["create jobs"]; tries < len(d.targets) {
					return fmt.Errorf("only %d targets have been tried", tries)
				}
				return nil
			})
			require.Empty(t, d.results())
			require.NoError(t, d.CoreV1().ResourceQuotas(d.namespace).Delete(ctx, "none", metav1.DeleteOptions{}))
			d.requireRecovery(p)
			assert.Contains(t, p.stderr.String(), "exceeded quota")
		})
	}
}
