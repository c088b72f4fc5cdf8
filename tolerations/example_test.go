package tolerations_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/tolerations"
)

func ExamplePolicy_ClassOf() {
	policy := tolerations.Policy{Transient: []string{"example.com/"}}
	for _, key := range []string{"nvidia.com/gpu", "example.com/warming-up", "karpenter.sh/disrupted"} {
		fmt.Println(key, policy.ClassOf(corev1.Taint{Key: key}))
	}
	// Output:
	// nvidia.com/gpu Reserved
	// example.com/warming-up Transient
	// karpenter.sh/disrupted Leaving
}
