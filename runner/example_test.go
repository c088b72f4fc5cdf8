package runner_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/runnertest"
)

// reportKernels prints each node's kernel version once a day, until ctx ends.
func reportKernels(ctx context.Context, client kubernetes.Interface, namespace, image string) error {
	r, err := runner.New(client, runner.Config{Name: "kernels", Namespaces: []string{namespace}}, runner.Hooks{
		Collect: func(_ context.Context, result runner.Result) error {
			fmt.Println(result.Key, "runs", strings.TrimSpace(result.Outputs[0].Message))
			return nil
		},
		Changed: func(_ context.Context, state runner.State) error {
			log.Println(state.Key, state.Stage, state.Message) // the cause and the cure
			return nil
		},
	})
	if err != nil {
		return err
	}
	scanner := jobspec.Config{Namespace: namespace}
	scanner.Template.Spec.Containers = []corev1.Container{
		{Name: "scan", Image: image, Command: []string{"sh", "-c", "uname -r >/dev/termination-log"}},
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		target := placement.Target{Mode: placement.OnNode, Node: node.Name}
		if err := r.Submit(runner.Scan{Key: node.Name, Target: target, Spec: scanner, Every: 24 * time.Hour}); err != nil {
			return err // bad input; names every bad field
		}
	}
	return r.Start(ctx)
}

// A whole host. It scans the Linux node, waits for the cordoned one and skips the Windows one.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	script := func(*batchv1.Job) runnertest.Run { return runnertest.Run{Message: "6.8.0\n"} }
	cluster := runnertest.New(noTest{}, script,
		placementtest.Node("linux-1"),
		placementtest.Node("cordoned-1", placementtest.Cordoned()),
		placementtest.Node("windows-1", placementtest.OS("windows")),
	)
	jobs, err := cluster.BatchV1().Jobs("scans").Watch(ctx, metav1.ListOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	go func() { // a real host runs on, and this one ends with its first Job
		for event := range jobs.ResultChan() {
			if event.Type == watch.Deleted {
				cancel()
			}
		}
	}()

	if err := reportKernels(ctx, cluster, "scans", "busybox:1.37"); err != nil {
		log.Print(err)
	}
	// Output: linux-1 runs 6.8.0
}

// noTest stands in for the *testing.T that a test gives to runnertest.
type noTest struct{}

func (noTest) Helper()                           {}
func (noTest) Cleanup(func())                    {}
func (noTest) Errorf(format string, args ...any) { log.Printf(format, args...) }
func (noTest) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
