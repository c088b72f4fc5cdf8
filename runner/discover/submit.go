package discover

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

const (
	hookTimeout  = 30 * time.Second
	firstBackoff = time.Second
	maxBackoff   = 5 * time.Minute
	// A key that depends on its state in the runner is looked at again after one of these.
	soon, later = time.Second, time.Minute
)

// tracked is what has been done for a key. Only the worker that has the key uses it.
type tracked struct {
	// found says that Scan has been called since the last Gone, and submitted that the runner has the key from us.
	found, submitted bool
	attempts
}

// attempts is the part of tracked that lasts for one call of Start.
type attempts struct {
	// given is the view that the host and the runner have.
	given view
	// turn is that of the image's holders, which may next advance at turnEnds.
	turn     int
	turnEnds time.Time
	// After a hook has failed, none is called before retryAt.
	backoff time.Duration
	retryAt time.Time
}

// A step is what is left to do for a key.
type step struct {
	// again is when to look at it even if nothing changes. Zero means never.
	again time.Duration
	// searching says that some of the image's holders are yet to be offered.
	searching bool
	// done says that it has gone, and needs no record.
	done bool
}

func unplaced(stage runner.Stage) bool { return stage == runner.Waiting || stage == runner.Skipped }

// sync brings the runner in step with the inventory for one key.
func (w *Watcher) sync(ctx context.Context, v *inventory, key string, t *tracked) step {
	state := w.runner.State(key)
	t.advanceTurn(state.Stage)
	now, found := v.look(key, t.turn, t.given)

	isImage := !strings.HasPrefix(key, kindNode)
	if t.submitted && (!now.exists || isImage && len(now.replicas) == 0) {
		if isImage && state.Stage == runner.Running && !state.Stalled {
			return step{again: soon}
		}
		w.forget(key, t)
	}
	switch {
	case !now.exists && !t.found:
		return step{done: true}
	case !now.exists:
		t.given = now
		retry := t.try(ctx, key, func(ctx context.Context) error { return w.tellGone(ctx, key) })
		return step{again: retry, done: retry == 0}
	case found != nil:
		t.found = true
		if retry := t.try(ctx, key, func(ctx context.Context) error { return w.submit(ctx, v, *found, t) }); retry > 0 {
			return step{again: retry}
		}
		t.given = now
	}
	switch {
	case now.turns == 0:
		return step{}
	case t.turn > now.turns:
		return step{again: later}
	case state.Stage == runner.Scanned:
		return step{again: later, searching: true}
	}
	return step{again: soon, searching: true}
}

// advanceTurn offers other holders to a scan that cannot be placed: quickly until all have been offered, and then slowly.
func (t *tracked) advanceTurn(stage runner.Stage) {
	switch {
	case stage == runner.Scanned:
		t.turn = 0
	case t.given.turns > 0 && unplaced(stage) && !time.Now().Before(t.turnEnds):
		t.turn++
		t.turnEnds = time.Now().Add(soon)
		if t.turn > t.given.turns {
			t.turnEnds = time.Now().Add(later)
		}
	}
}

// try calls hook unless the key is backing off. It returns the wait for the next try, or zero on success.
func (t *tracked) try(ctx context.Context, key string, hook func(context.Context) error) time.Duration {
	if left := time.Until(t.retryAt); left > 0 {
		return left
	}
	err := call(ctx, hook)
	if err == nil {
		t.backoff = 0
		return 0
	}
	// The host may have kept part of what it was given, so it is given even an unchanged target again.
	t.given = view{}
	t.backoff = min(max(2*t.backoff, firstBackoff), maxBackoff)
	t.retryAt = time.Now().Add(t.backoff)
	if ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot keep a scan in step with the cluster; will try again", "key", key, "after", t.backoff)
	}
	return t.backoff
}

func call(ctx context.Context, hook func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("a hook panicked: %v", p)
		}
	}()
	return hook(ctx)
}

func (w *Watcher) tellGone(ctx context.Context, key string) error {
	if w.hooks.Gone == nil {
		return nil
	}
	return w.hooks.Gone(ctx, key)
}

func (w *Watcher) submit(ctx context.Context, v *inventory, found Found, t *tracked) error {
	scan, err := w.hooks.Scan(ctx, found)
	if err != nil {
		return err
	}
	scan.Key = found.Key
	if scan.Target.Mode == "" {
		scan.Target = found.Target
	}
	if target := found.Target; target.Mode != placement.OnNode && (len(target.Pods) == 0 || awaitsDigest(target, scan.Spec.Placement, v)) {
		w.forget(found.Key, t)
		return nil
	}
	if err := w.runner.Submit(scan); err != nil {
		return fmt.Errorf("the runner refuses the scan: %w", err)
	}
	t.submitted = true
	return nil
}

// forget leaves alone a key that was never submitted, since it may have an earlier process's Job.
func (w *Watcher) forget(key string, t *tracked) {
	if t.submitted {
		w.runner.Forget(key)
		t.submitted = false
	}
}

// awaitsDigest holds back an image that no pod has started. It could be pulled by
// its tag, but would be scanned again once its digest is known.
func awaitsDigest(target placement.Target, cfg placement.Config, v *inventory) bool {
	started := imageref.IsDigest(target.Image) && !strings.HasSuffix(target.Subject.FieldPath, "/unknown")
	if started || target.Mode == placement.ImageLocal && !cfg.PullFallback { // there the runner waits by itself
		return false
	}
	// What no node could ever scan, such as a Windows image, is left for the runner to skip.
	var nodes []*corev1.Node
	if node := v.node(target.Pods[0].Spec.NodeName); node != nil {
		nodes = append(nodes, node)
	}
	target.Mode, target.Pods = placement.ImagePull, target.Pods[:1]
	cfg.Autoscaled, cfg.Mount = true, false
	d, err := placement.Decide(target, nodes, nil, cfg)
	return err != nil || d.Outcome != placement.Skip
}
