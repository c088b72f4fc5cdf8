package jobspec_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
)

// storedJob is a Job as the first release left it in a cluster. It must never be edited.
func storedJob(t *testing.T) *batchv1.Job { return readJob(t, "testdata/job-v1.yaml") }

func readJob(t *testing.T, path string) *batchv1.Job {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var job batchv1.Job
	require.NoError(t, yaml.UnmarshalStrict(data, &job))
	return &job
}

func TestReleasedDefaultsAndKeys(t *testing.T) {
	job, _ := mustPlan(t, webScan(placement.ImageLocal, loadedByKind), twoNodes(), configFor(placement.ImageLocal))
	want := storedJob(t)
	assert.Empty(t, jobspec.Validate(want))
	// The container's two defaults and two annotations are all that may differ.
	scan := &want.Spec.Template.Spec.Containers[0]
	scan.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	scan.SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: ptr.To(false), SeccompProfile: &corev1.SeccompProfile{Type: "RuntimeDefault"}}
	want.Annotations[prefix+"source"] = `{"namespace":"shop","pod":"web"}`
	want.Spec.Template.Annotations["karpenter.sh/do-not-disrupt"] = "true"
	assertSame(t, want, job)
}

func TestRecordOfAStoredJob(t *testing.T) {
	job := storedJob(t)
	record, err := jobspec.RecordOf(job)
	require.NoError(t, err)
	assertSame(t, jobspec.Record{
		Mode: placement.ImageLocal, Node: "a", Platform: placement.Platform{OS: "linux", Architecture: "amd64"},
		Subject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: "shop", Name: "web", UID: "pod-shop-web"},
		Images: list(jobspec.ScannedImage{
			Image:     placement.Image{Container: "app", Name: webImage, Digest: digest("a"), Reference: webImage, Verify: true},
			ScannedBy: list("scan-app"),
		}),
	}, record)

	job.Annotations[prefix+"images"] = "["
	for _, bad := range list(job, &batchv1.Job{}, nil) {
		_, err := jobspec.RecordOf(bad)
		assert.Error(t, err)
	}
}
