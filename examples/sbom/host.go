package main

import (
	"context"
	"errors"
	"io"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

// scanImages saves an SBOM of every running image once a day, until ctx ends.
func scanImages(ctx context.Context, client kubernetes.Interface, save func(key string, sbom io.Reader) error) error {
	syft := jobspec.Config{Namespace: "scans", PackImage: "docker.io/library/busybox:1.37-musl", PerImage: &corev1.Container{
		Image:   "docker.io/anchore/syft:v1.44.0",
		Command: []string{"/syft", "dir:$(SCANJOB_IMAGE_PATH)", "--override-default-catalogers=image", "--output=cyclonedx-json"},
		Env:     []corev1.EnvVar{{Name: "SYFT_CHECK_FOR_APP_UPDATE", Value: "false"}},
	}}
	syft.Placement.Mount = true // the image is read from a node's cache, and none of its code runs
	r, err := runner.New(client, runner.Config{Name: "sbom", Namespaces: []string{"scans"}}, runner.Hooks{
		Collect: func(ctx context.Context, result runner.Result) error {
			sbom, err := result.Outputs[0].Open(ctx) // whole, or an error
			if err != nil {
				return err
			}
			defer sbom.Close()
			return save(result.Key, sbom)
		},
		Changed: func(_ context.Context, state runner.State) error {
			log.Println(state.Key, state.Stage, state.Message) // the cause and the cure
			return nil
		},
	})
	if err != nil {
		return err
	}
	images, err := discover.New(client, r, discover.Config{Mode: placement.ImageLocal}, discover.Hooks{
		Scan: func(context.Context, discover.Found) (runner.Scan, error) {
			return runner.Scan{Spec: syft, Every: 24 * time.Hour}, nil
		},
	})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { defer stop(); done <- r.Start(ctx) }()
	go func() { defer stop(); done <- images.Start(ctx) }()
	return errors.Join(<-done, <-done)
}
