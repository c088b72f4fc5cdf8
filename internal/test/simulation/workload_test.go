//go:build go1.25

package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/runner"
)

// dice draw a seed's choices. They are for one goroutine.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between is in steps of 10 ms, as the cluster's own are, so that things also happen at the same moment.
func (d dice) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(d.Int64N(int64(most-least)))).Truncate(10 * time.Millisecond)
}

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

// A nature is how the scans of one target go.
type nature string

const (
	sound      nature = "sound"
	flaky      nature = "flaky"      // its first flakyFailures Jobs fail
	hungry     nature = "hungry"     // its memory limit is under memoryNeeded, and at the ratio that a LimitRange allows
	evicted    nature = "evicted"    // its first Job is evicted, and exits with 0
	stalling   nature = "stalling"   // its first Job never starts
	halfDone   nature = "halfdone"   // in its first Job, one of two containers fails or never starts
	failing    nature = "failing"    // every Job fails
	unpullable nature = "unpullable" // no Job starts
	unstorable nature = "unstorable" // the store refuses its result
)

const flakyFailures = 2

// healthy says that the target can get a stored result.
func (n nature) healthy() bool { return n != failing && n != unpullable && n != unstorable }

// A target is one key of a workload.
type target struct {
	scan    runner.Scan
	nature  nature
	runs    time.Duration
	stall   lifecycle.Reason
	arrives time.Duration
}

func (t *target) runOf(n int) simcluster.Run {
	run := simcluster.Run{For: t.runs, Evicted: t.nature == evicted && n == 1}
	switch {
	case t.nature == failing, t.nature == flaky && n <= flakyFailures:
		run.ExitCode = 1
	case t.nature == unpullable:
		run.Stall = lifecycle.ReasonImagePullFailed
	case t.nature == stalling && n == 1:
		run.Stall = t.stall
	case t.nature == halfDone && n == 1 && t.stall == lifecycle.ReasonImagePullFailed:
		run.Containers = map[string]simcluster.Run{"second": {Stall: t.stall}}
	case t.nature == halfDone && n == 1:
		run.Containers = map[string]simcluster.Run{"second": {For: t.runs, ExitCode: 1}}
	}
	return run
}

// needs reports whether node is the only place for the target's scan.
func (t *target) needs(node string) bool {
	aim := t.scan.Target
	if aim.Mode == placement.OnNode {
		return aim.Node == node
	}
	return len(aim.Pods) == 1 && aim.Pods[0].Spec.NodeName == node && !t.scan.Spec.Placement.PullFallback
}

// A workload is a host and what it wants scanned.
type workload struct {
	config  runner.Config
	targets []*target
	// qps limits the client. With writesEvents, Changed shares it.
	qps          int
	writesEvents bool
	readsLogs    bool // or else takes the termination message for the result
}

func (w workload) String() string {
	caps := w.config.Limiter
	return fmt.Sprintf("%d keys; max %d, per node %d, per group %d, uncollected %d; Jobs are kept for %s; %d QPS; Changed writes events: %t; Collect reads logs: %t",
		len(w.targets), caps.Max, caps.MaxPerNode, caps.MaxPerGroup, caps.MaxUncollected, w.config.Lifecycle.KeepSucceeded.Duration, w.qps, w.writesEvents, w.readsLogs)
}

func (w workload) has(n nature) bool {
	return slices.ContainsFunc(w.targets, func(t *target) bool { return t.nature == n })
}

// longestDrain bounds the time that one Job for each key takes, so that recovery leaves room for retries.
const longestDrain = 4 * time.Minute

func drawWorkload(d dice) workload {
	w := workload{qps: pick(d, 200, 200, 5, 2), writesEvents: d.oneIn(4), readsLogs: !d.oneIn(3)}
	caps := &w.config.Limiter
	caps.Max, caps.MaxPerNode, caps.MaxPerGroup, caps.MaxUncollected = pick(d, 1, 2, 3, 3, 5), pick(d, 0, 0, 1, 2), pick(d, 0, 0, 1, 2), pick(d, 0, 0, 3)
	w.config.MaxMemory = resource.MustParse("1Gi")
	keep := metav1.Duration{Duration: pick(d, 0, 0, 0, 2*time.Minute)}
	w.config.Lifecycle.KeepSucceeded, w.config.Lifecycle.KeepFailed = keep, keep

	natures := []nature{sound, sound, sound, sound, sound, sound, flaky, hungry, evicted, stalling, halfDone}
	if d.oneIn(2) {
		natures = append(natures, failing, unpullable, unstorable)
	}
	keys := 2 + d.IntN(4+2*caps.Max)
	if d.oneIn(25) { // so many fail that it looks like a shared fault
		natures, keys = []nature{flaky, flaky, flaky, flaky, failing, failing, stalling, sound}, 16
	}
	for i := range keys {
		t := drawTarget(d, i, pick(d, natures...))
		t.runs = min(t.runs, time.Duration(caps.Max)*longestDrain/time.Duration(keys))
		w.targets = append(w.targets, t)
	}
	return w
}

func drawTarget(d dice, i int, nature nature) *target {
	t := &target{
		scan: scanOf(fmt.Sprint(nature, "-", i)), nature: nature, runs: d.between(0, 40*time.Second), arrives: pick(d, 0, d.between(0, faultsBegin)),
		stall: pick(d, lifecycle.ReasonImagePullFailed, lifecycle.ReasonImagePullFailed, lifecycle.ReasonVolumeFailed,
			lifecycle.ReasonContainerConfigError, lifecycle.ReasonAwaitingPod, lifecycle.ReasonPodRefused),
	}
	s := &t.scan
	s.Group, s.Priority, s.Every = pick(d, "", "red", "blue"), pick(d, 0, 0, 0, 1), pick(d, 0, 0, 0, 0, 0, 0, 0, 10*time.Minute)
	switch first, mode := d.IntN(len(nodeNames)), d.IntN(3); {
	case nature == halfDone:
		containers := &s.Spec.Template.Spec.Containers
		*containers = append(*containers, *(*containers)[0].DeepCopy())
		(*containers)[1].Name, (*containers)[1].Resources.Requests[corev1.ResourceCPU] = "second", resource.Quantity{}
	case mode == 0:
		s.Target = placement.Target{Mode: placement.OnNode, Subject: s.Target.Subject, Node: nodeNames[first]}
	case mode == 1:
		s.Target = placement.Target{Mode: placement.ImageLocal, Subject: s.Target.Subject}
		s.Spec.Template.Spec.Containers[0].Image, s.Spec.Placement.PullFallback = "", d.oneIn(3)
		for replica := range 1 + d.IntN(2) {
			node := nodeNames[(first+replica)%len(nodeNames)]
			s.Target.Pods = append(s.Target.Pods, pt.Pod("apps", fmt.Sprint(s.Key, "-", replica), node, "registry.example/app:1"))
		}
	}
	if nature == hungry {
		resources := &s.Spec.Template.Spec.Containers[0].Resources
		resources.Requests[corev1.ResourceMemory], resources.Limits = resource.MustParse("64Mi"), corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")}
	}
	if nature == evicted || d.oneIn(5) {
		withStorageLimit(s)
	}
	if d.oneIn(4) {
		s.Secrets = []*corev1.Secret{{ObjectMeta: metav1.ObjectMeta{Name: "registry"}, StringData: map[string]string{"token": s.Key}}}
		s.Spec.Template.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
	}
	if s.Target.Mode == placement.ImageLocal { // the scanner runs in each of the target's images
		s.Spec.PerImage, s.Spec.Template.Spec.Containers = &s.Spec.Template.Spec.Containers[0], nil
		s.Spec.PerImage.Name = ""
	}
	return t
}
