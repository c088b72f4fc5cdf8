package placementtest_test

import (
	"fmt"
	"log"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/placement/placementtest"
)

func Example() {
	var cfg jobspec.Config
	cfg.Template.Spec.Containers = []corev1.Container{{Name: "scan", Image: "example.com/scanner:1"}}
	nodes := []*corev1.Node{
		placementtest.Node("control-1", placementtest.Kind(), placementtest.ControlPlane()),
		placementtest.Node("eks-1", placementtest.EKS()),
		placementtest.Node("fargate-1", placementtest.Fargate()),
		placementtest.Node("gke-1", placementtest.GKE(), placementtest.NotReady()),
		placementtest.Node("aks-1", placementtest.AKS(), placementtest.OS("windows")),
	}
	for _, node := range nodes {
		job, d, err := jobspec.Plan(placement.Target{Mode: placement.OnNode, Node: node.Name}, nodes, cfg)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(node.Name, d.Reason, placementtest.LandsOn(job, nodes))
	}
	// Output:
	// control-1 Eligible [control-1]
	// eks-1 Eligible [eks-1]
	// fargate-1 VirtualNode []
	// gke-1 NodeNotReady []
	// aks-1 OSMismatch []
}

func ExampleRead() {
	cluster, err := placementtest.Read(strings.NewReader(`
apiVersion: v1
kind: NodeList
items:
- metadata: {name: worker-1, labels: {kubernetes.io/os: linux}}
  spec: {unschedulable: true}
`))
	if err != nil {
		log.Fatal(err)
	}
	d, err := placement.Decide(placement.Target{Mode: placement.OnNode, Node: "worker-1"}, cluster.Nodes, nil, placement.Config{})
	fmt.Println(d.Outcome, d.Reason, err)
	// Output: Wait NodeCordoned <nil>
}
