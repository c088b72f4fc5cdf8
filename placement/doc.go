// Package placement decides where a scan can run, and says why.
//
// [Decide] takes a [Target], the cluster's nodes and a [Config], and returns a
// [Decision]: place the scan, with this affinity and these tolerations; wait;
// or skip it. [Survey] gives the verdict on every node, and [ByImage] turns
// pods into one target for each distinct image. Package jobspec builds the Job.
//
// The functions are pure: they read no cluster and no clock, change no
// argument, and give the same answer for any order of nodes or pods. "Cannot
// run there" is a Decision; an error means bad input, and names every bad field.
package placement
