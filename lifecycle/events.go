package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

const (
	podCreatedPrefix = "Created pod: "
	// The API server names a pod by cutting its prefix and adding random letters.
	maxGeneratedPrefix, generatedSuffix = 58, 5
)

// events is sorted by last occurrence, oldest first.
type events []*corev1.Event

func firstSeen(e *corev1.Event) time.Time {
	if first := earliest(e.FirstTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time); !first.IsZero() {
		return first
	}
	return lastSeen(e)
}

func lastSeen(e *corev1.Event) time.Time {
	last := latest(e.LastTimestamp.Time, e.EventTime.Time, e.FirstTimestamp.Time)
	if e.Series != nil {
		last = latest(last, e.Series.LastObservedTime.Time)
	}
	if last.IsZero() {
		return latest(e.CreationTimestamp.Time)
	}
	return last
}

func selectEvents(all []*corev1.Event, keep func(*corev1.Event) bool) events {
	var kept events
	for _, e := range all {
		if e != nil && keep(e) {
			kept = append(kept, e)
		}
	}
	slices.SortFunc(kept, func(a, b *corev1.Event) int {
		return cmp.Or(
			lastSeen(a).Compare(lastSeen(b)),
			cmp.Compare(a.Name, b.Name), // a recorder ends the name with its clock
			cmp.Compare(a.Reason, b.Reason),
			cmp.Compare(a.Message, b.Message),
			firstSeen(a).Compare(firstSeen(b)),
		)
	})
	return kept
}

// last returns the newest event with one of the reasons, or nil.
func (list events) last(reasons ...string) *corev1.Event {
	for _, e := range slices.Backward(list) {
		if slices.Contains(reasons, e.Reason) {
			return e
		}
	}
	return nil
}

// eventsOfJob leaves out the events of an earlier Job of the same name.
func eventsOfJob(all []*corev1.Event, job *batchv1.Job) events {
	return selectEvents(all, func(e *corev1.Event) bool {
		about := e.InvolvedObject
		if about.UID != "" && job.UID != "" {
			return about.UID == job.UID
		}
		return about.Kind == "Job" && about.Name == job.Name && belongsInLifeOf(e, job)
	})
}

func (s *scan) eventsOfPod(pod *corev1.Pod) events {
	return selectEvents(s.Events, func(e *corev1.Event) bool {
		about := e.InvolvedObject
		if about.UID != "" && pod.UID != "" {
			return about.UID == pod.UID
		}
		return about.Kind == "Pod" && about.Name == pod.Name && belongsInLifeOf(e, s.Job)
	})
}

// eventsOfLastPod finds the events of the Job's newest pod, which may be gone.
// The Job's own events name it. A host that watches only warnings lacks those,
// and then the pod is known by the form of its name.
func (s *scan) eventsOfLastPod() events {
	name := ""
	if created := s.jobEvents.last("SuccessfulCreate"); created != nil {
		_, name, _ = strings.Cut(created.Message, podCreatedPrefix)
	}
	prefix := s.Job.Name + "-"
	prefix = prefix[:min(len(prefix), maxGeneratedPrefix)]
	candidates := selectEvents(s.Events, func(e *corev1.Event) bool {
		about := e.InvolvedObject
		if about.Kind != "Pod" || !belongsInLifeOf(e, s.Job) {
			return false
		}
		if name != "" {
			return about.Name == name
		}
		suffix, ok := strings.CutPrefix(about.Name, prefix)
		return ok && len(suffix) == generatedSuffix
	})
	if len(candidates) == 0 {
		return nil
	}
	newest := candidates[len(candidates)-1].InvolvedObject.Name
	return slices.DeleteFunc(candidates, func(e *corev1.Event) bool { return e.InvolvedObject.Name != newest })
}

func belongsInLifeOf(e *corev1.Event, job *batchv1.Job) bool {
	first := firstSeen(e)
	return sameNamespace(cmp.Or(e.InvolvedObject.Namespace, e.Namespace), job.Namespace) &&
		(first.IsZero() || !first.Before(job.CreationTimestamp.Time))
}

// causeOfEvent reads what an event says against a pod. Most events say nothing.
func causeOfEvent(e *corev1.Event) cause {
	words := quote(e.Reason, e.Message)
	switch e.Reason {
	case "FailedScheduling":
		return because(ReasonUnschedulable, "%s", words)
	case "FailedMount", "FailedAttachVolume", "FailedMapVolume":
		return because(ReasonVolumeFailed, "%s", words)
	case "FailedCreatePodSandBox", "FailedCreatePodContainer", "FailedPodSandBoxStatus", "NetworkNotReady":
		return because(ReasonSandboxFailed, "%s", words)
	case "ErrImageNeverPull":
		return because(ReasonErrImageNeverPull, "%s", words)
	case "InspectFailed":
		return because(ReasonInvalidImageName, "%s", words)
	case "NodeNotReady":
		return because(ReasonNodeNotReady, "%s", words)
	case "Preempted":
		return because(ReasonPreempted, "%s", words)
	case "TaintManagerEviction":
		if strings.HasPrefix(e.Message, "Marking") { // it also reports cancelling one
			return because(ReasonEvicted, "a NoExecute taint: %s", words)
		}
	case "Failed", "BackOff":
		return causeOfContainerEvent(e)
	default:
		if e.Type == corev1.EventTypeWarning {
			return causeOfPodReason(e.Reason, e.Message)
		}
	}
	return cause{}
}

// causeOfContainerEvent sorts out the kubelet's two all-purpose reasons.
func causeOfContainerEvent(e *corev1.Event) cause {
	switch m := e.Message; {
	case strings.HasPrefix(m, "Back-off restarting"):
		return because(ReasonCrashLoop, "%s", m)
	case strings.HasPrefix(m, "Failed to pull image"):
		return because(ReasonImagePullFailed, "%s", m)
	case e.Reason == "BackOff", strings.HasPrefix(m, "Error: ") && !strings.Contains(m[len("Error: "):], " "):
		return cause{} // a bare "Error: ErrImagePull" only echoes a fuller event
	default:
		return because(ReasonContainerConfigError, "%s", m)
	}
}

// obstacle returns the newest event that speaks against the pod and that later
// progress has not made void, with its cause.
func (list events) obstacle() (*corev1.Event, cause) {
	for _, e := range slices.Backward(list) {
		if c := causeOfEvent(e); c.found() && !list.overcame(e, c.reason) {
			return e, c
		}
	}
	return nil, cause{}
}

func (list events) overcame(e *corev1.Event, reason Reason) bool {
	var progress *corev1.Event
	switch reason {
	case ReasonUnschedulable:
		return list.last("Scheduled", "Pulling", "Pulled", "Started") != nil
	case ReasonVolumeFailed, ReasonSandboxFailed:
		progress = list.last("Pulling", "Pulled", "Created", "Started")
	case ReasonImagePullFailed, ReasonErrImageNeverPull, ReasonContainerConfigError:
		progress = selectEvents(list, func(other *corev1.Event) bool {
			return other.InvolvedObject.FieldPath == e.InvolvedObject.FieldPath
		}).last("Started")
	default:
	}
	return progress != nil && !lastSeen(progress).Before(lastSeen(e))
}
