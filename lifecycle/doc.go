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
// The package works on any Job from Kubernetes 1.29 on, whoever built it. It
// has no client, clock or state.
package lifecycle
