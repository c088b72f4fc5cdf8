package lifecycle

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/internal/keys"
)

// container is one scan container in one pod.
type container struct {
	ContainerStatus
	status  corev1.ContainerStatus
	ended   time.Time
	failure cause // why it failed, unless the pod's fate is the reason
	lost    bool  // it ended well, but its logs are gone
}

// attempt is one pod's try at the scan.
type attempt struct {
	pod        *corev1.Pod
	containers []container
}

func count(containers []container, outcome ContainerOutcome) int {
	n := 0
	for i := range containers {
		if containers[i].Outcome == outcome {
			n++
		}
	}
	return n
}

func allSucceeded(containers []container) bool {
	return len(containers) > 0 && count(containers, ContainerSucceeded) == len(containers)
}

// scanNames lists the scan containers. A config that would leave none is taken
// to be meant for other Jobs.
func scanNames(job *batchv1.Job, sidecars []string) []string {
	var all, scanning []string
	for _, c := range job.Spec.Template.Spec.Containers {
		all = append(all, c.Name)
		if !slices.Contains(sidecars, c.Name) {
			scanning = append(scanning, c.Name)
		}
	}
	if len(scanning) == 0 {
		return all
	}
	return scanning
}

// expectedDigests is what planning recorded for the containers that run a tag.
// An annotation that cannot be read proves nothing against a result.
func expectedDigests(job *batchv1.Job) map[string]string {
	var digests map[string]string
	if recorded := job.Annotations[keys.ExpectedDigests]; recorded == "" || json.Unmarshal([]byte(recorded), &digests) != nil {
		return nil
	}
	return digests
}

func statusNamed(statuses []corev1.ContainerStatus, name string) corev1.ContainerStatus {
	for i := range statuses {
		if statuses[i].Name == name {
			return statuses[i]
		}
	}
	return corev1.ContainerStatus{Name: name}
}

func (s *scan) attemptOf(pod *corev1.Pod) attempt {
	a := attempt{pod: pod}
	for _, name := range s.names {
		a.containers = append(a.containers, s.containerOf(pod, name))
	}
	return a
}

func (s *scan) containerOf(pod *corev1.Pod, name string) container {
	c := container{
		ContainerStatus: ContainerStatus{Name: name, Pod: pod.Name, Outcome: ContainerWaiting},
		status:          statusNamed(pod.Status.ContainerStatuses, name),
	}
	switch state := c.status.State; {
	case state.Terminated != nil:
		s.judgeExit(pod, &c)
	case pod.Status.Phase == corev1.PodSucceeded:
		c.Outcome = ContainerSucceeded
	case pod.Status.Phase == corev1.PodFailed:
		c.Outcome, c.Reason = ContainerFailed, pod.Status.Reason
	case state.Waiting != nil:
		c.Reason = state.Waiting.Reason
	case state.Running != nil, pod.Status.Phase == corev1.PodRunning:
		c.Outcome = ContainerRunning
	}
	return c
}

func (s *scan) judgeExit(pod *corev1.Pod, c *container) {
	exit := c.status.State.Terminated
	c.Outcome, c.Reason, c.ExitCode = ContainerFailed, exit.Reason, exit.ExitCode
	c.ended = latest(exit.FinishedAt.Time)
	switch wrongDigest := s.wrongDigest(*c); {
	case exit.Reason == "OOMKilled" && exit.ExitCode == 0: // a child was killed, and its parent hid it
		c.failure = s.causeOfExit(pod, c.Name, exit)
	case s.interrupted(pod, c.ended): // a scanner may well answer SIGTERM with exit code 0
		if exit.ExitCode == 0 {
			c.Reason = "Interrupted"
		}
	case exit.ExitCode != 0:
		c.failure = s.causeOfExit(pod, c.Name, exit)
		if s.restarts(pod) {
			c.Outcome = ContainerWaiting
		}
	case wrongDigest.found():
		c.Reason, c.failure = string(ReasonDigestMismatch), wrongDigest
	case pod.Status.Reason == "Evicted" && !s.Collected: // a request for its logs gets an error text with HTTP 200
		c.Reason, c.lost = pod.Status.Reason, true
	default:
		c.Outcome = ContainerSucceeded
	}
}

func (s *scan) wrongDigest(c container) cause {
	want, ran := s.digests[c.Name], imageref.Digest(c.status.ImageID)
	if want == "" || ran == "" || ran == want {
		return cause{}
	}
	return because(ReasonDigestMismatch, "container %s ran %s, not the planned %s", c.Name, ran, want)
}

// restarts reports whether the kubelet will run a failed container again.
func (s *scan) restarts(pod *corev1.Pod) bool {
	policy := cmp.Or(pod.Spec.RestartPolicy, s.Job.Spec.Template.Spec.RestartPolicy)
	return policy == corev1.RestartPolicyOnFailure && !spent(pod)
}

// interrupted reports whether a container ended only once its pod was told to stop.
func (s *scan) interrupted(pod *corev1.Pod, ended time.Time) bool {
	var stop time.Time
	if pod.DeletionTimestamp != nil {
		stop = pod.DeletionTimestamp.Time // the end of the grace period, not its start
		if seconds := pod.DeletionGracePeriodSeconds; seconds != nil {
			stop = stop.Add(-time.Duration(*seconds) * time.Second)
		}
		if failure := jobFailure(s.Job); failure != nil {
			stop = earliest(stop, failure.LastTransitionTime.Time)
		}
	}
	// The condition alone proves nothing: a disruption can be called off.
	if c := podCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue); c != nil && spent(pod) {
		stop = earliest(stop, c.LastTransitionTime.Time)
	}
	if pod.Status.Reason == "DeadlineExceeded" && pod.Spec.ActiveDeadlineSeconds != nil {
		stop = earliest(stop, after(timeOf(pod.Status.StartTime), time.Duration(*pod.Spec.ActiveDeadlineSeconds)*time.Second))
	}
	// Timestamps are whole seconds. Within the same one, the Job's word decides.
	return !stop.IsZero() && (ended.After(stop) || ended.Equal(stop) && (!s.complete || pod.Status.Phase == corev1.PodFailed))
}

func (s *scan) causeOfExit(pod *corev1.Pod, name string, exit *corev1.ContainerStateTerminated) cause {
	words := quote(fmt.Sprintf("container %s ended with exit code %d", name, exit.ExitCode), exit.Reason, exit.Message)
	switch exit.Reason {
	case "OOMKilled":
		c := because(ReasonOOMKilled, "%s", words)
		for _, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if limit := spec.Resources.Limits.Memory(); spec.Name == name && !limit.IsZero() {
				c.detail += ", at a memory limit of " + limit.String()
			}
		}
		return c
	case "StartError", "ContainerCannotRun":
		return because(ReasonStartError, "%s", words).blame(s.ownerOfImage(name))
	case "ContainerStatusUnknown", "Unknown": // the runtime lost it, as in a reboot
		return because(ReasonScanFailed, "%s", words).blame(FaultNode)
	default:
		return because(ReasonScanFailed, "%s", words)
	}
}

// ownerOfImage says whose image a container runs: the target's or the scanner's.
func (s *scan) ownerOfImage(name string) Fault {
	mode := s.Job.Annotations[keys.Mode]
	if (mode == "ImageLocal" || mode == "ImagePull") && slices.Contains(s.names, name) {
		return FaultTarget
	}
	return FaultConfig
}

// results gives each scan container's best showing: a result from an earlier
// pod stands, and otherwise the current pod speaks.
func (s *scan) results() []container {
	if len(s.attempts) == 0 {
		return s.unobserved(ContainerUnknown)
	}
	if podsNeeded(s.Job) > 1 {
		var all []container
		for _, a := range s.attempts {
			all = append(all, a.containers...)
		}
		return all
	}
	best := slices.Clone(s.attempts[0].containers)
	for _, a := range s.attempts[1:] {
		for i, c := range a.containers {
			if c.Outcome == ContainerSucceeded && best[i].Outcome != ContainerSucceeded {
				best[i] = c
			}
		}
	}
	return best
}

func (s *scan) unobserved(outcome ContainerOutcome) []container {
	var containers []container
	for _, name := range s.names {
		containers = append(containers, container{ContainerStatus: ContainerStatus{Name: name, Outcome: outcome}})
	}
	return containers
}

// wholeResult reports whether the pods show every result that the Job is for.
func (s *scan) wholeResult() bool {
	needed := podsNeeded(s.Job)
	if needed == 1 {
		return allSucceeded(s.containers)
	}
	done := map[string]bool{}
	for _, a := range s.attempts {
		if allSucceeded(a.containers) {
			done[cmp.Or(a.pod.Annotations[batchv1.JobCompletionIndexAnnotation], a.pod.Name)] = true
		}
	}
	return len(done) >= needed
}
