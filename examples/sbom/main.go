// Sbom is the README's host. It writes a CycloneDX SBOM of every running image of the
// current cluster into the current folder, until it is interrupted. Its Jobs run in the
// namespace "scans", which must exist.
package main

import (
	"context"
	"io"
	"log"
	"os"
	"os/signal"
	"regexp"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return scanImages(ctx, client, writeFile)
}

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9]+`)

func writeFile(key string, sbom io.Reader) error {
	data, err := io.ReadAll(sbom)
	if err != nil {
		return err
	}
	return os.WriteFile(unsafeInName.ReplaceAllString(key, "-")+".json", data, 0o644)
}
