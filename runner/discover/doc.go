// Package discover keeps a runner's scans in step with the cluster: one for each
// running image and platform, or one for each node.
//
// A [Watcher] asks the host for each target's scanner, submits the scan, submits it
// again as the target's pods change, and forgets it when the target has gone. It
// passes over the runner's own pods, and an event costs the same in a cluster of any
// size. Start it beside the runner, and only in the leader.
//
// The runner's pods are known by a label, in the runner's namespaces. Set those in its
// Config, or any tenant can keep a pod from being scanned by giving it that label.
//
// It needs the rights to list and watch nodes and, unless the mode is OnNode, pods.
package discover
