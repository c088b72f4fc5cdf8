// Package dump reads the Nodes, Pods, Jobs and Events in the output of
// "kubectl get -o yaml" or "-o json".
//
// A dump is a List, a typed list such as NodeList, one object, a bare array of
// objects, or several of those in a row. Other kinds, kinds of the same name in
// other API groups, and unknown fields are passed over. Events of events.k8s.io
// become core Events. Encodings, letter case and quoting are forgiven as
// package decode describes. The container logs in the output of "kubectl
// cluster-info dump" are skipped.
//
// [Read] and [Each] read one dump. A [Reader] also takes folders and archives.
//
// A JSON dump is never held in memory. A YAML dump is held as text. Package
// decode has the limits that are not here.
package dump

import (
	"errors"
	"fmt"
	"io"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/internal/decode"
)

const (
	mib = 1 << 20

	maxYAMLBytes = 1 << 30
	// maxUncutBytes bounds the YAML that is not parsed item by item. Package
	// decode bounds each document of it.
	maxUncutBytes = 256 * mib
	// maxCutLists bounds the index of the lists that are parsed item by item.
	// Further lists are parsed whole.
	maxCutLists = 100_000
	// maxExpandedBytes bounds what one archive expands to, inner ones included.
	maxExpandedBytes = decode.MaxJSONBytes
	// maxLayers bounds how often a file is packed. A .tar.gz has two layers.
	maxLayers = 8
)

const whatToPass = `pass the whole output of "kubectl get" with "-o json" or "-o yaml", as in "kubectl get nodes,pods -A -o json"`

// Objects is what a dump holds, in its order.
type Objects struct {
	Nodes  []*corev1.Node
	Pods   []*corev1.Pod
	Jobs   []*batchv1.Job
	Events []*corev1.Event
}

// Add appends obj to the list of its type, and ignores any other type.
func (o *Objects) Add(obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Node:
		o.Nodes = append(o.Nodes, obj)
	case *corev1.Pod:
		o.Pods = append(o.Pods, obj)
	case *batchv1.Job:
		o.Jobs = append(o.Jobs, obj)
	case *corev1.Event:
		o.Events = append(o.Events, obj)
	}
}

// Read returns the objects of a dump, each once as [Set] keeps them, or none
// and an error. A dump that holds none of the four kinds is not an error.
func Read(r io.Reader) (Objects, error) {
	var set Set
	err := Each(r, set.Add)
	if errors.As(err, new(FormatError)) {
		err = fmt.Errorf("%w; %s", err, whatToPass)
	}
	if err != nil {
		return Objects{}, err
	}
	return set.Objects(), nil
}
