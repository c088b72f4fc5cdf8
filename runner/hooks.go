package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/lifecycle"
)

// Hooks are the host's part. Only Collect is required.
//
// Hooks run concurrently, even for one key: Changed may run beside Collect. They
// may call any method of the [Runner] but Start. One that fails, hangs or panics
// costs its own scan and no other. Their contexts end with Start's, or after 30
// seconds; Collect's after the CollectTimeout of [Config.Lifecycle]. An error
// while the API server cannot be reached is held against no scan.
type Hooks struct {
	// Collect stores a result. It is called at least once for each, even if its key
	// has since been forgotten, has a new revision, or was never submitted after a
	// restart. The key is Scanned once Collect has returned nil for a whole result.
	//
	// An error is retried for CollectTimeout, and then the result is lost and the scan
	// has failed. While several results fail and none is stored, the store is taken to
	// be down, and they are retried for up to twelve times as long. Wrap [ErrUnusable]
	// to give a result up at once.
	Collect func(context.Context, Result) error
	// Prepare may finish the Job once it has a slot, for work that is too costly to
	// do while it waits. It must leave the name, namespace and placement as they
	// are. An error is a failure of the scan. Its context also ends if the key is
	// forgotten or gets a new revision.
	Prepare func(context.Context, Scan, *batchv1.Job) error
	// Created makes what the Job owns; for Secrets, use [Scan.Secrets]. An error
	// deletes the Job, unless that has already ended, and is a failure of the scan.
	//
	// After a restart it is repeated for an unfinished Job, and AlreadyExists is then
	// no error. If the key is not submitted within two seconds, the Scan has only Key,
	// Revision and Group. A hook that needs more should return an error: that one is
	// only logged, and the call is repeated when the key is submitted.
	Created func(context.Context, Scan, *batchv1.Job) error
	// Changed serves Events, status and logs. It gets each key's first state after
	// Start and every change to it, in order, but for a change to Message alone. An
	// error is retried. A state that it has refused for two minutes is passed over if
	// there is a newer one, and at most 32 wait for one key. At most 16 calls run at
	// once, so that they cannot use up a client that they share with the runner.
	//
	// A failed Job is deleted only once Changed has taken the failure, or has had a
	// minute to; ten seconds, if the Job still holds a slot.
	Changed func(context.Context, State) error
	// Ended is called at least once for each Job, after Collect and before its deletion.
	// An error is retried for two minutes. It does not queue behind Changed, and the
	// deletion waits for it as long as for Changed. So does the key's next Job, which
	// a Submit from here can put off with [Scan.NotBefore].
	Ended func(context.Context, Attempt) error
	// Adopt claims a Job that the host made before it had a runner. It is asked
	// once about each Job that matches Limiter.Selector and has no [LabelRunner],
	// and has three seconds. The Job counts against the limits until it answers. Give
	// the revision that Submit will, or an unfinished Job is replaced. With Adopt set,
	// the runner watches every Job and pod in its namespaces, since these bear no label of its own.
	Adopt func(*batchv1.Job) (key, revision string, ok bool)
}

// ErrUnusable is wrapped in the error of [Hooks.Collect] to say that no further
// attempt can do better, as when the output was read and cannot be parsed.
var ErrUnusable = errors.New("the result is unusable")

func isUnusable(err error) bool { return errors.Is(err, ErrUnusable) }

// Result is what one Job produced.
type Result struct {
	// Key and Revision are those of the scan when the Job was created.
	Key, Revision string
	// Job is a copy that the host may keep. jobspec.RecordOf reads what it scanned.
	Job *batchv1.Job
	// Status has the phase Failed or Stuck if only some containers have a result.
	// The scan is then retried once these are collected.
	Status lifecycle.Status
	// Whole says that every scan container has a result. It does not vouch for a log: see [Output.Open].
	Whole bool
	// Outputs has one entry for each container that has a result, and is never empty.
	Outputs []Output
}

// Output is what one container wrote.
type Output struct {
	Container string
	// Message is its termination message. If it is Packed, the end of its standard error is there.
	Message string
	// Packed says that the scan had a PackImage, so that Open gives the container's
	// standard output whole, or fails. The error wraps [ErrUnusable] if it is cut or damaged.
	Packed bool
	// Open reads its log, until the hook returns. The kubelet's error text in place of
	// a log, or at its end, is an error, and so is a node that sends nothing for 20 seconds.
	//
	// Only Packed output is known to be whole. A plain log has standard error mixed in.
	// It can lose its start to rotation, and its end when the container exits, with no error.
	Open func(context.Context) (io.ReadCloser, error)
}

// Attempt is one Job, and how it ended.
type Attempt struct {
	// Key and Revision are those of the scan when the Job was created.
	Key, Revision string
	Outcome       Outcome
	// Job is a copy that the host may keep.
	Job *batchv1.Job
	// Status is the last that the Job had. If the Created hook or the Job's Secrets
	// failed, its Reason and Message say that.
	Status lifecycle.Status
	// Outputs has every container that ran, failed ones too. Init containers come last.
	Outputs []Output
	// Queued is when the scan was due, and Created when its Job was. Started is when
	// its first scan container started, and Ended when the last ended or the runner
	// ended the Job. Each is zero where it did not happen or is not known, and none is
	// before the one above it. A node gives its times to the second.
	Queued, Created, Started, Ended time.Time
}

// Outcome is how an [Attempt] ended.
type Outcome string

// The outcomes. Only Failed can add to a key's failures.
const (
	Succeeded Outcome = "Succeeded" // its whole result is stored
	Failed    Outcome = "Failed"    // it failed, was stuck, lost its result, or someone else deleted it
	GaveWay   Outcome = "GaveWay"   // it could not start, and another scan needed its slot
	NoRoom    Outcome = "NoRoom"    // no node had room for it, or a quota refused its pod
	Replaced  Outcome = "Replaced"  // its key was forgotten or has a new revision, or a restart found it half made
)

const (
	// hookTimeout bounds each hook but Collect and Adopt.
	hookTimeout = 30 * time.Second
	// maxRefusals is how often Changed or Ended may refuse one call before it is passed over: two minutes.
	maxRefusals = 10
)

// errHookTimeout is wrapped in the error for a hook that did not return in time.
var errHookTimeout = errors.New("did not return")

// callHook runs hook, and stops waiting for it after timeout even if it ignores its context.
func callHook(ctx context.Context, name string, timeout time.Duration, hook func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- recovering(ctx, name, hook) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	if cause := context.Cause(ctx); errors.Is(cause, errUnwanted) {
		return cause
	}
	if errors.Is(ctx.Err(), context.Canceled) { // Start is returning, and bounds this wait itself
		return <-done
	}
	return fmt.Errorf("%s %w within %s", name, errHookTimeout, timeout.Round(time.Second))
}

// recovering runs hook, and turns a panic into an error.
func recovering(ctx context.Context, name string, hook func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s panicked: %v", name, p)
			klog.FromContext(ctx).Error(err, "A hook panicked", "stack", string(debug.Stack()))
		}
	}()
	return hook(ctx)
}
