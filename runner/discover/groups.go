package discover

import (
	"cmp"
	"slices"
	"strings"
)

// An order sorts replicas into groups.
type order func(a, b *replica) int

func byNamespace(a, b *replica) int { return strings.Compare(a.Namespace, b.Namespace) }

func byLiveNamespace(a, b *replica) int {
	return cmp.Or(cmp.Compare(a.ending, b.ending), byNamespace(a, b))
}

func byLiveNode(a, b *replica) int {
	if c := cmp.Or(cmp.Compare(a.ending, b.ending), cmp.Compare(a.nodeHash, b.nodeHash)); c != 0 {
		return c
	}
	return strings.Compare(a.Spec.NodeName, b.Spec.NodeName)
}

func byName(a, b *replica) int {
	return cmp.Or(byNamespace(a, b), strings.Compare(a.Name, b.Name), cmp.Compare(a.serial, b.serial))
}

// groups are sorted by one order. None is empty, and each is sorted by name.
type groups [][]*replica

func (g groups) find(o order, r *replica) (int, bool) {
	return slices.BinarySearchFunc(g, r, func(group []*replica, r *replica) int { return o(group[0], r) })
}

func (g groups) with(o order, r *replica) groups {
	i, found := g.find(o, r)
	if !found {
		return slices.Insert(g, i, []*replica{r})
	}
	j, _ := slices.BinarySearchFunc(g[i], r, byName)
	g[i] = slices.Insert(g[i], j, r)
	return g
}

func (g groups) without(o order, r *replica) groups {
	i, _ := g.find(o, r)
	if len(g[i]) == 1 {
		return slices.Delete(g, i, i+1)
	}
	j, _ := slices.BinarySearchFunc(g[i], r, byName)
	g[i] = slices.Delete(g[i], j, j+1)
	return g
}

// firsts returns the first replica of each of the first n groups.
func (g groups) firsts(n int) []*replica {
	firsts := make([]*replica, min(n, len(g)))
	for i := range firsts {
		firsts[i] = g[i][0]
	}
	return firsts
}
