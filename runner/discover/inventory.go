package discover

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/placement"
)

const kindNode = "Node"

// inventory groups the cluster's pods by image as they change.
type inventory struct {
	mode   placement.Mode
	filter func(*corev1.Pod) bool // nil takes every pod
	// changed is called, with mu held, for each key whose Found may have changed.
	changed func(key string)

	mu         sync.Mutex
	nodes      map[string]*corev1.Node // by key
	pods       map[types.NamespacedName]*replica
	podsByNode map[string]sets.Set[*replica]
	images     map[string]*image // by key
	added      uint64            // the serial number of the last replica
}

func newInventory(mode placement.Mode, filter func(*corev1.Pod) bool, changed func(key string)) *inventory {
	return &inventory{
		mode: mode, filter: filter, changed: changed, nodes: map[string]*corev1.Node{}, pods: map[types.NamespacedName]*replica{},
		podsByNode: map[string]sets.Set[*replica]{}, images: map[string]*image{},
	}
}

func nodeSubject(name string) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: kindNode, Name: name}
}

// setNode takes a node from slimNode.
func (v *inventory) setNode(node *corev1.Node, exists bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := KeyOf(nodeSubject(node.Name))
	old := v.nodes[key]
	if exists {
		v.nodes[key] = node
	} else {
		delete(v.nodes, key)
	}
	if exists && old != nil && old.UID == node.UID && maps.Equal(old.Labels, node.Labels) {
		return
	}
	if v.mode == placement.OnNode {
		v.changed(key)
	}
	for _, r := range v.podsByNode[node.Name].UnsortedList() {
		v.add(r.Pod)
		v.remove(r)
	}
}

// setPod takes a pod from slimPod.
func (v *inventory) setPod(pod *corev1.Pod, exists bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.pods[nameOf(pod)]
	if exists && old != nil && samePod(*old.Pod, *pod) {
		old.Pod = pod // so that only the informer's copy is kept
		return
	}
	// Adding comes first, so that an update does not look like a workload that left and came back.
	if exists {
		v.add(pod)
	}
	if old != nil {
		v.remove(old)
	}
}

func samePod(a, b corev1.Pod) bool {
	a.ResourceVersion = b.ResourceVersion
	return reflect.DeepEqual(&a, &b)
}

func nameOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

func (v *inventory) add(pod *corev1.Pod) {
	v.added++
	r := newReplica(pod, v.added, v.filter == nil || v.filter(pod))
	v.pods[nameOf(pod)] = r
	if v.podsByNode[pod.Spec.NodeName] == nil {
		v.podsByNode[pod.Spec.NodeName] = sets.New[*replica]()
	}
	v.podsByNode[pod.Spec.NodeName].Insert(r)

	// A pod outlives its node by a minute or so. It runs nothing by then, and
	// with no platform its images would look like new ones.
	node := v.nodes[KeyOf(nodeSubject(pod.Spec.NodeName))]
	if node == nil && pod.Spec.NodeName != "" {
		return
	}
	for _, target := range placement.ByImage(v.mode, []*corev1.Pod{pod}, []*corev1.Node{node}) {
		key := KeyOf(target.Subject)
		img := v.images[key]
		if img == nil {
			img = &image{key: key, subject: target.Subject}
			v.images[key] = img
		}
		img.add(r)
		r.images = append(r.images, img)
		v.changed(key)
	}
}

func (v *inventory) remove(r *replica) {
	if v.pods[nameOf(r.Pod)] == r {
		delete(v.pods, nameOf(r.Pod))
	}
	if v.podsByNode[r.Spec.NodeName].Delete(r).Len() == 0 {
		delete(v.podsByNode, r.Spec.NodeName)
	}
	for _, img := range r.images {
		img.remove(r)
		if len(img.workloads) == 0 {
			delete(v.images, img.key)
		}
		v.changed(img.key)
	}
}

// A view is what the inventory has for a key at one time.
type view struct {
	exists  bool
	subject corev1.ObjectReference
	// replicas are the choice of pods, sorted by name.
	replicas []*replica
	// turns is how many further choices it takes to offer every node.
	turns int
	// workloadsVersion changes with the image's workloads, and nodeUID with the node.
	workloadsVersion uint64
	nodeUID          types.UID
}

func (a view) sameAs(b view) bool {
	return a.exists == b.exists && a.workloadsVersion == b.workloadsVersion && a.nodeUID == b.nodeUID && slices.Equal(a.replicas, b.replicas)
}

// look returns the view of key at this turn of its holders. It builds the Found only
// if the view is not the same as last.
func (v *inventory) look(key string, turn int, last view) (now view, changed *Found) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if node := v.nodes[key]; node != nil {
		now = view{exists: true, subject: nodeSubject(node.Name), nodeUID: node.UID}
		if now.sameAs(last) {
			return now, nil
		}
		itself := now.subject
		itself.UID = node.UID
		target := placement.Target{Mode: v.mode, Subject: now.subject, Node: node.Name}
		return now, &Found{Key: key, Target: target, Workloads: []corev1.ObjectReference{itself}}
	}
	img := v.images[key]
	if img == nil {
		return view{}, nil
	}
	now = view{exists: true, subject: img.subject, workloadsVersion: img.workloadsVersion}
	now.replicas, now.turns = img.choose(turn)
	if now.sameAs(last) {
		return now, nil
	}
	found := &Found{Key: key, Target: placement.Target{Mode: v.mode, Subject: img.subject, Image: img.subject.Name}}
	for _, r := range now.replicas {
		found.Target.Pods = append(found.Target.Pods, r.Pod)
	}
	found.Workloads, found.MoreWorkloads = img.listWorkloads()
	return now, found
}

// node returns nil if there is no such node.
func (v *inventory) node(name string) *corev1.Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.nodes[KeyOf(nodeSubject(name))]
}
