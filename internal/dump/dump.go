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
	"io"
	"reflect"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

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

// Read returns the objects of a dump, or none and an error. An object that is
// there twice is returned once: the copy with the higher resource version, or
// else the later one. A dump that holds none of the four kinds is not an error.
func Read(r io.Reader) (Objects, error) {
	var all []runtime.Object
	position := map[identity]int{}
	err := Each(r, func(obj runtime.Object) {
		id := identify(obj)
		i, seen := position[id]
		switch {
		case !seen || id.name == "":
			position[id] = len(all)
			all = append(all, obj)
		case !isOlder(obj, all[i]):
			all[i] = obj
		}
	})
	if err != nil {
		return Objects{}, err
	}
	var objects Objects
	for _, obj := range all {
		objects.Add(obj)
	}
	return objects, nil
}

type identity struct {
	kind            reflect.Type
	namespace, name string
	uid             types.UID
}

// identify tells a Job or pod from an earlier one of its name. A node is known
// by name alone, as pods refer to it.
func identify(obj runtime.Object) identity {
	meta := obj.(metav1.Object)
	id := identity{kind: reflect.TypeOf(obj), name: meta.GetName()}
	if _, isNode := obj.(*corev1.Node); !isNode {
		id.namespace, id.uid = meta.GetNamespace(), meta.GetUID()
	}
	return id
}

func isOlder(a, b runtime.Object) bool {
	versionA, errA := strconv.ParseUint(a.(metav1.Object).GetResourceVersion(), 10, 64)
	versionB, errB := strconv.ParseUint(b.(metav1.Object).GetResourceVersion(), 10, 64)
	return errA == nil && errB == nil && versionA < versionB
}
