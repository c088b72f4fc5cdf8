package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/lifecycle"
)

// mounts makes the scanner mount the target's image, as a planned Job does.
func (w *world) mounts() *world {
	w.Job.Annotations = map[string]string{keys.Mode: "ImagePull", keys.ImageVolumes: `{"scanner":["image"]}`}
	w.spec().Volumes = []corev1.Volume{{Name: "image", VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: "nginx:1"}}}}
	w.spec().Containers[0].Image, w.spec().Containers[0].VolumeMounts = "example.com/nginx:1-scanner", []corev1.VolumeMount{{Name: "image"}}
	return w
}

func waits(reason, message string) func(*world) {
	return func(w *world) {
		w.boundPod(0).with("scanner", corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}})
	}
}

func mounting(build func(*world)) func(*world) { return func(w *world) { build(w.mounts()) } }

func refused(message string) func(*world) {
	return func(w *world) { w.jobEvent("FailedCreate", "Error creating: "+message, 0) }
}

func warned(reason, message string) func(*world) {
	return func(w *world) {
		w.boundPod(0).with("scanner", waiting("ContainerCreating")).event(reason, message, 0, 0)
	}
}

// leftEvent is a Job past its deadline, of whose pod only an event is left.
func leftEvent(reason, message string) func(*world) {
	return func(w *world) {
		w.failed("DeadlineExceeded", minute).event("Pod", "scan-abcde", "own", reason, message, sec, sec)
	}
}

type causeCase struct {
	build     func(*world)
	reason    lifecycle.Reason
	fault     lifecycle.Fault
	noRetry   bool
	says, not string
}

// checkCauses also checks that each fault shows from its first evidence, so that
// the limiter can free the slot, and that every retry prefers another node.
func checkCauses(t *testing.T, cases map[string]causeCase) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			tc.build(w)
			first, last := w.classify(0), w.classify(hour)
			assert.Equal(t, tc.fault, first.Fault, "at first sight")
			want := lifecycle.Status{Reason: tc.reason, Fault: tc.fault, Action: lifecycle.Delete, Retry: !tc.noRetry, AvoidNode: !tc.noRetry && last.Node != ""}
			got := lifecycle.Status{Reason: last.Reason, Fault: last.Fault, Action: last.Action, Retry: last.Retry, AvoidNode: last.AvoidNode}
			assert.Empty(t, cmp.Diff(want, got))
			assert.Contains(t, last.Message, tc.says)
			if tc.not != "" {
				assert.NotContains(t, last.Message, tc.not)
			}
		})
	}
}

func TestCausesAndCures(t *testing.T) {
	const target, node, config, cluster = lifecycle.FaultTarget, lifecycle.FaultNode, lifecycle.FaultConfig, lifecycle.FaultCluster
	checkCauses(t, map[string]causeCase{
		"pull: not found": {build: waits("ErrImagePull", "not found"), reason: "ImagePullFailed", fault: config, says: "pull secret"},
		"pull: full disk": {build: waits("ErrImagePull", "no space left on device"), reason: "NodeCannotPull", fault: node, says: "disk", not: "secret"},
		"pull: full disk, in an old kubelet's back-off": {build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("ImagePullBackOff")).event("Failed", "Failed to pull image: no space left on device", 0, 0)
		}, reason: "NodeCannotPull", fault: node},
		"pull: containerd's other platform": {build: waits("ErrImagePull", "no match for platform in manifest: not found"), reason: "NodeCannotPull", fault: node, says: "built for"},
		"pull: CRI-O's other platform":      {build: waits("ErrImagePull", `no image found in manifest list for architecture "arm64"`), reason: "NodeCannotPull", fault: node},
		"pull: another Windows build":       {build: waits("ErrImagePull", "a Windows version 10.0.20348-based image is incompatible with a 10.0.17763 host"), reason: "NodeCannotPull", fault: node},
		"create: a cancelled stream":        {build: waits("CreateContainerError", "stream terminated by RST_STREAM with error code: CANCEL"), reason: "RuntimeError", fault: node},
		"pull: full disk, reported before the sandbox was": {build: func(w *world) {
			w.boundPod(0).condition(corev1.PodReadyToStartContainers, corev1.ConditionTrue, "", "", minute).
				with("scanner", waiting("ImagePullBackOff")).event("Failed", "Failed to pull image: no space left on device", 0, 0)
		}, reason: "NodeCannotPull", fault: node},
		"pull: a registry that times out": {build: waits("ErrImagePull", "dial tcp: i/o timeout: context deadline exceeded"), reason: "ImagePullFailed", fault: config},
		"pull: the second of two containers, near the deadline": {build: func(w *world) {
			w.deadline(minute).containers("a", "b").boundPod(0).with("a", waiting("ContainerCreating")).with("b", waiting("ErrImagePull"))
		}, reason: "ImagePullFailed", fault: config},
		"inspect: the runtime is down":    {build: waits("ImageInspectError", "rpc error: code = Unavailable"), reason: "RuntimeError", fault: node},
		"inspect: an ambiguous name":      {build: waits("ImageInspectError", "short name mode is enforcing"), reason: "ImagePullFailed", fault: config},
		"create: a Secret":                {build: waits("CreateContainerConfigError", noSecret), reason: "ContainerConfigError", fault: config, says: "Create the Secret"},
		"create: CRI-O's missing command": {build: waits("CreateContainerError", "executable file `scan` not found in $PATH"), reason: "StartError", fault: config, noRetry: true, not: "Secret"},
		"create: crun's missing command":  {build: waits("CreateContainerError", "open executable: No such file or directory"), reason: "StartError", fault: config, noRetry: true},
		"create: a timeout":               {build: waits("CreateContainerError", "context deadline exceeded"), reason: "RuntimeError", fault: node, not: "Secret"},
		"create: the retry of a timeout":  {build: waits("CreateContainerError", `name "x" is reserved for "y"`), reason: "RuntimeError", fault: node},
		"create: an unknown user":         {build: waits("CreateContainerError", "no users found"), reason: "RuntimeError", fault: config, says: "user, mounts", not: "Secret"},

		"schedule: no room":               {build: func(w *world) { w.pod(0).unschedulable("Insufficient cpu") }, reason: "Unschedulable", fault: node, says: "is full"},
		"schedule: an absent scheduler":   {build: func(w *world) { w.pod(0).Spec.SchedulerName = "none" }, reason: "Unschedulable", fault: node},
		"schedule: a missing claim":       {build: func(w *world) { w.pod(0).unschedulable(`persistentvolumeclaim "db" not found`) }, reason: "VolumeFailed", fault: config, not: "capacity"},
		"schedule: an unbound claim":      {build: func(w *world) { w.pod(0).unschedulable("pod has unbound immediate PersistentVolumeClaims") }, reason: "VolumeFailed", fault: config},
		"schedule: no volume for a claim": {build: func(w *world) { w.pod(0).unschedulable("didn't find available persistent volumes to bind") }, reason: "VolumeFailed", fault: config},
		"volume: a first warning":         {build: warned("FailedMount", `configmap "none" not found`), reason: "VolumeFailed", fault: config},

		"refused: a full quota":       {build: refused("exceeded quota: q"), reason: "PodRefused", fault: cluster},
		"refused: a new quota":        {build: refused("status unknown for quota: q"), reason: "PodRefused", fault: cluster},
		"refused: a webhook's outage": {build: refused(`Internal error occurred: failed calling webhook "x"`), reason: "PodRefused", fault: cluster, says: "webhooks are up"},
		"refused: a webhook's denial": {build: refused(`admission webhook "x" denied the request: set a timeout`), reason: "PodRefused", fault: config},
		"refused: a quota's rule":     {build: refused("failed quota: q: must specify limits.cpu"), reason: "PodRefused", fault: config},
		"refused: no service account": {build: refused(`serviceaccount "timeout" not found`), reason: "PodRefused", fault: config},

		"event: an invalid name":                      {build: leftEvent("InspectFailed", "Failed to apply default image tag"), reason: "DeadlineExceeded", fault: config, noRetry: true},
		"event: the runtime is down":                  {build: leftEvent("InspectFailed", "Failed to inspect image: connection refused"), reason: "DeadlineExceeded", fault: node},
		"event: a full disk":                          {build: leftEvent("Failed", "Failed to pull image: no space left on device"), reason: "DeadlineExceeded", fault: node, says: "Free or repair"},
		"event: combined pull errors":                 {build: leftEvent("Failed", "(combined from similar events): Failed to pull image: timed out"), reason: "DeadlineExceeded", fault: config},
		"event: a timeout that names a secret's path": {build: leftEvent("Failed", "Error: mount /var/run/secrets: context deadline exceeded"), reason: "DeadlineExceeded", fault: node},
		"event: a runtime timeout":                    {build: leftEvent("Failed", "Error: context deadline exceeded"), reason: "DeadlineExceeded", fault: node},

		"lost: the pod is gone": {build: func(w *world) { w.complete(-hour).Job.CreationTimestamp, w.Job.Status.StartTime = at(-hour), nil }, reason: "ResultLost", fault: "Unknown", says: "TTL"},
		"lost: unusable output": {build: func(w *world) {
			w.succeededPod(0).w.CollectErr, w.CollectErrFinal = errParse, true
		}, reason: "ResultLost", fault: "Unknown", says: "scanner writes", not: "TTL"},

		"mount: it fails":                  {build: mounting(waits("CreateContainerError", "ImageVolumeMountFailed: no such file")), reason: "ImageVolumeFailed", fault: node, not: "Secret"},
		"mount: an old containerd":         {build: mounting(waits("CreateContainerError", `failed to mkdir "": mkdir : no such file or directory`)), reason: "ImageVolumeFailed", fault: node, says: "containerd 2.1"},
		"mount: the kubelet's gate is off": {build: mounting(warned("FailedMount", "err=no volume plugin matched")), reason: "ImageVolumeFailed", fault: node, says: "ImageVolume feature gate"},
		"mount: the image is absent":       {build: mounting(waits("ErrImageNeverPull", `Container image "nginx:1" is not present`)), reason: "ErrImageNeverPull", fault: node, says: "mounted as volume image"},
		"mount: the scanner is absent":     {build: mounting(waits("ErrImageNeverPull", `Container image "example.com/nginx:1-scanner" is not present`)), reason: "ImagePullFailed", fault: config, says: "container's own image", not: "pin the scan"},
		"mount: the image is unpullable":   {build: mounting(waits("ErrImagePull", `failed to pull and unpack image "docker.io/library/nginx:1": 401`)), reason: "ImagePullFailed", fault: target},
		"mount: the same, on CRI-O":        {build: mounting(waits("ErrImagePull", `initializing source docker://nginx:1: denied`)), reason: "ImagePullFailed", fault: target},
		"mount: the scanner is unpullable": {build: mounting(waits("ImagePullBackOff", `Back-off pulling image "example.com/nginx:1-scanner"`)), reason: "ImagePullFailed", fault: config},
		"mount: the template's own image volume": {build: mounting(func(w *world) {
			w.Job.Annotations[keys.Images] = `[{"reference":"redis:7"}]`
			waits("ImagePullBackOff", `Back-off pulling image "nginx:1"`)(w)
		}), reason: "ImagePullFailed", fault: config},
		"mount: no image is named": {build: mounting(waits("ErrImagePull", "pull QPS exceeded")), reason: "ImagePullFailed", fault: "Unknown"},
		"mount: the scanner lacks its command": {
			build: mounting(func(w *world) { w.boundPod(0).with("scanner", ended(128, "StartError", 0)) }), reason: "StartError", fault: config, noRetry: true,
		},
	})
}

func TestHealthyStartHasNoFault(t *testing.T) {
	w := newWorld()
	assert.Empty(t, w.classify(0).Fault, "with no pod")
	p := w.pod(0)
	assert.Empty(t, w.classify(sec).Fault, "before the scheduler answers")
	assert.NotEmpty(t, w.classify(minute).Fault, "if it stays silent")
	p.bound(sec).with("scanner", waiting("ContainerCreating"))
	assert.Empty(t, w.classify(minute).Fault, "while it starts")
}

func TestTerminationMessageKeepsItsEnd(t *testing.T) {
	w, exit := newWorld(), ended(1, "Error", 0)
	exit.Terminated.Message = "starting\n" + strings.Repeat("téléchargement\x1b[K\n", 200) + "FATAL: no database\n"
	w.boundPod(0).with("scanner", exit)
	message := w.classify(0).Message
	assert.Contains(t, message, "exit code 1: Error: starting")
	assert.Contains(t, message, "FATAL: no database. "+lifecycle.ReasonScanFailed.Cure())
	assert.LessOrEqual(t, len(message), 1024)
}

func TestDroppedImageVolumeIsNeverCollected(t *testing.T) {
	drops := map[string]func(*corev1.PodSpec){
		"volume and mount": func(spec *corev1.PodSpec) { spec.Volumes, spec.Containers[0].VolumeMounts = nil, nil },
		"mount":            func(spec *corev1.PodSpec) { spec.Containers[0].VolumeMounts = nil },
		"source":           func(spec *corev1.PodSpec) { spec.Volumes[0].Image = nil },
	}
	states := map[string]func(w *world, drop func(*corev1.PodSpec)){
		"a new Job":       func(w *world, drop func(*corev1.PodSpec)) { drop(w.spec()); w.cfg.KeepFailed = lasting(hour) },
		"a suspended Job": func(w *world, drop func(*corev1.PodSpec)) { drop(w.spec()); w.Job.Spec.Suspend = ptr.To(true) },
		"a complete Job":  func(w *world, drop func(*corev1.PodSpec)) { drop(w.spec()); w.complete(0).succeededPod(0) },
		"the Job alone":   func(w *world, drop func(*corev1.PodSpec)) { drop(w.spec()); w.complete(0).PodsKnown = false },
		"only the pod":    func(w *world, drop func(*corev1.PodSpec)) { drop(&w.complete(0).succeededPod(0).Spec) },
	}
	for what, drop := range drops {
		for name, build := range states {
			t.Run(name+" lacks the "+what, func(t *testing.T) {
				w := newWorld().mounts()
				build(w, drop)
				s := w.classify(0)
				want := lifecycle.Status{Phase: lifecycle.Failed, Reason: lifecycle.ReasonImageVolumeDropped, Action: lifecycle.Delete}
				assert.Empty(t, cmp.Diff(want, lifecycle.Status{Phase: s.Phase, Reason: s.Reason, Action: s.Action, Retry: s.Retry}))
				assert.Contains(t, s.Message, "ImageVolume feature gate")
				assert.Equal(t, lifecycle.ContainerFailed, s.Containers[0].Outcome)
				w.Job.DeletionTimestamp = ptr.To(at(0))
				assert.Equal(t, lifecycle.Wait, w.classify(0).Action, "while it is being deleted")
			})
		}
	}
}

func TestImageVolumeRecord(t *testing.T) {
	check(t, map[string]situation{
		"the volume is there": {build: func(w *world) { w.mounts().succeededPod(0) }, want: "Succeeded Completed Collect"},
		"the host caches no pod specs": {
			build: func(w *world) { w.mounts().succeededPod(0).Spec = corev1.PodSpec{} }, want: "Succeeded Completed Collect",
		},
		"a damaged record, and a volume": {
			build: func(w *world) { w.mounts().succeededPod(0).w.Job.Annotations[keys.ImageVolumes] = "{" }, want: "Succeeded Completed Collect",
		},
		"a damaged record, and no volume": {
			build: func(w *world) { w.succeededPod(0).w.Job.Annotations = map[string]string{keys.ImageVolumes: "{"} }, want: "Failed ImageVolumeDropped Delete",
		},
	})
}
