package runner

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchinformers "k8s.io/client-go/informers/batch/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// watch starts the informers, and returns once their handlers have seen
// everything or ctx has ended. It waits for events too, since some verdicts rest on one.
func (l *loop) watch() (*cluster, error) {
	namespaces := l.namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	core := l.client.CoreV1()
	if err := l.checkRights(namespaces); err != nil {
		return nil, err
	}
	// Jobs that are adopted or only counted do not bear the runner's label.
	adopts := l.hooks.Adopt != nil
	jobFilter, podFilter := l.onlyOwnUnless(adopts || l.cfg.Limiter.Selector != nil), l.onlyOwnUnless(adopts)

	c, group := new(cluster), new(inform.Group)
	defer l.spawn(group.Wait)
	if !l.cfg.WithoutNodes {
		c.nodes = inform.Start(l.ctx, group, coreinformers.NewNodeInformer(l.client, inform.NoResync, nodeIndex()), slimNode, l.nodeChanged)
	}
	var noEvents error
	for _, namespace := range namespaces {
		jobs := batchinformers.NewFilteredJobInformer(l.client, namespace, inform.NoResync, nil, jobFilter)
		inform.Start(l.ctx, group, jobs, l.slimJob, l.jobChanged)
		pods := coreinformers.NewFilteredPodInformer(l.client, namespace, inform.NoResync, podIndex(), podFilter)
		c.pods = append(c.pods, inform.Start(l.ctx, group, pods, slimPod, l.podChanged))
		if err := inform.CheckRights(l.ctx, who, core.Events(namespace), "events", namespace); apierrors.IsForbidden(err) {
			noEvents = cmp.Or(noEvents, err)
			continue
		} else if err != nil {
			return nil, err
		}
		events := coreinformers.NewEventInformer(l.client, namespace, inform.NoResync, eventIndex())
		c.events = append(c.events, inform.Start(l.ctx, group, events, slimEvent, l.eventChanged))
	}
	if noEvents != nil {
		l.warn("events cannot be read, so a refused pod, a failed mount or sandbox and some evictions are noticed late or not at all: " + noEvents.Error())
	}
	return c, group.WaitForSync(l.ctx)
}

// who starts the message for a missing right.
const who = "the runner"

// checkRights names every right that is missing.
func (l *loop) checkRights(namespaces []string) error {
	var errs []error
	check := func(try func() error) {
		if !slices.ContainsFunc(errs, apierrors.IsUnauthorized) { // each would wait for the credentials again
			errs = append(errs, try())
		}
	}
	core := l.client.CoreV1()
	if !l.cfg.WithoutNodes {
		check(func() error { return inform.CheckRights(l.ctx, who, core.Nodes(), "nodes", metav1.NamespaceAll) })
	}
	for _, namespace := range namespaces {
		check(func() error {
			return inform.CheckRights(l.ctx, who, l.client.BatchV1().Jobs(namespace), "jobs", namespace)
		})
		check(func() error { return inform.CheckRights(l.ctx, who, core.Pods(namespace), "pods", namespace) })
	}
	return errors.Join(errs...)
}

func (l *loop) onlyOwnUnless(all bool) func(*metav1.ListOptions) {
	return func(options *metav1.ListOptions) {
		if !all {
			options.LabelSelector = LabelRunner + "=" + l.cfg.Name
		}
	}
}

func (l *loop) warn(warning string) {
	warning = text.Line(warning, text.MaxMessage)
	klog.FromContext(l.ctx).Info(warning)
	l.locked(func() { l.warnings = append(l.warnings, warning) })
}

// nodeChanged costs nothing for a heartbeat, or for keys that are Scanned.
func (l *loop) nodeChanged(before, after *corev1.Node) {
	onlyImages := before != nil && after != nil && sameButForImages(before, after)
	if onlyImages && reflect.DeepEqual(before.Status.Images, after.Status.Images) {
		return
	}
	node := cmp.Or(after, before)
	l.locked(func() {
		l.planAgain(node.Name, l.queue.addUrgent)
		if onlyImages {
			return
		}
		l.planAgain(anyNode, l.queue.add)
		for _, j := range l.jobs {
			if after == nil && j.live != nil && j.live.Node != nil && j.live.Node.Name == node.Name {
				j.live.Node = nil
			}
			if on := j.status.Node; on != "" && (on == node.Name || on == hostnameOf(node)) {
				l.queue.addUrgent(j.entry.id)
			}
		}
	})
}

func (l *loop) podChanged(before, after *corev1.Pod) {
	name := lifecycle.JobOf(cmp.Or(after, before))
	if name.Name == "" {
		return
	}
	l.locked(func() {
		j := l.jobs[name]
		if j == nil {
			return
		}
		if after == nil && j.live != nil {
			j.live.Pods = slices.DeleteFunc(j.live.Pods, func(pod *corev1.Pod) bool { return pod.Name == before.Name })
		}
		l.queue.addUrgent(j.entry.id)
	})
}

func (l *loop) eventChanged(_, event *corev1.Event) {
	if event == nil || lifecycle.EventKey(event) == "" {
		return
	}
	key := lifecycle.EventKey(event)
	l.locked(func() {
		for _, j := range l.jobs {
			if slices.Contains(j.eventKeys, key) {
				l.queue.addUrgent(j.entry.id)
			}
		}
	})
}
