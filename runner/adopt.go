package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

const (
	// adoptTimeout is short because no scan starts until Adopt has been asked about the Jobs that Start finds.
	adoptTimeout  = 3 * time.Second
	maxAdoptCalls = 16
)

// adoptions has the Jobs that the Adopt hook is asked about.
type adoptions struct {
	// unanswered has the latest version of each. They count against the limits, since each may be a scan.
	unanswered map[types.NamespacedName]*batchv1.Job
	adoptCalls chan struct{} // holds one for each call
	// firstAdoptions waits for those that came before listed was set.
	firstAdoptions *sync.WaitGroup
	listed         bool
}

func newAdoptions() adoptions {
	return adoptions{unanswered: map[types.NamespacedName]*batchv1.Job{}, adoptCalls: make(chan struct{}, maxAdoptCalls), firstAdoptions: new(sync.WaitGroup)}
}

func (r *Runner) mayAdopt(job *batchv1.Job) bool {
	_, hasRunner := job.Labels[LabelRunner]
	return r.hooks.Adopt != nil && !hasRunner && r.selector.Matches(labels.Set(job.Labels))
}

// askAdopt follows object if the hook claims it. If the hook hangs, object counts until it ends.
func (l *loop) askAdopt(object *batchv1.Job) {
	name, first := nameOf(object), !l.listed
	l.unanswered[name] = object
	if first {
		l.firstAdoptions.Add(1)
	}
	l.spawn(func() {
		if first {
			defer l.firstAdoptions.Done()
		}
		id, err := l.callAdopt(object)
		if err != nil && l.ctx.Err() == nil {
			klog.FromContext(l.ctx).Error(err, "Leaving a Job alone", "job", klog.KObj(object))
		}
		l.locked(func() {
			latest := l.unanswered[name]
			if latest == nil || latest.UID != object.UID || errors.Is(err, errHookTimeout) {
				return
			}
			delete(l.unanswered, name)
			if id.key != "" {
				l.track(latest, id, adopted)
			} else if !l.shares(latest) {
				l.limiter.Handler().OnDelete(latest) // as a filtered informer shows a Job that leaves its view
			}
		})
	})
}

// callAdopt returns an identity with no key for a Job that is not claimed.
func (l *loop) callAdopt(object *batchv1.Job) (identity, error) {
	select {
	case l.adoptCalls <- struct{}{}:
		defer func() { <-l.adoptCalls }()
	case <-l.ctx.Done():
		return identity{}, l.ctx.Err()
	}
	var id identity
	err := callHook(l.ctx, "Adopt", adoptTimeout, func(context.Context) error {
		if key, revision, ok := l.hooks.Adopt(forHost(object)); ok {
			id = identity{key: encode(key), revision: encode(revision)}
		}
		return nil
	})
	if err != nil {
		return identity{}, err
	}
	return id, nil
}

// awaitFirstAdoptions keeps a key from starting a Job beside one that is about to be adopted for it.
func (l *loop) awaitFirstAdoptions() {
	l.locked(func() { l.listed = true })
	answered := make(chan struct{})
	l.spawn(func() {
		l.firstAdoptions.Wait()
		close(answered)
	})
	select {
	case <-answered:
	case <-l.ctx.Done():
	}
}
