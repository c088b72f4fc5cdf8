package runner_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func TestSubmitNamesTheBadField(t *testing.T) {
	own := func(s *runner.Scan) { s.Spec, s.Job = jobspec.Config{}, ownJob("own") }
	cases := map[string]struct {
		change func(*runner.Scan)
		want   string
	}{
		"no key":                      {func(s *runner.Scan) { s.Key = "" }, "key: Required"},
		"no scanner":                  {func(s *runner.Scan) { s.Spec.Template.Spec.Containers = nil }, "spec.template: Required"},
		"a template and a Job":        {func(s *runner.Scan) { s.Job = ownJob("own") }, "job: Forbidden"},
		"another namespace":           {func(s *runner.Scan) { s.Spec.Namespace = "other" }, `spec.namespace: Invalid value: "other"`},
		"the default namespace":       {func(s *runner.Scan) { s.Spec.Namespace = "" }, `spec.namespace: Invalid value: "default"`},
		"a Job in another namespace":  {func(s *runner.Scan) { own(s); s.Job.Namespace = "other" }, "job.metadata.namespace: Invalid"},
		"a Job with a bad name":       {func(s *runner.Scan) { own(s); s.Job.Name = "Not/Valid" }, "job.metadata.name: Invalid"},
		"a Job with no container":     {func(s *runner.Scan) { own(s); s.Job.Spec.Template.Spec.Containers = nil }, "job.spec.template.spec.containers: Required"},
		"no mode":                     {func(s *runner.Scan) { s.Target.Mode = "" }, "target.mode"},
		"a bad Spec":                  {func(s *runner.Scan) { s.Spec.BackoffLimit = -1 }, "spec.backoffLimit"},
		"a bad placement for own Job": {func(s *runner.Scan) { own(s); s.Spec.Placement.NodeSelector = map[string]string{"a b": "c"} }, "spec.placement.nodeSelector"},
		"a period and a schedule":     {func(s *runner.Scan) { s.Every, s.Next = time.Hour, func(last time.Time) time.Time { return last } }, "next: Forbidden"},
		"negative failures":           {func(s *runner.Scan) { s.Failures = -1 }, "failures: Invalid"},
		"a nil Secret":                {func(s *runner.Scan) { s.Secrets = []*corev1.Secret{nil} }, "secrets[0]: Required"},
		"a Secret with no name":       {func(s *runner.Scan) { s.Secrets = []*corev1.Secret{{}} }, "secrets[0].metadata.name"},
		"two Secrets of one name": {func(s *runner.Scan) {
			s.Secrets = slices.Repeat([]*corev1.Secret{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}, 2)
		}, "secrets[1].metadata.name: Duplicate"},
		"a packed Job with no command":         {func(s *runner.Scan) { own(s); s.Spec.PackImage = "busybox:1" }, "job.spec.template.spec.containers[0].command"},
		"a restart of a scanner with findings": {func(s *runner.Scan) { own(s); s.Job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }, "job.spec.template.spec.restartPolicy: Invalid"},
		"a negative period":                    {func(s *runner.Scan) { s.Every = -time.Second }, "every: Invalid"},
		"the target's own namespace": {func(s *runner.Scan) {
			s.Spec.Namespace = ""
			s.Target = placement.Target{Mode: placement.Anywhere, Pods: []*corev1.Pod{pt.Pod("shop", "web", "node-1", "web:1")}}
		}, `spec.namespace: Invalid value: "shop"`},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			r, scan := newRig(t), scanOf("a")
			r.cfg.Lifecycle.ResultExitCodes = []int32{1}
			tc.change(&scan)
			require.ErrorContains(t, r.runner().Submit(scan), tc.want)
			assert.Empty(t, r.runner().States())
		})
	}
}

func TestNewNamesEveryBadField(t *testing.T) {
	cfg := runner.Config{Namespaces: []string{"Bad"}, MaxMemory: resource.MustParse("-1")}
	cfg.Limiter = limiter.Config{Max: -1, Namespaces: []string{"other"}}
	cfg.Lifecycle.KeepFailed = duration(-time.Second)
	_, err := runner.New(nil, cfg, runner.Hooks{})
	for _, field := range []string{"name:", "namespaces[0]:", "limiter.max:", "limiter.namespaces:", "lifecycle.keepFailed:", "maxMemory:", "client:", "hooks.Collect:"} {
		assert.ErrorContains(t, err, field)
	}
}

func TestConfigIsReadFromJSONAndCopiedWhole(t *testing.T) {
	var cfg runner.Config
	require.NoError(t, json.Unmarshal([]byte(`{"name": "n", "namespaces": ["a"], "maxMemory": "1Gi",
		"limiter": {"selector": {"matchLabels": {"a": "b"}}}, "lifecycle": {"sidecars": ["proxy"]}}`), &cfg))
	require.NoError(t, cfg.Validate())
	copied := cfg.DeepCopy()
	assert.Empty(t, cmp.Diff(&cfg, copied))
	copied.Namespaces[0], copied.Limiter.Selector.MatchLabels["a"], copied.Lifecycle.Sidecars[0] = "x", "x", "x"
	assert.Equal(t, []string{"a", "b", "proxy", "1Gi"},
		[]string{cfg.Namespaces[0], cfg.Limiter.Selector.MatchLabels["a"], cfg.Lifecycle.Sidecars[0], cfg.MaxMemory.String()})
}

func TestAnyKeySurvivesARestart(t *testing.T) {
	cases := map[string]struct {
		text    string
		tooLong bool
	}{
		"odd letters":         {text: "a/b c\n\x00é\"<"},
		"not UTF-8":           {text: "\xff\xfe"},
		"looks quoted":        {text: `"a"`},
		"long":                {text: strings.Repeat("k", 60_000)},
		"too long for a Job ": {text: strings.Repeat("k", 1<<20), tooLong: true},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			r, scan := newRig(t), scanOf("a")
			scan.Key, scan.Revision, scan.Group = tc.text, tc.text+"r", tc.text+"g"
			r.submit(scan)
			r.start()
			job := r.awaitJob(1)
			require.NoError(t, apivalidation.ValidateAnnotationsSize(job.Annotations))
			for _, value := range job.Annotations {
				require.True(t, utf8.ValidString(value))
			}

			r.crash()
			r.SetRun(job, succeeds)
			if tc.tooLong {
				r.submit(scan)
			}
			r.start()
			r.awaitGone(job)
			results := r.collected()
			require.Len(t, results, 1)
			assert.True(t, results[0].Key == scan.Key && results[0].Revision == scan.Revision)
		})
	}
}

func TestWhatIsKeptOnAJobKeepsItsNames(t *testing.T) {
	r, scan := newRig(t), scanOf("a")
	scan.Group = "tenant"
	r.submit(scan)
	r.start()
	job := r.awaitJob(1)
	const prefix = "scanjob.scanjob.github.io/"
	assert.Subset(t, job.Annotations, map[string]string{prefix + "key": "a", prefix + "revision": "1", prefix + "group": "tenant"})
	assert.Equal(t, "test", job.Labels[prefix+"runner"])
	assert.Equal(t, "test", job.Spec.Template.Labels[prefix+"runner"])
}

func TestAHostsOwnJobKeepsItsNameLabelsAndOwners(t *testing.T) {
	r, scan := newRig(t), scanOf("a")
	scan.Spec, scan.Job = jobspec.Config{}, ownJob("own")
	scan.Job.OwnerReferences = []metav1.OwnerReference{{Kind: "NodeScan", Name: "kernel", UID: "1"}}
	r.submit(scan)
	scan.Job.Labels["app"] = "changed after Submit"
	r.start()
	job := r.awaitJob(1)
	assert.Equal(t, "own", job.Name)
	assert.Equal(t, map[string]string{"app": "old", runner.LabelRunner: "test"}, job.Labels)
	assert.Equal(t, scan.Job.OwnerReferences, job.OwnerReferences)
	assert.Equal(t, []string{"node-1"}, pt.LandsOn(job, []*corev1.Node{pt.Node("node-1"), pt.Node("node-2")}))
}

func TestAJobWithNoNameGetsOneForItsKey(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{"a", "b"} {
		scan := scanOf(key)
		scan.Spec, scan.Job = jobspec.Config{}, ownJob("")
		scan.Job.GenerateName = "audit-"
		r.submit(scan)
	}
	r.start()
	assert.Regexp(t, "^audit-[0-9a-f]{16}$", r.awaitJob(1).Name)
	assert.NotEqual(t, r.awaitJob(1).Name, r.awaitJob(2).Name)
}

func TestASecondStartAtOnceIsAnError(t *testing.T) {
	r := newRig(t)
	r.start()
	r.awaitRest()
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	assert.ErrorContains(t, r.runner().Start(limited), "already")
}
