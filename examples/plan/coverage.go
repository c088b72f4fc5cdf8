package main

import (
	"fmt"
	"strings"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/placement"
)

type share struct{ placed, all int }

// coverage counts targets by what they are and what became of them.
type coverage struct {
	workloads, images, nodes         share
	waiting, skipped, failed, warned int
}

// add takes the zero decision for a target that could not be planned.
func (c *coverage) add(target placement.Target, d placement.Decision) {
	kind := &c.workloads
	if target.Mode == placement.OnNode {
		kind = &c.nodes
	} else if target.Image != "" {
		kind = &c.images
	}
	kind.all++
	switch d.Outcome {
	case placement.Place:
		kind.placed++
		if len(d.Warnings) > 0 {
			c.warned++
		}
	case placement.Wait:
		c.waiting++
	case placement.Skip:
		c.skipped++
	default:
		c.failed++
	}
}

func (c coverage) String() string {
	var shares []string
	for _, kind := range []struct {
		share
		name string
	}{{c.workloads, "workloads"}, {c.images, "images"}, {c.nodes, "nodes"}} {
		if kind.all > 0 {
			shares = append(shares, fmt.Sprintf("%d of %d %s", kind.placed, kind.all, kind.name))
		}
	}
	if len(shares) == 0 {
		return "Coverage: there is nothing to scan."
	}
	line := fmt.Sprintf("Coverage: %s placed; %d waiting, %d skipped", strings.Join(shares, " and "), c.waiting, c.skipped)
	if c.failed > 0 {
		line += fmt.Sprintf(", %d in error", c.failed)
	}
	if c.warned > 0 {
		line += fmt.Sprintf("; %d placed with a warning (see --explain)", c.warned)
	}
	return line + "."
}

func (c coverage) check(failOn string) error {
	if failOn != "" && c.skipped > 0 || failOn == "wait" && c.waiting > 0 {
		return cli.Foundf("--fail-on %s: %d waiting, %d skipped", failOn, c.waiting, c.skipped)
	}
	return nil
}
