package simcluster

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// historyLength is how many changes of one kind a watch can at least go back.
const historyLength = 2000

// store is the API server's etcd. A stored object is never changed, only replaced.
type store struct {
	tables    map[*kind]*table
	version   int
	lags      map[string]time.Duration // by resource
	observers []func(Change)
}

// A table holds the objects of one kind.
type table struct {
	objects map[types.NamespacedName]Object
	history []delivery
	// forgotten is the last version that history no longer has.
	forgotten int
	watches   map[*watchStream]bool
}

// A delivery is a change, and the time at which watches get it.
type delivery struct {
	Change
	due time.Time
}

func nameOf(o metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func versionOf(o metav1.Object) int {
	version, _ := strconv.Atoi(o.GetResourceVersion()) // every API server in use gives numbers
	return version
}

// now is in whole seconds, as the API's timestamps are.
func now() metav1.Time { return stamp(time.Now()) }

func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (s *store) table(k *kind) *table {
	if s.tables[k] == nil {
		s.tables[k] = &table{objects: map[types.NamespacedName]Object{}, watches: map[*watchStream]bool{}}
	}
	return s.tables[k]
}

func (s *store) get(k *kind, namespace, name string) Object {
	return s.table(k).objects[types.NamespacedName{Namespace: namespace, Name: name}]
}

func (s *store) list(k *kind, selected func(Object) bool) []Object {
	var found []Object
	for _, o := range s.table(k).objects {
		if selected(o) {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return found
}

// identify fills in the name, UID and creation time that o lacks, from old if there is one.
func (s *store) identify(o, old Object) {
	s.version++
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(fmt.Sprintf("%.58s%05x", o.GetGenerateName(), s.version%(1<<20)))
	}
	uid, created := types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", s.version)), now()
	if old != nil {
		uid, created = old.GetUID(), old.GetCreationTimestamp()
	}
	o.SetUID(cmp.Or(o.GetUID(), uid))
	if o.GetCreationTimestamp().Time.IsZero() {
		o.SetCreationTimestamp(created)
	}
}

// write stores o, which is then the store's.
func (s *store) write(k *kind, o Object) {
	t := s.table(k)
	change := Change{Type: watch.Modified, Object: o, Old: t.objects[nameOf(o)]}
	if change.Old != nil && change.Old.GetUID() != o.GetUID() {
		s.remove(k, change.Old)
		change.Old = nil
	}
	if change.Old == nil {
		change.Type = watch.Added
	}
	t.objects[nameOf(o)] = o
	s.publish(k, change)
}

func (s *store) remove(k *kind, o Object) {
	delete(s.table(k).objects, nameOf(o))
	s.publish(k, Change{Type: watch.Deleted, Object: o.DeepCopyObject().(Object), Old: o})
}

func (s *store) publish(k *kind, change Change) {
	s.version++
	change.Object.SetResourceVersion(strconv.Itoa(s.version))
	change.Object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	t, d := s.table(k), delivery{change, time.Now().Add(s.lags[k.resource.Resource])}
	t.history = append(t.history, d)
	if len(t.history) > 2*historyLength {
		t.forget(historyLength)
	}
	for w := range t.watches {
		w.offer(d)
	}
	for _, observe := range s.observers {
		observe(change)
	}
}

// forget drops the oldest n changes.
func (t *table) forget(n int) {
	if n > 0 {
		t.forgotten = versionOf(t.history[n-1].Object)
		t.history = slices.Clone(t.history[n:])
	}
}

func (s *store) endWatches() {
	for _, t := range s.tables {
		for w := range t.watches {
			w.end()
		}
		clear(t.watches)
	}
}

// newStore starts at version 1, since 0 means "now" to a watch.
func newStore() store {
	return store{tables: map[*kind]*table{}, version: 1, lags: map[string]time.Duration{}}
}
