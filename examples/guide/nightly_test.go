//go:build go1.25

package guide_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner/runnertest"
)

// startNightly runs the host until stop is called or the test ends.
func startNightly(t *testing.T, client kubernetes.Interface) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := (nightly{store{client.CoreV1().ConfigMaps("scans")}}).run(ctx, client); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

// shop is a cluster with one private image. Its scans go as runs say, and the last of them repeats.
func shop(t *testing.T, runs ...runnertest.Run) kubernetes.Interface {
	pod := placementtest.Pod("shop", "web", "node-1", "registry.example.com/web:1")
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pull"},
		Type:       corev1.SecretTypeDockerConfigJson,
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths":{"registry.example.com":{"username":"shop","password":"sesame"}}}`)},
	}
	jobs := 0
	script := func(*batchv1.Job) runnertest.Run {
		jobs++
		return runs[min(jobs, len(runs))-1]
	}
	return runnertest.New(t, script, placementtest.Node("node-1"), pod, secret)
}

// recordAt sleeps until a time after the midnight at which synctest's clock starts, and returns the one record.
func recordAt(t *testing.T, client kubernetes.Interface, sinceMidnight time.Duration) (r record) {
	t.Helper()
	time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(sinceMidnight)))
	list, err := client.CoreV1().ConfigMaps("scans").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, list.Items, 1)
	require.NoError(t, json.Unmarshal([]byte(list.Items[0].Data["record"]), &r))
	return r
}

var good = runnertest.Run{For: time.Minute, Log: `{"bomFormat":"CycloneDX"}`}

func TestAResultOutlastsARestartAndIsRenewedAtTwo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := shop(t, good)
		stop := startNightly(t, client)
		require.JSONEq(t, good.Log, string(recordAt(t, client, time.Hour).Report))
		stop()
		startNightly(t, client)
		before := recordAt(t, client, 119*time.Minute)
		require.Equal(t, 1, before.Attempts)
		require.Zero(t, before.Failures.Due, "it would hold back a Rescan")
		require.Equal(t, 2, recordAt(t, client, 122*time.Minute).Attempts)
		require.Equal(t, 2, recordAt(t, client, 25*time.Hour).Attempts)
	})
}

func TestAFailureAtTwoWaitsAnHourThroughARestart(t *testing.T) {
	for name, bad := range map[string]runnertest.Run{
		"the scanner fails":         {ExitCode: 1},
		"the report does not parse": {Log: "<html>"},
		"the report is too large":   {Log: strings.Repeat("1", maxReport+1)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := shop(t, good, bad, good)
				stop := startNightly(t, client)
				require.Equal(t, 1, recordAt(t, client, 130*time.Minute).Failures.Count)
				stop()
				startNightly(t, client)
				waiting := recordAt(t, client, 179*time.Minute)
				require.Equal(t, 2, waiting.Attempts)
				require.Equal(t, 1, waiting.Failures.Count)
				require.JSONEq(t, good.Log, string(waiting.Report))
				retried := recordAt(t, client, 200*time.Minute)
				require.Equal(t, 3, retried.Attempts)
				require.Zero(t, retried.Failures.Count)
			})
		})
	}
}

func TestAScanThatFailsWhileTheHostIsDownWaitsAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := shop(t, runnertest.Run{For: 5 * time.Minute, ExitCode: 1})
		stop := startNightly(t, client)
		time.Sleep(time.Minute)
		stop()
		time.Sleep(10 * time.Minute)
		startNightly(t, client)
		waiting := recordAt(t, client, time.Hour)
		require.Equal(t, 1, waiting.Attempts)
		require.Equal(t, 1, waiting.Failures.Count)
	})
}

func TestAPrivateImagesPasswordLastsAsLongAsItsJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := shop(t, good)
		startNightly(t, client)
		copiesAfter := func(wait time.Duration) []corev1.Secret {
			time.Sleep(wait)
			list, err := client.CoreV1().Secrets("scans").List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			return list.Items
		}
		copies := copiesAfter(good.For / 2)
		require.Len(t, copies, 1)
		require.Contains(t, string(copies[0].Data[corev1.DockerConfigJsonKey]), "sesame")
		require.Empty(t, copiesAfter(good.For))
	})
}
