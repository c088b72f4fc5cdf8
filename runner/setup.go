package runner

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/lifecycle"
)

// resubmitWait is how long a restarted host has to submit a key before Created is
// called without its scan.
const resubmitWait = 2 * time.Second

// setUp is how far the making of what a Job owns has come.
type setUp struct {
	secrets        []*corev1.Secret // yet to be made
	staysSuspended bool
	createdCall    createdCall
	setUpFailure   *stepError
}

// createdCall says with what the Created hook has been called.
type createdCall uint8

const (
	notCalled      createdCall = iota
	calledFromJob              // with what the Job records
	calledWithScan             // with the whole scan
)

// isHalfMade reports whether j awaits Secrets that only the process that created it knew.
func (j *job) isHalfMade() bool {
	latest := j.object
	if j.live != nil && isNewer(j.live.Job, latest) {
		latest = j.live.Job
	}
	return j.origin == inherited && latest.Annotations[annotationAwaitsSecrets] != ""
}

// needsSetUp reports whether j's Secrets are to be made, or the Created hook called.
func (l *loop) needsSetUp(j *job, s lifecycle.Status, now time.Time) bool {
	switch {
	case !j.isCurrent(), j.gone, j.origin == adopted, j.createdCall == calledWithScan:
		return false
	case j.origin == created:
		return l.hooks.Created != nil || len(j.secrets) > 0
	case l.hooks.Created == nil, isOver(s), j.isHalfMade():
		return false
	case j.entry.scan != nil:
		return true
	}
	_, revisionKnown := decode(j.revision)
	return j.createdCall == notCalled && j.entry.key != "" && revisionKnown && !now.Before(j.seenAt.Add(resubmitWait))
}

func (l *loop) startSetUp(j *job, o lifecycle.Observation) {
	scan, secrets, staysSuspended := j.entry.scan, j.secrets, j.staysSuspended
	j.createdCall, j.secrets = calledWithScan, nil
	if j.made != nil {
		scan = j.made.scan
	} else if scan == nil {
		scan, j.createdCall = &Scan{Key: j.entry.key}, calledFromJob
		scan.Revision, _ = decode(j.revision)
		scan.Group, _ = decode(j.group)
	}
	reason, repeated := ReasonSecretsFailed, j.origin == inherited
	l.callFor(j, func() error {
		if len(secrets) > 0 {
			if err := l.makeSecrets(o.Job, secrets, staysSuspended); err != nil {
				return err
			}
		}
		if l.hooks.Created == nil {
			return nil
		}
		reason = ReasonCreatedFailed
		calls := 0
		return l.throughOutages(l.ctx, nameOf(o.Job), func() error {
			calls++
			err := callHook(l.ctx, "Created", hookTimeout, func(ctx context.Context) error { return l.hooks.Created(ctx, scan.clone(), forHost(o.Job)) })
			if (repeated || calls > 1) && apierrors.IsAlreadyExists(err) {
				return nil
			}
			return err
		})
	}, func(err error) {
		switch {
		case err == nil:
		case j.createdCall == calledWithScan:
			j.setUpFailure = &stepError{reason, err}
		default: // the hook may need more of the scan than the Job records, and the Job may be healthy
			klog.FromContext(l.ctx).Error(err, "The Created hook failed for a scan that has not been submitted again", "job", klog.KObj(o.Job))
		}
	})
}
