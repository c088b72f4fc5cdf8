//go:build cluster

package private_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/clustertest"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	"github.com/scanjob/scanjob/runner"
)

// showMarker prints the image's marker, and then whatever the container can see of a credential.
var showMarker = []string{"sh", "-c", "cat /marker; env | grep DOCKER_CONFIG; grep credentials /proc/mounts; true"}

// events returns, as "reason: message", those of the host's namespace.
func (h *host) events() string {
	var lines []string
	for _, event := range h.Events(h.t, h.namespace) {
		lines = append(lines, event.Reason+": "+event.Message)
	}
	return strings.Join(lines, "\n")
}

func (h *host) awaitEvent(text string) {
	h.t.Helper()
	require.EventuallyWithT(h.t, func(t *assert.CollectT) { assert.Contains(t, h.events(), text) }, patience, 200*time.Millisecond)
}

// requireCleanPull checks that the scan's node pulled the image, at its first try.
func (h *host) requireCleanPull() {
	h.t.Helper()
	h.awaitEvent(`Successfully pulled image "` + clustertest.PrivateRegistry)
	require.NotRegexp(h.t, `(?m)^(Failed|BackOff|FailedToRetrieveImagePullSecret):`, h.events())
}

func warns(text string) func(runner.State) bool {
	return func(s runner.State) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), text) }
}

func TestImagePullFromAnotherNamespace(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	pods := h.runTenant(h.publish(), goodSecret())
	h.copyFrom(pods, "")
	h.start(h.scan("a", placement.ImagePull, pods, clustertest.NodeB, showMarker...))

	control := newHost(t)
	control.start(control.scan("a", placement.ImagePull, pods, clustertest.NodeC, showMarker...))

	assert.Equal(t, h.namespace+"\n", h.output("a"))
	h.requireCleanPull()
	h.awaitTold(warns(`"absent" does not exist`))
	h.awaitNothingLeft()

	control.awaitEvent("Failed to pull image")
	control.awaitTold(warns("copyPullSecrets"))
}

func TestAHostIsKilledWhileItMakesAScan(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		method, resource string
		left             objects
	}{
		"between the Job and its Secret": {http.MethodPost, "/secrets", objects{jobs: 1}},
		"before it resumes the Job":      {http.MethodPatch, "/jobs", objects{jobs: 1, secrets: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			pods := h.runTenant(h.publish(), goodSecret())
			h.copyFrom(pods, "")
			scan := h.scan("a", placement.ImagePull, pods, clustertest.NodeC, showMarker...)
			h.dieAt = func(r *http.Request) bool {
				return r.Method == c.method && strings.Contains(r.URL.Path, c.resource) && !r.URL.Query().Has("dryRun")
			}
			select {
			case <-h.start(scan):
			case <-time.After(patience):
				t.Fatalf("the host never sent %s %s: %+v", c.method, c.resource, h.State("a"))
			}
			require.Equal(t, c.left, h.objects())

			h.start(scan)
			h.awaitTold(func(s runner.State) bool { return s.Stage == runner.Scanned })
			h.requireCleanPull()
			h.awaitNothingLeft()
			assert.Zero(t, h.State("a").Failures)
		})
	}
}

func TestAMissingRightIsNamed(t *testing.T) {
	t.Parallel()
	tenant := newHost(t)
	pods := tenant.runTenant(tenant.publish(), goodSecret())
	for _, right := range []string{"get secrets", "create secrets", "patch jobs"} {
		t.Run(right, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.copyFrom(pods, right)
			h.start(h.scan("a", placement.ImagePull, pods, clustertest.NodeB, showMarker...))
			h.awaitTold(func(s runner.State) bool {
				return strings.Contains(s.Message+strings.Join(s.Warnings, "\n"), "right to "+right)
			})
			h.Forget("a")
			h.awaitNothingLeft()
		})
	}
}

func TestRealScannersReadAPrivateRegistry(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		node    string
		command []string
	}{
		"syft":  {clustertest.NodeB, []string{"syft", "scan", "registry:$(SCANJOB_IMAGE)", "--output=cyclonedx-json"}},
		"trivy": {clustertest.NodeC, []string{"trivy", "image", "--image-src=remote", "--format=cyclonedx", "--skip-version-check", "--disable-telemetry", "$(SCANJOB_IMAGE)"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			variable, image := strings.ToUpper(name), "localhost/"+name+":1"
			require.FileExists(t, os.Getenv(variable), "$%s must name the program", variable)
			clustertest.Script(t, "load", c.node, clustertest.MakeImage(t, image, name, os.Getenv(variable)))

			// Two tenants run the image, and the first one's password has since gone out of date.
			h := newHost(t)
			private := h.publish(rootWithOnePackage(t))
			pods := slices.Concat(h.runTenant(private, goodSecret()), h.runTenant(private, goodSecret()))
			slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Namespace, b.Namespace) })
			_, err := h.CoreV1().Secrets(pods[0].Namespace).Update(ctx, pullSecret("stale", ""), metav1.UpdateOptions{})
			require.NoError(t, err)

			h.copyFrom(pods, "")
			scan := h.scan("a", placement.Anywhere, pods, c.node, c.command...)
			scan.Spec.PerImage.Image = image
			scan.Spec.PerImage.Env = []corev1.EnvVar{{Name: "HOME", Value: "/tmp"}, {Name: "SYFT_CHECK_FOR_APP_UPDATE", Value: "false"}}
			h.start(scan)

			refused := h.attempt("a", 0)
			require.Equal(t, runner.Failed, refused.Outcome)
			assert.Contains(t, refused.Outputs[0].Message, "UNAUTHORIZED")

			h.Rescan("a")
			served := h.attempt("a", 1)
			require.Equal(t, runner.Succeeded, served.Outcome, served.Status.Message)
			require.NoError(t, served.logErr)
			assert.Contains(t, served.log, "pkg:deb/debian/private-package@1.2.3")
			record, err := jobspec.RecordOf(served.Job)
			require.NoError(t, err)
			assert.Equal(t, pods[1].Namespace, record.Source.Namespace)
			h.awaitNothingLeft()
		})
	}
}

func rootWithOnePackage(t *testing.T) string {
	root := t.TempDir()
	for path, text := range map[string]string{
		"etc/os-release":      "ID=debian\nVERSION_ID=\"12\"\n",
		"etc/debian_version":  "12.0\n",
		"var/lib/dpkg/status": "Package: private-package\nStatus: install ok installed\nArchitecture: all\nVersion: 1.2.3\n\n",
	} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), []byte(text), 0o644))
	}
	return root
}

// The gate is on by default from Kubernetes 1.35.
func TestACachedImageNeedsTheCredentialThatPulledIt(t *testing.T) {
	if os.Getenv("GATE") != "KubeletEnsureSecretPulledImages" {
		t.Skip("needs a cluster with GATE=KubeletEnsureSecretPulledImages")
	}
	t.Parallel()
	start := func(t *testing.T, copies bool, secrets ...*corev1.Secret) *host {
		t.Parallel()
		h := newHost(t)
		pods := h.runTenant(h.publish(), secrets...)
		if copies {
			h.copyFrom(pods, "")
		}
		scan := h.scan("a", placement.ImageLocal, pods, holder, showMarker...)
		scan.Spec.Placement.PullFallback = copies
		h.start(scan)
		return h
	}
	t.Run("a copy will do, though another is tried first", func(t *testing.T) {
		stale := pullSecret("stale", "")
		stale.Name = "stale"
		h := start(t, true, stale, goodSecret())
		assert.Equal(t, h.namespace+"\n", h.output("a"))
	})
	t.Run("none will not", func(t *testing.T) {
		start(t, false, goodSecret()).awaitEvent("ErrImageNeverPull")
	})
	t.Run("a copy that lacks the email address falls back on a pull", func(t *testing.T) {
		h := start(t, true, pullSecret(clustertest.RegistryPassword, "tenant@example.com"))
		h.awaitTold(warns("email address"))
		h.awaitEvent("ErrImageNeverPull")
		h.awaitTold(func(s runner.State) bool { return s.Stage == runner.Scanned })
	})
}
