package runner

import (
	"context"
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// Each read here is a list, since the runner has no right to get.

// requestTimeout leaves a request time to wait in the client's rate limiter, and then the API server's minute.
const requestTimeout = 90 * time.Second

// readLive reads the events last, since one that spoils a result comes before the pod's end.
func (l *loop) readLive(known *batchv1.Job) (lifecycle.Observation, error) {
	o := lifecycle.Observation{PodsKnown: true, Now: time.Now()}
	job, err := l.findJob(nameOf(known))
	if err != nil {
		return o, err
	}
	if job == nil || job.UID != known.UID {
		job = asDeleted(known)
	}
	o.Job = job

	core, selector := l.client.CoreV1(), labels.Everything()
	if job.Spec.Selector != nil {
		if selector, err = metav1.LabelSelectorAsSelector(job.Spec.Selector); err != nil {
			return o, err
		}
	}
	pods, err := list(l.ctx, core.Pods(job.Namespace), metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return o, err
	}
	o.Pods = lifecycle.PodsOf(job, slimmed(pods.Items, slimPod))
	if err := l.readNode(&o); err != nil {
		return o, err
	}
	return o, l.readEvents(&o)
}

// readNode spares the request if the cache shows a node with nothing wrong.
func (l *loop) readNode(o *lifecycle.Observation) error {
	name := lifecycle.NodeOf(o.Job, o.Pods)
	if name == "" || l.cfg.WithoutNodes {
		return nil
	}
	if o.Node = l.cluster.node(name); o.Node != nil && len(o.Node.Spec.Taints) == 0 && isReady(o.Node) {
		return nil
	}
	queries := []metav1.ListOptions{{FieldSelector: named(name)}}
	if byHostname, err := labels.ValidatedSelectorFromSet(labels.Set{corev1.LabelHostname: name}); err == nil {
		queries = append(queries, metav1.ListOptions{LabelSelector: byHostname.String()})
	}
	for _, query := range queries {
		found, err := list(l.ctx, l.client.CoreV1().Nodes(), query)
		if err != nil {
			return err
		}
		nodes := slimmed(found.Items, slimNode)
		if i := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return node.Name == name || hostnameOf(node) == name }); i >= 0 {
			o.Node = nodes[i]
			return nil
		}
	}
	o.Node, o.NodeGone = nil, true
	return nil
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// readEvents adds to the cached events those of the pods, or of a Job that has none.
func (l *loop) readEvents(o *lifecycle.Observation) error {
	if len(l.cluster.events) == 0 {
		return nil
	}
	names := []string{o.Job.Name}
	if len(o.Pods) > 0 {
		names = nil
	}
	for _, pod := range o.Pods {
		names = append(names, pod.Name)
	}
	for _, name := range names {
		query := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.name", name).String()}
		events, err := list(l.ctx, l.client.CoreV1().Events(o.Job.Namespace), query)
		if apierrors.IsForbidden(err) { // the right is optional
			break
		} else if err != nil {
			return err
		}
		o.Events = append(o.Events, slimmed(events.Items, slimEvent)...)
	}
	o.Events = newestOfEach(l.cluster.eventsOf(o.Job, o.Pods), o.Events)
	return nil
}

// findJob returns the Job of that name, or nil.
func (l *loop) findJob(name types.NamespacedName) (*batchv1.Job, error) {
	jobs, err := list(l.ctx, l.client.BatchV1().Jobs(name.Namespace), metav1.ListOptions{FieldSelector: named(name.Name)})
	if err != nil {
		return nil, err
	}
	for _, job := range slimmed(jobs.Items, l.slimJob) {
		if job.Name == name.Name {
			return job, nil
		}
	}
	return nil, nil
}

// isOutage reports whether the API server cannot be asked about a Job. A hook that fails
// then has probably failed for that, which is held against no scan.
func (l *loop) isOutage(name types.NamespacedName) bool {
	_, err := l.findJob(name)
	return err != nil && !apierrors.IsForbidden(err)
}

// errUnreachable marks an error that proves an outage, which may be over before isOutage can ask.
var errUnreachable = errors.New("the API server is unreachable")

// throughOutages repeats work for as long as it fails during an outage.
func (l *loop) throughOutages(ctx context.Context, name types.NamespacedName, work func() error) error {
	for failures := 1; ; failures++ {
		err := work()
		if err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil || !errors.Is(err, errUnreachable) && !l.isOutage(name) {
			return err
		}
		inform.Sleep(ctx, inform.RetryDelay(failures))
	}
}

func named(name string) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
}

func list[L metav1.ListInterface](ctx context.Context, client inform.ListWatcher[L], options metav1.ListOptions) (L, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return client.List(ctx, options)
}

func slimmed[T any](items []T, slim func(*T)) []*T {
	objects := make([]*T, len(items))
	for i := range items {
		objects[i] = &items[i]
		slim(objects[i])
	}
	return objects
}
