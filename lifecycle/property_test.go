package lifecycle_test

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/scanjob/scanjob/internal/keys"
	"github.com/scanjob/scanjob/lifecycle"
)

// TestMain fixes the seed. -rapid.seed and -rapid.checks still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func sometimes(t *rapid.T) bool { return rapid.IntRange(0, 4).Draw(t, "chance") == 4 }

func moment(t *rapid.T) time.Duration {
	return oneOf(t, 0, sec, 20*sec, minute, 4*minute, 11*minute, hour)
}

var unruly = "\x1b[2J\n\xff" + strings.Repeat("é", 900)

func anyState(t *rapid.T) corev1.ContainerState {
	return oneOf(t,
		done(moment(t)), running(moment(t)), ended(oneOf[int32](t, 0, 1, 137), oneOf(t, "Error", "OOMKilled", "StartError", unruly), moment(t)),
		waiting(oneOf(t, "ContainerCreating", "ErrImagePull", "ErrImageNeverPull", "CrashLoopBackOff", "CreateContainerError", unruly)),
	)
}

func addAnyPod(t *rapid.T, w *world) {
	p := w.pod(moment(t))
	if sometimes(t) {
		p.unschedulable(oneOf(t, "Insufficient cpu", unruly))
		return
	}
	p.bound(moment(t))
	if sometimes(t) {
		p.init("db", anyState(t))
	}
	for _, c := range w.spec().Containers {
		p.with(c.Name, anyState(t))
	}
	if sometimes(t) {
		p.with("proxy", anyState(t))
	}
	if sometimes(t) {
		p.failedFor(oneOf(t, "", "Evicted", "Terminated", unruly), "")
	}
	if sometimes(t) {
		p.deleted(moment(t))
	}
	for sometimes(t) {
		p.event(oneOf(t, "FailedMount", "Pulling", "Started", "FailedCreatePodSandBox", "Preempted", "Evicted", "Failed"), oneOf(t, "x", unruly), 0, moment(t))
	}
}

// anyWorld is a situation from the tables, or one put together at random. The
// second kind need not be consistent: hosts' caches are not.
func anyWorld(t *rapid.T) *world {
	w := newWorld()
	if sometimes(t) {
		table := oneOf(t, beforeRunning, whileRunning, afterRunning, staleEvidence, reported, stoppedScans, helperDigests, severalPods, resultExitCodes, lateErrors, healthyJobs)
		w = table[oneOf(t, slices.Sorted(maps.Keys(table))...)].world()
	} else {
		w.containers([]string{"scanner", "b", "c"}[:oneOf(t, 1, 2, 3)]...).retries(oneOf[int32](t, 0, 1, 6))
		w.spec().RestartPolicy = oneOf(t, corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure)
		w.Job.Spec.Completions = oneOf(t, nil, nil, ptr.To[int32](1), ptr.To[int32](2))
		w.Job.Status.Active = oneOf[int32](t, 0, 1)
		for range oneOf(t, 1, 1, 0, 2, 3) {
			addAnyPod(t, w)
		}
		oneOf(t, func() {}, func() {}, func() { w.complete(moment(t)) },
			func() { w.failed(oneOf(t, "DeadlineExceeded", "BackoffLimitExceeded", unruly), moment(t)) })()
	}
	for _, change := range []func(){
		func() { w.deadline(oneOf(t, 20*sec, 5*minute, hour)) },
		func() { w.NodeGone = true },
		func() { w.node(oneOf(t, corev1.ConditionTrue, corev1.ConditionUnknown), moment(t), scaleDown) },
		func() { w.jobEvent("FailedCreate", oneOf(t, "exceeded quota", unruly), moment(t)) },
		func() { w.Job.DeletionTimestamp = ptr.To(at(moment(t))) },
		func() { w.CollectErr = errParse },
		func() { w.CollectErrFinal = true },
		func() { w.Collected = true },
		func() { w.cfg.FailFast = true },
		func() { w.cfg.ResultExitCodes = []int32{1} },
		func() { w.cfg.KeepFailed, w.cfg.KeepSucceeded = lasting(moment(t)), lasting(moment(t)) },
		func() { w.cfg.CollectTimeout = lasting(moment(t)) },
	} {
		if sometimes(t) {
			change()
		}
	}
	return w
}

// hasPlainResult reports whether a scan container ended well in a pod that
// nothing has disturbed, which is a good result by any reading.
func (w *world) hasPlainResult() bool {
	for _, p := range w.Pods {
		undisturbed := p.DeletionTimestamp == nil && p.Status.Reason == "" && p.OwnerReferences[0].UID == w.Job.UID &&
			w.Job.Annotations[keys.ExpectedDigests] == "" &&
			!slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == "TerminationByKubelet" }) &&
			!slices.ContainsFunc(w.Events, func(e *corev1.Event) bool {
				return e.InvolvedObject.UID == p.UID && slices.Contains([]string{"Evicted", "Preempting", "Killing"}, e.Reason)
			})
		for _, c := range p.Status.ContainerStatuses {
			if exit := c.State.Terminated; undisturbed && c.Name != "proxy" && exit != nil && exit.Reason == "Completed" {
				return true
			}
		}
	}
	return false
}

func TestAResultIsCollectedOrDeclaredLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		w.Collected = false
		now := moment(t) * 2
		s := w.classify(now)
		if s.ResultLost {
			require.True(t, s.Retry)
			require.Contains(t, s.Message, "lost")
		}
		if w.hasPlainResult() && (s.Action == lifecycle.Delete || s.Reason == lifecycle.ReasonResultLost) {
			require.True(t, s.ResultLost, "%+v", s)
			inParts := len(w.spec().Containers) > 1 || ptr.Deref(w.Job.Spec.Completions, 1) > 1
			if inParts && strings.Contains(s.Message, "its pod was deleted") {
				return // the whole result has vanished, and this is a part that a failed pod left
			}
			require.Error(t, w.CollectErr, "%+v", s)
			if !w.CollectErrFinal {
				require.GreaterOrEqual(t, now, max(w.cfg.CollectTimeout.Duration, sec))
			}
		}
	})
}

func TestEveryJobIsDeletedInTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		suspended := slices.ContainsFunc(w.Job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return c.Type == batchv1.JobSuspended && c.Status == corev1.ConditionTrue
		})
		paused := w.Job.Spec.Suspend != nil || ptr.Deref(w.Job.Spec.Parallelism, 1) == 0
		if suspended || paused || !w.PodsKnown || w.Job.Spec.ManagedBy != nil {
			return
		}
		if w.Job.Spec.ActiveDeadlineSeconds == nil && w.hasStarted() {
			w.deadline(hour)
		}
		now, canCollect := moment(t), oneOf(t, true, false)
		for range 8 {
			s := w.classify(now)
			switch {
			case s.Action == lifecycle.Delete, s.Phase == lifecycle.Deleting:
				return
			case s.Action == lifecycle.Collect && canCollect:
				w.Collected = true
			case s.Action == lifecycle.Collect && w.CollectErr == nil:
				w.CollectErr = errParse
			default:
				require.Positive(t, s.RecheckAfter, "the host would wait for ever: %+v", s)
				now += s.RecheckAfter
			}
		}
		t.Fatalf("no end in sight: %+v", w.classify(now))
	})
}

func (w *world) hasStarted() bool {
	for _, p := range w.Pods {
		for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
			if c.State.Running != nil {
				return true
			}
		}
	}
	return w.Job.Status.Ready != nil || w.Job.Status.Failed > 0 || w.Job.Spec.PodFailurePolicy != nil || w.Job.Generation > 1
}

func TestRecheckAfterIsExact(t *testing.T) {
	type answer struct {
		lifecycle.Phase
		lifecycle.Action
	}
	rapid.Check(t, func(t *rapid.T) {
		w, now := anyWorld(t), moment(t)
		ask := func(after time.Duration) answer {
			s := w.classify(now + after)
			return answer{s.Phase, s.Action}
		}
		wait := w.classify(now).RecheckAfter
		require.GreaterOrEqual(t, wait, time.Duration(0))
		if wait == 0 {
			require.Equal(t, ask(0), ask(moment(t)))
			require.Equal(t, ask(0), ask(1000*hour))
			return
		}
		require.Equal(t, ask(0), ask(time.Duration(rapid.Int64Range(0, int64(wait)-1).Draw(t, "before"))))
		require.Equal(t, ask(0), ask(wait-1))
		if !slices.ContainsFunc(w.Events, func(e *corev1.Event) bool { return e.Reason == "Scheduled" }) { // else it may be the one early look
			require.NotEqual(t, ask(0), ask(wait))
		}
	})
}

func (w *world) deepCopy() *world {
	c := &world{Observation: w.Observation, cfg: *w.cfg.DeepCopy()}
	c.Job, c.Node, c.Pods, c.Events = w.Job.DeepCopy(), w.Node.DeepCopy(), nil, nil
	for _, p := range w.Pods {
		c.Pods = append(c.Pods, p.DeepCopy())
	}
	for _, e := range w.Events {
		c.Events = append(c.Events, e.DeepCopy())
	}
	return c
}

func shuffled[T any](t *rapid.T, list []T) []T { return rapid.Permutation(list).Draw(t, "order") }

func TestClassifyIsPure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, now := anyWorld(t), moment(t)
		twin := w.deepCopy()
		s := w.classify(now)
		twin.Now = w.Now
		require.Equal(t, twin, w, "arguments are unchanged")

		for _, p := range twin.Pods {
			p.Status.Conditions, p.Status.ContainerStatuses = shuffled(t, p.Status.Conditions), shuffled(t, p.Status.ContainerStatuses)
		}
		twin.Job.Status.Conditions = shuffled(t, twin.Job.Status.Conditions)
		twin.Pods, twin.Events = shuffled(t, append(twin.Pods, nil, &corev1.Pod{})), shuffled(t, append(twin.Events, nil, &corev1.Event{}))
		require.Empty(t, cmp.Diff(s, twin.classify(now)), "order and stray entries change nothing")

		require.NotEmpty(t, s.Reason)
		require.NotEmpty(t, s.Message)
		require.LessOrEqual(t, len(s.Message), 1024)
		require.True(t, utf8.ValidString(s.Message) && !strings.ContainsFunc(s.Message, unicode.IsControl), "%q", s.Message)
		require.True(t, strings.HasSuffix(s.Message, s.Cure) && strings.HasSuffix(s.Cure, s.Reason.Cure()))
		if strings.Contains(s.Cure, "priority") {
			require.Contains(t, s.Cure, "evicts")
		}
	})
}

func (w *world) dropTimestamps() {
	w.Job.CreationTimestamp, w.Job.Status.StartTime, w.Node = metav1.Time{}, nil, nil
	w.Job.ManagedFields = nil
	for i := range w.Job.Status.Conditions {
		w.Job.Status.Conditions[i].LastTransitionTime = metav1.Time{}
	}
	for _, e := range w.Events {
		e.FirstTimestamp, e.LastTimestamp = metav1.Time{}, metav1.Time{}
	}
	for _, p := range w.Pods {
		p.CreationTimestamp, p.DeletionTimestamp, p.ManagedFields = metav1.Time{}, nil, nil
		for i := range p.Status.Conditions {
			p.Status.Conditions[i].LastTransitionTime = metav1.Time{}
		}
		for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
			for _, state := range []corev1.ContainerState{c.State, c.LastTerminationState} {
				if state.Running != nil {
					state.Running.StartedAt = metav1.Time{}
				} else if state.Terminated != nil {
					state.Terminated.FinishedAt = metav1.Unix(0, 0)
				}
			}
		}
	}
}

// With no clock, a Job is deleted only if it would be whatever the time.
func TestUnknownTimeEndsNoPeriod(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		w.CollectErrFinal = false // it needs no period
		if lifecycle.Classify(w.Observation, w.cfg).Action == lifecycle.Delete {
			require.Equal(t, lifecycle.Delete, w.classify(-1000*hour).Action, "with a zero Now")
		}
		w.dropTimestamps()
		early, late := w.classify(-1000*hour), w.classify(1000*hour)
		require.Empty(t, cmp.Diff(early, late), "with no timestamps")
		if late.Phase == lifecycle.Stuck {
			require.Contains(t, []lifecycle.Reason{lifecycle.ReasonErrImageNeverPull, lifecycle.ReasonNodeGone}, late.Reason)
		}
	})
}
