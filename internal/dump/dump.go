// Package dump reads the Nodes, Pods, Jobs and Events in the output of
// "kubectl get -o yaml" or "-o json".
//
// A dump is a List, a typed list such as NodeList, one object, a bare array of
// objects, or several of those in a row. Other kinds, kinds of the same name in
// other API groups, and unknown fields are passed over. Events of events.k8s.io
// become core Events. Encodings, letter case and quoting are forgiven as
// package decode describes.
//
// A JSON dump may take 16 GiB, and is never held in memory. A YAML dump is held
// as text and may take 1 GiB, or 256 MiB unless it is a list as kubectl lays it
// out. One item may take 64 MiB. Values nest at most 200 levels deep, and
// aliases add at most 4 MiB and four times the dump's size.
package dump

import (
	"errors"
	"fmt"
	"io"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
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
