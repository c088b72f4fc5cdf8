package jobspec_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func mounting() jobspec.Config {
	cfg := configFor(placement.ImageLocal)
	cfg.Placement.Mount = true
	return cfg
}

func imageVolume(name, reference string, policy corev1.PullPolicy) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: reference, PullPolicy: policy}}}
}

func TestMountKeepsTheScannersImage(t *testing.T) {
	for name, c := range map[string]struct {
		mode      placement.Mode
		own, want corev1.PullPolicy
	}{
		"ImageLocal":                   {placement.ImageLocal, corev1.PullAlways, corev1.PullNever},
		"ImagePull":                    {placement.ImagePull, "", corev1.PullIfNotPresent},
		"ImagePull, Always":            {placement.ImagePull, corev1.PullAlways, corev1.PullAlways},
		"ImagePull, preloaded scanner": {placement.ImagePull, corev1.PullNever, corev1.PullIfNotPresent},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := mounting()
			cfg.PerImage.ImagePullPolicy = c.own
			job, d := mustPlan(t, webScan(c.mode), twoNodes(), cfg)
			spec := job.Spec.Template.Spec
			assertSame(t, list(imageVolume("image-scan-app", "example.com/web@"+digest("a"), c.want)), spec.Volumes)
			want := *cfg.PerImage
			want.Name, want.Env, want.TerminationMessagePolicy = "scan-app", spec.Containers[0].Env, corev1.TerminationMessageFallbackToLogsOnError
			want.VolumeMounts = list(corev1.VolumeMount{Name: "image-scan-app", MountPath: "/scanjob/image", ReadOnly: true})
			assertSame(t, list(want), spec.Containers)
			assert.Contains(t, want.Env, corev1.EnvVar{Name: "SCANJOB_IMAGE_PATH", Value: "/scanjob/image"})
			assert.JSONEq(t, `{"scan-app":["image-scan-app"]}`, job.Annotations[prefix+"image-volumes"])
			assert.Equal(t, c.own == corev1.PullNever, len(d.Warnings) > 0, d.Warnings)
		})
	}
}

func TestMountRunsNoTenantCode(t *testing.T) {
	cfg := mounting()
	cfg.PerImage.Command, cfg.PerImage.SecurityContext = nil, &corev1.SecurityContext{Privileged: ptr.To(true)}
	cfg.Template.Spec.AutomountServiceAccountToken = ptr.To(true)
	target := webScan(placement.ImageLocal, loadedByKind, runtimeClass("gvisor"))
	job, _ := mustPlan(t, target, twoNodes(), cfg)
	assert.Nil(t, job.Spec.Template.Spec.RuntimeClassName)
	assert.NotContains(t, job.Annotations, prefix+"expected-digests", "the container reports the scanner's digest")
	running, _ := mustPlan(t, target, twoNodes(), configFor(placement.ImageLocal))
	assert.Equal(t, running.Name, job.Name)
}

func TestMountChangesNothingInAnywhere(t *testing.T) {
	want, _ := mustPlan(t, webScan(placement.Anywhere), twoNodes(), configFor(placement.Anywhere))
	got, _ := mustPlan(t, webScan(placement.Anywhere), twoNodes(), mounting())
	assertSame(t, want, got)
}

func TestMountConfigMistakes(t *testing.T) {
	cfg := mounting()
	cfg.Template.Spec.Volumes = list(corev1.Volume{Name: "image-scan-app"})
	job, _ := mustPlan(t, webScan(placement.ImageLocal), twoNodes(), cfg)
	assert.Regexp(t, `^image-scan-app-\w{12}$`, job.Spec.Template.Spec.Volumes[1].Name)

	cfg.PerImage.Env = list(corev1.EnvVar{Name: "SCANJOB_IMAGE_PATH"})
	cfg.PerImage.VolumeMounts = list(corev1.VolumeMount{Name: "image-scan-app", MountPath: "/scanjob/image"})
	cfg.PerImage.Image = ""
	_, _, err := jobspec.Plan(webScan(placement.ImageLocal), twoNodes(), cfg)
	requireNames(t, err, "config.perImage.env[0].name", "config.perImage.volumeMounts[0].mountPath", "config.perImage.image")
	cfg.Placement.Mount = false
	mustPlan(t, webScan(placement.ImageLocal), twoNodes(), cfg)
}

// hostsMountingJob mounts the target's image, and a database that is the scanner's own.
func hostsMountingJob() *batchv1.Job {
	job := hostsJob()
	spec := &job.Spec.Template.Spec
	spec.InitContainers, spec.Containers = nil, list(scanner())
	spec.Volumes = list(imageVolume("target", webImage, ""), imageVolume("db", "example.com/db:1", ""))
	spec.Containers[0].VolumeMounts = list(corev1.VolumeMount{Name: "target", MountPath: "/target"}, corev1.VolumeMount{Name: "db", MountPath: "/db"})
	return job
}

func applyMounting(t *testing.T, own *batchv1.Job, target placement.Target) (*batchv1.Job, error) {
	d, err := placement.Decide(target, twoNodes(), &own.Spec.Template.Spec, placement.Config{Mount: true})
	require.NoError(t, err)
	return jobspec.Apply(own, d)
}

func TestApplyAdoptsImageVolumes(t *testing.T) {
	own, target := hostsMountingJob(), webScan(placement.ImageLocal, runtimeClass("gvisor"))
	job, err := applyMounting(t, own, target)
	require.NoError(t, err)
	assertSame(t, hostsMountingJob(), own)
	want := hostsMountingJob()
	spec := &want.Spec.Template.Spec
	want.Annotations, spec.NodeName, spec.Affinity = job.Annotations, "", job.Spec.Template.Spec.Affinity
	spec.Volumes[0] = imageVolume("target", "example.com/web@"+digest("a"), corev1.PullNever)
	assertSame(t, want, job)
	assert.JSONEq(t, `{"scan":["target","db"]}`, job.Annotations[prefix+"image-volumes"])
	record, err := jobspec.RecordOf(job)
	require.NoError(t, err)
	assert.Equal(t, list("scan"), record.Images[0].ScannedBy)

	planned, _ := mustPlan(t, target, twoNodes(), jobspec.Config{
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Volumes: own.Spec.Template.Spec.Volumes, Containers: own.Spec.Template.Spec.Containers}}, Placement: placement.Config{Mount: true},
	})
	assertSame(t, spec.Volumes, planned.Spec.Template.Spec.Volumes)

	job, err = jobspec.Apply(own, decideFor(t, own, target))
	require.NoError(t, err)
	assertSame(t, own.Spec.Template.Spec.Volumes, job.Spec.Template.Spec.Volumes)
}

func TestApplyRefusesAMountOfNothing(t *testing.T) {
	unmounted, other := hostsMountingJob(), hostsMountingJob()
	unmounted.Spec.Template.Spec.Containers[0].VolumeMounts = nil
	other.Spec.Template.Spec.Volumes[0].Image.Reference = "example.com/web:2"
	for name, own := range map[string]*batchv1.Job{"no volume": hostsJob(), "no mount": unmounted, "another image": other} {
		t.Run(name, func(t *testing.T) {
			_, err := applyMounting(t, own, webScan(placement.ImageLocal))
			requireNames(t, err, "job.spec.template.spec.volumes")
			assert.ErrorContains(t, err, webImage)
		})
	}
}

func TestValidateImageVolumes(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*corev1.PodSpec)
		says   string
	}{
		"dropped by the API server": {func(s *corev1.PodSpec) { s.Volumes, s.Containers[0].VolumeMounts = nil, nil }, "ImageVolume feature gate"},
		"turned into an emptyDir": {func(s *corev1.PodSpec) {
			s.Volumes[0].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}, "ImageVolume feature gate"},
		"Never with no pin": {func(s *corev1.PodSpec) { s.Affinity = nil }, "volumes[0].image.pullPolicy: "},
		"no reference":      {func(s *corev1.PodSpec) { s.Volumes[0].Image.Reference = "" }, "volumes[0].image.reference: "},
		"white space":       {func(s *corev1.PodSpec) { s.Volumes[0].Image.Reference += " " }, "volumes[0].image.reference: "},
		"an unknown policy": {func(s *corev1.PodSpec) { s.Volumes[0].Image.PullPolicy = "Seldom" }, "volumes[0].image.pullPolicy: "},
	} {
		t.Run(name, func(t *testing.T) {
			job, _ := mustPlan(t, webScan(placement.ImageLocal), list(pt.Node("a")), mounting())
			c.change(&job.Spec.Template.Spec)
			errs := jobspec.Validate(job)
			require.Len(t, errs, 1)
			assert.ErrorContains(t, errs[0], c.says)
		})
	}
}

func TestAConfigMayLeaveAnImageVolumeForItsHostToFillIn(t *testing.T) {
	cfg, err := jobspec.ParseConfig([]byte(`{perImage: {command: [/scan]}, template: {spec: {volumes: [{name: db, image: {}}]}}}`))
	require.NoError(t, err)
	_, _, err = jobspec.Plan(webScan(placement.ImageLocal), twoNodes(), cfg)
	requireNames(t, err, "config.template.spec.volumes[0].image.reference")
	cfg.Template.Spec.Volumes[0].Image.Reference = "example.com/db:1"
	mustPlan(t, webScan(placement.ImageLocal), twoNodes(), cfg)
}
