//go:build go1.25

package discover_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
	"github.com/scanjob/scanjob/runner/discover"
)

func TestEachImageIsScannedOnceForEachPlatform(t *testing.T) {
	for _, mode := range []placement.Mode{"", placement.ImagePull, placement.Anywhere} {
		t.Run(string(mode), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, pt.Node("arm", pt.Architecture("arm64")),
					labelled(pt.Pod("shop", "web-1", "a", web, pt.OwnedBy("apps/v1", "ReplicaSet", "web-5d4f")), "pod-template-hash", "5d4f"),
					pt.Pod("lab", "try", "b", web, pt.InitContainer("init", db)), pt.Pod("lab", "on-arm", "arm", web))
				r.watch(discover.Config{Mode: mode}, discover.Hooks{})
				assert.False(t, r.watcher.Idle(), "it has not read the cluster")
				r.pass(time.Hour)

				assert.ElementsMatch(t, []string{keyOf(web), keyOf(db), strings.Replace(keyOf(web), "amd64", "arm64", 1)}, r.collectedKeys())
				assert.Len(t, r.found, 3, "the scans' own pods are no targets")
				assert.Len(t, r.found[keyOf(web)], 1)
				assert.Equal(t, []string{"lab/Pod/try", "shop/Deployment/web"}, workloadNames(r.latest(keyOf(web))))
				assert.True(t, r.watcher.Idle())
			})
		})
	}
}

func TestATenantCannotHideBehindTheRunnersLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, labelled(pt.Pod("shop", "web", "a", web), runner.LabelRunner, "test"))
		r.watch(discover.Config{}, discover.Hooks{})
		r.pass(time.Minute)
		assert.Equal(t, []string{keyOf(web)}, r.collectedKeys())
	})
}

func TestAnImageIsScannedOnlyOnceItsDigestIsKnown(t *testing.T) {
	for _, mode := range []placement.Mode{placement.ImageLocal, placement.ImagePull, placement.Anywhere} {
		t.Run(string(mode), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, pt.Node("windows", pt.OS("windows")), pt.Pod("shop", "web", "a", web, pt.Pending()),
					pt.Pod("shop", "bad", "a", "example.com/Web::1", pt.Pending()))
				r.watch(discover.Config{Mode: mode}, discover.Hooks{})
				r.pass(time.Minute)
				assert.Empty(t, r.collected)
				assert.Equal(t, string(placement.ReasonInvalidImage), r.runner.State("Image linux/amd64 example.com/Web::1").Reason, "it is not waited for")

				pods := r.client.CoreV1().Pods("shop")
				pod, err := pods.Get(t.Context(), "web", metav1.GetOptions{})
				require.NoError(t, err)
				pod.Status = pt.Pod("shop", "web", "a", web).Status
				_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
				require.NoError(t, err)
				r.pass(time.Minute)
				assert.Equal(t, []string{keyOf(web)}, r.collectedKeys())
				assert.Equal(t, []string{"Image linux/amd64 " + web}, r.gone)
			})
		})
	}
}

func TestAnImageIsGoneWithItsLastPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pt.Pod("shop", "one", "a", web), pt.Pod("shop", "two", "b", web))
		r.watch(discover.Config{}, discover.Hooks{})
		r.pass(time.Minute)
		r.delete("one")
		r.pass(time.Second)
		assert.Empty(t, r.gone)
		assert.Equal(t, []string{"shop/Pod/two"}, workloadNames(r.latest(keyOf(web))))

		// The pod outlives its node, and must not turn into an image of no platform.
		require.NoError(t, r.client.CoreV1().Nodes().Delete(t.Context(), "b", metav1.DeleteOptions{}))
		r.pass(time.Second)
		assert.Equal(t, []string{keyOf(web)}, r.gone)
		assert.Empty(t, r.runner.States())
		assert.Len(t, r.found, 1)
	})
}

func TestTheScanOfAShortLivedPodFinishesBeforeItIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pt.Pod("shop", "nightly", "a", web))
		r.watch(discover.Config{}, discover.Hooks{})
		r.pass(3 * time.Second)
		r.delete("nightly")
		r.pass(3 * time.Second)
		assert.Empty(t, r.gone)
		r.pass(time.Minute)
		assert.Len(t, r.collected, 1)
		assert.Equal(t, []string{keyOf(web)}, r.gone)
		assert.Empty(t, r.runner.States())
	})
}

func TestWhatLeftBetweenTwoStartsIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pt.Pod("shop", "web", "a", web), pt.Pod("shop", "db", "a", db))
		stop := r.watch(discover.Config{}, discover.Hooks{})
		r.pass(time.Minute)
		assert.ErrorContains(t, r.watcher.Start(t.Context()), "already been started")
		stop()
		r.delete("db")
		r.run(r.watcher.Start)
		r.pass(time.Minute)
		assert.Equal(t, []string{keyOf(db)}, r.gone)
		assert.Len(t, r.collected, 2)
	})
}

func TestNamespacesAndASelectorChoosePods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, labelled(pt.Pod("shop", "web", "a", web), "scan", "yes"), pt.Pod("shop", "db", "a", db), labelled(pt.Pod("lab", "db", "a", db), "scan", "yes"))
		r.watch(discover.Config{Namespaces: []string{"shop", "shop", "empty"}, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"scan": "yes"}}}, discover.Hooks{})
		r.pass(time.Minute)
		assert.Equal(t, []string{keyOf(web)}, r.collectedKeys())
	})
}

func TestAFilteredPodCountsButIsNotScanned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pt.Pod("lab", "web", "a", web))
		r.watch(discover.Config{}, discover.Hooks{Filter: func(pod *corev1.Pod) bool { return pod.Namespace == "shop" }})
		r.pass(time.Minute)
		assert.Empty(t, r.runner.States())

		r.create(pt.Pod("shop", "web", "b", web))
		r.pass(time.Minute)
		require.Len(t, r.collected, 1)
		assert.Equal(t, "b", r.collected[0].Status.Node)
		assert.Equal(t, []string{"lab/Pod/web", "shop/Pod/web"}, workloadNames(r.latest(keyOf(web))))

		r.delete("web")
		r.pass(time.Minute)
		assert.Empty(t, r.runner.States())
		assert.Empty(t, r.gone)
	})
}

func TestEachSelectedNodeIsScanned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pt.Node("c", pt.Label("pool", "gpu")), pt.Node("d", pt.Label("pool", "gpu")), pt.Pod("shop", "web", "c", web))
		r.watch(discover.Config{Mode: placement.OnNode, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"pool": "gpu"}}}, discover.Hooks{})
		r.pass(3 * time.Second)
		require.NoError(t, r.client.CoreV1().Nodes().Delete(t.Context(), "d", metav1.DeleteOptions{}))
		r.pass(time.Second)
		assert.Equal(t, []string{"Node  d"}, r.gone, "a scan on a deleted node is not waited for")
		r.pass(time.Minute)
		assert.Equal(t, []string{"Node  c"}, r.collectedKeys())
		assert.Equal(t, []string{"/Node/c"}, workloadNames(r.latest("Node  c")))
	})
}

func TestAFailingScanHookBacksOffAndHoldsUpNoOtherKey(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"an error": func(context.Context) error { return errors.New("the store is down") },
		"a panic":  func(context.Context) error { panic("a bug") },
		"a hang":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, pt.Pod("shop", "db", "a", db), pt.Pod("shop", "web", "a", web))
				mended := time.Now().Add(2 * time.Minute)
				r.watch(discover.Config{}, discover.Hooks{Scan: func(ctx context.Context, found discover.Found) (runner.Scan, error) {
					if found.Key == keyOf(db) && time.Now().Before(mended) {
						return runner.Scan{}, fail(ctx)
					}
					return runner.Scan{}, nil
				}})
				for i := range 20 {
					r.create(pt.Pod("shop", fmt.Sprint("db-", i), "a", db))
					r.pass(time.Second)
				}
				assert.Equal(t, []string{keyOf(web)}, r.collectedKeys())
				assert.LessOrEqual(t, len(r.found[keyOf(db)]), 5, "events do not cut the backoff short")
				r.pass(5 * time.Minute)
				assert.Len(t, r.collected, 2)
			})
		})
	}
}

func TestAFailingGoneIsRepeatedAndTheKeyForgottenAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, pt.Pod("shop", "web", "a", web))
		calls := 0
		r.watch(discover.Config{}, discover.Hooks{Gone: func(context.Context, string) error {
			if calls++; calls < 3 {
				return errors.New("the store is down")
			}
			return nil
		}})
		r.pass(time.Minute)
		r.delete("web")
		r.pass(time.Second / 2)
		assert.Empty(t, r.runner.States())
		r.pass(time.Hour)
		assert.Len(t, r.gone, 3)
	})
}

func TestALargeImageOffersSeveralHoldersAndEveryKindOfCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var objects []runtime.Object
		for i := range 40 {
			objects = append(objects, pt.Node(fmt.Sprint("n", i)))
		}
		for i := range 1010 {
			objects = append(objects, pt.Pod("many", fmt.Sprintf("web-%04d", i), fmt.Sprint("n", i/26), web))
		}
		for _, namespace := range []string{"x", "y", "z"} {
			pod := pt.Pod(namespace, "web", "n0", web)
			pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
			objects = append(objects, pod)
		}
		r := newRig(t, objects...)
		r.watch(discover.Config{}, discover.Hooks{})
		r.pass(time.Hour)

		found := r.latest(keyOf(web))
		nodes, namespaces := sets.New[string](), sets.New[string]()
		for _, pod := range found.Target.Pods {
			nodes.Insert(pod.Spec.NodeName)
			namespaces.Insert(pod.Namespace)
		}
		assert.LessOrEqual(t, len(found.Target.Pods), 20)
		assert.GreaterOrEqual(t, len(nodes), 16)
		assert.Equal(t, []string{"many", "x", "y", "z"}, sets.List(namespaces))
		assert.Equal(t, "web-0000", found.Target.Pods[0].Name)
		assert.Len(t, found.Workloads, 1000)
		assert.Equal(t, 13, found.MoreWorkloads)
		assert.Len(t, r.found[keyOf(web)], 1)
		assert.Len(t, r.collected, 1)
	})
}

func TestTheOneUsableHolderAmongHundredsIsFound(t *testing.T) {
	for _, usable := range []int{7, 123, 299} {
		t.Run(fmt.Sprint("node ", usable), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var objects []runtime.Object
				for i := range 300 {
					node := pt.Node(fmt.Sprint("n", i))
					if i != usable {
						pt.Taint("pool", "other", corev1.TaintEffectNoSchedule)(node)
					}
					objects = append(objects, node, pt.Pod("agents", node.Name, node.Name, web))
				}
				r := newRig(t, objects...)
				r.watch(discover.Config{}, discover.Hooks{})
				for start := time.Now(); !r.watcher.Idle() || r.runner.Summary().UnderWay; r.pass(time.Second / 10) {
					require.Less(t, time.Since(start), time.Minute)
				}
				require.Len(t, r.collected, 1, "a host that runs once has not ended early")
				assert.Equal(t, fmt.Sprint("n", usable), r.collected[0].Status.Node)
			})
		})
	}
}
