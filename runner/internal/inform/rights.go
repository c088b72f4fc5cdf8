package inform

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
)

const (
	checkTimeout = 30 * time.Second
	// unauthorizedFor is how long 401s are waited out. The API server also gives one
	// when its authenticator has a passing error.
	unauthorizedFor = time.Minute
)

// ListWatcher is a typed client whose lists are of type L.
type ListWatcher[L metav1.ListInterface] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// CheckRights fails if client may not list or watch, which an informer would only
// log for ever, or if its credentials keep being refused. It waits out any other
// error, until ctx ends. The error for a missing right is a Forbidden, and starts with who.
func CheckRights[L metav1.ListInterface](ctx context.Context, who string, client ListWatcher[L], resource, namespace string) error {
	var unauthorizedSince time.Time
	for failures := 1; ; failures++ {
		verb, err := tryListWatch(ctx, client)
		switch {
		case err == nil || ctx.Err() != nil:
			return nil
		case apierrors.IsForbidden(err):
			return MissingRight(who, verb, resource, namespace, err)
		case !apierrors.IsUnauthorized(err):
			unauthorizedSince = time.Time{}
		case unauthorizedSince.IsZero():
			unauthorizedSince = time.Now()
		case time.Since(unauthorizedSince) >= unauthorizedFor:
			return fmt.Errorf("the API server has refused the credentials of %s for %s; check its token or certificate: %w", who, unauthorizedFor, err)
		}
		if failures == 1 {
			klog.FromContext(ctx).Error(err, "Cannot read from the API server; will try again", "resource", resource)
		}
		Sleep(ctx, min(RetryDelay(failures), 5*time.Second))
	}
}

// MissingRight names the right for want of which a request got err.
func MissingRight(who, verb, resource, namespace string, err error) error {
	scope := "across the cluster"
	if namespace != metav1.NamespaceAll {
		scope = "in namespace " + namespace
	}
	return fmt.Errorf("%s needs the right to %s %s %s: %w", who, verb, resource, scope, err)
}

func tryListWatch[L metav1.ListInterface](ctx context.Context, client ListWatcher[L]) (verb string, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	list, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "list", err
	}
	watcher, err := client.Watch(ctx, metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	if err != nil {
		return "watch", err
	}
	watcher.Stop()
	return "", nil
}

// RetryDelay is the wait after the nth failed call in a row, from a quarter of a second to half a minute.
func RetryDelay(n int) time.Duration {
	return min(125*time.Millisecond<<min(n, 8), 30*time.Second)
}

// Sleep returns after d, or when ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
