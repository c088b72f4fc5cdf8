package simcluster

import (
	"context"
	"maps"
	"net"
	"os"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The faults here are those that clients see. The controllers see none of them.

// Lag delays, for every watch, the changes from now on to a resource such as "pods". Lists and gets stay fresh.
func (c *Cluster) Lag(resource string, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store.lags[resource] = d
}

// Refuse answers a request such as "delete jobs" or "get pods/log" with an HTTP status. Zero allows it again.
func (c *Cluster) Refuse(request string, status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refused[request] = status
}

// Outage breaks every watch, and refuses connections for the next d. Pods go on running. It does not wait.
func (c *Cluster) Outage(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if end := time.Now().Add(d); end.After(c.downUntil) {
		c.downUntil = end
	}
	c.store.endWatches()
}

// Compact forgets past changes and breaks every watch, so that an informer that is behind must list again.
func (c *Cluster) Compact() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.store.tables {
		t.forget(len(t.history))
	}
	c.store.endWatches()
}

// An Interceptor stands between the clients and the API server, and may block. It calls
// serve at most once. The client gets the error that it returns: an API error as the
// server's answer, and any other as the connection's. An error after serve has
// succeeded leaves the client in doubt.
type Interceptor func(ctx context.Context, r Request, serve func() error) error

// Intercept sets the cluster's one interceptor. Nil removes it.
func (c *Cluster) Intercept(f Interceptor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = f
}

// Requests counts those that have reached the server, by verb and resource, such as "create jobs".
func (c *Cluster) Requests() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.requests)
}

func (c *Cluster) interceptor() Interceptor {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.intercept == nil {
		return func(_ context.Context, _ Request, serve func() error) error { return serve() }
	}
	return c.intercept
}

// receive counts a request, and returns the fault that it meets.
func (c *Cluster) receive(r *request) error {
	if c.closed || time.Now().Before(c.downUntil) {
		return &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	}
	c.requests[r.String()]++
	if status := c.refused[r.String()]; status != 0 {
		return apierrors.NewGenericServerResponse(status, r.Verb, r.kind.resource.GroupResource(), r.Name, "refused by the test", 0, false)
	}
	return nil
}
