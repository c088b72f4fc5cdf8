package simcluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/dump"
	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

// Each captured Job is run here, and must come to the state that it had on real kubelets.
func TestStatesMatchTheCaptures(t *testing.T) {
	cases := map[string]struct {
		run   simcluster.Run
		node  []pt.NodeOption
		quota corev1.ResourceList
	}{
		"succeeded":                   {},
		"native-sidecar":              {},
		"exit-3":                      {run: simcluster.Run{ExitCode: 3}},
		"oom-killed":                  {run: simcluster.Run{ExitCode: 137}},
		"init-container-failed":       {run: simcluster.Run{Containers: map[string]simcluster.Run{"INIT": {ExitCode: 1}}}},
		"evicted-exit-zero":           {run: simcluster.Run{Evicted: true}},
		"deadline-ran-too-long":       {run: simcluster.Run{For: simcluster.Forever}},
		"deadline-never-started":      {run: simcluster.Run{Stall: lifecycle.ReasonErrImageNeverPull}},
		"image-pull-backoff":          {run: simcluster.Run{Stall: lifecycle.ReasonImagePullFailed}},
		"image-not-on-node":           {run: simcluster.Run{Stall: lifecycle.ReasonErrImageNeverPull}},
		"invalid-image-name":          {run: simcluster.Run{Stall: lifecycle.ReasonInvalidImageName}},
		"secret-missing":              {run: simcluster.Run{Stall: lifecycle.ReasonContainerConfigError}},
		"volume-never-mounts":         {run: simcluster.Run{Stall: lifecycle.ReasonVolumeFailed}},
		"pod-refused-by-pod-security": {run: simcluster.Run{Stall: lifecycle.ReasonPodRefused}},
		"pod-refused-by-quota":        {quota: amounts("pods", "0")},
		"pinned-to-full-node":         {node: []pt.NodeOption{allocatable("cpu", "1m")}},
		"kubelet-out-of-cpu":          {node: []pt.NodeOption{allocatable("cpu", "1m")}},
		"pinned-to-cordoned-node":     {node: []pt.NodeOption{pt.Cordoned()}},
		"pinned-to-tainted-node":      {node: []pt.NodeOption{pt.Taint("dedicated", "db", corev1.TaintEffectNoSchedule)}},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			captured := readCapture(t, name)
			job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: captured.Job.Name}, Spec: *captured.Job.Spec.DeepCopy()}
			job.Spec.Selector, job.Spec.Template.Labels = nil, nil
			if job.Spec.ActiveDeadlineSeconds != nil && captured.Job.Status.Failed > 0 {
				job.Spec.ActiveDeadlineSeconds = ptr.To[int64](1)
			}
			if run, ok := tc.run.Containers["INIT"]; ok {
				tc.run.Containers = map[string]simcluster.Run{job.Spec.Template.Spec.InitContainers[0].Name: run}
			}
			node := lifecycle.NodeOf(captured.Job, captured.Pods)
			if node == "" {
				node = "node-a"
			}
			objects := []runtime.Object{pt.Node(node, tc.node...)}
			if tc.quota != nil {
				objects = append(objects, quota(tc.quota))
			}
			c := simcluster.New(t, simcluster.Options{Script: always(tc.run)}, objects...)
			create(t, c, job)

			require.EventuallyWithT(t, func(t *assert.CollectT) {
				got := observe(c, job.Name)
				assert.Equal(t, outline(captured), outline(got))
				assert.Subset(t, eventReasons(captured), eventReasons(got))
			}, patience, tick)
		})
	}
}

func readCapture(t *testing.T, name string) lifecycle.Observation {
	file, err := os.Open(filepath.Join("../../lifecycle/testdata/captures", name+".yaml"))
	require.NoError(t, err)
	defer file.Close()
	objects, err := dump.Read(file)
	require.NoError(t, err)
	return lifecycle.Observation{Job: objects.Jobs[0], Pods: objects.Pods, PodsKnown: true, Events: objects.Events}
}

// outline is a state without its names, times and messages, and with its verdict an hour on.
func outline(o lifecycle.Observation) []string {
	o.Now = o.Job.CreationTimestamp.Add(time.Hour)
	verdict, job := lifecycle.Classify(o, lifecycle.Config{}), o.Job.Status
	lines := []string{
		fmt.Sprint("verdict ", verdict.Phase, " ", verdict.Reason, " ", verdict.Fault, " ", verdict.Action, " ", verdict.Retry, " ", verdict.Lacks),
		fmt.Sprint("job ", job.Active, ptr.Deref(job.Ready, 0), ptr.Deref(job.Terminating, 0), job.Succeeded, job.Failed, job.StartTime != nil, job.CompletionTime != nil),
	}
	for _, c := range job.Conditions {
		lines = append(lines, fmt.Sprint("job ", c.Type, " ", c.Status, " ", c.Reason, " ", c.Message))
	}
	for _, pod := range o.Pods {
		lines = append(lines, fmt.Sprint("pod ", pod.Status.Phase, " ", pod.Status.Reason, " bound ", pod.Spec.NodeName != ""))
		for _, c := range pod.Status.Conditions {
			lines = append(lines, fmt.Sprint("pod ", c.Type, " ", c.Status))
		}
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			state := "running"
			switch waiting, exit := c.State.Waiting, c.State.Terminated; {
			case waiting != nil && waiting.Reason == "ImagePullBackOff":
				state = "ErrImagePull" // a real kubelet alternates between the two
			case waiting != nil:
				state = waiting.Reason
			case exit != nil:
				state = exit.Reason
			}
			lines = append(lines, fmt.Sprint("container ", c.Name, " ", state, " ready ", c.Ready))
		}
	}
	slices.Sort(lines)
	return lines
}

func eventReasons(o lifecycle.Observation) (reasons []string) {
	for _, e := range o.Events {
		reasons = append(reasons, fmt.Sprint(e.InvolvedObject.Kind, " ", e.InvolvedObject.FieldPath, " ", e.Type, " ", e.Reason))
	}
	return reasons
}
