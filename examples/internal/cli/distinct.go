package cli

import (
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// distinct keeps the newest copy of each object, as dump.Read does, but slims
// each as it comes, so that a large dump is never held in full.
type distinct struct {
	entries  []entry
	position map[identity]int
}

type entry struct {
	obj     runtime.Object
	version uint64 // zero if unknown
}

type identity struct {
	kind            Kind
	namespace, name string
	uid             types.UID
}

func (d *distinct) add(obj runtime.Object, slim func(runtime.Object)) {
	kind, meta := identify(obj)
	id := identity{kind: kind, name: meta.Name}
	if kind != Nodes {
		id.namespace, id.uid = meta.Namespace, meta.UID
	}
	version, _ := strconv.ParseUint(meta.ResourceVersion, 10, 64)
	slim(obj)
	switch i, seen := d.position[id]; {
	case !seen || id.name == "":
		d.position[id] = len(d.entries)
		d.entries = append(d.entries, entry{obj, version})
	case version == 0 || version >= d.entries[i].version:
		d.entries[i] = entry{obj, version}
	}
}

func identify(obj runtime.Object) (Kind, *metav1.ObjectMeta) {
	switch o := obj.(type) {
	case *corev1.Node:
		return Nodes, &o.ObjectMeta
	case *corev1.Pod:
		return Pods, &o.ObjectMeta
	case *batchv1.Job:
		return Jobs, &o.ObjectMeta
	case *corev1.Event:
		return Events, &o.ObjectMeta
	default:
		return "", &metav1.ObjectMeta{}
	}
}
