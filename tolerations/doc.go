// Package tolerations says which taints a scan may tolerate.
//
// Tolerating everything sends scans to nodes that are full, broken or about to
// go, and tolerating nothing leaves reserved nodes unscanned. So every taint
// has a [Class], and only a [Reserved] one is tolerated without being named.
//
// Set a [Policy] in placement.Config, and use [Parse] to fill it from a flag
// or an environment variable.
package tolerations
