package lifecycle

import (
	"regexp"
	"slices"
	"strings"
)

// phrases are the ways to say one thing, in lower case.
type phrases []string

func (p phrases) in(message string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc(p, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// Kubernetes gives one reason to errors with very different cures. Only the words
// of their messages tell them apart, and this file has those words.

// Pulling an image, in the words of containerd, CRI-O and Docker.
var (
	failedPull      = phrases{"failed to pull image"}
	pullBackOff     = phrases{"back-off pulling"}
	diskTrouble     = phrases{"no space left", "not enough space", "disk space", "disk quota exceeded", "input/output error", "read-only file system"}
	platformTrouble = phrases{
		"no match for platform", "no matching manifest", "no image found in manifest list", "no image found in image index",
		"cannot be used on this platform", "does not match the host", "the specified platform", "-based image is incompatible",
	}
	runtimeDown     = phrases{"dial unix"}
	unparsableImage = phrases{"default image tag", "couldn't parse image", "invalid reference format"}
	ambiguousImage  = phrases{"short name", "short-name", "invalid reference"}
)

// Creating and starting a container, in the words of the kubelet, the runtimes, runc and crun.
var (
	failedStart    = phrases{"containerd task", "start container"}
	restartBackOff = phrases{"back-off restarting"}
	// badContainerConfig is a CreateContainerConfigError, whose event does not give that reason.
	badContainerConfig = phrases{
		`secret "`, `configmap "`, "in secret ", "in configmap ", "secret cache", "configmap cache", "runasnonroot", "runasuser", "subpath",
	}
	tooLittleMemory = phrases{
		"was oom-killed", "memory limit could be too low", "unable to set memory limit", "too low; should be at least",
		"memory limit lower than its current usage", "memory.limit_in_bytes: device or resource busy", "minimum memory limit allowed",
	}
	otherArchitecture = phrases{"exec format error"}
	unusableCommand   = phrases{
		"executable file", "open executable", "finding executable", "no command specified", `exec: "`, `exec: \"`,
		"exists but it is not executable", "is not a regular file", "cannot find the file specified",
	}
	runtimeTrouble = phrases{
		"deadline exceeded", "deadlineexceeded", "context canceled", "timed out", "is reserved", "already in use", "dial unix",
		"code = unavailable", "rst_stream", "operation timeout", "ttrpc: closed", "system load", "no space left", "input/output error",
		"is not running", "namespace path", "waiting for systemd", "final child's pid", "unable to apply cgroup", "broken pipe",
		"connection reset", "resource temporarily unavailable", "too many open files", "cannot allocate memory", "errno 524",
	}
	badSettings = phrases{
		"chdir to cwd", "chdir `", "error mounting", "mount `", "unable to find user", "unable to setup user", "setresuid", "setresgid",
		"environment variable", "argument list too long", "sysctl", "apparmor", "seccomp", "capabilit", "cpu.cfs_quota_us",
	}
	// failedExec is the whole log of a container whose command the kernel refused, as runc or crun writes it.
	failedExec = regexp.MustCompile(`^(exec /\S+: [a-z /]+|.*exec (user process caused|container process).*)\s*$`)
	// missingLoader is the kernel's refusal of a command that exists, but whose interpreter or dynamic loader does not.
	missingLoader = phrases{"no such file or directory"}
)

// Mounting a volume.
var (
	unusablePath       = phrases{"read-only file system", "no such file or directory", "not a directory", "permission denied", "type check failed"}
	noVolumePlugin     = phrases{"no volume plugin matched"}
	noImageMounts      = phrases{`failed to mkdir ""`}
	imageVolumeTrouble = phrases{"imagevolumemountfailed", "failed to mount image volume"}
	// pathOnNode finds the source of a mount. The same error may name paths in the container too.
	pathOnNode = regexp.MustCompile("(?:mkdir|mount|mounting|stat|source path) [\"'`\\\\]*(/[^ \"'`\\\\,:]*)")
)

// The scheduler's refusal of a pod, and the kubelet's.
var (
	noRoom       = phrases{"insufficient ", "too many pods"}
	otherLabels  = phrases{"node affinity/selector", "node selector", "predicate nodeaffinity"}
	missingClaim = phrases{`persistentvolumeclaim "`, `persistentvolume "`, "unbound immediate persistentvolumeclaims", "non-existent pv", "persistent volumes to bind"}
	// laterFilters are those that the scheduler runs only on a node that has the pod's labels.
	laterFilters      = slices.Concat(noRoom, phrases{"ports", "volume", "disk", "pod affinity", "anti-affinity", "topology spread"})
	rejectedByKubelet = phrases{"pod was rejected"}
	// severalFull is a refusal in which more than one node lacks room.
	severalFull = regexp.MustCompile(`\b([2-9]|\d\d+) (Insufficient |Too many pods)`)
	// fixedRequest is a lack of what no pod can request less of than it may use:
	// its place in the pod count, huge pages, or an extended resource.
	fixedRequest = regexp.MustCompile(`Too many pods|(Insufficient |OutOf)(pods|hugepages|\S+/)`)
)

// Stopping a pod.
var (
	ownStorageLimit = phrases{"exceeds the limit", "exceeds the total limit", "exceeded its local ephemeral storage limit"}
	nodeShutdown    = phrases{"shutdown"}
	preemption      = phrases{"preempted"}
	markedForTaint  = phrases{"marking for deletion"} // the controller also reports calling a deletion off
)

// The API server's refusal of a pod. The words for a full quota are in internal/quota.
var (
	missingResources = phrases{"must specify"}
	deniedByPolicy   = phrases{"denied the request", "denied request", "violates podsecurity"}
	quotaConflict    = phrases{"on resourcequotas"}
	outage           = phrases{
		"failed calling webhook", "failed calling admission webhook", "internal error occurred", "etcdserver", "too many requests",
		"timeout:", "i/o timeout", "timed out", "deadline exceeded", "connection refused", "unable to handle the request",
	}
)
