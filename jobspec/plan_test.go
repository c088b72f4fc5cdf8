package jobspec_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func TestOptOuts(t *testing.T) {
	cfg := configFor(placement.Anywhere)
	cfg.NoDeadline, cfg.NoTTL, cfg.AllowMeshInjection, cfg.BackoffLimit = true, true, true, 2
	cfg.Template.Spec.AutomountServiceAccountToken = ptr.To(true)
	job, _ := mustPlan(t, webScan(placement.Anywhere), twoNodes(), cfg)
	assert.Nil(t, job.Spec.ActiveDeadlineSeconds)
	assert.Nil(t, job.Spec.TTLSecondsAfterFinished)
	assert.EqualValues(t, 2, *job.Spec.BackoffLimit)
	assert.True(t, *job.Spec.Template.Spec.AutomountServiceAccountToken)
	assert.NotContains(t, job.Spec.Template.Labels, "sidecar.istio.io/inject")
	assert.Empty(t, job.Spec.Template.Annotations)
}

func TestUsersValuesAreKept(t *testing.T) {
	cfg := configFor(placement.Anywhere)
	cfg.Namespace, cfg.NamePrefix = "scans", "cve-"
	cfg.Deadline.Duration, cfg.TTL.Duration = time.Millisecond, 90*time.Second
	cfg.Labels, cfg.Annotations = map[string]string{"team": "sec"}, map[string]string{"note": "a b"}
	cfg.Template.Labels = map[string]string{"sidecar.istio.io/inject": "true"}
	job, _ := mustPlan(t, webScan(placement.Anywhere), twoNodes(), cfg)
	assert.Regexp(t, `^scans/cve-web-[a-z2-7]{12}$`, job.Namespace+"/"+job.Name)
	assert.EqualValues(t, 1, *job.Spec.ActiveDeadlineSeconds, "zero would end the Job at once")
	assert.EqualValues(t, 90, *job.Spec.TTLSecondsAfterFinished)
	assert.Subset(t, job.Labels, map[string]string{"team": "sec", jobspec.LabelScanner: "cve"})
	assert.Equal(t, "a b", job.Annotations["note"])
	assert.Equal(t, "true", job.Spec.Template.Labels["sidecar.istio.io/inject"])
}

func TestPerImageInEachMode(t *testing.T) {
	pinned := "example.com/web@" + digest("a")
	for mode, want := range map[placement.Mode]string{
		placement.Anywhere: "example.com/scanner:1 Never", placement.ImageLocal: pinned + " Never", placement.ImagePull: pinned + " IfNotPresent",
	} {
		t.Run(string(mode), func(t *testing.T) {
			cfg := configFor(mode)
			cfg.PerImage.ImagePullPolicy = corev1.PullNever
			job, _ := mustPlan(t, webScan(mode), twoNodes(), cfg)
			c := job.Spec.Template.Spec.Containers[0]
			assert.Equal(t, want, c.Image+" "+string(c.ImagePullPolicy), mode)
			assert.Contains(t, c.Env, corev1.EnvVar{Name: "SCANJOB_IMAGE", Value: pinned})
		})
	}
}

func TestContainerNamesNeverClash(t *testing.T) {
	long := strings.Repeat("x", 62)
	cfg := configFor(placement.ImageLocal)
	cfg.Template.Spec.InitContainers = list(corev1.Container{Name: "scan-app", Image: webImage})
	target := webScan(placement.ImageLocal, pt.Container("istio-proxy", "proxy:1"), pt.Container(long+"a", "a:1"), pt.Container(long+"b", "b:1"))
	job, _ := mustPlan(t, target, twoNodes(), cfg)
	spec := job.Spec.Template.Spec
	require.Len(t, spec.Containers, 4)
	assert.Regexp(t, `^scan-app-\w{12}$`, spec.Containers[0].Name)
	assert.Equal(t, "scan-istio-proxy", spec.Containers[1].Name)
	assert.NotEqual(t, spec.Containers[2].Name, spec.Containers[3].Name)
	assert.Equal(t, webImage, spec.InitContainers[0].Image, "beside PerImage, the template's containers are the scanner's own")
}

func TestEveryCopyOfPerImageCountsTowardsTheSize(t *testing.T) {
	cfg := configFor(placement.ImageLocal)
	cfg.PerImage.Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("3")}
	mustPlan(t, webScan(placement.ImageLocal), twoNodes(), cfg)

	two := webScan(placement.ImageLocal, pt.Container("side", "side:1"))
	_, d, err := jobspec.Plan(two, twoNodes(), cfg)
	require.NoError(t, err)
	assert.Equal(t, placement.ReasonNodeTooSmall, d.Reason)
	verdicts, err := jobspec.Survey(two, twoNodes(), cfg)
	require.NoError(t, err)
	assert.Equal(t, placement.ReasonNodeTooSmall, verdicts[0].Reason)
}

func TestClusterTextStaysText(t *testing.T) {
	target := webScan(placement.Anywhere)
	target.Subject = corev1.ObjectReference{Kind: "Thing", Name: "$(TOKEN); rm -rf $$"}
	job, _ := mustPlan(t, target, twoNodes(), configFor(placement.Anywhere))
	c := job.Spec.Template.Spec.Containers[0]
	assert.Contains(t, c.Env, corev1.EnvVar{Name: "SCANJOB_SUBJECT_NAME", Value: "$$(TOKEN); rm -rf $$$$"})
	assert.Equal(t, scanner().Command, c.Command)
}

func TestWhatTheScanInherits(t *testing.T) {
	secrets := list(corev1.LocalObjectReference{Name: "pull"})
	inherited := func(pod *corev1.Pod) {
		pod.Spec.ImagePullSecrets, pod.Spec.RuntimeClassName = secrets, ptr.To("gvisor")
	}
	cfg := configFor(placement.ImageLocal)
	job, d := mustPlan(t, webScan(placement.ImageLocal, inherited), twoNodes(), cfg)
	assert.Equal(t, secrets, job.Spec.Template.Spec.ImagePullSecrets)
	assert.Equal(t, ptr.To("gvisor"), job.Spec.Template.Spec.RuntimeClassName)
	assert.Empty(t, d.Warnings)

	cfg.Namespace = "scans"
	job, _ = mustPlan(t, webScan(placement.Anywhere, inherited), twoNodes(), cfg)
	assert.Empty(t, job.Spec.Template.Spec.ImagePullSecrets)
	assert.Nil(t, job.Spec.Template.Spec.RuntimeClassName, "Anywhere runs none of the target's code")
}

func TestCarriedPullSecretsSwitchOffTheServiceAccounts(t *testing.T) {
	withSecret := func(pod *corev1.Pod) { pod.Spec.ImagePullSecrets = list(corev1.LocalObjectReference{Name: "pull"}) }
	for name, c := range map[string]struct {
		target placement.Target
		pod    corev1.PodSpec
		warns  string
	}{
		"the scanner's own image":      {target: webScan(placement.Anywhere, withSecret), warns: "service account default"},
		"an init container's":          {webScan(placement.ImageLocal, withSecret), corev1.PodSpec{InitContainers: list(scanner())}, "service account default"},
		"a named account":              {webScan(placement.ImageLocal, withSecret), corev1.PodSpec{ServiceAccountName: "scanner"}, "service account scanner"},
		"the template has its secrets": {target: webScan(placement.Anywhere, withSecret), pod: corev1.PodSpec{ImagePullSecrets: list(corev1.LocalObjectReference{Name: "own"})}},
		"the target has none":          {target: webScan(placement.Anywhere)},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := configFor(c.target.Mode)
			cfg.Template.Spec = c.pod
			_, d := mustPlan(t, c.target, twoNodes(), cfg)
			assert.Equal(t, c.warns != "", strings.Contains(strings.Join(d.Warnings, ""), "service account"), d.Warnings)
			assert.Contains(t, strings.Join(d.Warnings, ""), c.warns)
		})
	}
}

func TestAFailedContainerLeavesTheEndOfItsLog(t *testing.T) {
	cfg := configFor(placement.Anywhere)
	cfg.Template.Spec.InitContainers = list(scanner())
	cfg.Template.Spec.Containers = list(corev1.Container{Name: "own", Image: "own:1", TerminationMessagePolicy: corev1.TerminationMessageReadFile})
	job, _ := mustPlan(t, webScan(placement.Anywhere), twoNodes(), cfg)
	spec := job.Spec.Template.Spec
	assert.Equal(t, list[corev1.TerminationMessagePolicy]("FallbackToLogsOnError", "File", "FallbackToLogsOnError"),
		list(spec.InitContainers[0].TerminationMessagePolicy, spec.Containers[0].TerminationMessagePolicy, spec.Containers[1].TerminationMessagePolicy))
}

func TestOneErrorNamesEveryBadField(t *testing.T) {
	cfg := jobspec.Config{
		Namespace: "A", NamePrefix: "a.b", Labels: map[string]string{prefix + "mode": "x", "k": "a b"},
		Deadline: metav1.Duration{Duration: -1}, TTL: metav1.Duration{Duration: 100 * 365 * 24 * time.Hour}, BackoffLimit: -1,
		PerImage:  &corev1.Container{Env: list(corev1.EnvVar{Name: "SCANJOB_IMAGE"})},
		Placement: placement.Config{NodeSelector: map[string]string{"pool": "a b"}},
	}
	cfg.Template.Spec = corev1.PodSpec{NodeName: "a", RestartPolicy: "Always", InitContainers: list(corev1.Container{}), Tolerations: list(corev1.Toleration{})}
	target := webScan(placement.ImageLocal)
	target.Containers = list("typo")
	job, _, err := jobspec.Plan(target, list[*corev1.Node](nil), cfg)
	assert.Nil(t, job)
	requireNames(t, err, "target.containers[0]", "nodes[0]", "config.namespace", "config.namePrefix", "config.labels", "config.labels[k]",
		"config.deadline", "config.ttl", "config.backoffLimit", "config.perImage.command", "config.perImage.env[0].name",
		"config.placement.nodeSelector[pool]", "config.template.spec.nodeName", "config.template.spec.restartPolicy",
		"config.template.spec.initContainers[0].name", "config.template.spec.initContainers[0].image", "config.template.spec.tolerations[0].operator")

	_, _, err = jobspec.Plan(placement.Target{Mode: placement.OnNode, Node: "a"}, nil, configFor(placement.Anywhere))
	requireNames(t, err, "config.template.spec.containers")
	_, _, err = jobspec.Plan(webScan(placement.Anywhere), nil, jobspec.Config{PerImage: &corev1.Container{}})
	requireNames(t, err, "config.perImage.image")
	nameless := placement.Target{Mode: placement.Anywhere, PodSpec: &target.Pods[0].Spec}
	_, _, err = jobspec.Plan(nameless, twoNodes(), configFor(placement.Anywhere))
	requireNames(t, err, "target.subject.name")
}

func TestOnlyAPinnedScanKeepsKarpenterOffItsNode(t *testing.T) {
	const key = "karpenter.sh/do-not-disrupt"
	for mode, want := range map[placement.Mode]string{placement.ImageLocal: "true", placement.OnNode: "true", placement.ImagePull: "", placement.Anywhere: ""} {
		target, cfg := webScan(mode), configFor(mode)
		target.Node = "a"
		job, _ := mustPlan(t, target, twoNodes(), cfg)
		assert.Equal(t, want, job.Spec.Template.Annotations[key], mode)

		cfg.Template.Annotations = map[string]string{key: "false"}
		job, _ = mustPlan(t, target, twoNodes(), cfg)
		assert.Equal(t, "false", job.Spec.Template.Annotations[key], mode)
	}
}

func TestNeverWarnsOnlyForAnImageThatTheJobKeeps(t *testing.T) {
	nodes := list(pt.Node("a", pt.Versions("v1.35.0", "containerd://2.1.0")))
	for _, mount := range list(false, true) {
		cfg := configFor(placement.ImagePull)
		cfg.PerImage.ImagePullPolicy, cfg.Placement.Mount = corev1.PullNever, mount
		job, d := mustPlan(t, webScan(placement.ImagePull), nodes, cfg)
		keepsNever := job.Spec.Template.Spec.Containers[0].ImagePullPolicy == corev1.PullNever
		assert.Equal(t, mount, keepsNever)
		assert.Equal(t, keepsNever, strings.Contains(strings.Join(d.Warnings, ""), "policy Never"), d.Warnings)
	}
}
