package main

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

func TestARunningImageGetsAnSBOM(t *testing.T) {
	syft := func(*batchv1.Job) runnertest.Run { return runnertest.Run{Log: `{"bomFormat":"CycloneDX"}`} }
	client := runnertest.New(t, syft,
		placementtest.Node("linux-1", placementtest.Versions("v1.35.0", "containerd://2.1.0")),
		placementtest.Node("windows-1", placementtest.OS("windows")),
		placementtest.Pod("shop", "web", "linux-1", "nginx:1.27"),
		placementtest.Pod("shop", "iis", "windows-1", "iis:10"), // skipped
	)
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	sboms := map[string]string{}
	require.NoError(t, scanImages(ctx, client, func(key string, sbom io.Reader) error {
		defer stop()
		data, err := io.ReadAll(sbom)
		sboms[key] = string(data)
		return err
	}))
	require.Len(t, sboms, 1)
	for key, sbom := range sboms {
		require.Contains(t, key, "linux/amd64")
		require.JSONEq(t, `{"bomFormat":"CycloneDX"}`, sbom)
	}
}
