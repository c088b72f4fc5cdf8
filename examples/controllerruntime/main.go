// Command controllerruntime is an operator that runs a NodeScan's command once
// on every node. It builds its own Jobs and hands them to a runner, which its
// manager starts. reconciler.go submits the scans, and status.go stores what
// becomes of them. attempts.go and metrics.go export Prometheus metrics.
//
// From this folder:
//
//	kubectl apply -f deploy/crd.yaml
//	kubectl apply -n default -f deploy/sample.yaml
//	go run . --namespace default
//	kubectl get -n default nodescan kernel -o yaml
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

func main() {
	var o options
	flag.StringVar(&o.namespace, "namespace", "default", "the namespace of the NodeScans and their Jobs")
	flag.StringVar(&o.metricsAddress, "metrics-bind-address", "127.0.0.1:8080", `where to serve /metrics; "0" serves nothing`)
	flag.IntVar(&o.limits.Max, "max", 10, "scans at once")
	flag.IntVar(&o.limits.MaxPerNode, "max-per-node", 1, "scans at once on one node; 0 means no cap")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))

	config, err := ctrl.GetConfig()
	if err == nil {
		err = run(ctrl.SetupSignalHandler(), config, metrics.Registry, o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "controllerruntime:", err)
		os.Exit(1)
	}
}
