package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

const operatorName = "scanjob-operator"

// ownLabels mark the operator's Jobs and results.
func ownLabels() labels.Set { return labels.Set{"app.kubernetes.io/managed-by": operatorName} }

type config struct {
	options
	mode                  placement.Mode
	selector              labels.Selector
	scanImages, scanNodes bool

	// From the sections of the config file.
	images, nodes scanner
	lifecycle     lifecycle.Config
	limiter       limiter.Config
}

type scanner struct {
	jobspec.Config
	// revision changes with the Config, so that the runner replaces an unfinished
	// Job of an earlier one. Stored results stay good.
	revision string
}

func (c *config) scanner(k key) *scanner {
	if k.kind == kindNode {
		return &c.nodes
	}
	return &c.images
}

// scans reports whether --scan has the target's kind.
func (c *config) scans(k key) bool {
	return k.kind == kindImage && c.scanImages || k.kind == kindNode && c.scanNodes
}

// discovery has a config for each kind in --scan. No scan's pod is a target, whoever made it.
func (c *config) discovery() (configs []discover.Config) {
	if c.scanImages {
		noScan := metav1.LabelSelectorRequirement{Key: jobspec.LabelScanner, Operator: metav1.LabelSelectorOpDoesNotExist}
		configs = append(configs, discover.Config{Mode: c.mode, Selector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{noScan}}})
	}
	if c.scanNodes {
		configs = append(configs, discover.Config{Mode: placement.OnNode})
	}
	return configs
}

// selects applies --selector. The pods that it leaves out are still watched, since their images have not gone.
func (c *config) selects(pod *corev1.Pod) bool { return c.selector.Matches(labels.Set(pod.Labels)) }

// read takes the sections of a config file.
func (c *config) read(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	var sections struct {
		Images    jobspec.Config   `json:"images"`
		Nodes     jobspec.Config   `json:"nodes"`
		Lifecycle lifecycle.Config `json:"lifecycle"`
		Limiter   limiter.Config   `json:"limiter"`
	}
	if err := runner.ReadConfig(file, &sections); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	c.images.Config, c.nodes.Config, c.lifecycle, c.limiter = sections.Images, sections.Nodes, sections.Lifecycle, sections.Limiter
	within := func(section string, err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("%s: within section %s: %w", name, section, err)
	}
	return errors.Join(within("images", c.images.Validate()), within("nodes", c.nodes.Validate()),
		within("lifecycle", c.lifecycle.Validate()), within("limiter", c.limiter.Validate()))
}

// complete adds the built-in scanner to each section that has none, and ties
// the Jobs to the operator's namespace and labels.
func (c *config) complete() error {
	if c.limiter.Selector != nil || len(c.limiter.Namespaces) > 0 {
		return errors.New("leave out limiter.selector and limiter.namespaces: the operator counts exactly its own Jobs")
	}
	if c.images.PerImage == nil && len(c.images.Template.Spec.Containers) == 0 {
		if c.mode == placement.Anywhere {
			return errors.New("--mode Anywhere needs a scanner that reads a registry: set images.perImage in the config")
		}
		c.busybox.addImageScanner(&c.images.Config)
	}
	if len(c.nodes.Template.Spec.Containers) == 0 {
		c.busybox.addNodeScanner(&c.nodes.Config)
	}
	if err := c.completeScanner(&c.images, c.mode, c.scanImages); err != nil {
		return err
	}
	return c.completeScanner(&c.nodes, placement.OnNode, c.scanNodes)
}

func (c *config) completeScanner(s *scanner, mode placement.Mode, used bool) error {
	if s.Namespace != "" && s.Namespace != c.namespace {
		return fmt.Errorf("the config has namespace %s, but Jobs go in the operator's own, %s: use -n", s.Namespace, c.namespace)
	}
	s.Namespace = c.namespace
	s.Labels = labels.Merge(s.Labels, ownLabels())
	if c.outputDir != "" && used {
		container, err := c.scanContainer(&s.Config, mode)
		if err == nil {
			err = c.busybox.pack(&s.Template.Spec, container)
		}
		if err != nil {
			return fmt.Errorf("the scanner for %s: %w", mode, err)
		}
	}
	// What a mode needs of a scanner shows only in a plan, so try one now.
	if _, _, err := jobspec.Plan(sampleTarget(mode), nil, s.Config); err != nil {
		return fmt.Errorf("the scanner for %s: %w", mode, err)
	}
	var err error
	s.revision, err = revisionOf(mode, s.Config)
	return err
}

// revisionOf hashes a scanner in the form that the Jobs of earlier releases have: with the
// short name of the default busybox, and with the null creationTimestamp that later versions of k8s.io leave out.
func revisionOf(mode placement.Mode, cfg jobspec.Config) (string, error) {
	if cfg.Template.CreationTimestamp.IsZero() {
		cfg.Template.CreationTimestamp = metav1.Unix(0, 0) // every version writes this
	}
	text, err := json.Marshal(cfg)
	released := strings.NewReplacer(
		defaultBusybox, path.Base(defaultBusybox),
		`"creationTimestamp":"1970-01-01T00:00:00Z"`, `"creationTimestamp":null`,
	)
	return hash(string(mode), released.Replace(string(text))), err
}

// scanContainer returns the container whose output goes to --output-dir.
func (c *config) scanContainer(cfg *jobspec.Config, mode placement.Mode) (*corev1.Container, error) {
	if cfg.PerImage != nil && mode != placement.OnNode {
		return cfg.PerImage, nil
	}
	var scanning []*corev1.Container
	for i, container := range cfg.Template.Spec.Containers {
		if !slices.Contains(c.lifecycle.Sidecars, container.Name) {
			scanning = append(scanning, &cfg.Template.Spec.Containers[i])
		}
	}
	if len(scanning) != 1 {
		return nil, fmt.Errorf("--output-dir keeps one file for each target, but the template has %d scan containers: leave one, and name any other in lifecycle.sidecars", len(scanning))
	}
	return scanning[0], nil
}

func sampleTarget(mode placement.Mode) placement.Target {
	if mode == placement.OnNode {
		return placement.Target{Mode: mode, Node: "sample"}
	}
	spec := &corev1.PodSpec{Containers: []corev1.Container{{Name: "sample", Image: "sample"}}}
	return placement.Target{Mode: mode, Subject: corev1.ObjectReference{Kind: "Pod", Name: "sample"}, PodSpec: spec}
}
