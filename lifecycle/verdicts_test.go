package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/lifecycle"
)

const (
	runcSays      = "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: "
	initKilled    = "unable to start container process: container init was OOM-killed (memory limit too low?)"
	labelsDiffer  = "0/4 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, 3 node(s) didn't satisfy plugin(s) [NodeAffinity]."
	readOnlyUnits = `failed to mkdir "/lib/systemd": mkdir /lib/systemd: read-only file system`
)

func endedWith(code int32, reason, message string) corev1.ContainerState {
	state := ended(code, reason, 0)
	state.Terminated.Message = message
	return state
}

func exits(code int32, reason, message string) func(*world) {
	return func(w *world) { w.boundPod(0).with("scanner", endedWith(code, reason, message)) }
}

func failsToStart(message string) func(*world) { return exits(128, "StartError", runcSays+message) }

func unpinned(build func(*world)) func(*world) {
	return func(w *world) { w.spec().Affinity = nil; build(w) }
}

func inMode(mode string, build func(*world)) func(*world) {
	return func(w *world) { w.Job.Annotations = map[string]string{keys.Mode: mode}; build(w) }
}

func withHostPaths(build func(*world)) func(*world) {
	return func(w *world) {
		for _, v := range [][2]string{{"root", "/"}, {"lib", "/lib"}, {"units", "/lib/systemd/"}} {
			w.spec().Volumes = append(w.spec().Volumes, corev1.Volume{Name: v[0], VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: v[1]}}})
		}
		build(w)
	}
}

// withAddedSelector gives the pod a node selector that the Job's template lacks.
func withAddedSelector(build func(*world)) func(*world) {
	return func(w *world) { build(w); w.Pods[0].Spec.NodeSelector = map[string]string{"pool": "apps"} }
}

func notScheduled(message string) func(*world) {
	return func(w *world) { w.pod(0).unschedulable(message) }
}

func rejected(reason, message string) func(*world) {
	return func(w *world) { w.boundPod(0).failedFor(reason, message) }
}

func TestCausesInTheRuntime(t *testing.T) {
	const target, node, config = lifecycle.FaultTarget, lifecycle.FaultNode, lifecycle.FaultConfig
	checkCauses(t, map[string]causeCase{
		"start: a dead sandbox":        {build: inMode("ImageLocal", exits(128, "StartError", `sandbox container "5c1d" is not running`)), reason: "RuntimeError", fault: node},
		"start: systemd is slow":       {build: failsToStart("Timeout waiting for systemd to create cri-containerd-5c1d.scope"), reason: "RuntimeError", fault: node},
		"start: runc's child died":     {build: failsToStart("can't get final child's PID from pipe: EOF"), reason: "RuntimeError", fault: node},
		"start: an unknown error":      {build: failsToStart("something new"), reason: "RuntimeError", fault: node, says: "Scan again"},
		"start: a bad working folder":  {build: failsToStart(`chdir to cwd ("/x") set in config.json failed: permission denied`), reason: "RuntimeError", fault: config},
		"start: no such command":       {build: inMode("ImageLocal", failsToStart(`exec: "sh": executable file not found in $PATH`)), reason: "StartError", fault: target, noRetry: true},
		"start: in an event":           {build: leftEvent("Failed", "Error: "+runcSays+"something new"), reason: "DeadlineExceeded", fault: node},
		"create: systemd is slow":      {build: waits("CreateContainerError", "Timeout waiting for systemd to create crio-5c1d.scope"), reason: "RuntimeError", fault: node},
		"create: crun, not executable": {build: waits("CreateContainerError", "the path `/scan` exists but it is not executable"), reason: "StartError", fault: config, noRetry: true},
		"create: crun, a folder":       {build: waits("CreateContainerError", "the path `/scan` is not a regular file"), reason: "StartError", fault: config, noRetry: true},

		"architecture: deep in a long log": {
			build:  inMode("ImageLocal", exits(126, "Error", strings.Repeat("a ", 200)+"Exec format error"+strings.Repeat(" b", 400))),
			reason: "StartError", fault: config, says: "architectures", not: "logs",
		},
		"architecture: in crun's words": {
			build:  exits(1, "Error", `{"msg":"exec container process `+"`/scan`"+`: Exec format error","level":"error"}`),
			reason: "StartError", fault: config, noRetry: true, says: "architectures",
		},
		"architecture: its exit code comes with a result": {build: func(w *world) {
			w.cfg.ResultExitCodes = []int32{1}
			exits(1, "Error", "standard_init_linux.go:228: exec user process caused: exec format error\n")(w)
		}, reason: "StartError", fault: config, noRetry: true, says: "architectures"},
		"architecture: quoted by a scanner that was killed": {build: exits(137, "Error", "skipped a: exec format error"), reason: "ScanFailed", fault: target},

		"exec: no dynamic loader": {
			build:  inMode("ImageLocal", exits(255, "Error", "exec /tools/scan: no such file or directory\n")),
			reason: "StartError", fault: target, noRetry: true, says: "linked statically",
		},
		"exec: a bad disk":         {build: exits(255, "Error", "exec /scan: input/output error\n"), reason: "RuntimeError", fault: node},
		"exec: in a scanner's log": {build: exits(1, "Error", "scanning\nexec /bin/rpm: no such file or directory\n"), reason: "ScanFailed", fault: target},
		"start: crun's bad folder": {build: failsToStart("chdir `/x`: Permission denied"), reason: "RuntimeError", fault: config},

		"architecture: the node's is named": {build: func(w *world) {
			w.node(corev1.ConditionTrue, 0).Node.Labels = map[string]string{corev1.LabelArchStable: "arm64"}
			inMode("ImagePull", failsToStart("exec /scan: exec format error"))(w)
		}, reason: "StartError", fault: config, noRetry: true, says: "architecture: arm64"},
		"architecture: on creating":         {build: waits("CreateContainerError", "exec format error"), reason: "StartError", fault: config, noRetry: true, says: "architectures"},
		"architecture: another node may do": {build: unpinned(exits(255, "Error", "exec /scan: exec format error")), reason: "StartError", fault: config},
		"architecture: an init container": {
			build: func(w *world) { w.boundPod(0).init("copy", endedWith(1, "Error", "exec /cp: exec format error")) }, reason: "StartError", fault: config, noRetry: true, says: "architectures",
		},
		"architecture: a crash loop": {build: func(w *world) {
			w.boundPod(0).with("scanner", waiting("CrashLoopBackOff")).crashed(endedWith(255, "Error", "exec format error"))
		}, reason: "CrashLoop", fault: config, says: "architectures"},

		"lost: after a restart":   {build: exits(255, "Unknown", ""), reason: "RuntimeError", fault: node, says: "runtime lost it", not: "container's logs"},
		"lost: not found":         {build: exits(137, "ContainerStatusUnknown", ""), reason: "RuntimeError", fault: node, says: "Scan again"},
		"lost: an init container": {build: func(w *world) { w.boundPod(0).init("db", ended(255, "Unknown", 0)) }, reason: "RuntimeError", fault: node},
		"lost: only as the deadline deleted a pod that never started": {build: func(w *world) {
			unknown := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"}}
			w.failed("DeadlineExceeded", 0).boundPod(0).deleted(0).with("scanner", unknown).event("Failed", "Failed to pull image: not found", 0, 0)
		}, reason: "DeadlineExceeded", fault: config, says: "not found", not: "lost"},

		"hostPath: on creating": {build: withHostPaths(waits("CreateContainerError", readOnlyUnits)), reason: "VolumeFailed", fault: config, says: "hostPath volume units needs /lib/systemd/", not: "runtime's log"},
		"hostPath: on starting": {
			build:  withHostPaths(exits(128, "ContainerCannotRun", "error while creating mount source path '/lib/systemd': mkdir /lib/systemd: read-only file system")),
			reason: "VolumeFailed", fault: config, says: "hostPath volume units",
		},
		"hostPath: the kubelet's check": {
			build:  withHostPaths(warned("FailedMount", `MountVolume.SetUp failed for volume "units" : hostPath type check failed: /lib/systemd/ is not a directory`)),
			reason: "VolumeFailed", fault: config, says: "Take that volume out",
		},
		"hostPath: its path in the container": {
			build:  withHostPaths(failsToStart(`error mounting "tmpfs" to rootfs at "/lib": permission denied`)),
			reason: "RuntimeError", fault: config, not: "hostPath",
		},
		"hostPath: in crun's words": {build: withHostPaths(waits("CreateContainerError", "cannot stat `/lib`: No such file or directory")), reason: "VolumeFailed", fault: config, says: "volume lib"},
		"hostPath: another path":    {build: withHostPaths(waits("CreateContainerError", "mkdir /library: read-only file system")), reason: "RuntimeError", fault: config, not: "hostPath"},

		"colours":                    {build: exits(1, "Error", strings.Repeat("\x1b[34m", 200)+"\x1b[31mFATAL\x1b[0m\tno manifest"), reason: "ScanFailed", fault: target, says: "Error: FATAL no manifest."},
		"colours, in another source": {build: waits("ErrImagePull", "\x1b[1mdenied\x1b[0m"), reason: "ImagePullFailed", fault: config, says: "ErrImagePull: denied."},
		"a combined event that only repeats a reason": {build: func(w *world) {
			leftEvent("Failed", "Failed to pull image: not found")(w)
			w.event("Pod", "scan-abcde", "own", "Failed", "(combined from similar events): Error: ErrImagePull", 2*sec, 2*sec)
		}, reason: "DeadlineExceeded", fault: config, says: "not found", not: "combined"},
	})
}

func TestCausesInPlacement(t *testing.T) {
	const node, config, cluster = lifecycle.FaultNode, lifecycle.FaultConfig, lifecycle.FaultCluster
	checkCauses(t, map[string]causeCase{
		"added: a selector": {build: withAddedSelector(notScheduled(labelsDiffer)), reason: "Unschedulable", fault: config, says: "selector pool=apps", not: "capacity"},
		"added: an affinity": {build: func(w *world) {
			notScheduled(labelsDiffer)(w)
			w.Pods[0].Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions =
				[]corev1.NodeSelectorRequirement{{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{"a", "b"}}}
		}, reason: "Unschedulable", fault: config, says: "pool In a,b"},
		"added: refused by the kubelet": {build: withAddedSelector(rejected("NodeAffinity", "Pod was rejected: Predicate NodeAffinity failed")), reason: "PodRejected", fault: config, says: "pool=apps"},
		"added: but a taint refuses it": {build: withAddedSelector(notScheduled("1 node(s) had untolerated taint(s)")), reason: "Unschedulable", fault: node, not: "admission"},
		"added: but the node has the label": {build: func(w *world) {
			w.node(corev1.ConditionTrue, 0).Node.Labels = map[string]string{"pool": "apps"}
			withAddedSelector(notScheduled(labelsDiffer))(w)
		}, reason: "Unschedulable", fault: node, not: "admission"},
		"added: and the nodes that have it are full": {
			build:  unpinned(withAddedSelector(notScheduled("2 Insufficient cpu, 3 node(s) didn't match Pod's node affinity/selector."))),
			reason: "Unschedulable", fault: cluster, says: "selector pool=apps",
		},
		"the template's own selector": {build: func(w *world) {
			w.spec().NodeSelector = map[string]string{"pool": "apps"}
			notScheduled(labelsDiffer)(w)
		}, reason: "Unschedulable", fault: node, not: "admission"},

		"rejected: a scheduled pod": {build: rejected("UnexpectedAdmissionError", "Pod was rejected: read-only file system"), reason: "PodRejected", fault: node, not: "nodeName"},
		"rejected: a pod with nodeName": {
			build: func(w *world) { w.spec().NodeName = "node-a"; rejected("OutOfcpu", "")(w) }, reason: "PodRejected", fault: node, says: "not nodeName",
		},

		"full: an image scan": {
			build: inMode("ImageLocal", notScheduled("1 Insufficient cpu")), reason: "Unschedulable", fault: node, not: "capacity",
			says: "requests to zero beside its limits, let an image be scanned elsewhere with pullFallback, or give scans a higher priority class, which evicts",
		},
		"full: a node scan":                {build: inMode("OnNode", notScheduled("1 Insufficient cpu")), reason: "Unschedulable", fault: node, says: "node node-a is full", not: "pullFallback"},
		"full: a Job that was not planned": {build: notScheduled("1 Insufficient cpu"), reason: "Unschedulable", fault: node, says: "is full", not: "pullFallback"},
		"full: the pod count":              {build: notScheduled("1 Too many pods"), reason: "Unschedulable", fault: node, says: "Free room", not: "zero"},
		"full: a GPU":                      {build: notScheduled("1 Insufficient example.com/gpu"), reason: "Unschedulable", fault: node, says: "Free room", not: "zero"},
		"full: the cluster":                {build: unpinned(notScheduled("3 Insufficient cpu")), reason: "Unschedulable", fault: cluster, says: "add capacity"},
		"preempted":                        {build: rejected("Preempting", ""), reason: "Preempted", fault: cluster, says: "evicts other pods unless its preemptionPolicy is Never"},
		"a quota's rule":                   {build: refused("failed quota: timeout: must specify limits.cpu"), reason: "PodRefused", fault: config, says: "LimitRange"},
	})
}

func TestOutOfMemory(t *testing.T) {
	killed := ended(137, "Error", 10*sec)
	probed := func(w *world) *world { w.spec().Containers[0].LivenessProbe = &corev1.Probe{}; return w }
	for name, tc := range map[string]struct {
		build  func(*world)
		reason lifecycle.Reason
		want   []string
	}{
		"as the runtime says":         {exits(137, "OOMKilled", ""), "OOMKilled", []string{"scanner"}},
		"an unexplained 137":          {exits(137, "Error", ""), "OOMKilled", []string{"scanner"}},
		"too little to start":         {failsToStart(initKilled), "OOMKilled", []string{"scanner"}},
		"too little for CRI-O":        {waits("CreateContainerError", "set memory limit 1024 too low; should be at least 12582912"), "OOMKilled", []string{"scanner"}},
		"too little for the sandbox":  {warned("FailedCreatePodSandBox", initKilled), "OOMKilled", []string{"scanner"}},
		"too little for Docker":       {waits("CreateContainerError", "Error response from daemon: Minimum memory limit allowed is 6MB"), "OOMKilled", []string{"scanner"}},
		"an init container":           {func(w *world) { w.boundPod(0).init("db", killed) }, "OOMKilled", []string{"db"}},
		"a crash loop":                {func(w *world) { w.boundPod(0).with("scanner", waiting("CrashLoopBackOff")).crashed(killed) }, "CrashLoop", []string{"scanner"}},
		"a probe that has not failed": {func(w *world) { probed(w).boundPod(0).with("scanner", killed).event("Started", "", 0, 0) }, "OOMKilled", []string{"scanner"}},

		"another exit code":  {exits(1, "Error", "the child was OOM-killed"), "ScanFailed", nil},
		"a registry's words": {waits("ErrImagePull", "500: the backend was OOM-killed"), "ImagePullFailed", nil},
		"no limit":           {func(w *world) { exits(137, "Error", "")(w.containers("scanner")) }, "ScanFailed", nil},
		"evicted":            {func(w *world) { w.boundPod(0).with("scanner", killed).failedFor("Evicted", "") }, "Evicted", nil},
		"deleted": {func(w *world) {
			w.failed("BackoffLimitExceeded", minute).boundPod(0).deleted(0).with("scanner", killed)
		}, "PodDeleted", nil},
		"stopped by a kubelet": {func(w *world) { w.boundPod(0).with("scanner", killed).eventOf("scanner", "Killing", "", 0, 0) }, "ScanFailed", nil},
		"a probe that failed": {func(w *world) {
			probed(w).boundPod(0).with("scanner", killed).eventOf("scanner", "Unhealthy", "", 0, 0)
		}, "ScanFailed", nil},
		"a probe and no events": {func(w *world) { probed(w).boundPod(0).with("scanner", killed) }, "ScanFailed", nil},
		"a native sidecar at the end": {func(w *world) {
			w.spec().InitContainers[0].RestartPolicy = ptr.To(corev1.ContainerRestartPolicyAlways)
			w.boundPod(0).init("db", killed).with("scanner", done(0))
		}, "Completed", nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			limited := corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("8Mi")}}
			w.spec().Containers[0].Resources, w.spec().InitContainers = limited, []corev1.Container{{Name: "db", Resources: limited}}
			tc.build(w)
			s := w.classify(hour)
			assert.Equal(t, tc.reason, s.Reason, s.Message)
			assert.Equal(t, tc.want, s.OutOfMemory)
			if tc.want != nil {
				assert.Contains(t, s.Message, "memory")
			}
		})
	}
}

func TestAWindowsNodeIsNamedUnlessThePodAskedForOne(t *testing.T) {
	const noImage = "no match for platform in manifest"
	starting := waits("ContainerCreating", "")
	for name, tc := range map[string]struct {
		ask, stall func(*world)
		named      bool
	}{
		"it does not start": {stall: starting, named: true},
		"it cannot pull":    {stall: waits("ErrImagePull", noImage), named: true},
		"an init container": {named: true, stall: func(w *world) {
			w.boundPod(0).init("copy", corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: noImage}})
		}},
		"a Secret is missing": {stall: waits("CreateContainerConfigError", `secret "a" not found`)},
		"by its OS":           {ask: func(w *world) { w.spec().OS = &corev1.PodOS{Name: corev1.Windows} }, stall: starting},
		"by a selector":       {ask: func(w *world) { w.spec().NodeSelector = map[string]string{corev1.LabelOSStable: "windows"} }, stall: starting},
		"by its plan":         {ask: func(w *world) { w.Job.Annotations = map[string]string{keys.OS: "windows"} }, stall: starting},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld().node(corev1.ConditionTrue, 0)
			if tc.ask != nil {
				tc.ask(w)
			}
			tc.stall(w)
			onLinux := w.classify(hour)
			w.Node.Labels = map[string]string{corev1.LabelOSStable: "windows"}
			s := w.classify(hour)
			assert.Equal(t, tc.named, strings.Contains(s.Message, "runs Windows") && strings.Contains(s.Cure, "os=linux"), s.Message)
			s.Message, s.Cure = onLinux.Message, onLinux.Cure
			assert.Equal(t, onLinux, s)
		})
	}
}
