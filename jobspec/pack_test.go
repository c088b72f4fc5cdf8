package jobspec_test

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

const busybox = "example.com/busybox:1"

func jobOf(containers ...corev1.Container) *batchv1.Job {
	job := &batchv1.Job{}
	job.Name, job.Spec.Template.Spec = "own", corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: containers}
	return job
}

func mustPack(t *testing.T, job *batchv1.Job, except ...string) *batchv1.Job {
	t.Helper()
	before := job.DeepCopy()
	packed, err := jobspec.Pack(job, busybox, except...)
	require.NoError(t, err)
	require.Empty(t, jobspec.Validate(packed))
	assertSame(t, before, job)
	return packed
}

func TestPlanPacksEveryContainerInEveryMode(t *testing.T) {
	for _, mode := range list(placement.Anywhere, placement.ImageLocal, placement.ImagePull, placement.OnNode) {
		t.Run(string(mode), func(t *testing.T) {
			target, cfg := webScan(mode, pt.Container("proxy", "example.com/proxy:1")), configFor(mode)
			target.Node = "a"
			cfg.Template.Spec.Containers = list(corev1.Container{Name: "other", Image: "example.com/other:1", Command: list("/other")})
			plain, _ := mustPlan(t, target, twoNodes(), cfg)
			cfg.PackImage = busybox
			job, _ := mustPlan(t, target, twoNodes(), cfg)
			assertSame(t, mustPack(t, plain), job)
			assertSame(t, job, mustPack(t, job))
			require.Len(t, job.Spec.Template.Spec.InitContainers, 1)
			for _, c := range job.Spec.Template.Spec.Containers {
				assert.True(t, jobspec.IsPacked(job, c.Name))
				assert.False(t, jobspec.IsPacked(plain, c.Name))
				assert.Equal(t, corev1.TerminationMessageReadFile, c.TerminationMessagePolicy)
				assert.Equal(t, list(corev1.VolumeMount{Name: "scanjob-tools", MountPath: "/.scanjob", ReadOnly: true}), c.VolumeMounts)
			}
		})
	}
}

func TestPackLeavesSidecarsAndThePodsOwnBusybox(t *testing.T) {
	job := jobOf(scanner(), corev1.Container{Name: "proxy", Image: "proxy"})
	spec := &job.Spec.Template.Spec
	spec.Volumes = list(corev1.Volume{Name: "scanjob-tools"})
	spec.InitContainers = list(corev1.Container{Name: "scanjob-tools", Image: "own"})
	spec.Containers[0].VolumeMounts = list(corev1.VolumeMount{Name: "scanjob-tools", MountPath: "/.scanjob"})
	spec.Containers[0].TerminationMessagePath = "/tmp/why"
	packed := mustPack(t, job, "proxy")

	scan := &packed.Spec.Template.Spec.Containers[0]
	assert.Equal(t, list("/tmp/why", "/scan"), scan.Command[6:])
	scan.Command, scan.TerminationMessagePolicy = list("/scan"), ""
	assertSame(t, job, packed)
}

func TestBusyboxRunsAsTheScannerDoes(t *testing.T) {
	yes, user := ptr.To(true), ptr.To[int64](1000)
	for name, c := range map[string]struct {
		pod  *corev1.PodSecurityContext
		own  *corev1.SecurityContext
		user *int64
	}{
		"no user is fixed":     {},
		"the scanner's user":   {own: &corev1.SecurityContext{RunAsUser: user, RunAsNonRoot: yes}, user: user},
		"the pod's user":       {pod: &corev1.PodSecurityContext{RunAsUser: user, RunAsNonRoot: yes}},
		"the pod forbids root": {pod: &corev1.PodSecurityContext{RunAsNonRoot: yes}, user: ptr.To[int64](65534)},
		"it forbids root":      {own: &corev1.SecurityContext{RunAsNonRoot: yes}, user: ptr.To[int64](65534)},
	} {
		t.Run(name, func(t *testing.T) {
			scan := scanner()
			scan.SecurityContext = c.own
			scan.Resources.Requests = corev1.ResourceList{"memory": resource.MustParse("0")}
			scan.Resources.Limits = corev1.ResourceList{"memory": resource.MustParse("1Gi")}
			job := jobOf(scan)
			job.Spec.Template.Spec.SecurityContext = c.pod
			spec := mustPack(t, job).Spec.Template.Spec
			assert.Equal(t, c.user, spec.InitContainers[0].SecurityContext.RunAsUser)
			assertSame(t, scan.Resources, spec.InitContainers[0].Resources)
			assertSame(t, c.own, spec.Containers[0].SecurityContext)
		})
	}
}

func TestWhatCannotBePackedIsNamed(t *testing.T) {
	for says, change := range map[string]func(*corev1.PodSpec){
		`containers[0].command: Required value: container "scan"`: func(s *corev1.PodSpec) { s.Containers[0].Command = nil },
		"needs a Linux pod": func(s *corev1.PodSpec) { s.OS = &corev1.PodOS{Name: corev1.Windows} },
		"both or neither":   func(s *corev1.PodSpec) { s.Volumes = list(corev1.Volume{Name: "scanjob-tools"}) },
		"mounts busybox there": func(s *corev1.PodSpec) {
			s.Containers[0].VolumeMounts = list(corev1.VolumeMount{MountPath: "/.scanjob/"})
		},
	} {
		job := jobOf(scanner())
		change(&job.Spec.Template.Spec)
		_, err := jobspec.Pack(job, busybox)
		assert.ErrorContains(t, err, says)
	}
	_, err := jobspec.Pack(jobOf(scanner()), "")
	requireNames(t, err, "image")
	_, err = jobspec.Pack(nil, busybox)
	requireNames(t, err, "job")

	cfg := configFor(placement.Anywhere)
	cfg.PackImage, cfg.PerImage.Command = busybox, nil
	_, _, err = jobspec.Plan(webScan(placement.Anywhere), twoNodes(), cfg)
	requireNames(t, err, "config.perImage.command")
	requireNames(t, jobspec.Config{PackImage: "Not An Image"}.Validate(), "packImage")
	requireNames(t, jobspec.Config{PackImage: busybox, Placement: placement.Config{OS: "windows"}}.Validate(), "packImage")
}

func TestPackingHidesNothingFromTheGuard(t *testing.T) {
	cfg := configFor(placement.ImageLocal)
	cfg.PackImage, cfg.PerImage.SecurityContext = busybox, &corev1.SecurityContext{Privileged: ptr.To(true)}
	_, _, err := jobspec.Plan(webScan(placement.ImageLocal), twoNodes(), cfg)
	requireNames(t, err, "config.perImage.securityContext.privileged")
}

func TestAStoredPackedJobAndItsLogAreRead(t *testing.T) {
	stored := readJob(t, "testdata/job-v2.yaml")
	cfg := configFor(placement.ImageLocal)
	cfg.PackImage = busybox
	job, d := mustPlan(t, webScan(placement.ImageLocal, pullSecrets("pull")), twoNodes(), cfg)
	assertSame(t, stored, job)
	assert.True(t, jobspec.IsPacked(stored, "scan-app"))
	assert.False(t, jobspec.IsPacked(stored, "scanjob-tools"))
	record, err := jobspec.RecordOf(stored)
	require.NoError(t, err)
	assertSame(t, d.Source, record.Source)

	log, err := os.ReadFile("testdata/packed-v1.log")
	require.NoError(t, err)
	output, err := io.ReadAll(jobspec.Unpack(strings.NewReader(string(log))))
	require.NoError(t, err)
	assert.Equal(t, "node=a\nos=Debian\npackages=1\n", string(output))
	_, err = io.ReadAll(jobspec.Unpack(strings.NewReader(string(log[:len(log)-9]))))
	assert.ErrorIs(t, err, jobspec.ErrDamaged)
}

func TestPackGoesByTheScannersOS(t *testing.T) {
	nodes := list(pt.Node("a", pt.OS("windows")), pt.Node("b"))
	cfg := configFor(placement.Anywhere)
	job, d := mustPlan(t, webScan(placement.Anywhere), nodes, cfg)
	require.Equal(t, "windows", d.Platform.OS)
	assert.True(t, jobspec.IsPacked(mustPack(t, job), "scan-app"), "a Linux scanner reads a Windows image")

	cfg.Placement.OS = "windows"
	job, _ = mustPlan(t, webScan(placement.Anywhere, pt.Pending()), nodes, cfg)
	_, err := jobspec.Pack(job, busybox)
	assert.ErrorContains(t, err, "needs a Linux pod")
}

func TestAPackedContainerHasNoTerminal(t *testing.T) {
	scan := scanner()
	scan.TTY = true
	assert.False(t, mustPack(t, jobOf(scan)).Spec.Template.Spec.Containers[0].TTY)
}
