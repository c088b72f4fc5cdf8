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
	// fails to collect is given up as lost. Zero means 5 minutes.
	CollectTimeout metav1.Duration `json:"collectTimeout,omitempty"`
	// KeepSucceeded is how long after its end a collected Job is kept.
	// Zero deletes it at once.
	KeepSucceeded metav1.Duration `json:"keepSucceeded,omitempty"`
	// KeepFailed is how long after its end a failed Job is kept. Zero deletes
	// it at once. A Job that is Stuck, or that still runs a scan container, is
	// never kept, since it would go on working outside any limit.
	KeepFailed metav1.Duration `json:"keepFailed,omitempty"`
	// ResultExitCodes are the exit codes besides 0, from 1 to 255, with which a
	// scan container has a result, as when a scanner exits with 1 for findings.
	// Kubernetes still takes them for failures, so such a Job is best given
	// restartPolicy Never and a backoffLimit of 0.
	ResultExitCodes []int32 `json:"resultExitCodes,omitempty"`
	// FailFast ends a scan when its first container fails or is stuck.
	// Otherwise the others may finish.
	FailFast bool `json:"failFast,omitempty"`
	// Sidecars names containers in the Job's template that do not scan. Native
	// sidecars and injected containers need not be named.
	Sidecars []string `json:"sidecars,omitempty"`
	// Taints says which taints mark a node as leaving, beyond the built-in
	// ones. Give it the policy that placement has.
	Taints tolerations.Policy `json:"taints,omitempty"`
}

// Grace holds the grace periods. Zero selects the default. Each but CacheLag is
// cut short to end before the Job's deadline, which would delete the evidence.
type Grace struct {
	// PodCreation is for a Job that gets no pod. The default is 2 minutes.
	PodCreation metav1.Duration `json:"podCreation,omitempty"`
	// SchedulingGate is for a pod behind a gate. The default is 10 minutes.
	SchedulingGate metav1.Duration `json:"schedulingGate,omitempty"`
	// Scheduling is for a pod that gets no node. The default is 5 minutes.
	Scheduling metav1.Duration `json:"scheduling,omitempty"`
	// Start is for a pod that has a node and shows no error, as in a slow
	// pull. The default is 10 minutes.
	Start metav1.Duration `json:"start,omitempty"`
	// Volume is for a volume that fails to mount. The default is 3 minutes.
	Volume metav1.Duration `json:"volume,omitempty"`
	// Sandbox is for a sandbox, pod network or container runtime that fails.
	// The default is 3 minutes.
	Sandbox metav1.Duration `json:"sandbox,omitempty"`
	// ImagePull is for a pull that fails. The default is 3 minutes.
	ImagePull metav1.Duration `json:"imagePull,omitempty"`
	// ContainerConfig is for a container that cannot be created, as when a
	// Secret is missing. The default is 1 minute.
	ContainerConfig metav1.Duration `json:"containerConfig,omitempty"`
	// CrashLoop is how long a container may wait to be restarted after its
	// latest crash. The default is 1 minute.
	CrashLoop metav1.Duration `json:"crashLoop,omitempty"`
	// NodeNotReady is for a node that is not ready. The default is 3 minutes.
	NodeNotReady metav1.Duration `json:"nodeNotReady,omitempty"`
	// NodeLeaving is for a pod that waits to be scheduled to a node which is
	// being removed, or to a hostname that the host cannot find. The default is 30 seconds.
	NodeLeaving metav1.Duration `json:"nodeLeaving,omitempty"`
	// CacheLag is how far the host's view of pods may trail its view of Jobs,
	// or the Job controller the clock. The default is 30 seconds.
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
