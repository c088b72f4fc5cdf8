package limiter_test

import (
	"context"
	"fmt"
	"log"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/workqueue"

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
	lim, err := limiter.New(limiter.Config{Max: 1}, queue.Add)
	if err != nil {
		log.Fatal(err)
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	registration, err := factory.Batch().V1().Jobs().Informer().AddEventHandler(lim.Handler())
	if err != nil {
		log.Fatal(err)
	}
	factory.Start(ctx.Done())
	<-watching
	go lim.Run(ctx, registration.HasSynced)

	images := []string{"nginx", "redis", "postgres"}
	for _, image := range images {
		queue.Add(image)
	}
	for started := map[string]bool{}; len(started) < len(images); {
		image, _ := queue.Get()
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "scans", Name: "scan-" + image}}
		if started[image] {
			lim.Cancel(image)
		} else if v := lim.Acquire(limiter.Request[string]{Key: image, Job: job}); !v.Admitted {
			queue.AddAfter(image, v.RetryAfter) // only a safety net
		} else {
			created, err := jobs.Create(ctx, job, metav1.CreateOptions{})
			lim.Created(image, created, err)
			if started[image] = err == nil; started[image] {
				fmt.Println("created", created.Name)
				go complete(ctx, client, created)
			}
		}
		queue.Done(image)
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
		log.Fatal(err)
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

func ExampleParseConfig() {
	cfg, err := limiter.ParseConfig([]byte("max: 5\nmaxPerNode: 1\nparkFor: 1d\n"))
	fmt.Println(cfg.Max, cfg.MaxPerNode, cfg.ParkFor.Duration, err)

	_, err = limiter.ParseConfig([]byte("max: -5\n"))
	fmt.Println(err)
	// Output:
	// 5 1 24h0m0s <nil>
	// max: Invalid value: -5: must not be negative
}
