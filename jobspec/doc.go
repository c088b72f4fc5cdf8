// Package jobspec builds scan Jobs that run on the right node.
//
// [Plan] takes a target, the nodes and a [Config], and returns a valid Job with
// the placement decision behind it. An operator that builds its own Job calls
// placement.Decide and then [Apply]. [Validate] checks any Job with no cluster,
// and [RecordOf] reads back what a Job scans.
//
// The functions are pure: they change no argument, and share no memory with one.
package jobspec
