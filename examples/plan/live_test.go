package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/examples/internal/cli"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

// serveSample starts an API server that lists the sample's nodes and pods, and
// fails the test on any write. It returns a kubeconfig's path.
func serveSample(t *testing.T, forbidden string) string {
	data, err := sampleDump()
	require.NoError(t, err)
	sample, err := pt.Read(bytes.NewReader(data))
	require.NoError(t, err)

	mux := http.NewServeMux()
	listPods := func(w http.ResponseWriter, r *http.Request) {
		list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
		for _, pod := range sample.Pods {
			if namespace := r.PathValue("namespace"); namespace == "" || namespace == pod.Namespace {
				list.Items = append(list.Items, *pod)
			}
		}
		assert.NoError(t, json.NewEncoder(w).Encode(list))
	}
	mux.HandleFunc("/api/v1/pods", listPods)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/pods", listPods)
	mux.HandleFunc("/api/v1/nodes", func(w http.ResponseWriter, _ *http.Request) {
		list := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
		for _, node := range sample.Nodes {
			list.Items = append(list.Items, *node)
		}
		assert.NoError(t, json.NewEncoder(w).Encode(list))
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !assert.Equal(t, http.MethodGet, r.Method, r.URL) || r.URL.Path == forbidden {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return fileOf(t, fmt.Sprintf(`{current-context: c, clusters: [{name: c, cluster: {server: %q}}],
contexts: [{name: c, context: {cluster: c, namespace: ml}}]}`, server.URL))
}

func TestAClusterIsPlannedAsItsDump(t *testing.T) {
	kubeconfig := serveSample(t, "")
	t.Setenv("KUBECONFIG", kubeconfig)
	for _, source := range []string{"--live", "--context=c", "--kubeconfig=" + kubeconfig} {
		assert.Equal(t, run{out: plan("").out}, plan("", source), "the context's namespace narrows nothing")
	}
	for _, args := range []string{"-n shop", "--by-image", "-o yaml", "--explain pod/train"} {
		assert.Equal(t, plan("", strings.Fields(args)...).out, plan("", strings.Fields("--live "+args)...).out, args)
	}
}

func TestOnlyWhatIsNeededIsListed(t *testing.T) {
	source := "--kubeconfig=" + serveSample(t, "/api/v1/pods")
	for _, arg := range []string{"--mode=OnNode", "node/arm-1", "--namespace=shop"} {
		assert.Zero(t, plan("", source, arg).status, arg)
	}
	got := plan("", source)
	assert.Equal(t, cli.StatusError, got.status)
	assert.Contains(t, got.err, "listing pods")
	assert.Empty(t, got.out)
}
