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
	// A recorder puts this before an event's message after ten that differ in nothing else.
	combinedPrefix = "(combined from similar events): "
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
			kept = append(kept, uncombined(e))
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

// uncombined returns e, or a copy with the message that its source wrote.
func uncombined(e *corev1.Event) *corev1.Event {
	message, combined := strings.CutPrefix(e.Message, combinedPrefix)
	if !combined {
		return e
	}
	plain := *e
	plain.Message = message
	return &plain
}

func (list events) where(keep func(*corev1.Event) bool) events {
	return slices.DeleteFunc(slices.Clone(list), func(e *corev1.Event) bool { return !keep(e) })
}

// began is when the first of the events was first seen.
func (list events) began() time.Time {
	var first time.Time
	for _, e := range list {
		first = earliest(first, firstSeen(e))
	}
	return first
}

// containerOfEvent reads a field path such as spec.containers{name}. It is
// empty for an event about the whole pod.
func containerOfEvent(e *corev1.Event) string {
	_, name, _ := strings.Cut(e.InvolvedObject.FieldPath, "{")
	return strings.TrimSuffix(name, "}")
}

// about keeps the events of one container, and those of the whole pod.
func (list events) about(container string) events {
	return list.where(func(e *corev1.Event) bool { return cmp.Or(containerOfEvent(e), container) == container })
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
		return about.Kind == "Job" && about.Name == job.Name && sinceCreationOf(e, job)
	})
}

func (s *scan) eventsOfPod(pod *corev1.Pod) events {
	return selectEvents(s.Events, func(e *corev1.Event) bool {
		about := e.InvolvedObject
		if about.UID != "" && pod.UID != "" {
			return about.UID == pod.UID
		}
		return about.Kind == "Pod" && about.Name == pod.Name && sinceCreationOf(e, s.Job)
	})
}

// lastCreatedPod names the Job's newest pod, if the Job's events do.
func (s *scan) lastCreatedPod() string {
	created := s.jobEvents.last("SuccessfulCreate")
	if created == nil {
		return ""
	}
	_, name, _ := strings.Cut(created.Message, podCreatedPrefix)
	return name
}

// eventsOfLastPod finds the events of the Job's newest pod, which may be gone.
// The Job's own events name it. A host that watches only warnings lacks those,
// and then any pod whose name was generated from the Job's will do.
func (s *scan) eventsOfLastPod() events {
	name := s.lastCreatedPod()
	candidates := selectEvents(s.Events, func(e *corev1.Event) bool {
		about := e.InvolvedObject
		if about.Kind != "Pod" || !sinceCreationOf(e, s.Job) {
			return false
		}
		if name != "" {
			return about.Name == name
		}
		return prefixOfPod(about.Name) == podPrefixOfJob(s.Job.Name)
	})
	if len(candidates) == 0 {
		return nil
	}
	newest := candidates[len(candidates)-1].InvolvedObject.Name
	return slices.DeleteFunc(candidates, func(e *corev1.Event) bool { return e.InvolvedObject.Name != newest })
}

func sinceCreationOf(e *corev1.Event, job *batchv1.Job) bool {
	first := firstSeen(e)
	return sameNamespace(namespaceOf(e), job.Namespace) &&
		(first.IsZero() || !first.Before(job.CreationTimestamp.Time))
}
