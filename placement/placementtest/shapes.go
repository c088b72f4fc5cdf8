package placementtest

import corev1 "k8s.io/api/core/v1"

func machine(instanceType, region, zone string) NodeOption {
	return labels(map[string]string{
		corev1.LabelInstanceTypeStable: instanceType,
		corev1.LabelTopologyRegion:     region,
		corev1.LabelTopologyZone:       zone,
	})
}

// EKS gives the node the usual labels of an Amazon EKS managed node group.
func EKS() NodeOption {
	return all(machine("m6i.xlarge", "us-east-1", "us-east-1a"), labels(map[string]string{
		"eks.amazonaws.com/nodegroup":    "default",
		"eks.amazonaws.com/capacityType": "ON_DEMAND",
	}))
}

// Fargate gives the node the label and taint of an EKS Fargate node.
func Fargate() NodeOption {
	const key = "eks.amazonaws.com/compute-type"
	return all(Label(key, "fargate"), Taint(key, "fargate", corev1.TaintEffectNoSchedule))
}

// GKE gives the node the usual labels of a Google Kubernetes Engine node pool.
func GKE() NodeOption {
	return all(machine("e2-standard-4", "us-central1", "us-central1-a"), labels(map[string]string{
		"cloud.google.com/gke-nodepool":          "default-pool",
		"cloud.google.com/gke-os-distribution":   "cos",
		"cloud.google.com/gke-container-runtime": "containerd",
	}))
}

// AKS gives the node the usual labels of an Azure Kubernetes Service user pool.
func AKS() NodeOption {
	return all(machine("Standard_D4s_v5", "eastus", "eastus-1"), labels(map[string]string{
		"kubernetes.azure.com/agentpool": "nodepool1",
		"kubernetes.azure.com/mode":      "user",
	}))
}

// Kind makes the node a worker of a kind cluster, which has no labels but the
// kubelet's own. Add [ControlPlane] for the control plane.
func Kind() NodeOption {
	return func(node *corev1.Node) {
		node.Spec.ProviderID = "kind://docker/kind/" + node.Name
		node.Labels["beta.kubernetes.io/os"] = node.Labels[corev1.LabelOSStable]
		node.Labels["beta.kubernetes.io/arch"] = node.Labels[corev1.LabelArchStable]
	}
}
