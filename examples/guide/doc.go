// Package guide has the code of docs/guide.md and docs/adopting.md that is in no other example,
// with a host that scans every night and keeps its results and failures in ConfigMaps.
// All of it is in test files, and none needs a cluster.
package guide
