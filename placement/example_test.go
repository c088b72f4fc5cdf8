package placement_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
)

func ExampleDecide() {
	nodes := []*corev1.Node{
		placementtest.Node("control-1", placementtest.ControlPlane()),
		placementtest.Node("worker-1", placementtest.Cordoned()),
	}
	for _, node := range nodes {
		d, err := placement.Decide(placement.Target{Mode: placement.OnNode, Node: node.Name}, nodes, nil, placement.Config{})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(node.Name, d.Outcome, d.Reason)
		for _, toleration := range d.Tolerations {
			fmt.Println("  tolerates", toleration.Key)
		}
	}
	// Output:
	// control-1 Place Eligible
	//   tolerates node-role.kubernetes.io/control-plane
	// worker-1 Wait NodeCordoned
}

func ExampleSurvey() {
	nodes := []*corev1.Node{
		placementtest.Node("worker-1"),
		placementtest.Node("worker-2"),
		placementtest.Node("worker-3", placementtest.Draining()),
	}
	target := placement.Target{Mode: placement.ImageLocal, Pods: []*corev1.Pod{
		placementtest.Pod("shop", "web-a", "worker-1", "example.com/web:1"),
		placementtest.Pod("shop", "web-b", "worker-3", "example.com/web:1"),
	}}
	verdicts, err := placement.Survey(target, nodes, nil, placement.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for _, verdict := range verdicts {
		fmt.Println(verdict.Node, verdict.Reason)
	}
	// Output:
	// worker-1 Eligible
	// worker-2 NotTargetNode
	// worker-3 NodeLeaving
}

func ExampleByImage() {
	nodes := []*corev1.Node{placementtest.Node("intel-1"), placementtest.Node("arm-1", placementtest.Architecture("arm64"))}
	pods := []*corev1.Pod{
		placementtest.Pod("shop", "cache", "intel-1", "example.com/cache:8"),
		placementtest.Pod("blog", "cache", "intel-1", "example.com/cache:8"),
		placementtest.Pod("edge", "cache", "arm-1", "example.com/cache:8"),
	}
	for _, target := range placement.ByImage(placement.ImageLocal, pods, nodes) {
		fmt.Println(target.Subject.FieldPath, "pods:", len(target.Pods))
	}
	// Output:
	// linux/amd64 pods: 2
	// linux/arm64 pods: 1
}
