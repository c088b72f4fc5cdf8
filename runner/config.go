package runner

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// Config sets up a [Runner]. Only Name is required.
type Config struct {
	// Name is the value of [LabelRunner] on the runner's Jobs. It touches no other
	// Job, unless [Hooks.Adopt] claims one. Keep it the same across restarts.
	Name string `json:"name"`
	// Namespaces are where its Jobs run. Empty means Limiter.Namespaces, or all.
	Namespaces []string `json:"namespaces,omitempty"`
	// Limiter caps the scans. The runner's own Jobs always count. If Selector is
	// set, the other Jobs that match it count too. WaiterTimeout defaults to 15m.
	Limiter limiter.Config `json:"limiter,omitempty"`
	// Lifecycle says when a Job is stuck, and how long finished ones are kept.
	// Its Taints serve a scan whose own Spec has no taint policy.
	Lifecycle lifecycle.Config `json:"lifecycle,omitempty"`
	// MaxMemory lets a container that was OOM-killed be retried with twice its
	// memory limit, up to this much and to what its node has. Its request keeps its
	// ratio to the limit. Zero means never.
	MaxMemory resource.Quantity `json:"maxMemory,omitempty"`
	// CopyPullSecrets gives each scan the registry credentials of a pod that runs its
	// image, in a Secret that its Job owns. It needs the rights to get the targets'
	// Secrets, and to create Secrets and patch Jobs where the Jobs run.
	CopyPullSecrets bool `json:"copyPullSecrets,omitempty"`
	// WithoutNodes makes the runner read no node, so that it needs no ClusterRole.
	// It then takes only scans that have a Job and no Target.
	WithoutNodes bool `json:"withoutNodes,omitempty"`
}

// Validate names every bad field by its JSON path.
func (c Config) Validate() error {
	errs := check.Text(field.NewPath("name"), c.Name, validation.IsValidLabelValue)
	if c.Name == "" {
		errs = append(errs, field.Required(field.NewPath("name"), "it labels the runner's Jobs"))
	}
	for i, namespace := range c.Namespaces {
		errs = append(errs, check.Text(field.NewPath("namespaces").Index(i), namespace, validation.IsDNS1123Label)...)
	}
	if len(c.Limiter.Namespaces) > 0 && !slices.Equal(sets.List(sets.New(c.Limiter.Namespaces...)), c.namespaces()) {
		errs = append(errs, field.Invalid(field.NewPath("limiter", "namespaces"), c.Limiter.Namespaces, "must be empty, or the same as namespaces"))
	}
	errs = append(errs, check.Nest(field.NewPath("limiter"), c.Limiter.Validate())...)
	errs = append(errs, check.Nest(field.NewPath("lifecycle"), c.Lifecycle.Validate())...)
	if c.MaxMemory.Sign() < 0 {
		errs = append(errs, field.Invalid(field.NewPath("maxMemory"), c.MaxMemory.String(), "must not be negative"))
	}
	return errs.ToAggregate()
}

// namespaces returns those that the runner works in, sorted, or none for all.
func (c *Config) namespaces() []string {
	if len(c.Namespaces) == 0 {
		return sets.List(sets.New(c.Limiter.Namespaces...))
	}
	return sets.List(sets.New(c.Namespaces...))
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

// DeepCopyInto copies c into out, which then shares no memory with it.
func (c *Config) DeepCopyInto(out *Config) {
	*out = *c
	out.Namespaces, out.MaxMemory = slices.Clone(c.Namespaces), c.MaxMemory.DeepCopy()
	out.Limiter, out.Lifecycle = *c.Limiter.DeepCopy(), *c.Lifecycle.DeepCopy()
}
