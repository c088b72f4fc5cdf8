package main

import (
	"context"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// asLeader calls term once this process leads, and ends term's context if the
// lead is lost. A limiter bounds one process, so only one may scan. The lease is
// given up only after term has returned.
func asLeader(ctx context.Context, client kubernetes.Interface, namespace string, term func(context.Context) error) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: "scanjob-operator"},
			Client:     client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() { defer close(resigned); elector.Run(campaign) }()
	defer func() { resign(); <-resigned }()

	select {
	case <-ctx.Done():
		return nil
	case leading := <-elected:
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		context.AfterFunc(leading, cancel)
		return term(ctx)
	}
}
