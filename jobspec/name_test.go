package jobspec_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

func nameOf(t *testing.T, target placement.Target) string {
	job, _ := mustPlan(t, target, append(twoNodes(), pt.Node("arm", pt.Architecture("arm64"))), configFor(target.Mode))
	return job.Name
}

// A release that changed these would run a scan beside the one that its forerunner left.
func TestReleasedNames(t *testing.T) {
	assert.Equal(t, "scan-a-lyxffwqjsnq6", nameOf(t, placement.Target{Mode: placement.OnNode, Node: "a"}))
	assert.Equal(t, "scan-web-7kf3fz4lih5m", nameOf(t, webScan(placement.ImageLocal)))
	assert.Equal(t, "scan-aaaaaaaaaaaa-iiaatlzvvax3", nameOf(t, placement.ByImage(placement.ImageLocal, webScan("").Pods, twoNodes())[0]))
}

func TestNameFollowsWhatIsScannedAndNotWhere(t *testing.T) {
	base := nameOf(t, webScan(placement.ImageLocal))
	assert.Equal(t, base, nameOf(t, webScan(placement.ImageLocal, func(pod *corev1.Pod) { pod.Spec.NodeName, pod.UID = "b", "other" })))
	assert.Equal(t, base, nameOf(t, webScan(placement.ImagePull)))
	assert.NotEqual(t, base, nameOf(t, webScan(placement.ImageLocal, pt.ImageID("app", digest("b")))))
	assert.NotEqual(t, base, nameOf(t, webScan(placement.ImageLocal, func(pod *corev1.Pod) { pod.Namespace = "blog" })))
}

func TestNameByImageFollowsImageAndPlatformOnly(t *testing.T) {
	byImage := func(pod *corev1.Pod) string {
		return nameOf(t, placement.ByImage(placement.ImageLocal, list(pod), append(twoNodes(), pt.Node("arm", pt.Architecture("arm64"))))[0])
	}
	id := pt.ImageID("app", digest("a"))
	base := byImage(pt.Pod("shop", "web", "a", webImage, id))
	assert.Equal(t, base, byImage(pt.Pod("blog", "other", "b", "renamed:2", id)))
	assert.NotEqual(t, base, byImage(pt.Pod("shop", "web", "arm", webImage, id)))
}

func TestLongNamesStayValidAndDistinct(t *testing.T) {
	seen := map[string]bool{}
	for _, stem := range list(strings.Repeat("a.", 126), strings.Repeat("a", 252), strings.Repeat("a-", 126)) {
		for _, name := range list(stem+"x", stem+"y") {
			cfg := configFor(placement.OnNode)
			job, _ := mustPlan(t, placement.Target{Mode: placement.OnNode, Node: name}, list(pt.Node(name)), cfg)
			assert.Empty(t, apivalidation.ValidateObjectMeta(&job.ObjectMeta, true, apivalidation.NameIsDNSLabel, nil))
			assert.Equal(t, name, job.Annotations[prefix+"subject-name"])
			seen[job.Name], seen["label "+job.Labels[prefix+"node"]] = true, true
		}
	}
	assert.Len(t, seen, 12)
}
