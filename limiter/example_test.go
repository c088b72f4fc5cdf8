package limiter_test

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/workqueue"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// Three images go through one slot. Nothing polls: each is woken when the scan
// before it ends.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	client, watching := newFakeCluster()
	jobs := client.BatchV1().Jobs("scans")

	queue := workqueue.NewTypedDelayingQueue[string]()
	defer queue.ShutDown()
	factory := informers.NewSharedInformerFactory(client, 0)
	jobInformer := factory.Batch().V1().Jobs().Informer()

	lim, err := limiter.New(limiter.Config{Max: 1}, queue.Add)
	if err != nil {
		panic(err)
	}
	registration, err := jobInformer.AddEventHandler(lim.Handler())
	if err != nil {
		panic(err)
	}
	go lim.Run(ctx, registration.HasSynced)
	factory.Start(ctx.Done())
	<-watching

	started := map[string]bool{}
	reconcile := func(key string) {
		if started[key] {
			lim.Cancel(key)
			return
		}
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: "scan-" + key}}
		v := lim.Acquire(limiter.Request[string]{Key: key, Job: job})
		if !v.Admitted {
			queue.AddAfter(key, v.RetryAfter) // a safety net; the wake comes first
			return
		}
		created, err := jobs.Create(ctx, job, metav1.CreateOptions{})
		lim.Created(key, created, err) // on an error too: the key is woken when it should try again
		if err == nil {
			started[key] = true
			fmt.Println("created", created.Name)
			go complete(ctx, client, created)
		}
	}

	images := []string{"nginx", "redis", "postgres"}
	for _, image := range images {
		queue.Add(image)
	}
	for len(started) < len(images) {
		key, _ := queue.Get()
		reconcile(key)
		queue.Done(key)
	}
	// Unordered output:
	// created scan-nginx
	// created scan-redis
	// created scan-postgres
}

// complete stands in for the Job controller.
func complete(ctx context.Context, client *fake.Clientset, job *batchv1.Job) {
	job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
	if _, err := client.BatchV1().Jobs(job.Namespace).UpdateStatus(ctx, job, metav1.UpdateOptions{}); err != nil {
		panic(err)
	}
}

// newFakeCluster returns a fake client, and a channel that is closed once it is
// watched. Unlike an API server, it loses what is written before then.
func newFakeCluster() (*fake.Clientset, <-chan struct{}) {
	client, watching := fake.NewSimpleClientset(), make(chan struct{})
	client.PrependWatchReactor("jobs", func(action clienttesting.Action) (bool, watch.Interface, error) {
		defer close(watching)
		w, err := client.Tracker().Watch(action.GetResource(), action.GetNamespace())
		return true, w, err
	})
	return client, watching
}

// Two finished Jobs are kept where the budget allows one, so the older goes early.
func ExampleLimiter_Surplus() {
	ctx, client := context.Background(), fake.NewSimpleClientset()
	lim, err := limiter.New[string](limiter.Config{MaxKept: 1}, nil,
		limiter.WithSurplusWake(func() { fmt.Println("there is a surplus") }))
	if err != nil {
		panic(err)
	}
	for _, name := range []string{"scan-nginx", "scan-redis"} {
		job, err := client.BatchV1().Jobs("scans").Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err != nil {
			panic(err)
		}
		lim.Handler().OnAdd(job, false) // as the informer would
		lim.Report(job, lifecycle.Status{Phase: lifecycle.Succeeded, Action: lifecycle.Wait})
	}

	for _, job := range lim.Surplus() {
		err := client.BatchV1().Jobs(job.Namespace).Delete(ctx, job.Name, lifecycle.DeleteOptions(job))
		fmt.Println("deleted", job.Name, err)
	}
	// Output:
	// there is a surplus
	// deleted scan-nginx <nil>
}

func ExampleParseConfig() {
	cfg, err := limiter.ParseConfig([]byte("max: 5\nmaxPerNode: 1\nparkFor: 1d\n"))
	fmt.Println(cfg.Max, cfg.MaxPerNode, cfg.ParkFor.Duration, err)

	_, err = limiter.ParseConfig([]byte("max: -5\n"))
	fmt.Println(err)
	// Output:
	// 5 1 24h0m0s <nil>
	// max: Invalid value: -5: must not be negative
}
