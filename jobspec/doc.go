// Package jobspec builds scan Jobs that run on the right node.
//
// [Plan] takes a target, the nodes and a [Config], and returns a valid Job with
// the placement decision behind it. An operator that builds its own Job calls
// placement.Decide and then [Apply]. [Validate] checks any Job with no cluster,
// and [RecordOf] reads back what a Job scans.
//
// [Pack] and [Unpack] carry a scanner's output whole through its log.
// [AddCredentials] and [DockerConfig] pass a target's pull secrets on to its scan.
//
// The functions are pure. None but AddCredentials changes an argument, and no
// Job shares memory with one.
package jobspec
