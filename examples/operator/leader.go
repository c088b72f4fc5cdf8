package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const renewDeadline = 10 * time.Second

func newLock(config *rest.Config, namespace string) (resourcelock.Interface, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	self := resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())}
	return resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, namespace, operatorName, self, config, renewDeadline)
}

// asLeader calls term once this process leads, and ends term's context if the
// lead is lost. A limiter bounds one process, so only one may scan.
func asLeader(ctx context.Context, lock resourcelock.Interface, log *slog.Logger, term func(context.Context) error) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: patientLock{lock}, LeaseDuration: 15 * time.Second, RenewDeadline: renewDeadline, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
			OnNewLeader: func(holder string) {
				if holder != "" && holder != lock.Identity() {
					log.Warn("waiting, since another operator holds the lease", "holder", holder)
				}
			},
		},
	})
	if err != nil {
		return err
	}
	resigned := make(chan struct{})
	ctx, resign := context.WithCancel(ctx)
	go func() { defer close(resigned); elector.Run(ctx) }()
	select {
	case <-ctx.Done():
	case leading := <-elected:
		err = term(leading)
	}
	resign()
	<-resigned
	release(lock, log)
	return err
}

// patientLock lets a request that is under way finish when the elector is stopped. The elector
// would log a cancelled one as an error, and it might yet overwrite the release.
type patientLock struct{ resourcelock.Interface }

func (l patientLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := deadlineOnly(ctx)
	defer cancel()
	return l.Interface.Get(ctx)
}

func (l patientLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := deadlineOnly(ctx)
	defer cancel()
	return l.Interface.Update(ctx, record)
}

// deadlineOnly keeps ctx's deadline, which bounds a renewal, and drops its cancellation.
func deadlineOnly(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, set := ctx.Deadline(); set {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithCancel(context.WithoutCancel(ctx)) // the lock's client has a timeout
}

// release lets a standby take over at once. ReleaseOnCancel would do so before
// the term has ended, and would hold up its end when the API server hangs.
func release(lock resourcelock.Interface, log *slog.Logger) {
	ctx := context.Background() // the lock's client has a timeout
	record, _, err := lock.Get(ctx)
	if err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity = ""
		err = lock.Update(ctx, *record)
	}
	if err != nil {
		log.Info("the lease is left to expire", "error", err)
	}
}
