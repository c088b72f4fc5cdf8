// Package inform starts the informers of the runner and of package discover. They
// have typed handlers, and can run inside a testing/synctest bubble.
package inform

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// NoResync is the resync period to make an informer with. With zero, client-go
// waits on a global channel, which stops the clock of a synctest bubble.
const NoResync = 100 * 365 * 24 * time.Hour

// Group is a set of informers. The zero value is empty.
type Group struct {
	running sync.WaitGroup
	synced  []cache.InformerSynced
	errs    []error
}

// Start runs informer until ctx ends, and returns its cache. slim changes each
// object on its way in. changed gets a nil before for an add, and a nil after for a delete.
func Start[T any](ctx context.Context, g *Group, informer cache.SharedIndexInformer, slim func(*T), changed func(before, after *T)) cache.Indexer {
	registration, err := informer.AddEventHandler(handler(changed))
	g.errs = append(g.errs, err,
		informer.SetTransform(func(obj any) (any, error) {
			if typed, ok := obj.(*T); ok {
				slim(typed)
			}
			return obj, nil
		}),
		// The default handler logs to the global logger, and sleeps by the real clock.
		informer.SetWatchErrorHandler(func(r *cache.Reflector, err error) {
			routine := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
			if !routine && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot watch; will try again", "type", r.TypeDescription())
			}
		}))
	if err == nil {
		g.synced = append(g.synced, registration.HasSynced)
		g.running.Add(1)
		go func() {
			defer g.running.Done()
			informer.Run(ctx.Done())
		}()
	}
	return informer.GetIndexer()
}

// WaitForSync returns once every handler has seen its informer's first list, or ctx has ended.
func (g *Group) WaitForSync(ctx context.Context) error {
	cache.WaitForCacheSync(ctx.Done(), g.synced...)
	return errors.Join(g.errs...)
}

// Wait returns once the informers have stopped.
func (g *Group) Wait() { g.running.Wait() }

func handler[T any](changed func(before, after *T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(nil, obj.(*T)) },
		UpdateFunc: func(before, after any) { changed(before.(*T), after.(*T)) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if before, ok := obj.(*T); ok {
				changed(before, nil)
			}
		},
	}
}
