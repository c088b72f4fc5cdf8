package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/examples/internal/cli"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func TestEachSectionGoesToItsPackage(t *testing.T) {
	const commented = `// The limits.
{
	"limiter": {"max": 3,}, # at once
	/* a week, "about" */ "lifecycle": {"keepFailed": "168h"},
	"nodes": {"labels": {"version": "1.10"}, "annotations": {"url": "https://example.com/#a,}\"/*"}},
}`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(commented)
	require.NoError(t, err)
	const annotated = `annotations: {url: 'https://example.com/#a,}"/*'}`
	for name, file := range map[string]string{
		"YAML from Windows":      "\ufeffLimiter:\r\n  max: '3'\r\nlifecycle: {keepFailed: 7d}\r\nimages:\r\nnodes:\r\n  labels: {version: 1.10}\r\n  " + annotated + "\r\n---\r\n",
		"YAML in braces":         "{limiter: {max: 3}, lifecycle: {keepFailed: 1w}, nodes: {labels: {version: 1.10}, " + annotated + "}}",
		"indented, after a ---":  "---\n---\n  limiter: {max: 3}\n  lifecycle: {keepFailed: 7d}\n  nodes: {labels: {version: 1.10}, " + annotated + "}",
		"JSON with comments":     commented,
		"UTF-16":                 utf16,
		"anchors across":         "images: {deadline: &week 7d, backoffLimit: &n 3, labels: &l {version: 1.10}}\nlimiter: {max: *n, maxPerNode: *n}\nlifecycle: {keepFailed: *week}\nnodes: {labels: *l, " + annotated + "}",
		"a section as an alias":  "images: &all {labels: {version: 1.10}, " + annotated + "}\nnodes: *all\nlimiter: {max: 3}\nlifecycle: {keepFailed: 7d}",
		"a section as a merge":   "images: &all {labels: {version: 1.10}}\nnodes: {<<: *all, " + annotated + "}\nlimiter: {max: 3}\nlifecycle: {keepFailed: 7d}",
		"an anchor is redefined": "images: {backoffLimit: &n 1}\nlimiter: {maxPerNode: *n, parkAfter: &n 3, max: *n}\nlifecycle: {keepFailed: 7d}\nnodes: {labels: {version: 1.10}, " + annotated + "}",
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := load(t, file)
			require.NoError(t, err)
			assert.Equal(t, 3, cfg.limiter.Max)
			assert.Equal(t, 7*24*time.Hour, cfg.lifecycle.KeepFailed.Duration)
			assert.Equal(t, "1.10", cfg.nodes.Labels["version"])
			assert.Equal(t, `https://example.com/#a,}"/*`, cfg.nodes.Annotations["url"])
		})
	}
}

func TestPlanAndDoctorReadTheSameFiles(t *testing.T) {
	const block = "limiter:\n  max: 3\nnodes:\n  annotations:\n    note: |\n      one\n\n       \ttwo # three\n"
	indented := func(indent string) string { return indent + strings.ReplaceAll(block, "\n", "\n"+indent) }
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String(block)
		require.NoError(t, err)
		return text
	}
	for name, c := range map[string]struct {
		file    string
		refused bool
	}{
		"a block of text":           {file: block},
		"indented with spaces":      {file: "# limits\n---\n" + indented("    ")},
		"indented with tabs":        {file: "\n\t\t# limits\n" + indented("\t\t")},
		"tabs on empty lines":       {file: "\t\nlimiter:\n\t# three\n  max: 3\n\t"},
		"carriage returns":          {file: strings.ReplaceAll(block, "\n", "\r")},
		"two files joined":          {file: "\ufefflimiter: {max: 3}\n\ufeffnodes: {ttl: 2d}\n"},
		"UTF-16, big-endian":        {file: utf16(unicode.BigEndian, unicode.UseBOM)},
		"unmarked UTF-16":           {file: utf16(unicode.LittleEndian, unicode.IgnoreBOM)},
		"unmarked big-endian":       {file: utf16(unicode.BigEndian, unicode.IgnoreBOM)},
		"JSON escapes":              {file: `{"nodes": {"annotations": {"note": "\ud83d\ude00 \/"}}, "images": null}`},
		"empty documents":           {file: "{}\n---\nlimiter: {max: 3}\n---\n{}\n"},
		"a merge at the top":        {file: "<<: {limiter: {max: 3}}\nnodes: {}"},
		"empty values":              {file: "{limiter: , nodes: '', images: ~, lifecycle: {keepFailed: }}"},
		"a platform in capitals":    {file: "images: {placement: {os: Linux, architectures: [AMD64]}}"},
		"bare words and numbers":    {file: "nodes: {labels: {a: no, b: 010, c: 1e3, d: }}"},
		"a section in two cases":    {file: "limiter: {}\nLimiter: {}", refused: true},
		"a field twice":             {file: "limiter: {max: 1, max: 2}", refused: true},
		"an unknown section":        {file: "limiter: {}\nlimits: {}", refused: true},
		"a tab under a section":     {file: "limiter:\n\tmax: 3", refused: true},
		"a section that is no map":  {file: "limiter: [3]", refused: true},
		"JSON that is cut":          {file: `{"limiter": {"max": 3}`, refused: true},
		"text after the JSON":       {file: `{"limiter": {"max": 3}} {"nodes": {}}`, refused: true},
		"a line left of the indent": {file: "  limiter: {max: 3}\n nodes: {}\n   images: {}", refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, filepath.Join(t.TempDir(), "config.yaml"), c.file)
			want, theirs := cli.ReadConfig(path, func([]byte) (cli.OperatorConfig, error) {
				return cli.OperatorConfig{}, errors.New("it has no sections")
			})
			var cfg config
			ours := cfg.read(path)
			require.Equal(t, c.refused, theirs != nil, "plan and doctor: %v", theirs)
			require.Equal(t, c.refused, ours != nil, "the operator: %v", ours)
			if !c.refused {
				assert.Empty(t, cmp.Diff(want, cli.OperatorConfig{Images: cfg.images.Config, Nodes: cfg.nodes.Config, Lifecycle: cfg.lifecycle, Limiter: cfg.limiter}))
			}
		})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	bomb := "limiter:\n  a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for want, c := range map[string]struct{ file, args string }{
		"limitter: unknown key":                                {file: "limitter: {}"},
		"within section limiter: max":                          {file: "limiter: {max: -1}"},
		`the key is given twice, first as "limiter" on line 1`: {file: "limiter: {}\nlimiter: {}"},
		"the key is given twice":                               {file: `{"limiter": {}, "limiter": {}}`},
		"counts exactly its own":                               {file: "limiter: {namespaces: [other]}"},
		"second document":                                      {file: "limiter: {}\n---\nnodes: {}"},
		"over the size limit of 4 MiB":                         {file: strings.Repeat("#\n", 2<<20+1)},
		"aliases":                                              {file: bomb + "nodes: {template: {spec: {containers: [{args: *a20}]}}}"},
		"refers to itself":                                     {file: "images: &self {labels: *self}\nnodes: *self"},
		"Jobs go in the operator's own":                        {file: "images: {namespace: other}"},
		"perImage.command":                                     {file: "images: {perImage: {name: scan}}"},
		"needs the scanner's command":                          {file: "images: {perImage: {image: scan}}", args: "--mode Anywhere --output-dir out"},
		"has 2 scan containers":                                {file: "nodes: {template: {spec: {containers: [{name: a, image: a}, {name: b, image: b}]}}}", args: "--output-dir out"},
		"set images.perImage":                                  {args: "--mode anywhere"},
		`--mode "OnNode"`:                                      {args: "--mode OnNode"},
		`--scan "pods"`:                                        {args: "--scan nodes,pods"},
		"--selector":                                           {args: "-l =="},
		"--run-as-user must":                                   {args: "--run-as-user 0"},
		"--timeout goes with --once":                           {args: "--timeout 1m"},
		"--prune-after must not be negative":                   {args: "--prune-after -1h"},
		"--output-dir must not be empty":                       {args: "--output-dir="},
		`unexpected argument "config.yaml"`:                    {args: "config.yaml"},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := load(t, c.file, strings.Fields(c.args)...)
			assert.ErrorContains(t, err, want)
		})
	}
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestTheManualsConfigLoads(t *testing.T) {
	_, file, _ := strings.Cut(read(t, "../../docs/operator.md"), "```yaml\n")
	file, _, _ = strings.Cut(file, "```")
	cfg, err := load(t, file)
	require.NoError(t, err)
	assert.NotZero(t, cfg.limiter.Max)
}

func TestTheShippedConfigsScanAKubeadmControlPlane(t *testing.T) {
	files := map[string]string{"syft.yaml": read(t, "syft.yaml"), "trivy.yaml": read(t, "trivy.yaml")}
	for _, document := range strings.Split(read(t, "deploy.yaml"), "\n---\n") {
		var object corev1.ConfigMap
		require.NoError(t, yaml.Unmarshal([]byte(document), &object))
		files["deploy.yaml"] += object.Data["config.yaml"]
	}
	node := pt.Node("control-plane")
	node.Spec.Taints = []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
	node.Status.NodeInfo.KubeletVersion, node.Status.NodeInfo.ContainerRuntimeVersion = "v1.35.0", "containerd://2.2.0"
	etcd := pt.Pod("kube-system", "etcd", node.Name, "registry.k8s.io/etcd:3.6.4-0")
	etcd.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}}
	nodes := []*corev1.Node{node}
	for name, file := range files {
		t.Run(name, func(t *testing.T) {
			cfg, err := load(t, file, "--output-dir", "out")
			require.NoError(t, err)
			_, d, err := jobspec.Plan(placement.ByImage(cfg.mode, []*corev1.Pod{etcd}, nodes)[0], nodes, cfg.images.Config)
			require.NoError(t, err)
			assert.Equal(t, placement.Place, d.Outcome, d.Message)
			assert.Equal(t, name != "deploy.yaml", cfg.images.Placement.Mount)
		})
	}
}

func TestTheRevisionFollowsTheScannerAlone(t *testing.T) {
	revision := func(file string, args ...string) string {
		cfg, err := load(t, file, args...)
		require.NoError(t, err)
		return cfg.images.revision
	}
	assert.Equal(t, revision(""), revision("limiter: {max: 1}", "--once"))
	assert.NotEqual(t, revision(""), revision("", "--scanner-image", "other"))
	assert.NotEqual(t, revision(""), revision("", "--output-dir", "out"))
}

// A Job of another revision is replaced, and its packed output dropped. These are from commit 8d951c2.
func TestRevisionsStayAsReleased(t *testing.T) {
	const own = `
images: {perImage: {image: scanner, command: [scan]}, placement: {os: Linux, architectures: [AMD64]}}
nodes: {template: {spec: {containers: [{name: scan, image: a, command: [a]}, {name: proxy, image: b}]}}}
lifecycle: {sidecars: [proxy]}`
	const dated = `nodes: {template: {metadata: {creationTimestamp: "2024-05-01T00:00:00Z"}, spec: {containers: [{name: scan, image: a}]}}}`
	for name, c := range map[string]struct{ file, args, images, nodes string }{
		"built in":         {"", "", "46a22a2fcde81e3221e82a411fc53764", "c28bbcbb52f81f33f068ccf94ff13da9"},
		"built in, packed": {"", "--output-dir out", "b177cbed4f48a91e4afe936b8e4975b0", "b2e57ea6d925de8bb49d51ad323b5899"},
		"its own, packed":  {own, "--mode Anywhere --output-dir out", "9039f93f1dff044709162a06f9915951", "73973ee1682a11bb657eedd0ca634a3a"},
		"its own, dated":   {dated, "", "46a22a2fcde81e3221e82a411fc53764", "e6944a9c123d181a5ebc6b2cec7e395e"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := load(t, c.file, strings.Fields(c.args)...)
			require.NoError(t, err)
			assert.Equal(t, []string{c.images, c.nodes}, []string{cfg.images.revision, cfg.nodes.revision})
		})
	}
}

func TestTheRegistryConfigNeedsNoImageVolume(t *testing.T) {
	cfg, err := load(t, read(t, "syft-registry.yaml"), "--mode", "Anywhere", "--output-dir", "out")
	require.NoError(t, err)
	nodes := []*corev1.Node{pt.Node("a", pt.Versions("v1.29.4", "containerd://1.6.20"))}
	job, d, err := jobspec.Plan(placement.ByImage(cfg.mode, []*corev1.Pod{pt.Pod("shop", "web", "a", "example.com/web:1")}, nodes)[0], nodes, cfg.images.Config)
	require.NoError(t, err)
	require.Equal(t, placement.Place, d.Outcome, d.Message)
	assert.Contains(t, job.Spec.Template.Spec.Containers[0].Image, "docker.io/anchore/syft")
}

func TestTheUserCanBeLeftToTheCluster(t *testing.T) {
	cfg, err := load(t, "", "--run-as-user=-1", "--output-dir", "out")
	require.NoError(t, err)
	text, err := yaml.Marshal([]jobspec.Config{cfg.images.Config, cfg.nodes.Config})
	require.NoError(t, err)
	assert.NotRegexp(t, "runAs(User|Group)", string(text))
	assert.Contains(t, string(text), "runAsNonRoot: true")
}
