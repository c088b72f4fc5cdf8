package runner

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/scanjob/scanjob/lifecycle"
)

// delete deletes j. One that might yet give a result is deleted only if it is still as
// it was when its end was confirmed, which may be long ago.
func (l *loop) delete(j *job, o lifecycle.Observation) {
	options := lifecycle.DeleteOptions(o.Job)
	mayGoOn := !hasFinished(j.status) || j.status.Reason == lifecycle.ReasonDeadlineExceeded
	ifUnchanged := mayGoOn && j.live != nil && options.Preconditions != nil
	if ifUnchanged {
		options.Preconditions.ResourceVersion = &j.live.Job.ResourceVersion
	}
	l.callFor(j, func() error {
		ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
		defer cancel()
		err := l.client.BatchV1().Jobs(o.Job.Namespace).Delete(ctx, o.Job.Name, options)
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && l.ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot delete a scan Job; will try again", "job", klog.KObj(o.Job))
		}
		return err
	}, func(err error) {
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) && !ifUnchanged {
			j.phase = deleted
			return
		}
		if mayGoOn {
			j.doubt()
		}
		j.backOff()
	})
}

// markSurplus notes which Jobs the limiter wants deleted: kept ones, and stalled ones
// that are to give way. Once a Job's end is reported it stays marked, whoever waits.
func (l *loop) markSurplus() {
	named := sets.New[*job]()
	for _, surplus := range l.limiter.Surplus() {
		if j := l.jobs[nameOf(surplus)]; j != nil && j.object.UID == surplus.UID {
			named.Insert(j)
		}
	}
	for _, j := range l.jobs {
		if surplus := named.Has(j) || j.surplus && j.reported != ""; surplus != j.surplus {
			j.surplus = surplus
			l.queue.addUrgent(j.entry.id)
		}
	}
}
