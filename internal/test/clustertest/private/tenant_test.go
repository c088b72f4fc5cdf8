//go:build cluster

package private_test

import (
	"encoding/base64"
	"fmt"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/test/clustertest"
)

// holder is the node that the tenants' pods run on.
const holder = clustertest.NodeA

func basicAuth(password string) string {
	return base64.StdEncoding.EncodeToString([]byte(clustertest.RegistryUser + ":" + password))
}

func pullSecret(password, email string) *corev1.Secret {
	config := fmt.Sprintf(`{"auths": {"http://%s/v2/": {"auth": %q, "email": %q}}}`, clustertest.PrivateRegistry, basicAuth(password), email)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "pull"},
		Type:       corev1.SecretTypeDockerConfigJson, StringData: map[string]string{corev1.DockerConfigJsonKey: config},
	}
}

func goodSecret() *corev1.Secret { return pullSecret(clustertest.RegistryPassword, "") }

// publish pushes a new image to the private registry. Its /marker holds the host's namespace.
func (h *host) publish(files ...string) (image string) {
	image = clustertest.PrivateRegistry + "/" + h.namespace + "/app:1"
	// The kubelet sees no containerd namespace but k8s.io, so it has to pull.
	clustertest.Script(h.t, "node", holder, "ctr", "-n", h.namespace, "images", "import", "--no-unpack", clustertest.MakeImage(h.t, image, h.namespace, files...))
	clustertest.Script(h.t, "node", holder, "ctr", "-n", h.namespace, "images", "push", "--plain-http",
		"--user", clustertest.RegistryUser+":"+clustertest.RegistryPassword, image)
	return image
}

// runTenant runs image in a new namespace. Its pull secrets are one that does not exist, and then secrets.
func (h *host) runTenant(image string, secrets ...*corev1.Secret) []*corev1.Pod {
	namespace, names := h.Namespace(h.t, nil), []corev1.LocalObjectReference{{Name: "absent"}}
	for _, secret := range secrets {
		_, err := h.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
		require.NoError(h.t, err)
		names = append(names, corev1.LocalObjectReference{Name: secret.Name})
	}
	_, err := h.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: corev1.PodSpec{
		NodeName: holder, TerminationGracePeriodSeconds: ptr.To[int64](0), Containers: []corev1.Container{{Name: "app", Image: image}}, ImagePullSecrets: names,
	}}, metav1.CreateOptions{})
	require.NoError(h.t, err)
	var pods []*corev1.Pod
	clustertest.Eventually(h.t, patience, func() error {
		if pods = h.Pods(h.t, namespace); pods[0].Status.Phase != corev1.PodRunning {
			return fmt.Errorf("the tenant's pod does not run: %s", &pods[0].Status)
		}
		return nil
	})
	return pods
}

// copyFrom turns copyPullSecrets on, with just the rights that the manual states, less one if without names it.
func (h *host) copyFrom(pods []*corev1.Pod, without string) {
	h.copies = true
	grant := func(namespace, right string) {
		if right != without {
			h.Grant(h.t, h.namespace, namespace, right)
		}
	}
	grant(h.namespace, "create secrets")
	grant(h.namespace, "patch jobs")
	for _, pod := range pods {
		grant(pod.Namespace, "get secrets")
	}
}
