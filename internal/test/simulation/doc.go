// Package simulation tests the runner under faults, behind real client-go, on the cluster
// of package simcluster and by the clock of testing/synctest. It has only tests, which need Go 1.25.
//
// Each scenario is one fault. TestSeeds draws a workload and a schedule of faults from
// each seed, and holds the runner to the promises that promises_test.go lists:
//
//	go test ./internal/test/simulation                                        # 300 seeds
//	go test ./internal/test/simulation -run Seeds -seeds 10000 -timeout 1h
//	go test ./internal/test/simulation -run Seeds -seed 42 -v                 # one, with its story
//
// A seed fixes the workload and the faults. It does not fix the order of goroutines or
// the jitter of backoffs, so a rare failure may need -count to show again.
//
// The simulated scheduler preempts nothing, so what a scan may evict is tested on real kubelets only.
package simulation
