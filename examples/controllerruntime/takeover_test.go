package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/scanjob/scanjob/limiter"
)

// leaveFirstRelease sets up what commit d5d8492's operator leaves when it is
// stopped midway: a result for node a, and Jobs for nodes b and c.
func (r *rig) leaveFirstRelease() *NodeScan {
	t := r.t
	scan := r.create("legacy", sayNodeSlowly)
	status := fmt.Sprintf(`{"status":{"nodes":{
		"node-a":{"revision":"%[1]s/1","state":"Scanned","result":"stored"},
		"node-b":{"revision":"%[1]s/1","state":"Scanning","reason":"Running"},
		"departed":{"revision":"%[1]s/1","state":"Waiting","reason":"Full"}}}}`, scan.UID)
	require.NoError(t, r.client.Status().Patch(t.Context(), scan, client.RawPatch(types.MergePatchType, []byte(status))))

	data, err := os.ReadFile("testdata/jobs-v1.yaml")
	require.NoError(t, err)
	const capturedUID = "4b6e4f18-1ede-4d75-8007-eab8ed0f7a34"
	var jobs batchv1.JobList
	require.NoError(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(string(data), capturedUID, string(scan.UID))), &jobs))
	for _, job := range jobs.Items {
		k := key{Scan: client.ObjectKeyFromObject(scan), Node: job.Annotations[annotationNode]}
		require.Equal(t, job.Name, buildJob(k, scan).Name, "a scan keeps its Job's name")
		_, err := r.clientset.BatchV1().Jobs(r.namespace).Create(t.Context(), &job, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	return scan
}

func TestJobsAndResultsOfTheFirstReleaseAreTakenOver(t *testing.T) {
	r := newEnvtestRig(t)
	uncordon := r.cordon(c)
	scan := r.leaveFirstRelease()
	finished := jobName(key{Scan: client.ObjectKeyFromObject(scan), Node: b})
	r.eventually(func(collect *assert.CollectT) {
		var job batchv1.Job
		require.NoError(collect, r.client.Get(t.Context(), finished, &job))
		assert.Positive(collect, job.Status.Succeeded, "the Job of %s has not finished", b)
	})

	r.start(limiter.Config{})
	want := map[string]string{a: "Scanned: stored", b: "Scanned: " + b, c: "Scanning: Unschedulable"}
	r.await(scan, want)
	r.awaitMetrics(map[string]float64{"max": 10, "running": 1})

	uncordon()
	want[c] = "Scanned: " + c
	r.await(scan, want)
	r.awaitNothingLeft()
	r.awaitMetrics(map[string]float64{"max": 10}) // no admissions, so nothing was scanned twice
	r.awaitAttempts(map[string]float64{"Succeeded Completed": 2})
	assert.Empty(t, samples(t, r.registry, "scanjob_attempt_wait"), "how long they waited is not known")
}

func TestJobsOfTheFirstReleaseAreReplacedIfTheSpecHasChanged(t *testing.T) {
	r := newEnvtestRig(t)
	scan := r.leaveFirstRelease()
	changed := scan.DeepCopy()
	changed.Spec.Command = []string{"sh", "-c", sayNew}
	require.NoError(t, r.client.Patch(t.Context(), changed, client.MergeFrom(scan)))

	r.start(limiter.Config{})
	r.await(scan, onAll("Scanned: new"))
	assert.NotContains(t, scan.Status.Nodes, "departed")
	r.awaitNothingLeft()
}
