package runner

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/scanjob/scanjob/lifecycle"
)

// cluster answers the loop's questions from the informers' caches.
type cluster struct {
	nodes cache.Indexer // nil with WithoutNodes
	// pods and events have one cache for each namespace, or one for all.
	pods, events []cache.Indexer
}

// lookupIndex names each cache's one index.
const lookupIndex = "lookup"

func nodeIndex() cache.Indexers  { return indexBy(hostnameOf) }
func eventIndex() cache.Indexers { return indexBy(lifecycle.EventKey) }
func podIndex() cache.Indexers {
	return indexBy(func(pod *corev1.Pod) string { return lifecycle.JobOf(pod).String() })
}

func indexBy[T any](value func(T) string) cache.Indexers {
	return cache.Indexers{lookupIndex: func(obj any) ([]string, error) {
		if typed, ok := obj.(T); ok && value(typed) != "" {
			return []string{value(typed)}, nil
		}
		return nil, nil
	}}
}

func lookup[T any](value string, caches ...cache.Indexer) (found []T) {
	for _, c := range caches {
		objects, _ := c.ByIndex(lookupIndex, value) // it fails only for an unknown index
		for _, obj := range objects {
			found = append(found, obj.(T))
		}
	}
	return found
}

func hostnameOf(node *corev1.Node) string { return node.Labels[corev1.LabelHostname] }

// nodesNamed returns those of the named nodes that exist, or every node for anyNode.
func (c *cluster) nodesNamed(names []string) []*corev1.Node {
	var nodes []*corev1.Node
	if slices.Contains(names, anyNode) {
		all := c.nodes.List()
		nodes = make([]*corev1.Node, len(all))
		for i, obj := range all {
			nodes[i] = obj.(*corev1.Node)
		}
		return nodes
	}
	for _, name := range names {
		if obj, exists, _ := c.nodes.GetByKey(name); exists {
			nodes = append(nodes, obj.(*corev1.Node))
		}
	}
	return nodes
}

// node returns the node with this name, or else with this hostname, or nil.
func (c *cluster) node(name string) *corev1.Node {
	if nodes := append(c.nodesNamed([]string{name}), lookup[*corev1.Node](name, c.nodes)...); len(nodes) > 0 {
		return nodes[0]
	}
	return nil
}

func (c *cluster) eventsOf(job *batchv1.Job, pods []*corev1.Pod) (events []*corev1.Event) {
	for _, key := range lifecycle.EventKeys(job, pods) {
		events = append(events, lookup[*corev1.Event](key, c.events...)...)
	}
	return events
}

// observe returns all that the caches hold about job, and what is newer in live.
func (c *cluster) observe(job *batchv1.Job, live lifecycle.Observation) lifecycle.Observation {
	if live.Job != nil && isNewer(live.Job, job) {
		job = live.Job
	}
	o := lifecycle.Observation{Job: job, PodsKnown: true}
	o.Pods = lifecycle.PodsOf(job, newestOfEach(lookup[*corev1.Pod](nameOf(job).String(), c.pods...), live.Pods))
	o.Events = newestOfEach(c.eventsOf(job, o.Pods), live.Events)
	if name := lifecycle.NodeOf(job, o.Pods); name != "" && c.nodes != nil {
		o.Node = c.node(name)
		if read := live.Node; read != nil && (read.Name == name || hostnameOf(read) == name) && (o.Node == nil || isNewer(read, o.Node)) {
			o.Node = read
		}
		o.NodeGone = o.Node == nil
	}
	return o
}
