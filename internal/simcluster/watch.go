package simcluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// watchStream is the body of a watch's response. It has no goroutine: its reader does the work.
type watchStream struct {
	cluster  *Cluster
	table    *table
	format   runtime.SerializerInfo
	selected func(Object) bool
	ctx      context.Context
	end      context.CancelFunc

	queue  []delivery    // guarded by the cluster's lock
	queued chan struct{} // signals that queue has grown
	unread bytes.Buffer
}

func (c *Cluster) watch(r *request) (*http.Response, error) {
	t := c.store.table(r.kind)
	w := &watchStream{cluster: c, table: t, format: r.format, selected: r.selected, queued: make(chan struct{}, 1)}
	after, _ := strconv.Atoi(r.query.Get("resourceVersion")) // empty means now, as 0 does
	switch streamList := r.query.Get("sendInitialEvents") == "true"; {
	case streamList || after == 0:
		for _, o := range c.store.list(r.kind, r.selected) {
			w.queue = append(w.queue, delivery{Change: Change{Type: watch.Added, Object: o}})
		}
		if streamList {
			w.queue = append(w.queue, delivery{Change: Change{Type: watch.Bookmark, Object: c.endOfList(r.kind)}})
		}
	case after < t.forgotten:
		return nil, apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", after, t.forgotten))
	default:
		for _, d := range t.history {
			if versionOf(d.Object) > after {
				w.offer(d)
			}
		}
	}
	timeout := Forever
	if n, _ := strconv.ParseInt(r.query.Get("timeoutSeconds"), 10, 64); n > 0 {
		timeout = seconds(n)
	}
	w.ctx, w.end = context.WithTimeout(r.ctx, timeout)
	t.watches[w] = true
	return respond(http.StatusOK, r.format.MediaType+";stream=watch", w), nil
}

// endOfList is the bookmark that follows the objects that a watch began with.
func (c *Cluster) endOfList(k *kind) Object {
	mark := k.newObject()
	mark.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	mark.SetResourceVersion(strconv.Itoa(c.store.version))
	mark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	return mark
}

// offer queues a change as the watch's selectors show it: an object that comes to match is added.
func (w *watchStream) offer(d delivery) {
	was, is := d.Old != nil && w.selected(d.Old), d.Type != watch.Deleted && w.selected(d.Object)
	switch {
	case !was && !is:
		return
	case !was:
		d.Type = watch.Added
	case !is:
		d.Type = watch.Deleted
	}
	w.queue = append(w.queue, d)
	signal(w.queued)
}

func (w *watchStream) Read(p []byte) (int, error) {
	for w.unread.Len() == 0 {
		d, ok := w.next()
		if !ok || !sleep(w.ctx, time.Until(d.due)) {
			return 0, io.EOF
		}
		raw, err := runtime.Encode(w.format.Serializer, d.Object)
		if err != nil {
			return 0, err
		}
		event := &metav1.WatchEvent{Type: string(d.Type), Object: runtime.RawExtension{Raw: raw}}
		stream := w.format.StreamSerializer
		if err := stream.Encode(event, stream.NewFrameWriter(&w.unread)); err != nil {
			return 0, err
		}
	}
	return w.unread.Read(p)
}

// next waits for a change, and reports false once the watch has ended.
func (w *watchStream) next() (delivery, bool) {
	for {
		w.cluster.mu.Lock()
		if len(w.queue) > 0 {
			d := w.queue[0]
			w.queue = w.queue[1:]
			w.cluster.mu.Unlock()
			return d, true
		}
		w.cluster.mu.Unlock()
		select {
		case <-w.queued:
		case <-w.ctx.Done():
			return delivery{}, false
		}
	}
}

func (w *watchStream) Close() error {
	w.end()
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	delete(w.table.watches, w)
	return nil
}

// signal fills a channel of capacity one, unless it is full.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
