package simcluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/lifecycle"
)

// Forever is a [Run.For] that no test outlasts.
const Forever = 100 * 365 * 24 * time.Hour

// seconds is a duration of the API, and at most Forever, since more might overflow.
func seconds(n int64) time.Duration {
	return time.Duration(min(n, int64(Forever/time.Second))) * time.Second
}

// Run is what the pods of one Job do. The zero value succeeds at once.
type Run struct {
	For          time.Duration
	Log, Message string
	// ExitCode 137 is reported as OOMKilled.
	ExitCode int32
	// Stall keeps the pod from starting.
	Stall lifecycle.Reason

	// Evicted has the kubelet evict the pod for its storage limit after For. Only an event shows that.
	Evicted bool
	// Containers has the runs of those containers that differ from the rest. An init
	// container that is not named here succeeds at once.
	Containers map[string]Run
	// Manual leaves the Job to the test, which writes its pods and its status.
	Manual bool
}

// Script is asked once about each Job, when it is first not suspended. It gets a copy,
// and may use a client. The controllers wait for it. Nil gives the zero Run.
type Script func(*batchv1.Job) Run

func (r Run) of(container string) Run {
	if own, ok := r.Containers[container]; ok {
		return own
	}
	return r
}

func (r Run) validate() error {
	for _, own := range r.Containers {
		if err := own.validate(); err != nil {
			return err
		}
	}
	possible := append(slices.Sorted(maps.Keys(kubeletStalls)),
		lifecycle.ReasonAwaitingPod, lifecycle.ReasonPodRefused, lifecycle.ReasonSchedulingGated, lifecycle.ReasonUnschedulable)
	switch {
	case r.For < 0:
		return fmt.Errorf("a negative For, %s", r.For)
	case r.Stall == "" || slices.Contains(possible, r.Stall):
		return nil
	}
	return fmt.Errorf("the Stall %q, which is not a way for a pod not to start: use one of %v. "+
		"For a scan that fails or crashes, set ExitCode; for trouble with a node, change or delete the node", r.Stall, possible)
}
