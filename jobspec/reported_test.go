package jobspec_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

type reportedCase struct {
	Source    string
	Target    placement.Target
	Placement placement.Config
	Nodes     []*corev1.Node
	Want      struct {
		Outcome                           []placement.Outcome
		LandsOn, TolerationKeysOnly, Says []string
	}
}

func TestReportedCases(t *testing.T) {
	files, err := filepath.Glob("testdata/reported/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			data, err := os.ReadFile(file)
			require.NoError(t, err)
			var c reportedCase
			require.NoError(t, yaml.UnmarshalStrict(data, &c))
			cfg := configFor(c.Target.Mode)
			cfg.Placement = c.Placement

			job, d, err := jobspec.Plan(c.Target, c.Nodes, cfg)
			require.NoError(t, err)
			require.Contains(t, c.Want.Outcome, d.Outcome, d.Message)
			for _, word := range c.Want.Says {
				assert.Contains(t, strings.ToLower(string(d.Reason)+" "+d.Message), strings.ToLower(word))
			}
			if d.Outcome != placement.Place {
				assert.Nil(t, job)
				return
			}
			landsOn := pt.LandsOn(job, c.Nodes)
			assert.NotEmpty(t, landsOn)
			assert.Subset(t, c.Want.LandsOn, landsOn)
			assert.Empty(t, apivalidation.ValidateObjectMeta(&job.ObjectMeta, true, apivalidation.NameIsDNSLabel, nil))
			for _, toleration := range job.Spec.Template.Spec.Tolerations {
				if c.Want.TolerationKeysOnly != nil {
					assert.Contains(t, c.Want.TolerationKeysOnly, toleration.Key)
				}
			}
		})
	}
}

// These reports have no case file, since their results are in the Job or the warnings.
func TestReportsOfPrivateAndPreloadedImages(t *testing.T) {
	plan := func(t *testing.T, cfg jobspec.Config, pod *corev1.Pod) (corev1.PodSpec, string) {
		job, d := mustPlan(t, placement.Target{Mode: placement.Anywhere, Pods: list(pod)}, list(pt.Node("n")), cfg)
		return job.Spec.Template.Spec, strings.Join(d.Warnings, "\n")
	}
	private := pt.Pod("shop", "web", "n", "registry.example.com/web:1", pt.ImageID("app", "registry.example.com/web@"+digest("a")))
	private.Spec.ImagePullSecrets = list(corev1.LocalObjectReference{Name: "regcred"})

	t.Run("https://github.com/rancher/cis-operator/issues/105", func(t *testing.T) {
		cfg := configFor(placement.Anywhere)
		cfg.PerImage.ImagePullPolicy = corev1.PullNever
		_, warnings := plan(t, cfg, private)
		assert.Contains(t, warnings, "Never for "+cfg.PerImage.Image)
	})
	t.Run("https://github.com/aquasecurity/trivy-operator/issues/2120", func(t *testing.T) {
		_, warnings := plan(t, configFor(placement.Anywhere), private)
		assert.Contains(t, warnings, "no credentials from the target's pull secrets (regcred)")
	})
	t.Run("https://github.com/aquasecurity/trivy-operator/issues/409", func(t *testing.T) {
		cfg := configFor(placement.Anywhere)
		cfg.Template.Spec.ImagePullSecrets = list(corev1.LocalObjectReference{Name: "scanner"})
		spec, _ := plan(t, cfg, private)
		assert.Equal(t, []corev1.LocalObjectReference{{Name: "scanner"}, {Name: "regcred"}}, spec.ImagePullSecrets)
	})
	fromFile := func(t *testing.T, text string) jobspec.Config {
		cfg, err := jobspec.ParseConfig([]byte("perImage: {image: scanner}\n" + text))
		require.NoError(t, err)
		return cfg
	}
	t.Run("https://github.com/ckotzbauer/sbom-operator/issues/205", func(t *testing.T) {
		spec, _ := plan(t, fromFile(t, "placement: {mirrors: {registry.example.com: mirror.example.com/cache}}"), private)
		assert.Contains(t, spec.Containers[0].Env, corev1.EnvVar{Name: "SCANJOB_IMAGE", Value: "mirror.example.com/cache/web@" + digest("a")})
	})
	t.Run("https://github.com/aquasecurity/trivy-operator/issues/2002", func(t *testing.T) {
		pod := pt.Pod("shop", "web", "n", "own.example.com/shop/web:1", pt.Container("proxy", "nginx:1"))
		spec, _ := plan(t, fromFile(t, `placement: {excludeImages: ["own.example.com/*"]}`), pod)
		require.Len(t, spec.Containers, 1)
		assert.Equal(t, "scan-proxy", spec.Containers[0].Name)
	})
}
