// Package limiter decides when a scan Job may be created.
//
// A [Limiter] caps the scans that run at once, in total and on each node. It
// reserves a slot before the Job is created, so a stale cache cannot make it
// overshoot. It wakes the next waiter as soon as a slot frees, so no slot idles
// between polls. It backs off and then parks a target that keeps failing, so
// that target cannot jam the others.
//
// The limiter has no client. A host wires four things:
//
//   - [Limiter.Handler], to its Job informer;
//   - [Limiter.Run], in a goroutine;
//   - [Limiter.Acquire], before each create;
//   - [Limiter.Created], after each create.
//
// [Limiter.Report] adds what a Job's own status does not show: that it is
// stuck, that it ended under a sidecar, or that its result is not yet stored.
//
// The count is rebuilt from the informer after a restart; failure history is
// not. A limiter bounds one process. Replicas need leader election, and the
// hard cap is a ResourceQuota on count/jobs.batch.
package limiter
