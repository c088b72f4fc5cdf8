//go:build go1.25

package simulation

import (
	"fmt"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/internal/simcluster"
)

// A ledger records what truly happens, from the API server's writes. It asks neither
// the runner nor package lifecycle, so that it cannot share their mistakes.
type ledger struct {
	began time.Time

	mu       sync.Mutex
	attempts map[types.UID]*attempt // by Job
	active   map[*attempt]bool
	jobsOf   map[string]int          // by key
	results  map[string]storedResult // by key
	counts   tally
	story    []line
	// judge is told of each change once the ledger has it, with the lock held. a is nil unless it is about a scan.
	judge func(change simcluster.Change, a *attempt)
}

// An attempt is one scan Job.
type attempt struct {
	job    *batchv1.Job // as it was created
	key    string
	number int    // among its key's, from 1
	node   string // where it is pinned, or else where it was bound
	pinned bool
	run    simcluster.Run

	started   time.Time // when its pod began to run
	ended     time.Time // when its pod did
	hasResult bool      // its pod succeeded, and was not cut short
	stored    bool
	deleted   bool
}

type storedResult struct {
	revision string
	at       time.Time
}

// tally is what has become of the scans' Jobs.
type tally struct {
	Jobs     int // created
	Left     int // not yet deleted
	Peak     int // the most that were unfinished at once
	Scanned  int // keys with a stored result
	Lost     int // had a result, and were deleted before it was stored
	Believed int // had no result, and their output was stored all the same
}

// A line is one step of the story. Its key is empty if it bears on all.
type line struct {
	at        time.Duration
	key, text string
}

func newLedger() *ledger {
	return &ledger{
		began: time.Now(), attempts: map[types.UID]*attempt{}, active: map[*attempt]bool{}, jobsOf: map[string]int{}, results: map[string]storedResult{},
		judge: func(simcluster.Change, *attempt) {},
	}
}

func (l *ledger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *ledger) tally() (t tally) {
	l.locked(func() { t, t.Scanned = l.counts, len(l.results) })
	return t
}

func (l *ledger) resultOf(key string) (r storedResult) {
	l.locked(func() { r = l.results[key] })
	return r
}

func (l *ledger) numberOf(job *batchv1.Job) (n int) {
	l.locked(func() {
		if a := l.attempts[job.UID]; a != nil {
			n = a.number
		}
	})
	return n
}

func (l *ledger) noteRun(job *batchv1.Job, run simcluster.Run) {
	l.locked(func() {
		if a := l.attempts[job.UID]; a != nil {
			a.run = run
		}
	})
}

// store is the host's store taking the output of job.
func (l *ledger) store(job *batchv1.Job, revision string) {
	l.locked(func() {
		a := l.attempts[job.UID]
		if !a.hasResult && !a.stored {
			l.counts.Believed++
		}
		a.stored, l.results[a.key] = true, storedResult{revision, time.Now()}
		l.write(a.key, "the output of Job %d is stored for revision %s", a.number, revision)
	})
}

func (l *ledger) observe(change simcluster.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var a *attempt
	switch o := change.Object.(type) {
	case *batchv1.Job:
		a = l.observeJob(change.Type, o)
	case *corev1.Pod:
		if owner := metav1.GetControllerOfNoCopy(o); owner != nil && l.attempts[owner.UID] != nil {
			a = l.attempts[owner.UID]
			l.observePod(change, a)
		}
	}
	l.judge(change, a)
}

func (l *ledger) observeJob(how watch.EventType, job *batchv1.Job) *attempt {
	key, a := job.Annotations[keyAnnotation], l.attempts[job.UID]
	switch {
	case key == "":
	case how == watch.Added:
		l.jobsOf[key]++
		a = &attempt{job: job, key: key, number: l.jobsOf[key]}
		a.node, _ = scheduling.PinnedNode(&job.Spec.Template.Spec)
		a.pinned = a.node != ""
		l.attempts[job.UID], l.active[a] = a, true
		l.counts.Jobs, l.counts.Left, l.counts.Peak = l.counts.Jobs+1, l.counts.Left+1, max(l.counts.Peak, len(l.active))
		l.write(key, "Job %d is created, pinned to %q; %d are unfinished", a.number, a.node, len(l.active))
	case how == watch.Deleted:
		a.deleted = true
		delete(l.active, a)
		l.counts.Left--
		if a.hasResult && !a.stored {
			l.counts.Lost++
		}
		l.write(key, "Job %d is deleted", a.number)
	case job.Status.Failed > 0 || len(job.Status.Conditions) > 0 && job.Status.Conditions[len(job.Status.Conditions)-1].Type != batchv1.JobSuspended:
		delete(l.active, a)
	}
	return a
}

func (l *ledger) observePod(change simcluster.Change, a *attempt) {
	pod := change.Object.(*corev1.Pod)
	if a.deleted || !a.ended.IsZero() {
		return
	}
	if pod.Spec.NodeName != "" {
		a.node = pod.Spec.NodeName
	}
	if pod.Status.Phase == corev1.PodRunning && a.started.IsZero() {
		a.started = time.Now()
	}
	state := describe(pod)
	if change.Type == watch.Deleted || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		a.ended, a.hasResult = time.Now(), pod.Status.Phase == corev1.PodSucceeded && !a.run.Evicted
		delete(l.active, a)
		state += fmt.Sprintf("; it has ended, with a result: %t", a.hasResult)
	}
	if statuses := pod.Status.ContainerStatuses; len(statuses) > 1 && statuses[0].State.Terminated != nil && statuses[1].State.Running == nil {
		delete(l.active, a) // it runs nothing, and may stay for its partial result
	}
	if old, _ := change.Old.(*corev1.Pod); old == nil || describe(old) != state {
		l.write(a.key, "the pod of Job %d is %s", a.number, state)
	}
}

func describe(pod *corev1.Pod) string {
	words := []string{string(pod.Status.Phase), pod.Spec.NodeName, unschedulable(pod)}
	for _, c := range pod.Status.ContainerStatuses {
		if c.State.Waiting != nil && c.State.Waiting.Reason != "ContainerCreating" {
			words = append(words, c.State.Waiting.Reason)
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// unschedulable is the scheduler's refusal of pod, if there is one.
func unschedulable(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			refusal, _, _ := strings.Cut(c.Message, " preemption:")
			return refusal
		}
	}
	return ""
}

// tell adds a line to the story, and write does so with the lock held.
func (l *ledger) tell(key, format string, args ...any) {
	l.locked(func() { l.write(key, format, args...) })
}

func (l *ledger) write(key, format string, args ...any) {
	l.story = append(l.story, line{time.Since(l.began), key, fmt.Sprintf(format, args...)})
}

func (l *ledger) wholeStory() string {
	var story strings.Builder
	l.locked(func() {
		for _, step := range l.story {
			fmt.Fprintf(&story, "%9.2fs %-13s %s\n", step.at.Seconds(), step.key, step.text)
		}
	})
	return story.String()
}
