package simcluster

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/internal/pack"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
)

// A kubeletStall is how the kubelet shows one reason. With no waiting reason it is the whole pod's.
type kubeletStall struct {
	waiting, event string
	message        string // IMAGE stands for the container's
}

var kubeletStalls = map[lifecycle.Reason]kubeletStall{
	lifecycle.ReasonStarting:      {},
	lifecycle.ReasonVolumeFailed:  {event: "FailedMount", message: `MountVolume.SetUp failed for volume "scripted" : configmap "scripted" not found`},
	lifecycle.ReasonSandboxFailed: {event: "FailedCreatePodSandBox", message: "Failed to create pod sandbox: failed to setup network for sandbox: no IP addresses available"},

	lifecycle.ReasonImagePullFailed:      {"ErrImagePull", "Failed", `Failed to pull image "IMAGE": failed to resolve reference "IMAGE": not found`},
	lifecycle.ReasonNodeCannotPull:       {"ErrImagePull", "Failed", `Failed to pull image "IMAGE": failed to extract layer: no space left on device`},
	lifecycle.ReasonErrImageNeverPull:    {"ErrImageNeverPull", "ErrImageNeverPull", `Container image "IMAGE" is not present with pull policy of Never`},
	lifecycle.ReasonInvalidImageName:     {"InvalidImageName", "InspectFailed", `Failed to apply default image tag "IMAGE": invalid reference format`},
	lifecycle.ReasonContainerConfigError: {"CreateContainerConfigError", "Failed", `secret "scripted" not found`},
	lifecycle.ReasonRuntimeError:         {"CreateContainerError", "Failed", "context deadline exceeded"},
	lifecycle.ReasonImageVolumeFailed:    {"CreateContainerError", "Failed", "failed to mount image volume: failed to unpack"},
}

// container is one container of a pod.
type container struct {
	*corev1.Container
	pod  *corev1.Pod
	init bool
}

// containerState is what the kubelet remembers of a container.
type containerState struct {
	started, crashed time.Time
	exit, lastExit   *corev1.ContainerStateTerminated
	restarts         int32
}

func (k container) isSidecar() bool {
	return k.init && ptr.Deref(k.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

func (k container) note(n note) note {
	if k.init {
		return n.at("spec.initContainers{" + k.Name + "}")
	}
	return n.at("spec.containers{" + k.Name + "}")
}

// runIn returns the container's part in the run of its pod.
func (k container) runIn(run *Run) Run {
	switch _, named := run.Containers[k.Name]; {
	case named || !k.init:
		return run.of(k.Name)
	case k.isSidecar():
		return Run{For: Forever}
	}
	return Run{}
}

// scannedImage is the image that the container mounts, or else its own.
func (k container) scannedImage() string {
	for _, mount := range k.VolumeMounts {
		for _, volume := range k.pod.Spec.Volumes {
			if volume.Name == mount.Name && volume.Image != nil {
				return volume.Image.Reference
			}
		}
	}
	return k.Image
}

// runContainer takes a container as far as it has come by now, and returns its status.
func (c *controllers) runContainer(k container, pod *podState, mayStart bool) corev1.ContainerStatus {
	if pod.containers[k.Name] == nil {
		pod.containers[k.Name] = &containerState{}
	}
	state, run := pod.containers[k.Name], k.runIn(pod.owner.run)
	status := corev1.ContainerStatus{Name: k.Name, Image: k.Image, Started: ptr.To(false)}
	if state.started.IsZero() {
		if status.State.Waiting = c.holdBack(k, run, mayStart); status.State.Waiting != nil {
			return status
		}
		c.startContainer(k, pod, run)
	}
	crashed := state.exit != nil && state.exit.ExitCode != 0 && k.pod.Spec.RestartPolicy != corev1.RestartPolicyNever
	if crashed && c.await(k.pod, firstTime(&state.crashed).Add(c.restartDelay(state))) {
		*state = containerState{lastExit: state.exit, restarts: state.restarts + 1}
		crashed = false
		c.startContainer(k, pod, run)
	}
	if state.exit == nil {
		state.exit = c.awaitExit(k, pod, run)
	}
	status.ImageID, status.RestartCount, status.LastTerminationState.Terminated = imageID(pod.owner.job, k), state.restarts, state.lastExit
	switch {
	case state.exit == nil:
		status.State.Running, status.Ready, status.Started = &corev1.ContainerStateRunning{StartedAt: stamp(state.started)}, true, ptr.To(true)
	case crashed && state.restarts > 0:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off restarting failed container=" + k.Name}
		status.LastTerminationState.Terminated = state.exit
	default:
		status.State.Terminated = state.exit
	}
	return status
}

// restartDelay is short for the first restart, and a backoff for each later one.
func (c *controllers) restartDelay(state *containerState) time.Duration {
	if state.restarts == 0 {
		return c.Pace.Notice
	}
	return c.backoff(state.restarts)
}

// holdBack returns why a container cannot start, or nil if it can.
func (c *controllers) holdBack(k container, run Run, mayStart bool) *corev1.ContainerStateWaiting {
	stall, stalled := kubeletStalls[run.Stall]
	switch {
	case !mayStart && len(k.pod.Spec.InitContainers) > 0:
		return &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	case !mayStart || stalled && stall.waiting == "":
		return &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	case !stalled:
		return nil
	}
	message := strings.ReplaceAll(stall.message, "IMAGE", k.scannedImage())
	if stall.event == "Failed" && stall.waiting != "ErrImagePull" {
		c.recordOnce(k.pod, k.note(warning(fromKubelet, stall.event, "Error: "+message)))
	} else {
		c.recordOnce(k.pod, k.note(warning(fromKubelet, stall.event, message)))
	}
	return &corev1.ContainerStateWaiting{Reason: stall.waiting, Message: message}
}

func (c *controllers) startContainer(k container, pod *podState, run Run) {
	pod.containers[k.Name].started = time.Now()
	c.writeLog(k, pod, run)
	c.recordOnce(k.pod, k.note(normal(fromKubelet, "Pulled", fmt.Sprintf("Container image %q already present on machine", k.Image))))
	c.recordOnce(k.pod, k.note(normal(fromKubelet, "Started", "Started container "+k.Name)))
}

func (c *controllers) writeLog(k container, pod *podState, run Run) {
	log := run.Log
	if jobspec.IsPacked(pod.owner.job, k.Name) {
		log = pack.Encode(log)
	}
	c.logs.set(k.pod, k.Name, log)
}

// awaitExit is nil until the kubelet has noticed that the container has ended.
func (c *controllers) awaitExit(k container, pod *podState, run Run) *corev1.ContainerStateTerminated {
	started := pod.containers[k.Name].started
	end := started.Add(min(run.For, Forever))
	if pod.owner.rerun.After(end) {
		end = pod.owner.rerun
	}
	if run.Evicted && c.await(k.pod, end) {
		c.recordOnce(k.pod, warning(fromKubelet, "Evicted", `Usage of EmptyDir volume "tmp" exceeds the limit "1Mi". `))
		c.recordOnce(k.pod, k.note(normal(fromKubelet, "Killing", "Stopping container "+k.Name)))
	}
	atOnce := k.init && run.For == 0
	if !atOnce && !c.await(k.pod, end.Add(c.Pace.Notice)) {
		return nil
	}
	if run.Evicted {
		c.logs.set(k.pod, k.Name, "unable to retrieve container logs for containerd://0")
	} else if !pod.owner.rerun.IsZero() {
		c.writeLog(k, pod, run)
	}
	return exit(run.ExitCode, run.Message, started, end)
}

// maxTerminationMessage is how much of the end of a termination message the kubelet keeps.
const maxTerminationMessage = 4096

func exit(code int32, message string, started, ended time.Time) *corev1.ContainerStateTerminated {
	reason := "Error"
	switch code {
	case 0:
		reason = "Completed"
	case 137:
		reason = "OOMKilled"
	}
	message = message[max(len(message)-maxTerminationMessage, 0):]
	return &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, Message: message, StartedAt: stamp(started), FinishedAt: stamp(ended)}
}

// imageID is that of the image which the Job was planned for.
func imageID(job *batchv1.Job, k container) string {
	var planned map[string]string
	if json.Unmarshal([]byte(job.Annotations[keys.ExpectedDigests]), &planned) == nil && planned[k.Name] != "" {
		name, _, _ := strings.Cut(k.Image, "@")
		return name + "@" + planned[k.Name]
	}
	if imageref.Digest(k.Image) != "" {
		return k.Image
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(k.Image)))
}
