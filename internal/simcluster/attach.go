package simcluster

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// attachTimeout bounds the first reading of a real API server.
const attachTimeout = 30 * time.Second

// Attach runs the controllers on a real API server that has none, until the test's
// cleanup. It returns a copy of cfg whose clients get the logs from the simulated kubelets.
func Attach(t TB, cfg *rest.Config, options Options) *rest.Config {
	t.Helper()
	if cfg == nil {
		t.Fatalf("Attach needs the config of an API server, and got nil")
		return nil
	}
	api := &remote{}
	c := newControllers(t, api, options)
	c.syncNode = c.untaint
	var informers sync.WaitGroup
	t.Cleanup(func() {
		c.cancel()
		informers.Wait()
		api.close()
	})
	err := api.connect(c.ctx, cfg)
	if err == nil {
		err = api.inform(&informers, c.notify)
	}
	if err != nil {
		t.Fatalf("cannot attach to the API server at %s: %v", cfg.Host, err)
		return nil
	}
	c.start()
	t.Cleanup(c.stop)

	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return logServer{next, api, &c.logs} })
	return cfg
}

// untaint lifts the taint that admission gives every new node, unless the node says that it is not ready.
func (c *controllers) untaint(node *corev1.Node) {
	notReady := func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady }
	if slices.ContainsFunc(node.Spec.Taints, notReady) && !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	}) {
		node = node.DeepCopy()
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, notReady)
		c.update(node, "")
	}
}

// logServer answers requests for logs, and passes on all others.
type logServer struct {
	next http.RoundTripper
	api  *remote
	logs *logs
}

func (s logServer) RoundTrip(req *http.Request) (*http.Response, error) {
	path := route.FindStringSubmatch(req.URL.Path)
	if req.Method != http.MethodGet || path == nil || path[1] != "" || path[4] != "pods" || path[6] != "log" {
		return s.next.RoundTrip(req)
	}
	if refusal, err := s.refusal(req); refusal != nil || err != nil {
		return refusal, err
	}
	pod, err := s.api.client.CoreV1().Pods(path[3]).Get(req.Context(), path[5], metav1.GetOptions{})
	if err != nil {
		return replyWithError(req, err)
	}
	response, err := s.logs.serve(pod, req.URL.Query())
	if err != nil {
		return replyWithError(req, err)
	}
	response.Request = req
	return response, nil
}

// refusal returns the API server's answer if the client may not read the log, and otherwise
// nil. It asks for an invalid number of lines, so that the server never turns to a kubelet.
func (s logServer) refusal(req *http.Request) (*http.Response, error) {
	probe := req.Clone(req.Context())
	probe.URL.RawQuery = "tailLines=-1"
	response, err := s.next.RoundTrip(probe)
	if err != nil || response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		return response, err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return nil, errors.Join(err, response.Body.Close())
}

// WrappedRoundTripper lets client-go close the idle connections underneath.
func (s logServer) WrappedRoundTripper() http.RoundTripper { return s.next }

// remote is a real API server as the controllers use it.
type remote struct {
	ctx    context.Context
	http   *http.Client
	client kubernetes.Interface
}

func (r *remote) connect(ctx context.Context, cfg *rest.Config) (err error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.RateLimiter, cfg.Timeout, cfg.WarningHandler = -1, nil, 0, rest.NoWarnings{}
	r.ctx = ctx
	if r.http, err = rest.HTTPClientFor(cfg); err != nil {
		return err
	}
	r.client, err = kubernetes.NewForConfigAndClient(cfg, r.http)
	return err
}

func (r *remote) close() {
	if r.http != nil {
		utilnet.CloseIdleConnectionsFor(r.http.Transport)
	}
}

// inform starts to watch all that the controllers act on, and returns once notify has had what exists.
func (r *remote) inform(running *sync.WaitGroup, notify func(Change)) error {
	ctx, cancel := context.WithTimeout(r.ctx, attachTimeout)
	defer cancel()
	var synced []cache.InformerSynced
	for _, o := range []Object{&corev1.Node{}, &corev1.Pod{}, &batchv1.Job{}, &corev1.Secret{}, &corev1.ConfigMap{}, &corev1.ResourceQuota{}} {
		resource := kindOf(o).resource.Resource
		// An informer would only log a missing right, or a server that is not there.
		if err := r.clientFor(o).Get().Resource(resource).Param("limit", "1").Do(ctx).Error(); err != nil {
			return err
		}
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(r.clientFor(o), resource, metav1.NamespaceAll, fields.Everything()),
			ObjectType:    o, Handler: handlerFor(notify),
		})
		running.Add(1)
		go func() {
			defer running.Done()
			informer.Run(r.ctx.Done())
		}()
		synced = append(synced, informer.HasSynced)
	}
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(synced, func(hasSynced cache.InformerSynced) bool { return !hasSynced() }), nil
	})
}

func handlerFor(notify func(Change)) cache.ResourceEventHandlerFuncs {
	deleted := func(o any) {
		if unknown, ok := o.(cache.DeletedFinalStateUnknown); ok {
			o = unknown.Obj
		}
		notify(Change{Type: watch.Deleted, Object: o.(Object)})
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { notify(Change{Type: watch.Added, Object: o.(Object)}) },
		UpdateFunc: func(old, o any) {
			if old.(Object).GetUID() != o.(Object).GetUID() {
				deleted(old)
			}
			notify(Change{Type: watch.Modified, Object: o.(Object)})
		},
		DeleteFunc: deleted,
	}
}

func (r *remote) clientFor(o Object) rest.Interface {
	if kindOf(o).Group == batchv1.GroupName {
		return r.client.BatchV1().RESTClient()
	}
	return r.client.CoreV1().RESTClient()
}

func (r *remote) request(method string, o Object) *rest.Request {
	return r.clientFor(o).Verb(method).NamespaceIfScoped(o.GetNamespace(), o.GetNamespace() != "").Resource(kindOf(o).resource.Resource)
}

// send writes a copy of o, since encoding changes an object for a moment.
func (r *remote) send(request *rest.Request, o Object) (Object, error) {
	answer := kindOf(o).newObject()
	if err := request.Body(o.DeepCopyObject()).Do(r.ctx).Into(answer); err != nil {
		return nil, err
	}
	return answer, nil
}

// create also makes a namespace's default service account, if admission asks a pod for it.
func (r *remote) create(o Object) (Object, error) {
	created, err := r.send(r.request(http.MethodPost, o), o)
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `serviceaccount "default" not found`) {
		return created, err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: "default"}}
	if _, err := r.send(r.request(http.MethodPost, account), account); err != nil {
		return nil, err
	}
	return r.send(r.request(http.MethodPost, o), o)
}

func (r *remote) update(o Object, subresource string) (Object, error) {
	request := r.request(http.MethodPut, o).Name(o.GetName())
	if subresource != "" {
		request.SubResource(subresource)
	}
	return r.send(request, o)
}

func (r *remote) delete(o Object, options metav1.DeleteOptions) error {
	return r.request(http.MethodDelete, o).Name(o.GetName()).Body(&options).Do(r.ctx).Error()
}

func (r *remote) bind(pod *corev1.Pod, node string) (Object, error) {
	pods := r.client.CoreV1().Pods(pod.Namespace)
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	if err := pods.Bind(r.ctx, binding, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return pods.Get(r.ctx, pod.Name, metav1.GetOptions{})
}
