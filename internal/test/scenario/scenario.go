// Package scenario generates random nodes, targets and configs for tests. All
// of it is valid input, and depends only on the state of the generator passed in.
//
// Labels, taints and amounts come from small sets, and constraints are mostly
// drawn from a node that exists, so that cases meet and just miss nodes often.
package scenario

import (
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
)

// RuntimeClass is the one runtime class that cases use. A cluster must have it to admit their pods.
const RuntimeClass = "sandboxed"

// Case is the input of one jobspec.Plan, less the nodes.
type Case struct {
	Target placement.Target
	Config jobspec.Config
}

// New returns a case about nodes, which may be empty. It shares no memory with them.
func New(r *rand.Rand, nodes []*corev1.Node) Case {
	g := generator{Rand: r, nodes: nodes}
	if len(nodes) == 0 {
		g.nodes = Nodes(r, 1)
	}
	g.focus = pick(r, g.nodes...)
	target := g.target()
	cfg := g.config(target.Mode)
	g.addHistory(&target, &cfg.Placement)
	return Case{Target: target, Config: cfg}
}

type generator struct {
	*rand.Rand
	nodes []*corev1.Node
	// focus is the node that the target and the config are most often about.
	focus *corev1.Node
}

func (g generator) chance(percent int) bool { return g.IntN(100) < percent }

// node returns the focus more often than not.
func (g generator) node() *corev1.Node {
	if g.chance(60) {
		return g.focus
	}
	return pick(g.Rand, g.nodes...)
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// some returns from one to most results of next.
func some[T any](r *rand.Rand, most int, next func() T) []T {
	all := make([]T, 1+r.IntN(most))
	for i := range all {
		all[i] = next()
	}
	return all
}
