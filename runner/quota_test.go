//go:build go1.25

package runner_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/runner"
)

func TestQuotaCostsLittleMoreThanTheSameMax(t *testing.T) {
	drain := func(t *testing.T, slots int, hard string) (took time.Duration) {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.cfg.Limiter.Max = slots
			c.script = func(*batchv1.Job) simcluster.Run { return simcluster.Run{For: 6 * time.Second} }
			c.quota(hard)
			c.start(c.scans("app", 20, "a", "b")...)
			for c.Summary().Stages[runner.Scanned] < 20 {
				time.Sleep(250 * time.Millisecond)
				sum := c.Summary()
				require.True(t, sum.UnderWay || sum.Stages[runner.Scanned] == 20)
				require.Less(t, time.Since(c.began), time.Hour)
			}
			took = time.Since(c.began)
			t.Logf("%d Jobs, %d creates and %d calls of Changed", len(c.jobTimes("")), c.Requests()["create jobs"], len(c.announced("")))
			assert.Less(t, len(c.announced("")), 20*9, "a scan costs six, and a try that is refused none")
			c.requireNoFailure()
			c.requireDone()
		})
		return took
	}
	clean := drain(t, 2, "")
	for _, hard := range []string{"count/jobs.batch=2", "pods=2", "count/pods=2", "requests.cpu=200m"} {
		t.Run(hard, func(t *testing.T) {
			ratio := drain(t, 10, hard).Seconds() / clean.Seconds()
			t.Logf("%.2f times %s", ratio, clean)
			assert.Less(t, ratio, 1.2)
		})
	}
}

func TestQuotaKeepsTheOrderAndSparesOtherNamespaces(t *testing.T) {
	for _, hard := range []string{"count/jobs.batch=1", "pods=1"} {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.quota(hard)
			others := c.scans("other", 8, "b")
			for i := range others {
				others[i].Spec.Namespace = "other"
			}
			c.start(slices.Concat(c.scans("first", 5, "a"), c.scans("later", 5, "a"), others)...)
			c.awaitScanned("other", 30*time.Second)
			assert.True(t, slices.ContainsFunc(c.announced("first"), func(s runner.State) bool {
				return s.Stage == runner.Queued && s.Reason == string(limiter.ReasonQuotaFull) && strings.Contains(s.Message, "exceeded quota")
			}), hard)
			c.awaitScanned("first", time.Minute)
			assert.LessOrEqual(t, c.Summary().Stages[runner.Scanned], 8+5+1, hard)
			c.awaitScanned("", 2*time.Minute)
			c.requireNoFailure()
		})
	}
}

func TestQuotaThatIsRaisedIsUsed(t *testing.T) {
	for _, name := range []string{"count/jobs.batch", "pods"} {
		whenCrowded(t, func(t *testing.T, c *crowded) {
			c.script = func(*batchv1.Job) simcluster.Run { return simcluster.Run{For: 14 * time.Minute} }
			c.quota(name + "=1")
			c.start(c.scans("app", 10, "a")...)
			for range 5 * 60 {
				time.Sleep(time.Second)
				if time.Since(c.began) > 5*time.Second {
					require.Empty(t, c.Summary().SharedReason, "a scan runs")
				}
			}
			assert.Less(t, c.Requests()["create jobs"], 20, name)
			c.quota(name + "=20")
			time.Sleep(time.Minute)
			assert.Equal(t, 5, c.Summary().Stages[runner.Running], name)
			c.requireNoFailure()
		})
	}
}

func TestQuotaOfZeroEndsAHostThatRunsOnce(t *testing.T) {
	for _, hard := range []string{"count/jobs.batch=0", "pods=0", "requests.cpu=50m"} {
		t.Run(hard, func(t *testing.T) {
			whenCrowded(t, func(t *testing.T, c *crowded) {
				c.quota(hard)
				other := c.scan("other", "b")
				other.Spec.Namespace = "other"
				c.start(append(c.scans("app", 12, "a"), other)...)
				c.awaitScanned("other", time.Minute)
				time.Sleep(30 * time.Second)
				assert.Len(t, c.requireStalled(), 1)
				assert.Less(t, c.Requests()["create jobs"], 50)
				assert.Contains(t, c.Summary().SharedMessage, "exceeded quota")
				c.quota("")
				c.awaitScanned("", 15*time.Minute)
			})
		})
	}
}

func TestQuotaIsPassedByScansThatFitIt(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.quota("requests.cpu=300m")
		c.start(slices.Concat(c.requesting("cpu=1", c.scans("large", 2, "a")...), c.scans("small", 30, "a"))...)
		c.awaitScanned("small", 3*time.Minute)
		for _, s := range c.announced("small") {
			require.Zero(t, s.Failures, "%+v", s)
		}
		time.Sleep(15 * time.Second)
		assert.Len(t, c.requireStalled(), 1)
		assert.Contains(t, c.Summary().SharedMessage, "exceeded quota")
	})
}

func TestQuotaThatNeedsALimitIsAFaultOfTheConfig(t *testing.T) {
	whenCrowded(t, func(t *testing.T, c *crowded) {
		c.quota("limits.memory=1Gi")
		c.start(c.scan("app", "a"))
		time.Sleep(3 * time.Minute)
		s := c.State("app")
		assert.Equal(t, runner.Failed, c.outcomes()[0])
		assert.Equal(t, 1, s.Failures)
		assert.Equal(t, lifecycle.FaultConfig, s.Fault)
		assert.Contains(t, s.Message, "must specify")
	})
}

func TestQuotaAndAFullNodeTogether(t *testing.T) {
	for _, hard := range []string{"count/jobs.batch=1", "pods=1"} {
		whenCrowded(t, func(_ *testing.T, c *crowded) {
			c.quota(hard)
			c.fill("a")
			c.start(c.scans("blocked", 5, "a")...)
			time.Sleep(time.Minute)
			c.submit(c.scans("good", 10, "b")...)
			c.awaitScanned("good", 160*time.Second)
			c.requireStalled()
			c.free("a")
			c.awaitScanned("", 2*time.Minute)
			c.requireNoFailure()
		})
	}
}

func TestQuotaIsLearnedAgainAfterARestart(t *testing.T) {
	for _, hard := range []string{"count/jobs.batch=2", "pods=2"} {
		whenCrowded(t, func(_ *testing.T, c *crowded) {
			c.quota(hard)
			c.start(c.scans("app", 10, "a")...)
			time.Sleep(5 * time.Second)
			c.stop()
			c.start()
			c.awaitScanned("", 75*time.Second)
			c.requireNoFailure()
			c.requireDone()
		})
	}
}

func TestQuotaOrAGroupsCapDoesNotKeepAKeyFromTryingForRoom(t *testing.T) {
	for _, hard := range []string{"count/jobs.batch=2", "pods=2", ""} {
		whenCrowded(t, func(_ *testing.T, c *crowded) {
			c.quota(hard)
			c.fill("a")
			scans := slices.Concat(c.scans("app", 2, "a"), c.scans("backlog", 100, "b"))
			if hard == "" {
				c.cfg.Limiter.MaxPerGroup = 2
				for i := range scans {
					scans[i].Group = "tenant"
				}
			}
			c.start(scans...)
			time.Sleep(time.Minute)
			c.requireNoRoom("app")
			c.free("a")
			c.awaitScanned("app", 2*time.Minute)
			c.requireNoFailure()
		})
	}
}
