package main

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// writeTimeout bounds each request for a ConfigMap or an Event.
const writeTimeout = 20 * time.Second

// resync is long, but not zero, with which the informer would stop the clock of a synctest bubble.
const resync = 24 * time.Hour

// A store keeps a ConfigMap for each target, all with the same labels.
type store struct {
	client    kubernetes.Interface
	namespace string
	labels    labels.Set
	// forFiles chooses the ConfigMaps that describe a file, or else those that do not.
	forFiles bool

	mu sync.Mutex
	// The operator's own writes enter records at once, ahead of the informer.
	records map[key]*corev1.ConfigMap
}

func newStore(client kubernetes.Interface, namespace string, labels labels.Set, forFiles bool) *store {
	return &store{client: client, namespace: namespace, labels: labels, forFiles: forFiles, records: map[key]*corev1.ConfigMap{}}
}

// follow keeps s up to date until ctx ends. It returns once s has the ConfigMaps that exist.
func (s *store) follow(ctx context.Context) {
	informer := corev1informers.NewFilteredConfigMapInformer(s.client, s.namespace, resync, nil, func(o *metav1.ListOptions) { o.LabelSelector = s.labels.String() })
	handler, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{ // only a stopped informer refuses
		AddFunc:    func(obj any) { s.set(obj.(*corev1.ConfigMap), true) },
		UpdateFunc: func(_, obj any) { s.set(obj.(*corev1.ConfigMap), true) },
		DeleteFunc: func(obj any) {
			if tombstone, missed := obj.(cache.DeletedFinalStateUnknown); missed {
				obj = tombstone.Obj
			}
			if record, ok := obj.(*corev1.ConfigMap); ok {
				s.set(record, false)
			}
		},
	})
	go informer.Run(ctx.Done())
	cache.WaitForCacheSync(ctx.Done(), handler.HasSynced)
}

func (s *store) set(record *corev1.ConfigMap, exists bool) {
	k := key{kind: record.Data["kind"], name: record.Data["name"], platform: record.Data["platform"]}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch known := s.records[k]; {
	case (record.Data["file"] != "") != s.forFiles: // made by a run of the other kind
	case exists:
		s.records[k] = record
	case known != nil && known.UID == record.UID:
		delete(s.records, k)
	}
}

// get returns nil if the target has no ConfigMap.
func (s *store) get(k key) *corev1.ConfigMap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[k]
}

func (s *store) all() map[key]*corev1.ConfigMap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records)
}

// save creates the target's ConfigMap under name, or changes the one that it has.
// An empty value removes its field.
func (s *store) save(ctx context.Context, k key, name string, fields map[string]string) error {
	fields = maps.Clone(fields)
	fields["kind"], fields["name"], fields["platform"] = k.kind, k.name, k.platform
	if known := s.get(k); known != nil {
		return s.patch(ctx, known.Name, fields)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: s.labels}, Data: maps.Clone(fields)}
	maps.DeleteFunc(record.Data, func(_, value string) bool { return value == "" })
	record, err := s.client.CoreV1().ConfigMaps(s.namespace).Create(ctx, record, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return s.patch(ctx, name, fields)
	}
	if err == nil {
		s.set(record, true)
	}
	return err
}

func (s *store) patch(ctx context.Context, name string, fields map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	data := map[string]*string{}
	for field, value := range fields {
		if data[field] = nil; value != "" {
			data[field] = &value
		}
	}
	patch, err := json.Marshal(map[string]map[string]*string{"data": data})
	if err != nil {
		return err
	}
	record, err := s.client.CoreV1().ConfigMaps(s.namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil {
		s.set(record, true)
	}
	return err
}

func (s *store) remove(ctx context.Context, record *corev1.ConfigMap) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := s.client.CoreV1().ConfigMaps(s.namespace).Delete(ctx, record.Name, *metav1.NewPreconditionDeleteOptions(string(record.UID)))
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	s.set(record, false)
	return nil
}
