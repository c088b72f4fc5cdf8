//go:build cluster

package operator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/internal/test/slotlog"
)

var nodeA = []string{clustertest.NodeA}

func TestKeptJobsStopNoOtherScan(t *testing.T) {
	r := newRig(t)
	good := markers("good", 8)
	r.deploy(nodeA, good...)
	r.start(markerScanner+"limiter: {max: 3}\nlifecycle: {keepSucceeded: 1d}", "--once", "--scan", "images").requireExit(0)
	r.awaitResults(good...)
	assert.Equal(t, len(good), r.jobCount())
	assert.Equal(t, 3, slotlog.Peak(r.log.Scans()))
}

func TestUnparsableResultsDelayOthersNoLongerThanTheCollectTimeout(t *testing.T) {
	r := newRig(t)
	r.deploy(nodeA, append(markers("garbled", 7), "good")...)
	// The test's patience is far shorter than one collect timeout.
	p := r.start(markerScanner+"limiter: {max: 3, maxUncollected: 2, parkAfter: 1}\nlifecycle: {collectTimeout: 1h}", "--once", "--scan", "images")
	p.requireExit(1)
	r.awaitResults("good")
	assert.Equal(t, 7, strings.Count(p.stdout.String(), "the output is not a report"))
	assert.LessOrEqual(t, slotlog.Peak(r.log.Scans()), 3)
	r.awaitNothingLeft()
}

func TestUnreachableResultsPauseOthersUntilTheyTimeOut(t *testing.T) {
	// While several results fail and none is stored, each waits for twelve timeouts.
	const collectTimeout, oneAttempt = 3 * time.Second, 10 * time.Second
	const patience = 12 * collectTimeout
	r := newRig(t)
	r.deploy(nodeA, markers("mute", 3)...)
	config := fmt.Sprintf("limiter: {max: 3, maxUncollected: 2, parkAfter: 1}\nlifecycle: {collectTimeout: %s}", collectTimeout)
	p := r.start(markerScanner+config, "--scan", "images")
	var lastEnd time.Time
	r.eventually(func() error {
		ended := 0
		for _, scan := range r.scansOf("mute") {
			if scan.Succeeded {
				ended++
			}
			if scan.Ended.After(lastEnd) {
				lastEnd = scan.Ended.Time
			}
		}
		if ended < 3 {
			return fmt.Errorf("%d of 3 scans have ended", ended)
		}
		return nil
	})

	r.deploy(nodeA, "good")
	deployed := time.Since(lastEnd)
	r.awaitResults("good")
	delay := r.scansOf("good")[0].Created.Sub(lastEnd)
	assert.Greater(t, delay, patience/2, "a full budget pauses admission")
	assert.Less(t, delay, max(patience, deployed)+oneAttempt+15*time.Second)
	r.awaitEvent(r.tenants, "", "ScanGivenUp", "ResultLost")
	r.awaitNothingLeft()
	assert.LessOrEqual(t, slotlog.Peak(r.log.Scans()), 3)
	p.stop()
}

func TestFailingTargetsAreParkedAndGoodOnesScanned(t *testing.T) {
	r := newRig(t)
	good := markers("good", 3)
	r.deploy(nodeA, append(markers("failing", 4), good...)...)
	p := r.start(markerScanner+"limiter: {max: 2, backoff: 1s, parkAfter: 2}", "--once", "--scan", "images")
	p.requireExit(1)
	r.awaitResults(good...)
	assert.Contains(t, p.stdout.String(), "3 of 7 scanned; 0 pending, 0 waiting, 0 skipped, 4 failed")
	assert.Equal(t, 4, strings.Count(p.stdout.String(), "ScanFailed"))
	assert.Len(t, r.scansOf("failing"), 4*2)
	assert.Equal(t, 2, slotlog.Peak(r.log.Scans()))
	r.awaitEvent(r.tenants, "", "ScanGivenUp", "ScanFailed")
	r.awaitNothingLeft()
}

func TestOnceEndsEarlyWithAnUnpullableScanner(t *testing.T) {
	r := newRig(t)
	// One of the three nodes has to wait for a slot. The stall's grace is three minutes.
	const scanner = clustertest.Registry + "/absent:1"
	p := r.start("limiter: {max: 2}", "--once", "--scan", "nodes", "--scanner-image", scanner)
	r.awaitEvent(metav1.NamespaceDefault, "", "ScanStalled", "ImagePull")
	p.requireExit(1)
	assert.Contains(t, p.stdout.String(), "0 of 3 scanned; 0 pending, 0 waiting, 0 skipped, 3 failed")
	assert.Contains(t, p.stderr.String(), `msg="scan stalled"`)
	assert.Regexp(t, "for one reason: ImagePull.*"+scanner, p.stderr.String())
	r.awaitNothingLeft()
}

func TestAScanCostsThreeWritesAndNothingPolls(t *testing.T) {
	r := newRig(t)
	r.deploy(nodeA, markers("slow", 4)...)
	r.start(markerScanner+"limiter: {max: 2}", "--once", "--scan", "images", "--leader-elect=false").requireExit(0)
	requests := r.proxy.counts()
	for request, n := range requests {
		if strings.HasPrefix(request, "list ") || strings.HasPrefix(request, "watch ") {
			assert.LessOrEqual(t, n, 5, "%s: the operator checks its access once, and the runner and discovery each check theirs and start one informer", request)
			delete(requests, request)
		}
	}
	require.Equal(t, map[string]int{
		"create jobs": 4, "get pods/log": 4, "delete jobs": 4,
		"create configmaps":   4 + 1, // one is the check at the start
		"get priorityclasses": 1,
	}, requests)
}
