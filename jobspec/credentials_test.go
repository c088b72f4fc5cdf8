package jobspec_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

const copied = "scanjob-credentials"

// privateScan plans, in namespace scans, a scan of a pod in namespace shop with the pull secrets b and a.
func privateScan(t *testing.T, mode placement.Mode, change func(*jobspec.Config)) *batchv1.Job {
	target, cfg := webScan(mode, pullSecrets("b", "a")), configFor(mode)
	target.Node, target.CopyPullSecrets = "a", true
	cfg.Namespace, cfg.PackImage = "scans", busybox
	cfg.Template.Spec.ImagePullSecrets = list(corev1.LocalObjectReference{Name: "own"})
	if change != nil {
		change(&cfg)
	}
	job, _ := mustPlan(t, target, list(pt.Node("a", pt.Versions("v1.35.0", "containerd://2.1.0"))), cfg)
	return job
}

// given is what AddCredentials did.
type given struct {
	Logins      map[string]string
	PullSecrets []string
	Readers     []string
}

func addCredentials(t *testing.T, job *batchv1.Job, secrets ...*corev1.Secret) (g given, warnings string) {
	t.Helper()
	before := job.DeepCopy()
	secret, lines, err := jobspec.AddCredentials(job, secrets)
	require.NoError(t, err)
	require.Empty(t, jobspec.Validate(job))
	warnings = strings.Join(lines, "\n")
	require.NotContains(t, fmt.Sprint(job, warnings), password)
	if secret == nil {
		assertSame(t, before, job)
		return given{}, warnings
	}
	assert.Equal(t, list(job.Namespace, copied, "kubernetes.io/dockerconfigjson"), list(secret.Namespace, secret.Name, string(secret.Type)))
	g.Logins = logins(t, secret.Data[corev1.DockerConfigJsonKey])
	spec := job.Spec.Template.Spec
	for _, secret := range spec.ImagePullSecrets {
		g.PullSecrets = append(g.PullSecrets, secret.Name)
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, mount := range c.VolumeMounts {
			if mount.Name == copied {
				assert.Contains(t, c.Env, corev1.EnvVar{Name: "DOCKER_CONFIG", Value: mount.MountPath})
				g.Readers = append(g.Readers, c.Name)
			}
		}
	}
	return g, warnings
}

func TestWhoGetsTheCredentials(t *testing.T) {
	web := map[string]string{"example.com/web": "b:" + password}
	forKubelet := given{Logins: web, PullSecrets: list("own", copied)}
	forCache := given{Logins: map[string]string{"example.com/web": "b:" + password, "example.com/web#1": "a:" + password}, PullSecrets: list("own", copied)}
	forContainers := func(names ...string) given { return given{web, list("own"), names} }
	helper := corev1.Container{Name: "helper", Image: "example.com/helper:1", Command: list("/help")}
	tenant := corev1.Container{Name: "tenant", Image: webImage, Command: list("/app")}
	for name, c := range map[string]struct {
		mode   placement.Mode
		change func(*jobspec.Config)
		want   given
		warns  string
	}{
		"a pull":         {mode: placement.ImagePull, want: forKubelet},
		"a cached image": {mode: placement.ImageLocal, want: forCache},
		"a mount":        {mode: placement.ImageLocal, change: func(c *jobspec.Config) { c.Placement.Mount = true }, want: forCache},
		"a pod in the target's namespace has the originals": {mode: placement.ImagePull, change: func(c *jobspec.Config) { c.Namespace = "shop" }},
		"a pod with no pull secret of its own": {placement.ImagePull, func(c *jobspec.Config) { c.Template.Spec.ImagePullSecrets = nil },
			given{Logins: web, PullSecrets: list(copied)}, "service account default"},
		"only the copies of perImage": {mode: placement.Anywhere, change: func(c *jobspec.Config) { c.Template.Spec.Containers = list(helper) },
			want: forContainers("scan-app")},
		"every container of a template": {mode: placement.Anywhere, change: func(c *jobspec.Config) {
			c.PerImage, c.Template.Spec.Containers, c.Template.Spec.InitContainers = nil, list(scanner()), list(helper)
		}, want: forContainers("helper", "scan")},
		"a scanner that scans its own image and busybox": {mode: placement.Anywhere,
			change: func(c *jobspec.Config) { c.PerImage.Image, c.PackImage = webImage, webImage }, want: forContainers("scan-app")},
		"a helper whose image the target has too": {mode: placement.Anywhere,
			change: func(c *jobspec.Config) { c.Template.Spec.InitContainers = list(tenant) }, want: forContainers("scan-app")},
		"a pod that runs the target's image too": {placement.Anywhere, func(c *jobspec.Config) { c.PerImage, c.Template.Spec.Containers = nil, list(scanner(), tenant) },
			forKubelet, "no container gets"},
		"a scanner with a config of its own": {placement.Anywhere,
			func(c *jobspec.Config) { c.PerImage.Env = list(corev1.EnvVar{Name: "DOCKER_CONFIG", Value: "/own"}) }, given{}, "sets DOCKER_CONFIG itself"},
		"a mirror that the secrets do not name": {mode: placement.Anywhere,
			change: func(c *jobspec.Config) { c.Placement.Mirrors = map[string]string{"example.com": "other.example"} }},
		"a mirror that they name": {mode: placement.Anywhere,
			change: func(c *jobspec.Config) { c.Placement.Mirrors = map[string]string{"example.com": "mirror.example"} },
			want:   given{map[string]string{"mirror.example/web": "a:" + password}, list("own"), list("scan-app")}},
	} {
		t.Run(name, func(t *testing.T) {
			got, warnings := addCredentials(t, privateScan(t, c.mode, c.change), secretFor("a", "example.com", "mirror.example"), secretFor("b", "example.com"))
			assertSame(t, c.want, got)
			assert.Contains(t, warnings, c.warns)
			assert.Equal(t, c.warns == "", warnings == "", warnings)
		})
	}
}

func TestOnlyTheSourcesOwnSecretsAreRead(t *testing.T) {
	elsewhere := secretFor("a", "example.com")
	elsewhere.Namespace = "bank"
	got, warnings := addCredentials(t, privateScan(t, placement.Anywhere, nil), elsewhere, secretFor("unlisted", "example.com"), nil)
	assert.Zero(t, got)
	assert.Contains(t, warnings, "bank/a is passed over")
	assert.Contains(t, warnings, "shop/unlisted is passed over")

	got, _ = addCredentials(t, privateScan(t, placement.OnNode, nil), secretFor("a", "example.com"))
	assert.Zero(t, got)
}

func TestTheKubeletsCopyIsForOneRepository(t *testing.T) {
	for image, key := range map[string]string{"team/web:1": "docker.io/team/web", "example.com/v2/web:1": "example.com/v2/v2/web"} {
		own := jobOf(corev1.Container{Name: "scan", Image: image})
		own.Namespace = "shop"
		target := placement.Target{Mode: placement.ImagePull, Pods: list(pt.Pod("shop", "web", "a", image, pullSecrets("a")))}
		d, err := placement.Decide(target, twoNodes(), &own.Spec.Template.Spec, placement.Config{})
		require.NoError(t, err)
		job, err := jobspec.Apply(own, d)
		require.NoError(t, err)
		got, _ := addCredentials(t, job, secretFor("a", hubKey, "example.com"))
		assertSame(t, given{Logins: map[string]string{key: "a:" + password}, PullSecrets: list(copied)}, got)
	}
}

func TestAnEmailAddressWarnsForACachedImage(t *testing.T) {
	for mode, warns := range map[placement.Mode]bool{placement.ImageLocal: true, placement.ImagePull: false} {
		_, warnings := addCredentials(t, privateScan(t, mode, nil), legacySecret("a", `{"example.com": {"username": "u", "password": "p", "email": "u@example.com"}}`))
		assert.Equal(t, warns, strings.Contains(warnings, "shop/a has an email address"), warnings)
	}
}

func TestCredentialsNeedAPlacedJobThatHasNone(t *testing.T) {
	secrets := list(secretFor("a", "example.com"))
	for _, mode := range list(placement.Anywhere, placement.ImagePull) {
		job := privateScan(t, mode, nil)
		addCredentials(t, job, secrets...)
		_, _, err := jobspec.AddCredentials(job, secrets)
		assert.ErrorContains(t, err, "already has")
	}
	_, _, err := jobspec.AddCredentials(jobOf(scanner()), secrets)
	assert.ErrorContains(t, err, "did not place it")
}

func TestPlanWarnsOnceOfPullSecretsThatTheScanWillNotGet(t *testing.T) {
	for _, mode := range list(placement.Anywhere, placement.ImageLocal, placement.ImagePull) {
		target, cfg := webScan(mode, pullSecrets("pull")), configFor(mode)
		// The template's Secret of that name is not the target's.
		cfg.Namespace, cfg.Template.Spec.ImagePullSecrets = "scans", target.Pods[0].Spec.ImagePullSecrets
		_, d := mustPlan(t, target, twoNodes(), cfg)
		require.Len(t, d.Warnings, 1, mode)
		assert.Contains(t, d.Warnings[0], "pull secrets (pull)")
		assert.Contains(t, d.Warnings[0], "copyPullSecrets")

		inOwnNamespace := cfg
		inOwnNamespace.Namespace = ""
		_, d = mustPlan(t, target, twoNodes(), inOwnNamespace)
		assert.Equal(t, mode == placement.Anywhere, len(d.Warnings) > 0, d.Warnings)

		target.CopyPullSecrets = true
		_, d = mustPlan(t, target, twoNodes(), cfg)
		assert.Empty(t, d.Warnings, mode)
	}
}

func TestATenantCannotOverfillTheRecord(t *testing.T) {
	names := list("", strings.Repeat("a", 300_000), "../other", "s0")
	for i := range 10_000 {
		names = append(names, fmt.Sprint("s", i))
	}
	job, d := mustPlan(t, webScan(placement.ImagePull, pullSecrets(names...)), twoNodes(), configFor(placement.ImagePull))
	record, err := jobspec.RecordOf(job)
	require.NoError(t, err)
	assertSame(t, d.Source.ImagePullSecrets[4:36], record.Source.ImagePullSecrets)
	assert.Contains(t, strings.Join(d.Warnings, ""), "the first 32")
}
