//go:build go1.25

package runner_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

func withSecret(key string) runner.Scan {
	scan := scanOf(key)
	scan.Secrets = []*corev1.Secret{
		{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"of": key}},
		{ObjectMeta: metav1.ObjectMeta{Name: "token"}, StringData: map[string]string{"of": key}},
	}
	pod := &scan.Spec.Template.Spec
	pod.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "login"}, {Name: "shared"}}
	pod.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "token"}}}}
	return scan
}

// secretsOf returns the Secrets that job owns, by name.
func (r *rig) secretsOf(job *batchv1.Job) []*corev1.Secret {
	return slices.DeleteFunc(simcluster.List[*corev1.Secret](r.Cluster), func(secret *corev1.Secret) bool {
		return len(secret.OwnerReferences) != 1 || secret.OwnerReferences[0].UID != job.UID
	})
}

func (r *rig) noSecretIsLeft() {
	r.t.Helper()
	r.await("no Secret to be left", func() bool {
		return !slices.ContainsFunc(simcluster.List[*corev1.Secret](r.Cluster), func(s *corev1.Secret) bool { return s.Namespace == namespace })
	})
}

func TestEachAttemptGetsItsOwnSecretsBeforeItsPod(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.cfg.Limiter.Max = 1
		r.intercept("create secrets", func(_ simcluster.Request, serve func() error) error {
			time.Sleep(3 * time.Second)
			assert.Len(t, simcluster.List[*batchv1.Job](r.Cluster), 1, "a suspended Job has its slot")
			return serve()
		})
		names, tries := sets.New[string](), 0
		r.script = func(job *batchv1.Job) run { // once it is resumed
			secrets, pod := r.secretsOf(job), job.Spec.Template.Spec
			if assert.Len(t, secrets, 2) {
				assert.Equal(t, []corev1.LocalObjectReference{{Name: secrets[0].Name}, {Name: "shared"}}, pod.ImagePullSecrets)
				assert.Equal(t, secrets[1].Name, pod.Containers[0].EnvFrom[0].SecretRef.Name)
				assert.Equal(t, subjectOf(job), string(secrets[1].Data["of"]))
				names.Insert(secrets[0].Name, secrets[1].Name)
			}
			if tries++; tries == 1 {
				return fails
			}
			return succeeds
		}
		r.submit(withSecret("a"), withSecret("b"))
		r.start()
		time.Sleep(time.Minute)
		assert.Equal(t, 2, r.count(runner.Scanned))
		assert.Len(t, names, 6)
		r.noSecretIsLeft()
	})
}

func TestAJobThatTheHostSuspendedStaysSo(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := withSecret("a")
		scan.Spec, scan.Job = jobspec.Config{}, ownJob("queued")
		scan.Job.Spec.Suspend = ptr.To(true)
		r.always(succeeds)
		r.submit(scan)
		r.start()
		r.awaitTold("a", runner.Running, "Suspended")
		r.crash()
		r.start()
		r.never("a pod or a deletion", func() bool { return len(r.pods()) > 0 || !r.exists(r.awaitJob(1)) })
		assert.Len(t, r.secretsOf(r.awaitJob(1)), 2)
	})
}

func TestARestartAtAnyStepOfTheSecretsEndsInAResult(t *testing.T) {
	cases := map[string]struct {
		request string
		served  bool
		jobs    int
	}{
		"after the Job":     {"create jobs", true, 2},
		"after one Secret":  {"create secrets", true, 2},
		"before the resume": {"patch jobs", false, 2},
		"after the resume":  {"patch jobs", true, 1},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Backoff = duration(time.Hour)
			r.always(run{For: 5 * time.Second})
			hang, reached := r.hang(), make(chan struct{})
			r.intercept(tc.request, func(_ simcluster.Request, serve func() error) error {
				if tc.served {
					assert.NoError(t, serve())
				}
				close(reached)
				hang()
				return errors.New("killed")
			})
			r.submit(withSecret("a"))
			r.start()
			<-reached
			r.crash()
			r.intercept(tc.request, nil)
			r.submit(withSecret("a"))
			r.start()
			r.awaitRest()
			assert.Len(t, r.collected(), 1)
			assert.Len(t, r.createdJobs(), tc.jobs)
			r.noSecretIsLeft()
		}))
	}
}

func TestSecretsAreMadeThroughAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.always(succeeds)
		r.intercept("create secrets", func(_ simcluster.Request, serve func() error) error {
			r.intercept("create secrets", nil)
			assert.NoError(t, serve())
			r.Outage(10 * time.Minute)
			return errors.New("connection reset")
		})
		r.submit(withSecret("a"))
		r.start()
		time.Sleep(12 * time.Minute)
		assert.Len(t, r.collected(), 1)
		assert.Len(t, r.createdJobs(), 1)
		r.noSecretIsLeft()
	})
}

func TestAnOutageThatEndsAtOnceFailsNoSecret(t *testing.T) {
	for _, request := range []string{"create secrets", "patch jobs"} {
		t.Run(request, simulated(func(t *testing.T, r *rig) {
			r.always(succeeds)
			r.intercept(request, func(simcluster.Request, func() error) error {
				r.intercept(request, nil)
				return syscall.ECONNREFUSED
			})
			r.submit(withSecret("a"))
			r.start()
			time.Sleep(2 * time.Minute)
			assert.Len(t, r.collected(), 1)
			assert.Len(t, r.createdJobs(), 1)
		}))
	}
}

// privateScan returns a scan of an image that runs in each namespace, with a pull secret whose password is "password-of-" and the namespace.
func (r *rig) privateScan(mode placement.Mode, namespaces ...string) runner.Scan {
	r.cfg.CopyPullSecrets = true
	var pods []*corev1.Pod
	for _, tenant := range namespaces {
		pod := pt.Pod(tenant, "web", "node-1", "registry.example.com/web:1")
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}}
		pods = append(pods, pod)
		config := fmt.Sprintf(`{"auths": {"registry.example.com": {"username": "user", "password": "password-of-%s"}}}`, tenant)
		r.Put(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: "pull"},
			Type:       corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(config)},
		})
	}
	return imageScanOf("a", mode, pods...)
}

// credentialOf returns the namespace whose password job has, or "none".
func (r *rig) credentialOf(job *batchv1.Job) string {
	for _, secret := range r.secretsOf(job) {
		for _, data := range secret.Data {
			var config struct {
				Auths map[string]struct{ Auth []byte }
			}
			assert.NoError(r.t, json.Unmarshal(data, &config))
			for _, entry := range config.Auths {
				return strings.TrimPrefix(string(entry.Auth), "user:password-of-")
			}
		}
	}
	return "none"
}

// recordCredentials has every Job do the same, and returns whose credentials each has had.
func (r *rig) recordCredentials(same run) func() []string {
	var used []string
	r.script = func(job *batchv1.Job) run {
		tenant := r.credentialOf(job)
		r.mu.Lock()
		defer r.mu.Unlock()
		used = append(used, tenant)
		return same
	}
	return func() []string {
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.Clone(used)
	}
}

func TestEachRetryTakesAnotherNamespacesCredentials(t *testing.T) {
	for mode, failure := range map[placement.Mode]run{placement.Anywhere: fails, placement.ImagePull: cannotPull} {
		t.Run(string(mode), simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.ParkAfter = 4
			used, attempts := r.recordCredentials(failure), r.recordEnded(nil)
			r.submit(r.privateScan(mode, "blog", "shop"))
			r.start()
			time.Sleep(30 * time.Minute)
			require.Len(t, used(), 4)
			assert.ElementsMatch(t, []string{"blog", "shop"}, used()[:2])
			assert.Equal(t, []string{"none", used()[0]}, used()[2:])
			r.noSecretIsLeft()

			shown, err := json.Marshal(r.createdJobs())
			require.NoError(t, err)
			shown = fmt.Appendf(shown, "%+v %+v %+v", r.told("a"), r.runner().Summary(), attempts())
			assert.NotContains(t, string(shown), "password-of")
			assert.NotContains(t, string(shown), base64.StdEncoding.EncodeToString([]byte("user:password-o")))
			assert.Zero(t, r.Requests()["list secrets"]+r.Requests()["watch secrets"])
		}))
	}
}

func TestCredentialsAreKeptAfterAFailureThatIsNotTheirs(t *testing.T) {
	cases := map[string]struct {
		run    run
		before func(*rig)
		then   func(*rig)
	}{
		"the result is lost": {run: succeeds, before: func(r *rig) { r.storeFails(storeFaults["refuses"], func(string) bool { return true }) }},
		"Created fails": {run: runs, before: func(r *rig) {
			r.recordCreated(func(runner.Scan) error { time.Sleep(time.Second); return errors.New("it broke") })
		}},
		"the Job is deleted": {run: runs, then: func(r *rig) { r.Remove(r.awaitJob(1)) }},
	}
	for name, tc := range cases {
		t.Run(name, simulated(func(t *testing.T, r *rig) {
			used := r.recordCredentials(tc.run)
			if tc.before != nil {
				tc.before(r)
			}
			r.submit(r.privateScan(placement.Anywhere, "shop"))
			r.start()
			if time.Sleep(quiet); tc.then != nil {
				tc.then(r)
			}
			time.Sleep(2 * collectTimeout)
			require.GreaterOrEqual(t, len(used()), 2)
			assert.Equal(t, []string{"shop", "shop"}, used()[:2])
		}))
	}
}

func TestAMissingRightForSecretsIsNamed(t *testing.T) {
	for request, where := range map[string]string{"get secrets": "shop", "create secrets": namespace, "patch jobs": namespace} {
		t.Run(request, simulated(func(t *testing.T, r *rig) {
			r.cfg.Limiter.Backoff = duration(time.Hour)
			r.Refuse(request, http.StatusForbidden)
			r.submit(r.privateScan(placement.Anywhere, "shop"))
			r.start()
			state := r.awaitTold("a", runner.Retrying, runner.ReasonSecretsFailed)
			assert.Contains(t, state.Message, "needs the right to "+request+" in namespace "+where)
			r.await("no Job to be left", func() bool { return !slices.ContainsFunc(r.createdJobs(), r.exists) })
			r.noSecretIsLeft()
			assert.Equal(t, 1, r.runner().State("a").Failures)
		}))
	}
}

func TestABadPullSecretIsPassedOverWithAWarning(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		used, scan := r.recordCredentials(succeeds), r.privateScan(placement.Anywhere, "shop")
		scan.Target.Pods[0].Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "absent"}, {Name: "broken"}, {Name: "pull"}}
		r.Put(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "broken"},
			Type:       corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte("password-of-nobody")},
		})
		r.start()
		time.Sleep(quiet)
		lists := r.Requests()["list jobs"]
		r.submit(scan)
		warnings := strings.Join(r.awaitTold("a", runner.Scanned, "").Warnings, "\n")
		assert.Contains(t, warnings, `"absent" does not exist`)
		assert.Contains(t, warnings, "broken")
		assert.NotContains(t, warnings, "password-of")
		assert.Equal(t, []string{"shop"}, used())
		assert.Equal(t, lists, r.Requests()["list jobs"], "a Secret that is absent is no sign of an outage")
	})
}

func TestPullSecretsAreNotReadUnlessAskedFor(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		used, scan := r.recordCredentials(succeeds), r.privateScan(placement.Anywhere, "shop")
		r.cfg.CopyPullSecrets = false
		r.submit(scan)
		r.start()
		assert.Contains(t, strings.Join(r.awaitTold("a", runner.Scanned, "").Warnings, "\n"), "pull secret")
		assert.Equal(t, []string{"none"}, used())
		assert.Zero(t, r.Requests()["get secrets"]+r.Requests()["patch jobs"])
	})
}

func TestAHostsOwnJobGetsCredentialsBesideItsSecrets(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := r.privateScan(placement.Anywhere, "shop")
		scan.Spec, scan.Job, scan.Secrets = jobspec.Config{}, ownJob("own"), withSecret("a").Secrets
		r.submit(scan)
		r.start()
		time.Sleep(quiet)
		job := r.awaitJob(1)
		secrets := r.secretsOf(job)
		require.Len(t, secrets, 3)
		require.Len(t, job.Spec.Template.Spec.Volumes, 1)
		assert.Equal(t, secrets[1].Name, job.Spec.Template.Spec.Volumes[0].Secret.SecretName)
		assert.Equal(t, "DOCKER_CONFIG", job.Spec.Template.Spec.Containers[0].Env[0].Name)
	})
}

func TestTheWarningAboutAPullSecretStaysWithTheFailure(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		scan := r.privateScan(placement.Anywhere, "shop")
		secret := simcluster.List[*corev1.Secret](r.Cluster)[0]
		r.Remove(secret)
		r.cfg.Limiter.ParkAfter = 2
		r.script = func(job *batchv1.Job) run {
			if r.credentialOf(job) == "none" {
				return fails
			}
			return succeeds
		}
		r.submit(scan)
		r.start()
		r.awaitRest()
		require.Equal(t, runner.GivenUp, r.runner().State("a").Stage)
		assert.Equal(t, 1, strings.Count(fmt.Sprint(r.runner().State("a").Warnings), `"pull" does not exist`))

		r.Put(secret)
		r.runner().Rescan("a")
		assert.Empty(t, r.awaitTold("a", runner.Scanned, "").Warnings)
	})
}
