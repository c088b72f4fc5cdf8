package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
	"github.com/scanjob/scanjob/placement"
)

type config struct {
	// From flags.
	namespace             string
	mode                  placement.Mode
	selector              labels.Selector
	scanImages, scanNodes bool

	// From the sections of the config file.
	images, nodes jobspec.Config
	lifecycle     lifecycle.Config
	limiter       limiter.Config
}

// ownLabels mark the operator's Jobs and results.
func ownLabels() labels.Set { return labels.Set{"app.kubernetes.io/managed-by": "scanjob-operator"} }

func (c config) scanner(mode placement.Mode) jobspec.Config {
	if mode == placement.OnNode {
		return c.nodes
	}
	return c.images
}

// parse hands each section of a config file to the package that it configures.
func (c *config) parse(data []byte) error {
	var sections map[string]yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&sections); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var more map[string]yaml.Node
	if err := decoder.Decode(&more); err != nil && !errors.Is(err, io.EOF) || len(more) > 0 {
		return errors.New("there is a second document; merge it into the first")
	}
	errs := []error{
		parseSection(sections, "images", jobspec.ParseConfig, &c.images),
		parseSection(sections, "nodes", jobspec.ParseConfig, &c.nodes),
		parseSection(sections, "lifecycle", lifecycle.ParseConfig, &c.lifecycle),
		parseSection(sections, "limiter", limiter.ParseConfig, &c.limiter),
	}
	for name := range sections {
		errs = append(errs, fmt.Errorf("section %q is unknown or repeated; there are images, nodes, lifecycle and limiter", name))
	}
	return errors.Join(errs...)
}

// parseSection takes the section out of sections, if it is there.
func parseSection[T jobspec.Config | lifecycle.Config | limiter.Config](sections map[string]yaml.Node, name string, parse func([]byte) (T, error), into *T) error {
	for spelling, section := range sections {
		if !strings.EqualFold(spelling, name) {
			continue
		}
		delete(sections, spelling)
		data, err := yaml.Marshal(&section)
		if err == nil {
			*into, err = parse(data)
		}
		if err != nil {
			return fmt.Errorf("within section %s: %w", name, err)
		}
		break
	}
	return nil
}

// complete adds the built-in scanner to each section that has none, and ties
// the Jobs to the operator's namespace and labels.
func (c *config) complete(busyboxImage string) error {
	if c.limiter.Selector != nil || len(c.limiter.Namespaces) > 0 {
		return errors.New("leave out limiter.selector and limiter.namespaces: the operator counts exactly its own Jobs")
	}
	if c.images.PerImage == nil && len(c.images.Template.Spec.Containers) == 0 {
		if c.mode == placement.Anywhere {
			return errors.New("--mode Anywhere needs a scanner that reads a registry: set images.perImage in the config")
		}
		addImageScanner(&c.images, busyboxImage)
	}
	if len(c.nodes.Template.Spec.Containers) == 0 {
		addNodeScanner(&c.nodes, busyboxImage)
	}
	for mode, scanner := range map[placement.Mode]*jobspec.Config{c.mode: &c.images, placement.OnNode: &c.nodes} {
		if scanner.Namespace != "" && scanner.Namespace != c.namespace {
			return fmt.Errorf("the config has namespace %s, but Jobs go in the operator's own, %s: use -n", scanner.Namespace, c.namespace)
		}
		scanner.Namespace = c.namespace
		scanner.Labels = labels.Merge(scanner.Labels, ownLabels())
		// What a mode needs of a scanner shows only in a plan, so try one now.
		if _, _, err := jobspec.Plan(sampleTarget(mode), nil, *scanner); err != nil {
			return fmt.Errorf("the scanner for %s: %w", mode, err)
		}
	}
	return nil
}

func sampleTarget(mode placement.Mode) placement.Target {
	if mode == placement.OnNode {
		return placement.Target{Mode: mode, Node: "sample"}
	}
	spec := &corev1.PodSpec{Containers: []corev1.Container{{Name: "sample", Image: "sample"}}}
	return placement.Target{Mode: mode, Subject: key{Kind: "Pod", Name: "sample"}, PodSpec: spec}
}
