//go:build unix

// Package kind_test runs the scripts against stand-ins for the programs that they call.
package kind_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/distribution/reference"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// standIn logs its call, fails if the call starts with a line of $FAILING, and
// otherwise gives the few answers that the script reads.
const standIn = `#!/usr/bin/env bash
call="${0##*/} $*"
echo "$call" >>"$CALLS"
while read -r failing; do
  if [[ -n $failing && $call == "$failing"* ]]; then echo "stand-in error" >&2; exit 1; fi
done <<<"$FAILING"
case $call in
  "docker --version") echo "${DOCKER_IS:-Docker} version 5" ;;
  "kind get clusters") echo "${CLUSTERS:-}" ;;
  "kind create"*) echo "provider $KIND_EXPERIMENTAL_PROVIDER" >>"$CALLS" ;;
  *" build -t "*) cat "$4/Dockerfile" >>"$CALLS" ;;
  "go "*) cp "$0" "${!#}" ;;
esac
`

const manifests = "../operator/deploy.yaml"

var kindNodes = []string{"scanjob-control-plane", "scanjob-worker", "scanjob-worker2"}

// deployedBusybox is the scanner image of the manifests, as containerd names it.
func deployedBusybox(t *testing.T) string {
	data, err := os.ReadFile(manifests)
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(data), "- --scanner-image=")
	require.True(t, found)
	name, err := reference.ParseNormalizedNamed(strings.Fields(rest)[0])
	require.NoError(t, err)
	return name.String()
}

type machine struct {
	missing []string // programs that are not installed
	failing []string // the starts of calls that fail
	env     []string
}

type outcome struct {
	status int
	output string
	calls  []string
}

func (m machine) run(t *testing.T, args ...string) outcome {
	t.Helper()
	return m.runScript(t, "./run.sh", args...)
}

func (m machine) runScript(t *testing.T, script string, args ...string) outcome {
	t.Helper()
	bin, scratch := t.TempDir(), t.TempDir()
	for _, name := range []string{"awk", "bash", "cat", "cp", "dirname", "echo", "grep", "head", "mkdir", "mktemp", "rm", "sed", "sort", "tail", "xargs"} {
		path, err := exec.LookPath(name)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	for _, name := range []string{"docker", "go", "kind", "kubectl", "podman", "sleep"} {
		if !slices.Contains(m.missing, name) {
			require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte(standIn), 0o755))
		}
	}
	log := filepath.Join(bin, "calls")
	require.NoError(t, os.WriteFile(log, nil, 0o644))
	for _, name := range []string{script, "setup.sh", "stage.sh", manifests} {
		require.FileExists(t, name) // so that go test's cache notices an edit
	}

	cmd := exec.Command(script, args...)
	cmd.Env = append([]string{"PATH=" + bin, "TMPDIR=" + scratch, "CALLS=" + log, "FAILING=" + strings.Join(m.failing, "\n")}, m.env...)
	output, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	calls, err := os.ReadFile(log)
	require.NoError(t, err)
	left, err := os.ReadDir(scratch)
	require.NoError(t, err)
	assert.Empty(t, left, "temporary files")
	return outcome{cmd.ProcessState.ExitCode(), string(output), strings.Split(string(calls), "\n")}
}

func (o outcome) index(start string) int {
	return slices.IndexFunc(o.calls, func(call string) bool { return strings.HasPrefix(call, start) })
}

// call returns the first call that starts so, or "".
func (o outcome) call(start string) string {
	if i := o.index(start); i >= 0 {
		return o.calls[i]
	}
	return ""
}

func TestItTakesWhicheverEngineAnswers(t *testing.T) {
	for name, tc := range map[string]struct {
		machine machine
		want    string
	}{
		"both":                         {machine{}, "docker"},
		"only podman":                  {machine{missing: []string{"docker"}}, "podman"},
		"a docker client, and podman":  {machine{failing: []string{"docker info"}}, "podman"},
		"podman under the name docker": {machine{env: []string{"DOCKER_IS=podman"}}, "podman"},
		"kind's variable names podman": {machine{env: []string{"KIND_EXPERIMENTAL_PROVIDER=podman"}}, "podman"},
	} {
		t.Run(name, func(t *testing.T) {
			got := tc.machine.run(t)
			require.Zero(t, got.status, got.output)
			assert.Contains(t, got.calls, "provider "+tc.want)
			assert.NotEmpty(t, got.call(tc.want+" save"))
		})
	}
}

func TestItFailsBeforeCreatingACluster(t *testing.T) {
	for name, tc := range map[string]struct {
		machine machine
		args    []string
		want    string
	}{
		"a docker client with no engine": {machine{missing: []string{"podman"}, failing: []string{"docker info"}}, nil, "'docker info' fails"},
		"no engine":                      {machine{missing: []string{"docker", "podman"}}, nil, "docker is not installed; podman is not installed"},
		"no kind":                        {machine{missing: []string{"kind"}}, nil, "kind is not installed"},
		"an image cannot be pulled":      {machine{failing: []string{"docker build"}}, nil, "could not get the image alpine"},
		"a flag that the operator lacks": {machine{failing: []string{"operator --nonsense"}}, []string{"--nonsense"}, "stand-in error"},
		"a node with no image":           {machine{env: []string{"KUBECONFIG=file"}}, []string{"node-a", "--scan", "nodes"}, "run.sh NODE IMAGE"},
		"a node with no KUBECONFIG":      {machine{}, []string{"node-a", "image"}, "run.sh NODE IMAGE"},
	} {
		t.Run(name, func(t *testing.T) {
			got := tc.machine.run(t, tc.args...)
			assert.Equal(t, 2, got.status)
			assert.Contains(t, got.output, tc.want)
			assert.Empty(t, got.call("kind create"))
			assert.Empty(t, got.call("kubectl"))
		})
	}
}

func TestTheNodeImageIsPinnedAndCanBeChosen(t *testing.T) {
	assert.Regexp(t, `--image kindest/node:v1\.34\.\d+@sha256:[0-9a-f]{64}$`, machine{}.run(t).call("kind create"))
	assert.Regexp(t, `--image mine:1$`, machine{env: []string{"KIND_NODE_IMAGE=mine:1"}}.run(t).call("kind create"))
}

func TestTheScannerGoesToEveryNodeAndTheTargetToOne(t *testing.T) {
	for name, tc := range map[string]struct {
		args []string
		base string
	}{
		"by default":        {[]string{"--scan", "images"}, deployedBusybox(t)},
		"a flag and value":  {[]string{"--scanner-image", "mine:1", "--scan", "images"}, "mine:1"},
		"a flag with equal": {[]string{"--scanner-image=mine:1"}, "mine:1"},
	} {
		t.Run(name, func(t *testing.T) {
			got := machine{}.run(t, tc.args...)
			require.Zero(t, got.status, got.output)
			assert.Equal(t, "FROM "+tc.base, got.calls[got.index("docker build -t localhost/scanjob-scanner:1")+1])
			assert.Regexp(t, `/target.tar$`, got.call("kind load image-archive --name scanjob --nodes scanjob-worker2 "))
			assert.Regexp(t, `/scanner.tar$`, got.call("kind load image-archive --name scanjob /"))
			assert.Equal(t, "operator --once -n scanjob-demo -l scanjob-demo "+strings.Join(tc.args, " ")+" --scanner-image localhost/scanjob-scanner:1",
				got.call("operator --once"))
		})
	}
}

func TestEveryNodeGetsTheBusyboxOfTheManifests(t *testing.T) {
	busybox := deployedBusybox(t)
	for loaded, args := range map[string][]string{"scanner": nil, "busybox": {"--scanner-image", "mine:1"}} {
		t.Run(loaded, func(t *testing.T) {
			got := machine{missing: []string{"docker"}}.run(t, args...)
			require.Zero(t, got.status, got.output)
			local := "localhost/scanjob-" + loaded + ":1"
			assert.Equal(t, "FROM "+busybox, got.calls[got.index("podman build -t "+local)+1])
			saved := slices.IndexFunc(got.calls, func(call string) bool {
				return strings.HasPrefix(call, "podman save -o ") && strings.HasSuffix(call, local)
			})
			require.Positive(t, saved)
			load := got.index("kind load image-archive --name scanjob " + strings.Fields(got.calls[saved])[3])
			require.Greater(t, load, saved)
			for _, node := range kindNodes {
				assert.Greater(t, got.index("podman exec "+node+" ctr --namespace k8s.io images tag --force "+local+" "+busybox), load)
			}
		})
	}
}

func TestItWaitsForEachNodeToRegister(t *testing.T) {
	got := machine{}.run(t)
	require.Zero(t, got.status, got.output)
	for _, node := range kindNodes {
		wait := slices.Index(got.calls, "kubectl wait --for create --timeout 2m node/"+node)
		assert.Greater(t, wait, got.index("kind create"))
		assert.Less(t, wait, got.index("kubectl wait --for condition=Ready"))
	}
}

// The stand-in for kubectl lists no node. The demonstration itself runs in the cluster tests.
func TestTheDemoPreparesKindAndChangesNoUnfitCluster(t *testing.T) {
	got := machine{}.runScript(t, "./demo.sh")
	assert.Equal(t, 2, got.status)
	assert.Contains(t, got.output, "scanjob-worker2 and one more node must have no taint")
	assert.NotEmpty(t, got.call("kind load image-archive --name scanjob --nodes scanjob-worker2 "))
	assert.NotEmpty(t, got.call("docker rmi localhost/only-here:1"))
	for _, change := range []string{"kubectl taint", "kubectl cordon", "kubectl create"} {
		assert.Empty(t, got.call(change))
	}
}

func TestTheDemoNeverFallsBackOnTheDefaultKubeconfig(t *testing.T) {
	got := machine{}.runScript(t, "./demo.sh", "node-a", "image:1", "busybox:1")
	assert.Equal(t, 2, got.status)
	assert.Contains(t, got.output, "demo.sh NODE IMAGE BUSYBOX")
	assert.Empty(t, got.call("kubectl"))
}

func TestASecondRunKeepsTheClusterAndDropsTheResults(t *testing.T) {
	got := machine{env: []string{"CLUSTERS=other\nscanjob"}}.run(t)
	require.Zero(t, got.status, got.output)
	assert.Empty(t, got.call("kind create"))
	require.NotEmpty(t, got.call("kubectl delete namespace scanjob-demo"))
	assert.Less(t, got.index("kubectl delete namespace scanjob-demo"), got.index("operator --once"))
}

func TestAHalfMadeClusterIsNamedWithItsCure(t *testing.T) {
	for name, failing := range map[string]string{
		"no control plane":                   "kind get kubeconfig",
		"a node never registers":             "kubectl wait --for create",
		"a worker is not ready":              "kubectl wait --for condition=Ready",
		"a stopped worker still reads Ready": "docker exec scanjob-worker2",
	} {
		t.Run(name, func(t *testing.T) {
			got := machine{env: []string{"CLUSTERS=scanjob"}, failing: []string{failing}}.run(t)
			assert.Equal(t, 2, got.status)
			assert.Contains(t, got.output, "kind delete cluster --name scanjob")
			assert.Empty(t, got.call("kind load"))
			assert.Empty(t, got.call("kind delete"), "that is the user's to do")
		})
	}
}

func TestItRemovesOnlyTheImagesThatItAdded(t *testing.T) {
	for name, tc := range map[string]struct {
		failing string
		status  int
	}{"after a success": {"", 0}, "after a failed load": {"kind load", 1}, "after a failed scan": {"operator --once", 1}} {
		t.Run(name, func(t *testing.T) {
			got := machine{failing: []string{"docker image inspect alpine", tc.failing}}.run(t)
			assert.Equal(t, tc.status, got.status, got.output)
			removals := slices.DeleteFunc(got.calls, func(call string) bool { return !strings.HasPrefix(call, "docker rmi") })
			assert.ElementsMatch(t, []string{"docker rmi localhost/only-here:1", "docker rmi localhost/scanjob-scanner:1", "docker rmi alpine:3.22"}, removals)
		})
	}
}

func TestOnAnotherClusterItNeedsNoKindAndNoEngine(t *testing.T) {
	got := machine{missing: []string{"kind", "docker", "podman"}, env: []string{"KUBECONFIG=file"}}.run(t, "node-a", "image:1", "--scan", "nodes")
	require.Zero(t, got.status, got.output)
	assert.Equal(t, "operator --once -n scanjob-demo -l scanjob-demo --scan nodes", got.call("operator --once"))
}
