package simcluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/lifecycle"
)

// jobState is what the controllers remember of a Job.
type jobState struct {
	job   *batchv1.Job // as it was last synced
	run   *Run         // nil until the script has been asked
	rerun time.Time    // when SetRun last replaced run

	seen, activeSince time.Time
	nextPod           time.Time // no pod is created earlier
	refusals          int
	// Each pod that was created is in one set. Those that a suspension deleted are in none.
	live, succeeded, failed sets.Set[types.UID]
}

func (c *controllers) stateOf(uid types.UID) *jobState {
	if c.jobs[uid] == nil {
		c.jobs[uid] = &jobState{seen: time.Now(), live: sets.New[types.UID](), succeeded: sets.New[types.UID](), failed: sets.New[types.UID]()}
	}
	return c.jobs[uid]
}

func (c *controllers) leaveAlone(job types.UID) {
	c.post(func() { c.stateOf(job).run = &Run{Manual: true} })
}

func (c *controllers) setRun(job *batchv1.Job, run Run) {
	c.post(func() {
		state := c.stateOf(job.UID)
		state.run, state.rerun = c.checked(job, run), time.Now()
		c.wake(job.UID, 0)
		c.wakeAll(c.cache.owned[job.UID], 0)
	})
}

// checked fails the test if run makes no sense. The Job then fails too, so that nothing waits for it.
func (c *controllers) checked(job *batchv1.Job, run Run) *Run {
	if err := run.validate(); err != nil {
		c.t.Errorf("the script gives Job %s %v", nameOf(job), err)
		return &Run{ExitCode: 1}
	}
	return &run
}

// syncJob is the Job controller. It knows no pod failure policy, success policy or index.
func (c *controllers) syncJob(job *batchv1.Job) {
	state := c.stateOf(job.UID)
	state.job = job
	if job.DeletionTimestamp != nil || state.run != nil && state.run.Manual || !c.await(job, state.seen.Add(c.Pace.Controller)) {
		return
	}
	if end := cmp.Or(jobCondition(&job.Status, batchv1.JobComplete), jobCondition(&job.Status, batchv1.JobFailed)); end != nil {
		if ttl := job.Spec.TTLSecondsAfterFinished; ttl != nil && c.await(job, end.LastTransitionTime.Add(seconds(int64(*ttl)))) {
			c.delete(job, nil)
		}
		return
	}
	next := job.DeepCopy()
	var notes []note
	if ptr.Deref(job.Spec.Suspend, false) {
		notes = c.suspend(next, state)
	} else {
		if state.run == nil {
			state.run = c.checked(job, c.ask(job))
		}
		if state.run.Manual {
			return
		}
		notes = c.advance(next, state)
	}
	if !equality.Semantic.DeepEqual(next.Status, job.Status) && c.update(next, "status") {
		for _, n := range notes {
			c.record(job, n)
		}
	}
}

func (c *controllers) ask(job *batchv1.Job) Run {
	if c.Script == nil {
		return Run{}
	}
	return c.Script(job.DeepCopy())
}

// suspend and advance change the status of job, and return the events that go with that.
func (c *controllers) suspend(job *batchv1.Job, state *jobState) []note {
	c.deletePods(job, c.countPods(job, state))
	clear(state.live)
	state.activeSince, job.Status.StartTime = time.Time{}, nil
	if jobCondition(&job.Status, batchv1.JobSuspended) != nil {
		return nil
	}
	setJobCondition(&job.Status, batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
	return []note{normal(fromJobController, "Suspended", "Job suspended")}
}

func (c *controllers) advance(job *batchv1.Job, state *jobState) (notes []note) {
	status := &job.Status
	if jobCondition(status, batchv1.JobSuspended) != nil {
		setJobCondition(status, batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		notes = append(notes, normal(fromJobController, "Resumed", "Job resumed"))
	}
	status.StartTime = cmp.Or(status.StartTime, ptr.To(stamp(firstTime(&state.activeSince))))
	active := c.countPods(job, state)
	c.noteFailure(job, state, active)
	if failure := jobCondition(status, batchv1.JobFailureTarget); failure != nil {
		c.deletePods(job, active)
		if *status.Terminating > 0 {
			return notes
		}
		notes = append(notes, warning(fromJobController, failure.Reason, failure.Message))
		setJobCondition(status, batchv1.JobFailed, corev1.ConditionTrue, failure.Reason, failure.Message)
		return notes
	}
	wanted := ptr.Deref(job.Spec.Parallelism, 1)
	if job.Spec.Completions != nil {
		wanted = min(wanted, *job.Spec.Completions-status.Succeeded)
	} else if status.Succeeded > 0 {
		wanted = 0
	}
	if status.Succeeded >= ptr.Deref(job.Spec.Completions, 1) && status.Active+*status.Terminating == 0 {
		for _, condition := range []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete} {
			setJobCondition(status, condition, corev1.ConditionTrue, "CompletionsReached", "Reached expected number of succeeded pods")
		}
		status.CompletionTime = ptr.To(now())
		return append(notes, normal(fromJobController, "Completed", "Job completed"))
	}
	if status.Active < wanted && state.run.Stall != lifecycle.ReasonAwaitingPod && c.await(job, state.nextPod) {
		c.createPod(job, state)
	}
	return notes
}

// countPods writes the counts into the status of job, and returns its active pods. A deleted pod has failed.
func (c *controllers) countPods(job *batchv1.Job, state *jobState) (active []*corev1.Pod) {
	var ready, terminating int32
	for _, pod := range lookup[*corev1.Pod](&c.cache, c.cache.owned[job.UID]) {
		if c.pods[pod.UID] == nil && state.run != nil {
			c.follow(pod, state)
		}
		switch {
		case hasEnded(pod):
		case pod.DeletionTimestamp != nil:
			terminating++
		default:
			active = append(active, pod)
			if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
				ready++
			}
		}
	}
	for uid := range state.live {
		switch pod, exists := c.cache.objects[uid].(*corev1.Pod); {
		case exists && pod.Status.Phase == corev1.PodSucceeded:
			state.succeeded.Insert(uid)
		case !exists || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil:
			state.failed.Insert(uid)
			state.nextPod = time.Now().Add(c.backoff(int32(len(state.failed))))
		default:
			continue
		}
		state.live.Delete(uid)
	}
	status := &job.Status
	status.Active, status.Ready, status.Terminating = int32(len(active)), &ready, &terminating
	status.Succeeded, status.Failed = max(status.Succeeded, int32(len(state.succeeded))), max(status.Failed, int32(len(state.failed)))
	status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{}
	return active
}

// noteFailure sets the condition FailureTarget if job is past its backoff limit or its deadline.
func (c *controllers) noteFailure(job *batchv1.Job, state *jobState, active []*corev1.Pod) {
	var restarts int32
	for _, pod := range active {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			restarts += container.RestartCount
		}
	}
	status, limit, deadline := &job.Status, ptr.Deref(job.Spec.BackoffLimit, 6), job.Spec.ActiveDeadlineSeconds
	switch {
	case jobCondition(status, batchv1.JobFailureTarget) != nil:
	case status.Failed > limit || restarts >= max(limit, 1):
		setJobCondition(status, batchv1.JobFailureTarget, corev1.ConditionTrue, batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit")
	case deadline != nil && c.await(job, state.activeSince.Add(seconds(*deadline))):
		setJobCondition(status, batchv1.JobFailureTarget, corev1.ConditionTrue, batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline")
	}
}

func (c *controllers) createPod(job *batchv1.Job, state *jobState) {
	template := job.Spec.Template.DeepCopy()
	pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: job.Namespace, GenerateName: job.Name + "-", Labels: template.Labels, Annotations: template.Annotations,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, kindOf(job).GroupVersionKind)},
	}}
	if state.run.Stall == lifecycle.ReasonSchedulingGated {
		pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "example.com/scripted"})
	}
	var created Object
	var err error = apierrors.NewForbidden(corev1.Resource("pods"), pod.GenerateName, errors.New(`admission webhook "scripted.example.com" denied the request`))
	if state.run.Stall != lifecycle.ReasonPodRefused {
		created, err = c.api.create(pod)
	}
	if err != nil {
		c.record(job, warning(fromJobController, "FailedCreate", "Error creating: "+err.Error()))
		state.nextPod = time.Now().Add(min(time.Second<<min(state.refusals, 6), time.Minute))
		state.refusals++
		c.wakeAt(job.UID, state.nextPod)
		return
	}
	c.observe(created, false)
	c.follow(created.(*corev1.Pod), state)
	c.record(job, normal(fromJobController, "SuccessfulCreate", "Created pod: "+created.GetName()))
	state.refusals = 0
	job.Status.Active++
}

// follow has the scheduler and the kubelets run a pod of a Job.
func (c *controllers) follow(pod *corev1.Pod, owner *jobState) {
	owner.live.Insert(pod.UID)
	c.pods[pod.UID] = &podState{owner: owner, created: time.Now(), events: map[note]*corev1.Event{}, containers: map[string]*containerState{}}
	c.wake(pod.UID, 0)
}

func (c *controllers) deletePods(job *batchv1.Job, active []*corev1.Pod) {
	for _, pod := range active {
		c.delete(pod, nil)
		if c.pods[pod.UID] != nil && !c.pods[pod.UID].dismissed {
			c.pods[pod.UID].dismissed = true
			c.record(job, normal(fromJobController, "SuccessfulDelete", "Deleted pod: "+pod.Name))
		}
	}
	job.Status.Active, job.Status.Ready = 0, ptr.To[int32](0)
	*job.Status.Terminating += int32(len(active))
}

// jobCondition is nil unless the condition is true.
func jobCondition(status *batchv1.JobStatus, kind batchv1.JobConditionType) *batchv1.JobCondition {
	for i, condition := range status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return &status.Conditions[i]
		}
	}
	return nil
}

func setJobCondition(status *batchv1.JobStatus, kind batchv1.JobConditionType, value corev1.ConditionStatus, reason, message string) {
	status.Conditions = append(slices.DeleteFunc(status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind }),
		batchv1.JobCondition{Type: kind, Status: value, Reason: reason, Message: message, LastProbeTime: now(), LastTransitionTime: now()})
}
