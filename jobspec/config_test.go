package jobspec_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
)

func mustParse(t *testing.T, text string) jobspec.Config {
	t.Helper()
	cfg, err := jobspec.ParseConfig([]byte(text))
	require.NoError(t, err)
	return cfg
}

// storedConfig is a config of the first release. It must never be edited.
func storedConfig(t *testing.T) string {
	data, err := os.ReadFile("testdata/config-v1.yaml")
	require.NoError(t, err)
	return string(data)
}

func TestStoredConfigIsReadWholeAndRoundTrips(t *testing.T) {
	cfg := mustParse(t, storedConfig(t))
	var strict, back jobspec.Config
	require.NoError(t, yaml.UnmarshalStrict([]byte(storedConfig(t)), &strict))
	assert.True(t, equality.Semantic.DeepEqual(strict, cfg))

	for _, cfg := range list(cfg, jobspec.Config{}, jobspec.Config{NoDeadline: true, NoTTL: true}) {
		data, err := json.Marshal(cfg)
		require.NoError(t, err)
		back = jobspec.Config{}
		require.NoError(t, json.Unmarshal(data, &back))
		assert.Equal(t, cfg, back)
		assert.Equal(t, cfg, mustParse(t, string(data)))
	}
}

func TestDeepCopySharesNothing(t *testing.T) {
	text := storedConfig(t) + "    virtual: [example.com/remote]\n"
	cfg := mustParse(t, text)
	copied := cfg.DeepCopy()
	require.Equal(t, cfg, *copied)
	scribble(copied)
	assert.NotEqual(t, cfg, *copied)
	assertSame(t, mustParse(t, text), cfg)
}

func TestConfigAsPeopleWriteIt(t *testing.T) {
	clean := mustParse(t, `{"ttl": "168h", "deadline": "90s", "backoffLimit": 1, "allowPrivileged": true,
		"annotations": {"example.com/owner": "a: b", "v": "1.10"},
		"placement": {"os": "linux", "architectures": ["arm64"], "taints": {"derive": "All", "always": [{"key": "a", "operator": "Exists", "effect": "NoSchedule"}]}}}`)
	assert.Equal(t, 168*time.Hour, clean.TTL.Duration)
	typed := `---
  # scans
  TTL: 7d
  deadline: 90
  BackoffLimit: "1"
  allowPrivileged: "true"
  annotations:
    example.com/owner: "a: b"
    v: 1.10
  placement:
    OS: Linux
    architectures: [ARM64]
    taints: {derive: all, always: [{key: a, operator: exists, effect: noschedule}]}
`
	assert.Equal(t, clean, mustParse(t, typed))
	assert.Equal(t, clean, mustParse(t, "\ufeff"+strings.ReplaceAll(typed, "\n", "\r\n")))
}

func TestConfigMistakesAreNamed(t *testing.T) {
	for text, says := range map[string][]string{
		"placement: {nodeSelecter: {}}":       {"placement.nodeSelecter", "nodeSelector"},
		"deadline: -5m":                       {"deadline", "negative"},
		"deadline: 5m\nnoDeadline: true":      {"deadline", "noDeadline"},
		"placement: {taints: {derive: some}}": {"placement.taints.derive", "All"},
	} {
		t.Run(text, func(t *testing.T) {
			cfg, err := jobspec.ParseConfig([]byte(text))
			assert.Zero(t, cfg)
			for _, word := range says {
				assert.ErrorContains(t, err, word)
			}
		})
	}
}

func TestMirrorsAndPatternsFromAWindowsEditor(t *testing.T) {
	cfg, err := jobspec.ParseConfig([]byte("\ufeff" + strings.ReplaceAll(`perImage: {image: scanner}
placement:
  mirrors:
    localhost:5000: mirror.test:8443/local/
    index.docker.io: mirror.test/hub
  excludeImages:
  - docker.io/busybox
  - "*.azurecr.io/*"
`, "\n", "\r\n")))
	require.NoError(t, err)
	for image, want := range map[string]string{
		"localhost:5000/a:1":     "mirror.test:8443/local/a:1",
		"localhost:50000/a:1":    "localhost:50000/a:1",
		"nginx:1@" + digest("a"): "mirror.test/hub/library/nginx:1@" + digest("a"),
		"busybox":                "",
		"team.azurecr.io/a/b:1":  "",
	} {
		target := placement.Target{Mode: placement.Anywhere, Subject: corev1.ObjectReference{Name: "web"}, PodSpec: &jobOf(corev1.Container{Name: "app", Image: image}).Spec.Template.Spec}
		_, d, err := jobspec.Plan(target, twoNodes(), cfg)
		require.NoError(t, err)
		if want == "" {
			assert.Equal(t, placement.ReasonImagesExcluded, d.Reason, image)
		} else {
			assert.Equal(t, want, d.Images[0].Reference)
		}
	}
}
