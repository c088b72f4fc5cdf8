package tolerations

import corev1 "k8s.io/api/core/v1"

// Class is what a taint means for a scan that is pinned to its node.
type Class string

const (
	// Reserved keeps a node for some use, as on a control plane or a GPU pool.
	// A scan may get an exact toleration for it. It is the default class.
	Reserved Class = "Reserved"
	// Transient is temporary: a cordon, pressure or a starting agent. The scan waits.
	Transient Class = "Transient"
	// Leaving marks a node that is being removed. The scan is skipped.
	Leaving Class = "Leaving"
	// Virtual marks a node with no host that pods share. The scan is skipped.
	Virtual Class = "Virtual"
)

// ClassOf returns a taint's class, from a list of well-known keys, from endings
// such as "not-ready" or "terminating", and from the policy's additions.
// Virtual wins over Leaving, and Leaving over Transient.
// The effect plays no part, though PreferNoSchedule never blocks a scan.
//
// In an ending, letter case, dashes, dots and underscores do not count, and
// "not-ready" and "uninitialized" count anywhere after the key's slash. An ending
// does not count after no, non, not, never, skip or auto, as in "do-not-drain". If a
// pool's own taint happens to have such an ending, name it in [Policy.Always].
func (p Policy) ClassOf(taint corev1.Taint) Class {
	class := builtInClass(taint)
	switch {
	case class == Virtual || matchesAny(p.Virtual, taint.Key):
		return Virtual
	case matchesAny(p.Leaving, taint.Key):
		return Leaving
	case class == Reserved && matchesAny(p.Transient, taint.Key):
		return Transient
	}
	return class
}
