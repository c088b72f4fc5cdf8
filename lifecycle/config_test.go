package lifecycle

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

func TestDefaults(t *testing.T) {
	got, err := json.Marshal(Config{}.WithDefaults())
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"grace": {"podCreation": "2m0s", "schedulingGate": "10m0s", "scheduling": "5m0s", "start": "10m0s", "volume": "3m0s", "sandbox": "3m0s",
			"imagePull": "3m0s", "containerConfig": "1m0s", "crashLoop": "1m0s", "nodeNotReady": "3m0s", "nodeLeaving": "30s", "cacheLag": "30s"},
		"collectTimeout": "5m0s", "keepSucceeded": "0s", "keepFailed": "0s", "taints": {}}`, string(got))
}

func TestParseConfig(t *testing.T) {
	cfg, err := ParseConfig([]byte("KeepFailed: 7d\r\ngrace: {imagePull: 90}\r\nfailFast: \"true\"\r\nsidecars: [proxy]\r\nresultExitCodes: [2]\r\ntaints: {leaving: [example.com/drain]}\r\n"))
	require.NoError(t, err)
	want := Config{KeepFailed: metav1.Duration{Duration: 168 * time.Hour}, FailFast: true, Sidecars: []string{"proxy"}, ResultExitCodes: []int32{2}}
	want.Grace.ImagePull.Duration, want.Taints.Leaving = 90*time.Second, []string{"example.com/drain"}
	require.Equal(t, want, cfg)

	encoded, err := json.Marshal(cfg)
	require.NoError(t, err)
	var back Config
	require.NoError(t, json.Unmarshal(encoded, &back))
	assert.Equal(t, want, back)
	back, err = ParseConfig(encoded)
	require.NoError(t, err)
	assert.Equal(t, want, back)

	clone := cfg.DeepCopy()
	cfg.Sidecars[0], cfg.Taints.Leaving[0], cfg.ResultExitCodes[0] = "changed", "changed", 3
	assert.Equal(t, want, *clone)
	assert.Nil(t, (*Config)(nil).DeepCopy())
}

func TestBadConfigNamesEveryField(t *testing.T) {
	for input, fields := range map[string][]string{
		`{keepFailed: -1s, grace: {start: -5m}, sidecars: [ok, "Not OK"], taints: {derive: Some}}`: {"keepFailed", "grace.start", "sidecars[1]", "taints.derive"},
		`{resultExitCodes: [0, 1, -1, 256]}`:      {"resultExitCodes[0]", "resultExitCodes[2]", "resultExitCodes[3]"},
		`{failFast: true, grace: {imagePul: 1m}}`: {"grace.imagePul", "imagePull"},
	} {
		t.Run(input, func(t *testing.T) {
			cfg, err := ParseConfig([]byte(input))
			assert.Zero(t, cfg)
			for _, field := range fields {
				assert.ErrorContains(t, err, field)
			}
		})
	}
}

func TestBadInput(t *testing.T) {
	assert.Equal(t, Wait, Classify(Observation{PodsKnown: true, NodeGone: true, Now: time.Now()}, Config{}).Action)
	assert.Equal(t, Wait, Classify(Observation{Job: &batchv1.Job{}, Pods: []*corev1.Pod{nil, {}}, PodsKnown: true, Now: time.Now()}, Config{}).Action)
	assert.Empty(t, NodeOf(nil, []*corev1.Pod{nil}))

	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Now()}}
	job.Spec.ActiveDeadlineSeconds, job.Status.StartTime = ptr.To[int64](1<<63-1), &job.CreationTimestamp
	negative := Config{Grace: Grace{PodCreation: metav1.Duration{Duration: -time.Hour}}}
	assert.Equal(t, 2*time.Minute, Classify(Observation{Job: job, PodsKnown: true, Now: job.CreationTimestamp.Time}, negative).RecheckAfter)
}

func TestRestartRules(t *testing.T) {
	in := []byte(`{"restartPolicyRules": [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]}`)
	notIn := []byte(`{"restartPolicyRules": [{"action": "Restart", "exitCodes": {"operator": "NotIn", "values": [42]}}]}`)
	assert.True(t, ruleRestarts(in, 42))
	assert.False(t, ruleRestarts(in, 1))
	assert.False(t, ruleRestarts(notIn, 42))
	assert.True(t, ruleRestarts(notIn, 1))
	assert.False(t, ruleRestarts([]byte(`{}`), 1))
}

func TestDeleteOptions(t *testing.T) {
	want := metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}
	assert.Equal(t, want, DeleteOptions(nil))
	want.Preconditions = &metav1.Preconditions{UID: ptr.To[types.UID]("u")}
	assert.Equal(t, want, DeleteOptions(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: "u"}}))
}

// declaredReasons reads the constants from the source, so that none is missed.
func declaredReasons(t *testing.T) []string {
	file, err := parser.ParseFile(token.NewFileSet(), "reason.go", nil, 0)
	require.NoError(t, err)
	var reasons []string
	ast.Inspect(file, func(n ast.Node) bool {
		if spec, ok := n.(*ast.ValueSpec); ok && strings.HasPrefix(spec.Names[0].Name, "Reason") {
			value, err := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			require.NoError(t, err)
			assert.Equal(t, "Reason"+value, spec.Names[0].Name)
			reasons = append(reasons, value)
		}
		return true
	})
	return reasons
}

func TestReasonStrings(t *testing.T) {
	assert.ElementsMatch(t, strings.Fields(`NoJob PodsUnknown Suspended Running Completed Deleting
		AwaitingPod PodRefused SchedulingGated Unschedulable Starting VolumeFailed SandboxFailed ImagePullFailed ErrImageNeverPull
		InvalidImageName ContainerConfigError CrashLoop NodeNotReady NodeLeaving NodeGone
		ScanFailed OOMKilled StartError InitFailed DigestMismatch PodRejected Evicted Preempted NodeShutdown PodDeleted
		DeadlineExceeded JobFailed ResultLost NodeCannotPull RuntimeError ImageVolumeFailed ImageVolumeDropped`), declaredReasons(t))
}

// tableRows returns the rows under a heading of the manual, by their first cell.
func tableRows(t *testing.T, heading string) map[string][]string {
	page, err := os.ReadFile("../docs/lifecycle.md")
	require.NoError(t, err)
	_, section, found := strings.Cut(string(page), "\n## "+heading+"\n")
	require.True(t, found, heading)
	section, _, _ = strings.Cut(section, "\n## ")
	rows := map[string][]string{}
	for _, line := range strings.Split(section, "\n") {
		if strings.HasPrefix(line, "| `") {
			cells := strings.Split(strings.Trim(line, "| "), " | ")
			rows[strings.Trim(cells[0], "`")] = cells[1:]
		}
	}
	return rows
}

func TestManualListsEveryReason(t *testing.T) {
	rows, reasons := tableRows(t, "Reasons"), declaredReasons(t)
	assert.Len(t, rows, len(reasons))
	for _, reason := range reasons {
		require.Len(t, rows[reason], 3, "%s needs a cause, an action and a cure", reason)
		if cure := Reason(reason).Cure(); cure != "" {
			assert.Equal(t, cure, rows[reason][2])
		}
	}
}

func TestManualListsEveryDefault(t *testing.T) {
	rows, cfg := tableRows(t, "Config"), Config{}
	// Each field has a row, and Grace has one for each of its own.
	assert.Len(t, rows, reflect.TypeFor[Config]().NumField()-1+reflect.TypeFor[Grace]().NumField())
	for _, d := range cfg.durations() {
		require.NotEmpty(t, rows[d.path], d.path)
		documented, err := time.ParseDuration(rows[d.path][0])
		require.NoError(t, err)
		assert.Equal(t, d.fallback, documented, d.path)
	}
}
