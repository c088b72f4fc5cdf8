package discover

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/placement"
)

// Config says what a [Watcher] looks for. The zero value finds every image, to be
// scanned from a node's cache.
type Config struct {
	// Mode is that of each target. OnNode gives a scan for each node, and any other
	// one for each running image and platform. Empty means ImageLocal.
	Mode placement.Mode `json:"mode,omitempty"`
	// Namespaces are those of the pods. Empty means all.
	Namespaces []string `json:"namespaces,omitempty"`
	// Selector chooses the pods or, in OnNode, the nodes. Nil means all.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// Validate names every bad field by its JSON path.
func (c Config) Validate() error {
	errs := metavalidation.ValidateLabelSelector(c.Selector, metavalidation.LabelSelectorValidationOptions{}, field.NewPath("selector"))
	if c.Mode != "" {
		errs = append(errs, check.OneOf(field.NewPath("mode"), c.Mode, placement.Anywhere, placement.ImageLocal, placement.ImagePull, placement.OnNode)...)
	}
	for i, namespace := range c.Namespaces {
		errs = append(errs, check.Text(field.NewPath("namespaces").Index(i), namespace, validation.IsDNS1123Label)...)
	}
	if c.Mode == placement.OnNode && len(c.Namespaces) > 0 {
		errs = append(errs, field.Forbidden(field.NewPath("namespaces"), "nodes have no namespace; choose them with selector"))
	}
	return errs.ToAggregate()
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
	*out = Config{Mode: c.Mode, Namespaces: slices.Clone(c.Namespaces), Selector: c.Selector.DeepCopy()}
}
