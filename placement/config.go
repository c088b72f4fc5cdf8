package placement

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/tolerations"
)

// Config says where scans may run. The zero value is a Linux scanner for any
// architecture, with no limits of the admin's own.
type Config struct {
	// OS is the scanner's operating system. Empty means "linux".
	OS string `json:"os,omitempty"`
	// Architectures are those that the scanner runs on. Empty means any.
	Architectures []string `json:"architectures,omitempty"`
	// NodeSelector limits every scan, pinned ones too, to nodes with these labels.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Affinity is merged into every scan's affinity.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Taints says which taints a scan may tolerate.
	Taints tolerations.Policy `json:"taints,omitempty"`
	// Autoscaled places an unpinned scan even if no node is eligible today, and
	// leaves its wildcard tolerations as they are. Set it if a pool scales to zero.
	Autoscaled bool `json:"autoscaled,omitempty"`
	// PullFallback turns ImageLocal into ImagePull when no holder can be used,
	// which includes those in [Target.Full] and [Target.Uncached].
	PullFallback bool `json:"pullFallback,omitempty"`
	// KeepTag scans the reference in the target's spec, never a digest. Use it
	// where a policy or a scanner refuses digests.
	KeepTag bool `json:"keepTag,omitempty"`
	// Mount makes ImageLocal and ImagePull read the target's image from an image
	// volume instead of running it. The scan then needs a Linux node with kubelet
	// 1.31 and containerd 2.1 or CRI-O 1.31, and before Kubernetes 1.35 the
	// ImageVolume feature gate. The other modes ignore it. A scan pod with an image
	// volume of its own needs the same nodes in every mode. An unpinned Job keeps off
	// the others by name, so a node that joins later is not judged, and Autoscaled
	// does not place it if all that its affinity allows are too old.
	Mount bool `json:"mount,omitempty"`
	// Mirrors maps a registry, or a registry and the start of a path, to another, as
	// in "docker.io": "mirror.example.com/hub". The longest key that matches whole
	// path elements of the image's full name wins, and the tag or digest is kept. It
	// holds only in Anywhere: in the other modes the node's runtime has its own mirrors.
	Mirrors map[string]string `json:"mirrors,omitempty"`
	// ExcludeImages leaves out the containers whose image matches a pattern, such as
	// "own.example.com/*", in which "*" stands for any text, slashes too. A pattern
	// is held against the reference in the target's spec, before Mirrors, with and
	// without its tag and digest. A Docker Hub image matches however it is spelt.
	ExcludeImages []string `json:"excludeImages,omitempty"`
}

func (c *Config) os() string { return cmp.Or(c.OS, string(corev1.Linux)) }

// Validate returns an error that names every bad field, or nil.
func (c Config) Validate() error {
	var errs field.ErrorList
	if c.OS != "" {
		errs = check.Text(field.NewPath("os"), c.OS, isPlatformName)
	}
	for i, architecture := range c.Architectures {
		errs = append(errs, check.Text(field.NewPath("architectures").Index(i), architecture, isPlatformName)...)
	}
	errs = append(errs, check.Scheduling(nil, &corev1.PodSpec{NodeSelector: c.NodeSelector, Affinity: c.Affinity})...)
	errs = append(errs, check.Nest(field.NewPath("taints"), c.Taints.Validate())...)
	errs = append(errs, checkMirrors(field.NewPath("mirrors"), c.Mirrors)...)
	for i, pattern := range c.ExcludeImages {
		errs = append(errs, check.Text(field.NewPath("excludeImages").Index(i), pattern, imageref.CheckPattern)...)
	}
	return errs.ToAggregate()
}

func checkMirrors(path *field.Path, mirrors map[string]string) (errs field.ErrorList) {
	seen := map[string]bool{}
	for _, from := range slices.Sorted(maps.Keys(mirrors)) {
		for _, prefix := range []string{from, mirrors[from]} {
			if imageref.Prefix(prefix) == "" {
				errs = append(errs, field.Invalid(path.Key(from), prefix,
					`must be a registry with an optional path and no scheme, tag or "*", such as "docker.io" or "mirror.example.com:5000/hub"`))
			}
		}
		prefix := imageref.Prefix(from)
		if prefix != "" && seen[prefix] {
			errs = append(errs, field.Duplicate(path.Key(from), prefix))
		}
		seen[prefix] = true
	}
	return errs
}

// isPlatformName catches names that no kubelet reports, which would quietly
// match no node.
func isPlatformName(name string) []string {
	switch {
	case name == "x86_64":
		return []string{`Kubernetes calls it "amd64"`}
	case name == "aarch64":
		return []string{`Kubernetes calls it "arm64"`}
	case name == "" || name != strings.ToLower(name):
		return []string{`must be a lower-case name, such as "linux" or "arm64"`}
	}
	return validation.IsValidLabelValue(name)
}

// DeepCopyInto copies c into out, sharing no memory.
func (c *Config) DeepCopyInto(out *Config) {
	*out = *c
	out.Architectures = slices.Clone(c.Architectures)
	out.NodeSelector = maps.Clone(c.NodeSelector)
	out.Mirrors = maps.Clone(c.Mirrors)
	out.ExcludeImages = slices.Clone(c.ExcludeImages)
	out.Affinity = c.Affinity.DeepCopy()
	c.Taints.DeepCopyInto(&out.Taints)
}

// DeepCopy returns a copy that shares no memory with c.
func (c *Config) DeepCopy() *Config {
	if c == nil {
		return nil
	}
	out := new(Config)
	c.DeepCopyInto(out)
	return out
}
