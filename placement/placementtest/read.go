package placementtest

import (
	"fmt"
	"io"
	"os"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/dump"
)

// Cluster holds the objects of a dump.
type Cluster struct {
	Nodes  []*corev1.Node
	Pods   []*corev1.Pod
	Jobs   []*batchv1.Job
	Events []*corev1.Event
}

// Read reads what "kubectl get -o yaml" or "-o json" prints: a list, several
// documents or one object. Other kinds and unknown fields are passed over.
func Read(r io.Reader) (Cluster, error) {
	objects, err := dump.Read(r)
	if err != nil {
		return Cluster{}, err
	}
	return Cluster{Nodes: objects.Nodes, Pods: objects.Pods, Jobs: objects.Jobs, Events: objects.Events}, nil
}

// ReadFile is [Read] on a file.
func ReadFile(path string) (Cluster, error) {
	file, err := os.Open(path)
	if err != nil {
		return Cluster{}, err
	}
	defer file.Close()
	cluster, err := Read(file)
	if err != nil {
		return Cluster{}, fmt.Errorf("%s: %w", path, err)
	}
	return cluster, nil
}
