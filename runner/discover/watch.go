package discover

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// who begins the error for a missing right.
const who = "discovery"

// watch feeds v until ctx ends. It returns once v has what exists.
func (w *Watcher) watch(ctx context.Context, informers *inform.Group, v *inventory) error {
	core := w.client.CoreV1()
	nodeSelector, namespaces := labels.Everything(), sets.List(sets.New(w.cfg.Namespaces...))
	switch {
	case w.cfg.Mode == placement.OnNode:
		nodeSelector = w.selector
	case len(namespaces) == 0:
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		if err := inform.CheckRights(ctx, who, core.Pods(namespace), "pods", namespace); err != nil {
			return err
		}
	}
	if err := inform.CheckRights(ctx, who, core.Nodes(), "nodes", metav1.NamespaceAll); err != nil {
		return err
	}

	// Nodes come first, since an image's key has its node's platform. The selectors are
	// applied here too, since client-go's fake client does not apply them to a watch.
	slim := slimNode
	if !nodeSelector.Empty() {
		slim = slimNodeWithLabels
	}
	follow(ctx, informers, core.Nodes(), nodeSelector, slim, func(node *corev1.Node, exists bool) {
		v.setNode(node, exists && nodeSelector.Matches(labels.Set(node.Labels)))
	})
	if err := informers.WaitForSync(ctx); err != nil {
		return err
	}
	for _, namespace := range namespaces {
		follow(ctx, informers, core.Pods(namespace), w.selector, slimPod, func(pod *corev1.Pod, exists bool) {
			v.setPod(pod, exists && w.selector.Matches(labels.Set(pod.Labels)) && !w.runner.Owns(pod))
		})
	}
	return informers.WaitForSync(ctx)
}

// follow calls set for each selected object and for each change to one. slim cuts an
// object down in place before it is cached.
func follow[T any, Object interface {
	*T
	runtime.Object
}, List interface {
	metav1.ListInterface
	runtime.Object
}](ctx context.Context, informers *inform.Group, client inform.ListWatcher[List], selector labels.Selector, slim func(*T), set func(obj *T, exists bool)) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(obj runtime.Object) error { slim(obj.(Object)); return nil })
	})
	source := pagedSource{&cache.ListWatch{
		// At the version that the informer asks for, the API server ignores the page size,
		// and every pod of the cluster would be in memory, whole, at once.
		ListFunc: func(metav1.ListOptions) (runtime.Object, error) {
			list, _, err := pages.ListWithAlloc(ctx, metav1.ListOptions{LabelSelector: selector.String()})
			return list, err
		},
		WatchFunc: func(options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector.String()
			return client.Watch(ctx, options)
		},
	}}
	informer := cache.NewSharedIndexInformer(source, Object(new(T)), inform.NoResync, nil)
	inform.Start(ctx, informers, informer, slim, func(before, after *T) { set(cmp.Or(after, before), after != nil) })
}

type pagedSource struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported has client-go 0.35 and later list in pages too. A
// streamed list would never end on a fake client.
func (pagedSource) IsWatchListSemanticsUnSupported() bool { return true }

// slimNode keeps a node's platform. The runner has its own view of the rest.
func slimNode(node *corev1.Node) {
	*node = corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion,
		Labels: map[string]string{
			corev1.LabelOSStable:   cmp.Or(node.Labels[corev1.LabelOSStable], node.Status.NodeInfo.OperatingSystem),
			corev1.LabelArchStable: cmp.Or(node.Labels[corev1.LabelArchStable], node.Status.NodeInfo.Architecture),
		},
	}}
}

// slimNodeWithLabels keeps what a selector reads.
func slimNodeWithLabels(node *corev1.Node) {
	*node = corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Labels: node.Labels}}
}

// slimPod keeps what planning and the inventory read.
func slimPod(pod *corev1.Pod) {
	spec, status := &pod.Spec, &pod.Status
	if spec.Affinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Image: c.Image}
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i, s := range statuses {
			statuses[i] = corev1.ContainerStatus{Name: s.Name, ImageID: s.ImageID}
			if waiting := s.State.Waiting; waiting != nil {
				statuses[i].State.Waiting = &corev1.ContainerStateWaiting{Reason: waiting.Reason}
			}
		}
	}
	pod.Annotations, pod.ManagedFields = nil, nil
	spec.Volumes, spec.SecurityContext, spec.TopologySpreadConstraints = nil, nil, nil
	*status = corev1.PodStatus{
		Phase: status.Phase, InitContainerStatuses: status.InitContainerStatuses,
		ContainerStatuses: status.ContainerStatuses, EphemeralContainerStatuses: status.EphemeralContainerStatuses,
	}
}
