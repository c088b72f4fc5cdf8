package runner

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

func TestOpenLog(t *testing.T) {
	cases := map[string]struct {
		body        string
		status      int
		cut, silent bool
		wantErr     string
	}{
		"empty":                         {},
		"long":                          {body: strings.Repeat("report\n", 100_000)},
		"quotes the kubelet":            {body: "finding: unable to retrieve container logs for x"},
		"the container is gone":         {body: "unable to retrieve container logs for containerd://1f", wantErr: "the kubelet has no log"},
		"the file is gone":              {body: `failed to try resolving symlinks in path "/var/log/pods/0.log": no such file`, wantErr: "the kubelet has no log"},
		"no line can be parsed":         {body: `failed to get parse function: unsupported log format: "x"`, wantErr: "the kubelet has no log"},
		"a read fails late":             {body: strings.Repeat("report\n", 100_000) + `repfailed to read log file "/var/log/0.log": EIO`, wantErr: "could not read all"},
		"a short log ends in the error": {body: "report\nfailed to get parse function: unsupported\n", wantErr: "could not read all"},
		"a finding quotes that error":   {body: "x: failed to read log file \"a\": EIO\n" + `{"text":"failed to read log file \"a\""}`},
		"refused":                       {status: http.StatusForbidden, wantErr: "reading the log of container scan of pod p"},
		"the node falls silent":         {body: strings.Repeat("report\n", 10_000), silent: true, wantErr: "the node has stopped sending"},
		"the node never answers":        {silent: true, wantErr: "the node has stopped sending"},
		"the connection breaks early":   {body: "rep", cut: true, wantErr: "unexpected EOF"},
		"the connection breaks late":    {body: strings.Repeat("report\n", 10_000), cut: true, wantErr: "unexpected EOF"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "/api/v1/namespaces/scans/pods/p/log?container=scan", r.URL.String())
				if tc.cut {
					w.Header().Set("Content-Length", "1000000")
				}
				w.WriteHeader(max(tc.status, http.StatusOK))
				_, _ = io.WriteString(w, tc.body)
				if tc.silent {
					<-r.Context().Done()
				}
			}))
			defer server.Close()
			core := corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL})

			silence := logSilence
			if tc.silent {
				silence = 100 * time.Millisecond
			}
			var got []byte
			log, err := openLog(context.Background(), core, "scans", "p", "scan", silence)
			if err == nil {
				got, err = io.ReadAll(log)
				require.NoError(t, log.Close())
			}
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.body, string(got))
		})
	}
}
