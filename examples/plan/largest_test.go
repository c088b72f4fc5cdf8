package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	pt "github.com/scanjob/scanjob/placement/placementtest"
)

const (
	podsPerNode    = 30
	daemonsPerNode = 3
	replicas       = 9
)

// writeBusyCluster writes what "kubectl get nodes,pods -A -o json" would. Each
// node runs three DaemonSets. The other pods belong to Deployments of nine
// replicas, three to an image, and every second of those has a mesh sidecar.
// It returns the number of distinct images.
func writeBusyCluster(w io.Writer, nodes int) (images int, err error) {
	out := bufio.NewWriterSize(w, 1<<20)
	separator := "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n        "
	write := func(obj runtime.Object) {
		item, _ := json.MarshalIndent(obj, "        ", "    ") // API objects always marshal.
		fmt.Fprintf(out, "%s%s", separator, item)              // Flush reports a failure.
		separator = ",\n        "
	}
	for i := range nodes {
		write(busyNode(i))
	}
	for i := range nodes * daemonsPerNode {
		daemon := fmt.Sprintf("agent-%d", i/nodes)
		write(fatten(pt.Pod("kube-system", fmt.Sprintf("%s-%05d", daemon, i), busyNodeName(i%nodes),
			"registry.example.com/system/"+daemon+":v1.2.3", pt.OwnedBy("apps/v1", "DaemonSet", daemon))))
	}
	apps := nodes * (podsPerNode - daemonsPerNode) / replicas
	for i := range apps * replicas {
		app := i / replicas
		owner := fmt.Sprintf("service-%05d-7c46b48fd5", app)
		options := []pt.PodOption{pt.OwnedBy("apps/v1", "ReplicaSet", owner)}
		if app%2 == 0 {
			const mesh = "registry.example.com/mesh/proxy:1.24.1"
			options = append(options, pt.InitContainer("mesh-init", mesh), pt.Container("mesh-proxy", mesh))
		}
		write(fatten(pt.Pod(fmt.Sprintf("team-%03d", app/30), fmt.Sprintf("%s-%05d", owner, i%replicas), busyNodeName(i%nodes),
			fmt.Sprintf("registry.example.com/apps/service-%04d:2025.01.31", app/3), options...)))
	}
	fmt.Fprint(out, "\n    ],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n")
	return daemonsPerNode + apps/3 + 1, out.Flush()
}

func busyNodeName(i int) string {
	return fmt.Sprintf("ip-10-0-%d-%d.eu-west-1.compute.internal", i/250, i%250)
}

func hexOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// busyNode lists fifty images, as many as a kubelet reports.
func busyNode(i int) *corev1.Node {
	node := pt.Node(busyNodeName(i),
		pt.Label(corev1.LabelInstanceTypeStable, "m6i.2xlarge"),
		pt.Label(corev1.LabelTopologyRegion, "eu-west-1"),
		pt.Label(corev1.LabelTopologyZone, "eu-west-1"+string(rune('a'+i%3))))
	node.Annotations = map[string]string{"csi.volume.kubernetes.io/nodeid": `{"ebs.csi.aws.com":"i-` + hexOf(node.Name)[:17] + `"}`}
	node.Status.Capacity = node.Status.Allocatable
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: pressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNo" + string(pressure), Message: "kubelet has no pressure",
		})
	}
	for j := range 50 {
		name := fmt.Sprintf("registry.example.com/apps/service-%04d", (i+j*100)%5000)
		node.Status.Images = append(node.Status.Images,
			corev1.ContainerImage{Names: []string{name + "@sha256:" + hexOf(name+":2025.01.31"), name + ":2025.01.31"}, SizeBytes: 1 << 27})
	}
	return node
}

// fatten adds what a pod in a real cluster has besides what the builders set.
func fatten(pod *corev1.Pod) *corev1.Pod {
	id, started := hexOf(pod.Namespace+"/"+pod.Name), metav1.Unix(1700000000, 0)
	pod.UID, pod.ResourceVersion, pod.CreationTimestamp = types.UID(id[:36]), "123456789", started
	pod.Labels = map[string]string{"app.kubernetes.io/name": pod.Name, "pod-template-hash": "7c46b48fd5", "team": pod.Namespace}
	pod.Annotations = map[string]string{"checksum/config": id, "prometheus.io/scrape": "true"}

	spec, status, token := &pod.Spec, &pod.Status, "kube-api-access-"+id[:5]
	spec.RestartPolicy, spec.DNSPolicy, spec.SchedulerName = corev1.RestartPolicyAlways, corev1.DNSClusterFirst, corev1.DefaultSchedulerName
	spec.ServiceAccountName, spec.TerminationGracePeriodSeconds = "default", ptr.To[int64](30)
	spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: ptr.To(true)}
	spec.Volumes = []corev1.Volume{{Name: token, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}},
	}}}}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: ptr.To[int64](300),
		})
	}
	amounts := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("256Mi")}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Args, c.Env = []string{"--port=8080"}, []corev1.EnvVar{{Name: "POD", Value: pod.Name}, {Name: "LOG_LEVEL", Value: "info"}}
			c.Resources = corev1.ResourceRequirements{Requests: amounts, Limits: amounts}
			c.VolumeMounts = []corev1.VolumeMount{{Name: token, ReadOnly: true, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"}}
			c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(8080)}}}
			c.ImagePullPolicy, c.TerminationMessagePath = corev1.PullIfNotPresent, corev1.TerminationMessagePathDefault
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i := range statuses {
			statuses[i].ContainerID, statuses[i].Started = "containerd://"+hexOf(id+statuses[i].Name), ptr.To(true)
		}
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: started})
	}
	status.StartTime, status.QOSClass = &started, corev1.PodQOSGuaranteed
	status.PodIP, status.PodIPs = "10.1.2.3", []corev1.PodIP{{IP: "10.1.2.3"}}
	return pod
}

// The memory benchmark's input, small enough for every run.
func TestBusyClusterScansEachImageOnce(t *testing.T) {
	const nodes = 20
	var dump bytes.Buffer
	images, err := writeBusyCluster(&dump, nodes)
	require.NoError(t, err)
	assert.Greater(t, dump.Len()/(nodes*podsPerNode), 8000, "bytes a pod")
	got := plan(dump.String(), "-f", "-", "--by-image")
	assert.Contains(t, got.out, fmt.Sprintf("Coverage: %d of %d images placed; 0 waiting, 0 skipped.\n", images, images))
}
