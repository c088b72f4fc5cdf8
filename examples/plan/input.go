package main

import (
	"context"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/examples/internal/cli"
)

func readCluster(ctx context.Context, source cli.Source, stdin io.Reader, selection selection, inspect func(runtime.Object)) (cli.Snapshot, error) {
	sample, err := sampleDump()
	if err != nil {
		return cli.Snapshot{}, err
	}
	request := cli.Request{Sample: sample, Kinds: []cli.Kind{cli.Nodes}, Slim: slim, Inspect: inspect}
	if selection.needsPods() {
		request.Kinds = append(request.Kinds, cli.Pods)
	}
	if selection.needsJobs() {
		request.Kinds, request.Optional = append(request.Kinds, cli.Jobs), []cli.Kind{cli.Jobs}
	}
	// Coverage is a question about the whole cluster.
	source.AllNamespaces = source.AllNamespaces || source.Namespace == ""
	cluster, err := source.Read(ctx, stdin, request)
	if err == nil && len(cluster.Nodes) == 0 {
		err = noneOf(cluster, cli.Nodes)
	}
	return cluster, err
}

func noneOf(cluster cli.Snapshot, kind cli.Kind) error {
	if cluster.Live {
		return fmt.Errorf("%s has no %s", cluster.Origin, kind)
	}
	return fmt.Errorf("%s holds no %s\npass the output of: kubectl get nodes,pods -A -o json", cluster.Origin, kind)
}
