// Package lifecycle says what became of a scan Job and what to do with it.
//
// A Job's own status tells little, and late: one whose image is missing stays
// active until its deadline, which then deletes the pod that said why. Classify
// reads the Job with whatever else the host has, its pods, their node and
// events, and answers with a phase, a cause and one of three actions:
//
//	s := lifecycle.Classify(lifecycle.Observation{Job: job, Pods: pods, PodsKnown: true, Collected: stored, Now: time.Now()}, cfg)
//	switch s.Action {
//	case lifecycle.Wait:    // look again on a change, or after s.RecheckAfter if that is not zero
//	case lifecycle.Collect: // store the result of s.Containers, then classify again
//	case lifecycle.Delete:  // delete with lifecycle.DeleteOptions(job)
//	}
//
// Missing evidence makes the answer later or vaguer. It never deletes a scan
// that is healthy, or a result that is unread without declaring it lost.
//
// # Results
//
// The scan containers are the regular containers of the Job's template, less
// Config.Sidecars. A scan has Succeeded as soon as they have all ended well, whatever
// the Job says. Exit code 0 is no success after an OOM kill, after the container was told
// to stop, or if a container of the pod ran another digest than the planned one. A Job
// that was stored without a planned image volume has Failed even if it is Complete.
//
// A Job of several pods needs a result for each completion, or for those that its
// successPolicy asks for. A Job that is managedBy another controller is judged by its
// own status. Any good container is collected before its Job is deleted.
//
// Retries inside a Job are waited for, with the Job controller's back-off added to the
// grace period. Under OnFailure, the pod's or the container's own, an exit is not final.
// A container's restartPolicyRules are read if the host is built with k8s.io/api v0.34 or later.
//
// # Versions
//
// The package works on any Job from Kubernetes 1.29 on, whoever built it. It
// has no client, clock or state.
package lifecycle
