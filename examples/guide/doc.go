// Package guide has the code of docs/guide.md and docs/adopting.md that is in no other example.
// Each piece is a test, and none needs a cluster.
package guide
