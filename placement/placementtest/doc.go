// Package placementtest helps to test a placement config with no cluster.
//
// Build nodes with [Node] and pods with [Pod], or take a real cluster's from a
// dump with [ReadFile]. Plan as the operator does, then ask [LandsOn] where the
// Job could run.
package placementtest
