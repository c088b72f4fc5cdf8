package simcluster

import (
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// A kind is one version of a built-in resource. Nothing is converted between versions.
type kind struct {
	schema.GroupVersionKind
	resource     schema.GroupVersionResource
	object, list reflect.Type
}

type kindIndex struct {
	byResource map[schema.GroupVersionResource]*kind
	byType     map[reflect.Type]*kind
}

// kinds holds every kind that client-go can list.
var kinds = sync.OnceValue(func() kindIndex {
	index := kindIndex{map[schema.GroupVersionResource]*kind{}, map[reflect.Type]*kind{}}
	known := scheme.Scheme.AllKnownTypes()
	for gvk, object := range known {
		list := known[gvk.GroupVersion().WithKind(gvk.Kind+"List")]
		if list == nil || !reflect.PointerTo(object).Implements(reflect.TypeFor[Object]()) {
			continue
		}
		k := &kind{GroupVersionKind: gvk, object: object, list: list}
		k.resource, _ = meta.UnsafeGuessKindToResource(gvk)
		index.byResource[k.resource], index.byType[reflect.PointerTo(object)] = k, k
	}
	return index
})

// kindOf is nil for an object that is not of a built-in kind.
func kindOf(o runtime.Object) *kind { return kinds().byType[reflect.TypeOf(o)] }

func (k *kind) newObject() Object { return reflect.New(k.object).Interface().(Object) }

func (k *kind) newList() runtime.Object {
	list := reflect.New(k.list).Interface().(runtime.Object)
	list.GetObjectKind().SetGroupVersionKind(k.GroupVersion().WithKind(k.Kind + "List"))
	return list
}

// part returns the Spec or the Status of o. It is not valid if o has none.
func part(o Object, name string) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName(name) }

// fieldsOf returns what a field selector may ask of o.
func fieldsOf(o Object) fields.Set {
	set := fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}
	switch o := o.(type) {
	case *corev1.Pod:
		set["spec.nodeName"], set["status.phase"] = o.Spec.NodeName, string(o.Status.Phase)
		set["spec.restartPolicy"], set["spec.serviceAccountName"] = string(o.Spec.RestartPolicy), o.Spec.ServiceAccountName
	case *corev1.Event:
		about := &o.InvolvedObject
		set["reason"], set["type"], set["source"] = o.Reason, o.Type, o.Source.Component
		set["involvedObject.kind"], set["involvedObject.apiVersion"] = about.Kind, about.APIVersion
		set["involvedObject.namespace"], set["involvedObject.name"] = about.Namespace, about.Name
		set["involvedObject.uid"], set["involvedObject.fieldPath"] = string(about.UID), about.FieldPath
	case *corev1.Secret:
		set["type"] = string(o.Type)
	case *corev1.Namespace:
		set["status.phase"] = string(o.Status.Phase)
	}
	return set
}
