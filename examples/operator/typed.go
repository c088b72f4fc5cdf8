package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// These give types to client-go's untyped informers.

func index[T metav1.Object](values func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) { return values(obj.(T)), nil }
}

// get returns nil if there is no such object.
func get[T metav1.Object](informer cache.SharedIndexInformer, name string) T {
	obj, _, _ := informer.GetStore().GetByKey(name) // a local store has no errors
	typed, _ := obj.(T)
	return typed
}

func all[T metav1.Object](informer cache.SharedIndexInformer) []T {
	return cast[T](informer.GetStore().List())
}

func find[T metav1.Object](informer cache.SharedIndexInformer, index, value string) []T {
	objects, _ := informer.GetIndexer().ByIndex(index, value) // it fails only for an unknown index
	return cast[T](objects)
}

func cast[T metav1.Object](objects []any) []T {
	typed := make([]T, len(objects))
	for i, obj := range objects {
		typed[i] = obj.(T)
	}
	return typed
}

// onChange calls changed with nil for the side that an addition or a deletion lacks.
func onChange[T metav1.Object](changed func(before, after T)) cache.ResourceEventHandler {
	var none T
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(none, obj.(T)) },
		UpdateFunc: func(before, after any) { changed(before.(T), after.(T)) },
		DeleteFunc: func(obj any) {
			if tombstone, missed := obj.(cache.DeletedFinalStateUnknown); missed {
				obj = tombstone.Obj
			}
			changed(obj.(T), none)
		},
	}
}

func dropManagedFields(obj any) (any, error) {
	if object, ok := obj.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	return obj, nil
}
