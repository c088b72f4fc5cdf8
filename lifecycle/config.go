package lifecycle

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/decode"
	"github.com/scanjob/scanjob/tolerations"
)

// Config tunes Classify. The zero value is ready to use.
type Config struct {
	// Grace is how long each kind of stall may last before the Job is Stuck.
	Grace Grace `json:"grace,omitempty"`
	// CollectTimeout is how long after a scan's end a result that the host
	// fails to collect is given up as lost. Zero means 5 minutes, which rides out a restart
	// of the result store. After a long outage of the host, one failed attempt is enough.
	CollectTimeout metav1.Duration `json:"collectTimeout,omitempty"`
	// KeepSucceeded is how long after its end a collected Job is kept.
	// Zero deletes it at once, since a finished Job still counts against a quota on Jobs.
	KeepSucceeded metav1.Duration `json:"keepSucceeded,omitempty"`
	// KeepFailed is how long after its end a failed Job is kept. Zero deletes
	// it at once. A Job that is Stuck, or that still runs a scan container, is
	// never kept, since it would go on working outside any limit.
	KeepFailed metav1.Duration `json:"keepFailed,omitempty"`
	// ResultExitCodes are the exit codes besides 0, from 1 to 255, with which a
	// scan container has a result, as when a scanner exits with 1 for findings.
	// Kubernetes still takes them for failures, so such a Job is best given
	// restartPolicy Never and a backoffLimit of 0. Under OnFailure the scan runs again,
	// and is collected only during a back-off, which a slow collector may outlast.
	ResultExitCodes []int32 `json:"resultExitCodes,omitempty"`
	// FailFast ends a scan when its first container fails or is stuck.
	// Otherwise the others may finish, up to the Job's deadline. Set it if they wait for each other.
	FailFast bool `json:"failFast,omitempty"`
	// Sidecars names containers in the Job's template that do not scan. Native
	// sidecars and injected containers need not be named.
	Sidecars []string `json:"sidecars,omitempty"`
	// Taints says which taints mark a node as leaving, beyond the built-in
	// ones. Give it the policy that placement has.
	Taints tolerations.Policy `json:"taints,omitempty"`
}

// Grace holds the grace periods. Zero selects the default. Each but CacheLag is cut
// short to end before the Job's deadline, which would delete the evidence: by 10
// seconds, or by a quarter of the deadline if that is less.
//
// A period starts at the first event that reports its error. With no timestamp to
// start from, it never ends.
//
// Without events, it starts when the step could begin: on resuming, on binding, once the
// sandbox is ready, or after the init containers. A pull that fails only after minutes may
// then have used up its grace. An error in scheduling or in creating a container is dated
// by the last write to the pod's status, so a host that reads no events should keep
// managedFields. With neither, a container whose image may have been pulled gets at least
// ImagePull, and a pod that is known to have been gated gets SchedulingGate on top.
type Grace struct {
	// PodCreation is for a Job that gets no pod. The default is 2 minutes: the Job
	// controller tries seven times in about one, and a quota may free up meanwhile.
	//
	// A Job does not show when its wait began if its last pod has vanished, its
	// podFailurePolicy ignores failures, or its spec was edited. The period then starts at
	// an event that refuses its pod, or at the Job's last change in managedFields, plus the
	// longest back-off of 10 minutes if failures are ignored. With neither, only the deadline ends it.
	PodCreation metav1.Duration `json:"podCreation,omitempty"`
	// SchedulingGate is for a pod behind a gate. The default is 10 minutes: a gate is a
	// deliberate queue, but the Job holds a slot. A suspended Job may queue for longer.
	SchedulingGate metav1.Duration `json:"schedulingGate,omitempty"`
	// Scheduling is for a pod that gets no node. The default of 5 minutes leaves
	// an autoscaler time to add one.
	Scheduling metav1.Duration `json:"scheduling,omitempty"`
	// Start is for a pod that has a node and shows no error, or warnings that stopped within
	// 30 seconds. The default is 10 minutes, since a large image may wait behind other pulls.
	Start metav1.Duration `json:"start,omitempty"`
	// Volume is for a volume that fails to mount. The default of 3 minutes outlasts
	// the kubelet's two-minute wait for a mount.
	Volume metav1.Duration `json:"volume,omitempty"`
	// Sandbox is for a sandbox, pod network or container runtime that fails. The default
	// of 3 minutes leaves them time to restart, or to free an address.
	Sandbox metav1.Duration `json:"sandbox,omitempty"`
	// ImagePull is for a pull that fails. The default of 3 minutes allows five
	// pulls under the kubelet's back-off.
	ImagePull metav1.Duration `json:"imagePull,omitempty"`
	// ContainerConfig is for a container that cannot be created with its settings or mounts.
	// The default is 1 minute, since some operators create a Job's Secret just after the Job.
	ContainerConfig metav1.Duration `json:"containerConfig,omitempty"`
	// CrashLoop is how long a container may wait to be restarted after its latest crash.
	// The default of 1 minute lets the restarts after 10, 20 and 40 seconds go ahead.
	CrashLoop metav1.Duration `json:"crashLoop,omitempty"`
	// NodeNotReady is for a node that is not ready. The default of 3 minutes outlasts
	// a kubelet's restart, and ends before the pod is evicted at five.
	NodeNotReady metav1.Duration `json:"nodeNotReady,omitempty"`
	// NodeLeaving is for a pod that waits to be scheduled to a node which is being removed,
	// or to a hostname that the host cannot find. The default is 30 seconds, since a
	// scale-down is seldom called off. A scan that is already on the node may finish.
	NodeLeaving metav1.Duration `json:"nodeLeaving,omitempty"`
	// CacheLag is how far the host's view of pods may trail its view of Jobs, or the Job
	// controller the clock. The default of 30 seconds outlasts a watch that has to reconnect.
	//
	// For so long, a Complete Job with no pod in sight gets Collect, and a failed Job with
	// several containers or ResultExitCodes waits for its pod's last status. A Job this far
	// past its deadline has Failed. A pod that the Job counts as ready is never Stuck for
	// being absent or pending in the host's copy, and one that it counts as active gets Start.
	CacheLag metav1.Duration `json:"cacheLag,omitempty"`
}

// ParseConfig reads a Config from YAML or JSON, and validates it.
func ParseConfig(data []byte) (Config, error) { return decode.ValidConfig[Config](data) }

// Validate names every bad field by its path. Classify does not need a valid
// Config: it takes the default in place of a negative duration.
func (c Config) Validate() error {
	var errs field.ErrorList
	for _, d := range c.durations() {
		errs = append(errs, check.Duration(field.NewPath(d.path), *d.value)...)
	}
	for i, code := range c.ResultExitCodes {
		if code < 1 || code > 255 {
			errs = append(errs, field.Invalid(field.NewPath("resultExitCodes").Index(i), code, "must be from 1 to 255; 0 always comes with a result"))
		}
	}
	for i, name := range c.Sidecars {
		errs = append(errs, check.Text(field.NewPath("sidecars").Index(i), name, validation.IsDNS1123Label)...)
	}
	errs = append(errs, check.Nest(field.NewPath("taints"), c.Taints.Validate())...)
	return errs.ToAggregate()
}

// DeepCopyInto copies c into out, which then shares no memory with it.
func (c *Config) DeepCopyInto(out *Config) {
	*out = *c
	out.ResultExitCodes = slices.Clone(c.ResultExitCodes)
	out.Sidecars = slices.Clone(c.Sidecars)
	c.Taints.DeepCopyInto(&out.Taints)
}

// DeepCopy returns a copy that shares no memory with c, or nil for nil.
func (c *Config) DeepCopy() *Config {
	if c == nil {
		return nil
	}
	out := new(Config)
	c.DeepCopyInto(out)
	return out
}

type durationField struct {
	path     string
	value    *metav1.Duration
	fallback time.Duration
}

func (c *Config) durations() []durationField {
	g := &c.Grace
	return []durationField{
		{"grace.podCreation", &g.PodCreation, 2 * time.Minute},
		{"grace.schedulingGate", &g.SchedulingGate, 10 * time.Minute},
		{"grace.scheduling", &g.Scheduling, 5 * time.Minute},
		{"grace.start", &g.Start, 10 * time.Minute},
		{"grace.volume", &g.Volume, 3 * time.Minute},
		{"grace.sandbox", &g.Sandbox, 3 * time.Minute},
		{"grace.imagePull", &g.ImagePull, 3 * time.Minute},
		{"grace.containerConfig", &g.ContainerConfig, time.Minute},
		{"grace.crashLoop", &g.CrashLoop, time.Minute},
		{"grace.nodeNotReady", &g.NodeNotReady, 3 * time.Minute},
		{"grace.nodeLeaving", &g.NodeLeaving, 30 * time.Second},
		{"grace.cacheLag", &g.CacheLag, 30 * time.Second},
		{"collectTimeout", &c.CollectTimeout, 5 * time.Minute},
		{"keepSucceeded", &c.KeepSucceeded, 0},
		{"keepFailed", &c.KeepFailed, 0},
	}
}

// WithDefaults returns c with each duration as Classify uses it: the default in
// place of one that is zero or negative.
func (c Config) WithDefaults() Config {
	for _, d := range c.durations() {
		if d.value.Duration <= 0 {
			d.value.Duration = d.fallback
		}
	}
	return c
}
