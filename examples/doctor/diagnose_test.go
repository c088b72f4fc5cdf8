package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/lifecycle"
)

func TestOldJobsHoldSlotsForNothing(t *testing.T) {
	withProxy := func(job *batchv1.Job, scanEnded time.Duration) []runtime.Object {
		spec := &job.Spec.Template.Spec
		spec.Containers = append(spec.Containers, corev1.Container{Name: "proxy"})
		pod := run(job)
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: ago(scanEnded)}}
		return []runtime.Object{job, pod}
	}
	paused := newJob("scan", 30*day)
	paused.Spec.Parallelism = new(int32)
	for name, tc := range map[string]struct {
		objects []runtime.Object
		flags   []string
		wasted  int
		says    string
	}{
		"suspended for a month":     {objects: []runtime.Object{suspend(newJob("scan", 30*day), 30*day)}, wasted: 1, says: "suspended, and has held a slot for over 6h.*Resume or delete"},
		"suspended a minute ago":    {objects: []runtime.Object{suspend(newJob("scan", 30*day), time.Minute)}},
		"paused for a month":        {objects: []runtime.Object{paused}, wasted: 1, says: "parallelism is 0"},
		"running for a month":       {objects: running(newJob("scan", 30*day)), wasted: 1, says: "no deadline.*activeDeadlineSeconds"},
		"running for six hours":     {objects: running(newJob("scan", 6*time.Hour)), wasted: 1},
		"running for just less":     {objects: running(newJob("scan", 6*time.Hour-time.Second))},
		"running within a deadline": {objects: running(withDeadline(newJob("scan", 30*day), 40*day))},
		"old, and its pod unknown":  {objects: running(newJob("scan", 30*day))[:1], wasted: 1, says: "no deadline"},
		"a shorter max-age":         {objects: running(newJob("scan", time.Hour)), flags: []string{"--max-age=30m"}, wasted: 1, says: "over 30m"},
		"no max-age":                {objects: running(newJob("scan", 30*day)), flags: []string{"--max-age=0"}},
		"an old sidecar":            {objects: withProxy(newJob("scan", 30*day), 29*day), wasted: 1, says: "scanner succeeded.*proxy runs on.*cure: .*sidecars"},
		"a likely sidecar":          {objects: withProxy(newJob("scan", 3*time.Hour), 2*time.Hour), says: "warning: .*proxy runs on.*sidecars"},
		"a second scanner":          {objects: withProxy(newJob("scan", 5*time.Minute), time.Minute), says: `SLOT\n[^\n]*\n\nUnfinished`},
	} {
		t.Run(name, func(t *testing.T) {
			dump := dumpOf(t, append(tc.objects, node("a", 0), node("b", 0))...)
			output, status := doctor(dump, append(tc.flags, "-f", "-", "--fail-on-wasted")...)
			assert.Equal(t, tc.wasted, status)
			assert.Regexp(t, "(?s)"+tc.says, output)
			assert.Contains(t, output, fmt.Sprintf("for nothing: %d of 1,", tc.wasted))
		})
	}
}

func TestResultExitCodes(t *testing.T) {
	job := newJob("scan", time.Hour)
	pod := run(job)
	pod.Status.Phase = corev1.PodFailed
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", FinishedAt: ago(0)}}
	job.Status.Active, job.Status.Failed = 0, 1
	job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: "BackoffLimitExceeded", LastTransitionTime: ago(0)}}
	for config, want := range map[string]lifecycle.Phase{
		"resultExitCodes: [2]":              lifecycle.Failed,
		"resultExitCodes: [1]":              lifecycle.Succeeded,
		"lifecycle: {resultExitCodes: [1]}": lifecycle.Succeeded,
	} {
		t.Run(config, func(t *testing.T) {
			assert.Equal(t, want, reportOf(t, dumpOf(t, job, pod), "-f", "-", "--config", fileOf(t, config)).Jobs[0].Phase)
		})
	}
}

func TestNoJobs(t *testing.T) {
	const emptyList = `{"apiVersion": "v1", "kind": "List", "items": []}`
	web := `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "namespace": "shop"}}`
	for name, tc := range map[string]struct {
		dump, namespace string
		status          int
		says            string
	}{
		"an empty list":            {emptyList, "", 0, "^No Jobs found in standard input.\n$"},
		"only other kinds":         {web + dumpOf(t, node("a", 0)), "shop", 0, "^No Jobs found in namespace shop of standard input.\n$"},
		"only the pods of Jobs":    {dumpOf(t, run(newJob("scan", day))), "", 0, "pods of 1 Job but no Jobs.*kubectl get jobs,pods,events,nodes"},
		"an idle namespace":        {web + `{"kind": "Namespace", "metadata": {"name": "scans"}}`, "scans", 0, "^No Jobs found"},
		"not among the Namespaces": {`{"kind": "Namespace", "metadata": {"name": "shop"}}`, "shpo", cli.StatusError, "^doctor: namespace shpo does not exist in standard input, which has shop\n$"},
		"not among other Jobs":     {dumpOf(t, newJob("scan", day)), "scnas", cli.StatusError, "^doctor: namespace scnas does not exist in standard input, which has scans\n.*if it is only empty"},
		"idle, among other Jobs":   {dumpOf(t, newJob("scan", day)) + web, "shop", 0, "^No Jobs found in namespace shop of standard input.\n$"},
		"no Jobs in any namespace": {web, "scans", 0, "^No Jobs found.*\n.*does not show whether namespace scans exists"},
		"no namespace to compare":  {emptyList, "scans", 0, "does not show whether namespace scans exists"},
	} {
		t.Run(name, func(t *testing.T) {
			args := []string{"-f", "-", "--fail-on-wasted"}
			if tc.namespace != "" {
				args = append(args, "-n", tc.namespace)
			}
			output, status := doctor(tc.dump, args...)
			assert.Equal(t, tc.status, status)
			assert.Regexp(t, tc.says, output)
		})
	}
}

func TestPodsAreKnownOnlyWhereTheyWereDumped(t *testing.T) {
	job, other := newJob("scan", time.Hour), run(newJob("other", 0))
	job.Status.Active, other.Namespace = 1, "shop"
	dump := fileOf(t, dumpOf(t, job, other))

	r := reportOf(t, "", "-f", dump)
	assert.Equal(t, lifecycle.ReasonPodsUnknown, r.Jobs[0].Reason)
	assert.Zero(t, r.WastedSlots)
	assert.Contains(t, strings.Join(r.Notes, "\n"), "pods are unknown in namespace scans")

	empty := filepath.Join(t.TempDir(), "cluster-resources", "pods", "scans.json")
	require.NoError(t, os.MkdirAll(filepath.Dir(empty), 0o700))
	require.NoError(t, os.WriteFile(empty, []byte(`{"kind": "PodList", "apiVersion": "v1", "items": []}`), 0o600))
	assert.Equal(t, lifecycle.Stuck, reportOf(t, "", "-f", dump, empty).Jobs[0].Phase, "the namespace was dumped, and has no pod")
}

func TestAClockThatIsAheadMakesNoJobOverdue(t *testing.T) {
	const ahead = -time.Hour
	podOnFastNode := run(newJob("other", time.Minute))
	podOnFastNode.Spec.NodeName = "fast"
	podOnFastNode.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: ago(ahead)}}
	fromKubelet, fromPod := event("Pod", "web", "Pulled", ""), event("Lease", "leader", "LeaderElection", "")
	fromKubelet.Source, fromKubelet.LastTimestamp = corev1.EventSource{Component: "kubelet", Host: "fast"}, ago(ahead)
	fromPod.CreationTimestamp, fromPod.FirstTimestamp, fromPod.LastTimestamp = ago(0), ago(ahead), ago(ahead)
	withDetector := node("fast", ahead)
	withDetector.Status.Conditions = append(withDetector.Status.Conditions,
		corev1.NodeCondition{Type: "KernelDeadlock", Status: corev1.ConditionUnknown, LastTransitionTime: ago(ahead)})
	for name, others := range map[string][]runtime.Object{
		"an agent's condition":    {node("a", 0), withDetector},
		"one of three nodes":      {node("a", 0), node("b", time.Minute), node("fast", ahead)},
		"one of two nodes":        {node("a", 0), node("fast", ahead)},
		"two of five nodes":       {node("a", 0), node("b", 0), node("c", 0), node("fast", ahead), node("faster", -400*day)},
		"the only node":           {node("fast", ahead)},
		"the Job's own node":      {node("a", ahead), node("b", 0)},
		"a pod on it":             {podOnFastNode},
		"an event of its kubelet": {fromKubelet},
		"an event of a pod on it": {fromPod},
	} {
		t.Run(name, func(t *testing.T) {
			job := withDeadline(newJob("scan", 10*time.Second), 15*time.Minute)
			objects := []runtime.Object{job}
			if name != "the only node" {
				objects = running(job)
			}
			r := reportOf(t, dumpOf(t, slices.Concat(objects, others)...), "-f", "-")
			assert.Zero(t, r.WastedSlots, r.Jobs)
			assert.WithinRange(t, *r.Now, taken.Add(-10*time.Second), taken)
		})
	}
}

func TestHeartbeatsShowThatTimeHasPassed(t *testing.T) {
	controlPlane, dead := node("control", 0), node("dead", 9*day)
	controlPlane.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	dead.Status.Conditions[0].Status = corev1.ConditionUnknown
	for name, objects := range map[string][]runtime.Object{
		"most nodes":              {newJob("scan", time.Hour), node("a", 0), node("b", 0), node("slow", day)},
		"the live nodes":          {newJob("scan", time.Hour), controlPlane, dead},
		"the Job's own node":      append(running(newJob("scan", time.Hour)), node("a", 0)),
		"a sole node, days later": {newJob("scan", 30*day), node("b", 0)},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, taken, *reportOf(t, dumpOf(t, objects...), "-f", "-").Now) })
	}
}

func TestAFilterDoesNotChangeTheTimeOfADump(t *testing.T) {
	old, recent := suspend(newJob("scan", 30*day), 30*day), newJob("backup", 0)
	old.Labels, recent.Namespace = map[string]string{"app": "scan"}, "shop"
	for _, filter := range []string{"--all-namespaces", "--namespace=scans", "--selector=app=scan"} {
		t.Run(filter, func(t *testing.T) {
			r := reportOf(t, dumpOf(t, old, recent), "-f", "-", filter)
			assert.Equal(t, taken, *r.Now)
			assert.Equal(t, 1, r.WastedSlots)
		})
	}
}

func TestADumpWithNoHeartbeatMayHideAge(t *testing.T) {
	const doubt = "Jobs may be far older than shown"
	jobs := dumpOf(t, suspend(newJob("scan", 30*day), 30*day))
	output, _ := doctor(jobs, "-f", "-")
	assert.Contains(t, output, doubt)
	output, _ = doctor(jobs+dumpOf(t, node("a", 0)), "-f", "-")
	assert.NotContains(t, output, doubt)
}

func TestAnEarlierJobsPodIsNoSidecar(t *testing.T) {
	job, earlier := newJob("scan", time.Minute), newJob("scan", time.Hour)
	earlier.UID = "earlier"
	done, stopping := run(job), run(earlier)
	stopping.Name += "-old"
	done.Status.Phase = corev1.PodSucceeded
	done.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: ago(0)}}
	r := reportOf(t, dumpOf(t, job, done, stopping), "-f", "-")
	assert.Equal(t, lifecycle.Succeeded, r.Jobs[0].Phase)
	assert.Zero(t, r.WastedSlots, r.Jobs[0].Cause)
}

func TestWhatIsSharedAcrossNamespaces(t *testing.T) {
	objects := []runtime.Object{node("a", 0)}
	for _, namespace := range []string{"bank", "mail", "shop"} {
		job := suspend(newJob("scan", 30*day), 30*day)
		job.Namespace, job.Spec.Template.Spec.HostPID = namespace, true
		objects = append(objects, job)
	}
	output, _ := doctor(dumpOf(t, objects...), "-f", "-")
	assert.Contains(t, output, "(bank/scan and 2 more)\n  cure:")
	assert.Contains(t, output, "\nbank/scan and 2 more\n  warning: it reads its host")
	assert.Equal(t, 1, strings.Count(output, "warning:"), output)
}

func TestASharedCauseIsSaidOnceAndFirst(t *testing.T) {
	const quota = `Error creating: pods "%s-b4n9q" is forbidden: exceeded quota: %s`
	objects := []runtime.Object{node("a", 0), node("b", 0), suspend(newJob("alone", 30*day), 30*day)}
	for i := range 40 {
		name, which := fmt.Sprintf("scan-%02d", i), "pods"
		if i >= 30 {
			which = fmt.Sprint("team-", i)
		}
		objects = append(objects, newJob(name, time.Hour), event("Job", name, "FailedCreate", fmt.Sprintf(quota, name, which)))
	}
	output, _ := doctor(dumpOf(t, objects...), "-f", "-")
	summary, rest, _ := strings.Cut(output, "\n\n")
	cure := lifecycle.ReasonPodRefused.Cure()
	assert.Regexp(t, `^40 Jobs share the cause PodRefused; slots held for nothing: 40\n  cause: .*quota: pods \(scan-00 and 29 more\)\n`, summary)
	assert.Contains(t, summary, "and 6 Jobs with other details")
	assert.True(t, strings.HasSuffix(summary, cure), summary)
	assert.NotContains(t, rest, cure)
	assert.NotContains(t, rest, "exceeded quota")
	assert.Contains(t, rest, "\nalone\n  cause: the Job is suspended")

	r := reportOf(t, dumpOf(t, objects...), "-f", "-")
	require.Len(t, r.SharedCauses, 1)
	assert.Equal(t, 40, r.SharedCauses[0].Count)
	assert.Contains(t, r.Jobs[40].Cause, "team-39")
}

func TestAFullNodeIsNamedOnceWithItsJobs(t *testing.T) {
	objects := []runtime.Object{node("a", 0), node("b", 0)}
	for i, refusal := range []string{"b Insufficient cpu", "a Insufficient cpu", "a Too many pods", "a Insufficient memory"} {
		host, refusal, _ := strings.Cut(refusal, " ")
		job := newJob(fmt.Sprint("scan-", i), time.Hour)
		job.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: host}
		pod := run(job)
		pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "0/2 nodes are available: 1 " + refusal},
		}}
		objects = append(objects, job, pod)
	}
	output, _ := doctor(dumpOf(t, objects...), "-f", "-")
	assert.Regexp(t, `^4 Jobs share .*\n  cause: for 3 Jobs, node a is full.*\n  cause: for 1 Job, node b is full.*\n  cure:  Set the scan's requests to zero`, output)
	assert.Equal(t, 2, strings.Count(output, "is full"), output)
	assert.Equal(t, 1, strings.Count(output, "priority class"), output)
}

func TestAQuotaIsNamedOnceWithItsJobs(t *testing.T) {
	objects := []runtime.Object{node("a", 0)}
	for i := range 2 {
		name := fmt.Sprint("scan-", i)
		objects = append(objects, newJob(name, time.Hour), event("Job", name, "FailedCreate", fmt.Sprintf("exceeded quota: q, requested: cpu=%d", i+1)))
	}
	output, _ := doctor(dumpOf(t, objects...), "-f", "-")
	assert.Contains(t, output, "cause: for 2 Jobs, a quota refuses the pod")
	assert.Equal(t, 1, strings.Count(output, "exceeded quota: q"), output)
}

func TestADumpWithNoTimestamps(t *testing.T) {
	const dump = `{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "scan", "namespace": "scans"}}`
	for _, format := range []string{"table", "json"} {
		output, _ := doctor(dump, "-f", "-", "-o", format)
		assert.Contains(t, output, "the dump has no timestamps")
		assert.NotContains(t, output, "0001")
		assert.NotContains(t, output, "as of")
	}
}
