package runner

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
)

// A cache that lags, or has lost the API server, looks like a cluster in which
// nothing happens. So the runner believes what a cache shows, and never what it
// lacks.

// liveRead is what the API server last said about a Job.
type liveRead struct {
	lifecycle.Observation
	// confirms says that it showed the Job's end, with this many results.
	confirms bool
	results  int
}

// isProven reports whether the end that s shows can be acted on.
func (j *job) isProven(o lifecycle.Observation, s lifecycle.Status) bool {
	switch {
	case j.stored != nil && j.stored.Whole():
		return true
	case j.live != nil && j.live.confirms && countResults(s) <= j.live.results:
		return true
	case countResults(s) > 0 && slices.ContainsFunc(o.Pods, lifecycle.NeedsEvents):
		return false
	}
	return hasFinished(s) && !s.ResultLost && showsEveryEnd(o, s)
}

func showsEveryEnd(o lifecycle.Observation, s lifecycle.Status) bool {
	unseen := func(c lifecycle.ContainerStatus) bool { return terminationOf(o.Pods, c) == nil }
	return len(s.Containers) > 0 && !slices.ContainsFunc(s.Containers, unseen)
}

// doubt makes j's end wait for another live read.
func (j *job) doubt() {
	if j.live != nil {
		j.live.confirms = false
	}
}

// observe adds j's live read to the caches, until they have caught up with it.
func (l *loop) observe(j *job, now time.Time) lifecycle.Observation {
	var live lifecycle.Observation
	if j.live != nil {
		live = j.live.Observation
	}
	o := l.cluster.observe(j.object, live)
	o.Now = now
	return o
}

// confirm reads j from the API server, and notes whether it has to end by that too.
func (l *loop) confirm(j *job, cached lifecycle.Observation) {
	var live lifecycle.Observation
	l.callFor(j, func() (err error) {
		live, err = l.readLive(cached.Job)
		if err != nil && l.ctx.Err() == nil {
			klog.FromContext(l.ctx).V(2).Info("Cannot read a scan Job; will try again", "job", klog.KObj(cached.Job), "err", err)
		}
		return err
	}, func(err error) {
		if err == nil {
			s := l.classify(j, live)
			j.live = &liveRead{Observation: live, confirms: j.outcomeOf(s, live.Now) != "", results: countResults(s)}
		}
		// A cache may go on showing a result whose pod has gone, and no read can prove that.
		if err != nil || !j.live.confirms || countResults(l.classify(j, l.observe(j, time.Now()))) > j.live.results {
			j.backOff()
		}
	})
}

// asDeleted returns the last that was seen of a Job that has gone, marked as deleted.
func asDeleted(job *batchv1.Job) *batchv1.Job {
	marked := *job
	marked.DeletionTimestamp = cmp.Or(job.DeletionTimestamp, ptr.To(metav1.Now()))
	return &marked
}

// isNewer reports whether live is a later version than cached. The objects of a fake client have no versions.
func isNewer(live, cached metav1.Object) bool {
	a, _ := strconv.ParseUint(live.GetResourceVersion(), 10, 64)
	b, _ := strconv.ParseUint(cached.GetResourceVersion(), 10, 64)
	return a > b || live.GetDeletionTimestamp() != nil && cached.GetDeletionTimestamp() == nil
}

// newestOfEach returns each object that is in either list, in its later version. It may change cached.
func newestOfEach[T metav1.Object](cached, live []T) []T {
	for _, object := range live {
		i := slices.IndexFunc(cached, func(other T) bool { return other.GetName() == object.GetName() })
		if i < 0 {
			cached = append(cached, object)
		} else if isNewer(object, cached[i]) {
			cached[i] = object
		}
	}
	return cached
}
