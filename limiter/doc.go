// Package limiter decides when a scan Job may be created.
//
// A [Limiter] caps the scans that run at once: in total, on each node and in each
// group. It reserves a slot before the Job is created, so a stale cache cannot
// make it overshoot. It wakes the next waiter as soon as a slot frees, so no slot
// idles between polls. Targets that stall or fail do not hold up the healthy ones.
//
// The limiter has no client. A host wires four things:
//
//   - [Limiter.Handler], to its Job informer;
//   - [Limiter.Run], in a goroutine;
//   - [Limiter.Acquire], before each create;
//   - [Limiter.Created], after each create.
//
// [Limiter.Report] adds what a Job's own status does not show: that it is stalled,
// stuck or short of room, that it ended under a sidecar, or that its result is not
// yet stored. A host that reports should also delete what [Limiter.Surplus] names.
//
// The count is rebuilt from the informer after a restart, and [Limiter.Adopt] and
// [Limiter.Restore] bring back the rest. A limiter bounds one process. Replicas need
// leader election, and the hard cap is a ResourceQuota on count/jobs.batch.
//
// # The states of a key
//
// A key that asks is waiting, until a slot is offered to it and it is woken. When
// it asks again it is admitted, and the slot is reserved until the handler shows
// its Job. If the Job succeeds, the key is forgotten. If it fails, the key backs
// off, or after too many failures is parked, and is woken when it is due.
//
// A request from a key that has failed or given way is a retry, and any other is a
// first try. First tries go first, and spare scans last. When ten keys have failed or given
// way with no success between, the fault is shared, and retries go one at a time as probes.
//
// # The states of a Job
//
// A Job holds a slot while it is active, and for a limited time while it is dying:
// being deleted, or waiting for its pods to stop. An active Job that is reported
// Pending with a Fault is stalled. Its patience is how long it may stay so, at least
// [Config.GiveWayAfter]. After that it gives way if a first try needs its slot:
// Surplus names it, the host deletes it, and its key is woken to retry.
//
// A finished Job holds no slot. It is uncollected until its result is stored, and
// then kept until it is deleted. Its name is in use until it is gone.
package limiter
