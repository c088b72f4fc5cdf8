package main

import (
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	batchinformers "k8s.io/client-go/informers/batch/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
)

// The indexes.
const (
	byImage  = "image"
	byNode   = "node"
	byObject = "object" // the UID of a pod's controller, or of what an event is about
	byTarget = "target"
)

// clusterCache answers every question of the loop with no request.
type clusterCache struct {
	cfg                                config
	nodes, pods, jobs, events, results cache.SharedIndexInformer
}

func newClusterCache(cfg config, client kubernetes.Interface) (*clusterCache, error) {
	own := func(o *metav1.ListOptions) { o.LabelSelector = labels.FormatLabels(ownLabels()) }
	c := &clusterCache{cfg: cfg}
	c.nodes = coreinformers.NewNodeInformer(client, 0, nil)
	c.pods = coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{
		byImage:  index(c.imagesOf),
		byNode:   index(func(pod *corev1.Pod) []string { return []string{pod.Spec.NodeName} }),
		byObject: index(controllerUID),
	})
	c.jobs = batchinformers.NewFilteredJobInformer(client, cfg.namespace, 0, cache.Indexers{
		byTarget: index(func(job *batchv1.Job) []string { return []string{title(jobKey(job))} }),
	}, own)
	c.events = coreinformers.NewEventInformer(client, cfg.namespace, 0, cache.Indexers{
		byObject: index(func(event *corev1.Event) []string { return []string{string(event.InvolvedObject.UID)} }),
	})
	c.results = coreinformers.NewFilteredConfigMapInformer(client, cfg.namespace, 0, nil, own)
	return c, errors.Join(c.nodes.SetTransform(dropManagedFields), c.pods.SetTransform(dropManagedFields))
}

// targetsOf groups pods by image, passing over those that are not to be scanned.
func (c *clusterCache) targetsOf(pods ...*corev1.Pod) []placement.Target {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !c.cfg.scanImages || pod.Labels[jobspec.LabelScanner] != "" || !c.cfg.selector.Matches(labels.Set(pod.Labels))
	})
	return placement.ByImage(c.cfg.mode, pods, c.nodesOf(pods))
}

func (c *clusterCache) imagesOf(pod *corev1.Pod) (images []string) {
	for _, target := range c.targetsOf(pod) {
		images = append(images, target.Image)
	}
	return images
}

// target returns what k names, with the nodes that planning it needs.
func (c *clusterCache) target(k key) (_ placement.Target, _ []*corev1.Node, exists bool) {
	if k.Kind == "Node" {
		node := get[*corev1.Node](c.nodes, k.Name)
		return placement.Target{Mode: placement.OnNode, Node: k.Name}, []*corev1.Node{node}, node != nil && c.cfg.scanNodes
	}
	for _, target := range c.targetsOf(find[*corev1.Pod](c.pods, byImage, k.Name)...) {
		if target.Subject != k {
			continue
		}
		if target.Mode == placement.ImageLocal && !c.cfg.images.Placement.PullFallback {
			return target, c.nodesOf(target.Pods), true
		}
		return target, all[*corev1.Node](c.nodes), true
	}
	return placement.Target{}, nil, false
}

func (c *clusterCache) nodesOf(pods []*corev1.Pod) (nodes []*corev1.Node) {
	seen := map[string]bool{}
	for _, pod := range pods {
		if node := get[*corev1.Node](c.nodes, pod.Spec.NodeName); node != nil && !seen[node.Name] {
			nodes, seen[node.Name] = append(nodes, node), true
		}
	}
	return nodes
}

func (c *clusterCache) jobsOf(k key) []*batchv1.Job {
	return find[*batchv1.Job](c.jobs, byTarget, title(k))
}

func (c *clusterCache) observe(job *batchv1.Job) lifecycle.Observation {
	o := lifecycle.Observation{
		Job:       job,
		Pods:      find[*corev1.Pod](c.pods, byObject, string(job.UID)),
		PodsKnown: true,
		Events:    find[*corev1.Event](c.events, byObject, string(job.UID)),
		Now:       time.Now(),
	}
	for _, pod := range o.Pods {
		o.Events = append(o.Events, find[*corev1.Event](c.events, byObject, string(pod.UID))...)
	}
	if name := lifecycle.NodeOf(job, o.Pods); name != "" {
		o.Node = get[*corev1.Node](c.nodes, name)
		o.NodeGone = o.Node == nil
	}
	return o
}

func controllerUID(pod *corev1.Pod) []string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return []string{string(owner.UID)}
	}
	return nil
}
