package simcluster

import (
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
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

// A selectable reads one field of an object.
type selectable func(Object) string

func fieldOf[T Object](read func(T) string) selectable {
	return func(o Object) string { return read(o.(T)) }
}

// selectables has, by kind, what a field selector may ask for. Those of "" are for all kinds.
var selectables = map[string]map[string]selectable{
	"": {"metadata.name": Object.GetName, "metadata.namespace": Object.GetNamespace},
	"Pod": {
		"spec.nodeName":           fieldOf(func(p *corev1.Pod) string { return p.Spec.NodeName }),
		"spec.restartPolicy":      fieldOf(func(p *corev1.Pod) string { return string(p.Spec.RestartPolicy) }),
		"spec.serviceAccountName": fieldOf(func(p *corev1.Pod) string { return p.Spec.ServiceAccountName }),
		"status.phase":            fieldOf(func(p *corev1.Pod) string { return string(p.Status.Phase) }),
	},
	"Event": {
		"reason":                    fieldOf(func(e *corev1.Event) string { return e.Reason }),
		"type":                      fieldOf(func(e *corev1.Event) string { return e.Type }),
		"source":                    fieldOf(func(e *corev1.Event) string { return e.Source.Component }),
		"involvedObject.apiVersion": fieldOf(func(e *corev1.Event) string { return e.InvolvedObject.APIVersion }),
		"involvedObject.kind":       fieldOf(func(e *corev1.Event) string { return e.InvolvedObject.Kind }),
		"involvedObject.namespace":  fieldOf(func(e *corev1.Event) string { return e.InvolvedObject.Namespace }),
		"involvedObject.name":       fieldOf(func(e *corev1.Event) string { return e.InvolvedObject.Name }),
		"involvedObject.uid":        fieldOf(func(e *corev1.Event) string { return string(e.InvolvedObject.UID) }),
		"involvedObject.fieldPath":  fieldOf(func(e *corev1.Event) string { return e.InvolvedObject.FieldPath }),
	},
	"Secret":    {"type": fieldOf(func(s *corev1.Secret) string { return string(s.Type) })},
	"Namespace": {"status.phase": fieldOf(func(n *corev1.Namespace) string { return string(n.Status.Phase) })},
}

// selectable is nil for a field that no selector may ask for.
func (k *kind) selectable(field string) selectable {
	if read := selectables[k.Kind][field]; read != nil && k.Group == corev1.GroupName {
		return read
	}
	return selectables[""][field]
}
