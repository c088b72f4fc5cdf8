package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/examples/internal/cli"
)

const twoNamespaces = `
{apiVersion: v1, kind: Node, metadata: {name: node-a}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, resourceVersion: "9", labels: {app: web}}, spec: {nodeName: new}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, resourceVersion: "2", labels: {app: web}}, spec: {nodeName: old}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db, namespace: bank}}
`

func podNames(s cli.Snapshot) (names []string) {
	for _, pod := range s.Pods {
		names = append(names, pod.Name)
	}
	return names
}

func TestExitStatus(t *testing.T) {
	cases := map[string]struct {
		args   []string
		err    error
		status int
		says   string
	}{
		"success":            {},
		"help":               {args: []string{"--help"}, says: "--kubeconfig FILE"},
		"unknown flag":       {args: []string{"--nope"}, status: 2, says: "Run 'demo --help'"},
		"empty value":        {args: []string{"-f", ""}, status: 2, says: "needs a value"},
		"empty context":      {args: []string{"--context="}, status: 2, says: "--context needs a value"},
		"file and cluster":   {args: []string{"-f", "x", "--live"}, status: 2, says: "one or the other"},
		"one and all":        {args: []string{"-n", "a", "-A"}, status: 2, says: "one or the other"},
		"bad namespace":      {args: []string{"-n", "a/b"}, status: 2, says: "not the name of a namespace"},
		"missing file":       {args: []string{"-f", "absent.yaml"}, status: 2, says: "absent.yaml"},
		"missing kubeconfig": {args: []string{"--kubeconfig", "absent"}, status: 2, says: "absent"},
		"not a dump":         {args: []string{"-f", "-"}, status: 2, says: "kubectl get nodes,pods -A -o json"},
		"found":              {err: cli.Foundf("2 skipped"), status: 1, says: "demo: 2 skipped"},
		"escape in an error": {err: errors.New("a\x1b[2Jb"), status: 2, says: "demo: a?[2Jb"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			var source cli.Source
			command := cli.Command{
				Name:  "demo",
				Flags: func(flags *pflag.FlagSet) { source.AddFlags(flags) },
				Run: func(ctx context.Context, _ []string, streams cli.Streams) error {
					_, err := source.Read(ctx, streams.In, cli.Request{Sample: []byte(twoNamespaces), Kinds: []cli.Kind{cli.Nodes, cli.Pods}})
					return errors.Join(err, tc.err)
				},
			}
			var out bytes.Buffer
			status := command.Execute(context.Background(), tc.args, cli.Streams{In: strings.NewReader("NAME READY\nweb 1/1\n"), Out: &out, Err: &out})
			assert.Equal(t, tc.status, status)
			assert.Contains(t, out.String(), tc.says)
		})
	}
}

func TestReadDump(t *testing.T) {
	read := func(source cli.Source, req cli.Request) cli.Snapshot {
		source.Files = []string{"-"}
		snapshot, err := source.Read(context.Background(), strings.NewReader(twoNamespaces), req)
		require.NoError(t, err)
		return snapshot
	}
	all := cli.Request{Kinds: []cli.Kind{cli.Nodes, cli.Pods, cli.Jobs}}

	s := read(cli.Source{}, all)
	assert.Equal(t, []string{"web", "db"}, podNames(s))
	assert.Equal(t, "new", s.Pods[0].Spec.NodeName, "the newer of two copies")
	assert.EqualError(t, s.Unread[cli.Jobs], "standard input holds no jobs")

	s = read(cli.Source{Namespace: "empty"}, all)
	assert.Empty(t, s.Pods)
	assert.NoError(t, s.Unread[cli.Pods], "pods were dumped, and this namespace has none")
	assert.Len(t, s.Nodes, 1)

	s = read(cli.Source{}, cli.Request{
		Kinds:     []cli.Kind{cli.Pods},
		Selectors: map[cli.Kind]labels.Selector{cli.Pods: labels.SelectorFromSet(labels.Set{"app": "web"})},
		Slim:      func(obj runtime.Object) { obj.(*corev1.Pod).Labels = nil },
	})
	require.Equal(t, []string{"web"}, podNames(s))
	assert.Nil(t, s.Pods[0].Labels)
	assert.Empty(t, s.Nodes)
}

func TestReadSeveralDumps(t *testing.T) {
	path := filepath.Join(t.TempDir(), "more.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`[{kind: Pod, metadata: {name: db, namespace: bank}}, {kind: Pod, metadata: {name: mail}}]`), 0o600))
	var source cli.Source
	flags := pflag.NewFlagSet("demo", pflag.ContinueOnError)
	source.AddFlags(flags)
	require.NoError(t, flags.Parse([]string{"-f", "-", "-f", path, "-f", "-"}))

	s, err := source.Read(context.Background(), strings.NewReader(twoNamespaces), cli.Request{Kinds: []cli.Kind{cli.Nodes, cli.Pods}})
	require.NoError(t, err)
	assert.Equal(t, []string{"web", "db", "mail"}, podNames(s))
	assert.Equal(t, "standard input + "+path, s.Origin)
	assert.Empty(t, s.Unread)
}

func TestOnlyWhatIsNoDumpGetsAdvice(t *testing.T) {
	read := func(text string) error {
		_, err := cli.Source{Files: []string{"-"}}.Read(context.Background(), strings.NewReader(text), cli.Request{Kinds: []cli.Kind{cli.Jobs}})
		return err
	}
	assert.EqualError(t, read(""), "standard input: the input is empty\npass the output of: kubectl get jobs -A -o json")
	assert.EqualError(t, read("- {kind: Job, metadata: {name: a}, spec: 1}\n- {kind: Job, metadata: {name: b}, spec: 2}"),
		`standard input: Job "a": spec: want a map of keys and values, got "1" (line 1)
standard input: Job "b": spec: want a map of keys and values, got "2" (line 2)`)
}

// serve starts a mock API server, and returns a source that reads it.
func serve(t *testing.T, handler http.HandlerFunc) cli.Source {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `{current-context: c,
contexts: [{name: c, context: {cluster: c, namespace: shop}}], clusters: [{name: c, cluster: {server: %q}}]}`, server.URL), 0o600))
	return cli.Source{Kubeconfig: path}
}

func TestReadCluster(t *testing.T) {
	var requests []string
	source := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests = append(requests, r.Method+" "+r.URL.String())
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.HasSuffix(r.URL.Path, "/nodes"):
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Query().Has("continue"):
			fmt.Fprint(w, `{"apiVersion":"v1","kind":"PodList","items":[{"metadata":{"name":"second"}}]}`)
		default:
			fmt.Fprint(w, `{"apiVersion":"v1","kind":"PodList","metadata":{"continue":"next"},"items":[{"metadata":{"name":"first"}}]}`)
		}
	})
	req := cli.Request{Kinds: []cli.Kind{cli.Pods, cli.Nodes}, Optional: []cli.Kind{cli.Nodes}}
	s, err := source.Read(context.Background(), nil, req)
	require.NoError(t, err)
	assert.Equal(t, []string{"first", "second"}, podNames(s))
	assert.Error(t, s.Unread[cli.Nodes])
	assert.Equal(t, []string{
		"GET /api/v1/namespaces/shop/pods?limit=500",
		"GET /api/v1/namespaces/shop/pods?continue=next&limit=500",
		"GET /api/v1/nodes?limit=500",
	}, requests)

	requests, source.AllNamespaces, req.Optional = nil, true, nil
	_, err = source.Read(context.Background(), nil, req)
	assert.ErrorContains(t, err, "listing nodes")
	assert.Equal(t, "GET /api/v1/pods?limit=500", requests[0])
}

func TestReadClusterGivesUp(t *testing.T) {
	source := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	source.Timeout = 50 * time.Millisecond
	_, err := source.Read(context.Background(), nil, cli.Request{Kinds: []cli.Kind{cli.Pods}, Optional: []cli.Kind{cli.Pods}})
	assert.ErrorContains(t, err, "listing pods")
}

func TestOutputHasNoControlCharacters(t *testing.T) {
	const odd = "a\x1b[2J\tb\r\n\u009b\u202e\x7f\U000e0001é"
	var table, asJSON bytes.Buffer
	rows := cli.NewTable(&table, "NAME", "NOTE")
	rows.Row("", odd)
	require.NoError(t, rows.Flush())
	assert.Equal(t, "NAME  NOTE\n-     a?[2J b  ????é\n", table.String())

	require.NoError(t, cli.JSON(&asJSON, odd))
	assert.Equal(t, -1, strings.IndexFunc(strings.TrimSuffix(asJSON.String(), "\n"), func(r rune) bool { return !unicode.IsPrint(r) }))
	var back string
	require.NoError(t, json.Unmarshal(asJSON.Bytes(), &back))
	assert.Equal(t, odd, back)
}
