package main

import (
	"context"
	"fmt"
	"io"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/jobspec"
)

func readConfig(path string) (jobspec.Config, error) {
	if path == "" {
		return jobspec.Config{}, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return jobspec.Config{}, err
	}
	cfg, err := jobspec.ParseConfig(data)
	if err != nil {
		return jobspec.Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

func readCluster(ctx context.Context, source cli.Source, stdin io.Reader, withPods bool) (cli.Snapshot, error) {
	sample, err := sampleDump()
	if err != nil {
		return cli.Snapshot{}, err
	}
	request := cli.Request{Sample: sample, Kinds: []cli.Kind{cli.Nodes}, Slim: slim}
	if withPods {
		request.Kinds = append(request.Kinds, cli.Pods)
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

// slim keeps only what planning reads, so that the largest clusters fit in memory.
func slim(obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Node:
		obj.Annotations, obj.ManagedFields = nil, nil
	case *corev1.Pod:
		slimPod(obj)
	}
}

func slimPod(pod *corev1.Pod) {
	meta := metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		OwnerReferences: pod.OwnerReferences, DeletionTimestamp: pod.DeletionTimestamp,
	}
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" {
		meta.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: hash}
	}
	spec, status := &pod.Spec, &pod.Status
	if spec.Affinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Image: c.Image}
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i, s := range statuses {
			statuses[i] = corev1.ContainerStatus{Name: s.Name, ImageID: s.ImageID, State: corev1.ContainerState{Waiting: s.State.Waiting}}
		}
	}
	pod.ObjectMeta = meta
	spec.Volumes, spec.SecurityContext, spec.TopologySpreadConstraints = nil, nil, nil
	status.Conditions, status.PodIPs, status.HostIPs = nil, nil, nil
}
