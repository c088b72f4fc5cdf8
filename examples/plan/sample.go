package main

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	pt "github.com/scanjob/scanjob/placement/placementtest"
)

// sampleDump is a small cluster with a node of each troublesome kind.
func sampleDump() ([]byte, error) {
	const gpu = "nvidia.com/gpu"
	web := pt.OwnedBy("apps/v1", "ReplicaSet", "web")
	return json.Marshal([]runtime.Object{
		pt.Node("linux-1"),
		pt.Node("arm-1", pt.Architecture("arm64")),
		pt.Node("windows-1", pt.OS("windows")),
		pt.Node("control-1", pt.ControlPlane()),
		pt.Node("gpu-1", pt.Taint(gpu, "present", corev1.TaintEffectNoSchedule)),
		pt.Node("cordoned-1", pt.Cordoned()),
		pt.Node("draining-1", pt.Draining()),
		pt.Node("fargate-1", pt.Fargate()),

		pt.Pod("shop", "web-a", "draining-1", "example.com/web:1.4", web),
		pt.Pod("shop", "web-b", "linux-1", "example.com/web:1.4", web),
		pt.Pod("shop", "api", "arm-1", "example.com/api:2.0"),
		pt.Pod("shop", "db-0", "cordoned-1", "example.com/db:17", pt.OwnedBy("apps/v1", "StatefulSet", "db")),
		pt.Pod("shop", "iis", "windows-1", "example.com/iis:10"),
		pt.Pod("shop", "mailer", "fargate-1", "example.com/mailer:3"),
		pt.Pod("ml", "train", "gpu-1", "example.com/train:7",
			pt.Tolerating(corev1.Toleration{Key: gpu, Operator: corev1.TolerationOpExists})),
	})
}
