package jobspec_test

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/scheduling"
	"github.com/scanjob/scanjob/internal/test/scenario"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
	"github.com/scanjob/scanjob/tolerations"
)

type question struct {
	scenario.Case
	Nodes []*corev1.Node
}

type answer struct {
	Job      *batchv1.Job
	Decision placement.Decision
	Verdicts []placement.NodeVerdict
}

func ask(t *testing.T, q question) (a answer) {
	var err error
	a.Job, a.Decision, err = jobspec.Plan(q.Target, q.Nodes, q.Config)
	require.NoError(t, err)
	a.Verdicts, err = jobspec.Survey(q.Target, q.Nodes, q.Config)
	require.NoError(t, err)
	return a
}

// forAll checks a property on the same seeded cases in every run.
func forAll(t *testing.T, property func(r *rand.Rand, q question, a answer)) {
	const cases = 1500
	var seed uint64
	defer func() {
		if t.Failed() {
			t.Logf("seed %d", seed)
		}
	}()
	outcomes := map[placement.Outcome]int{}
	for seed = range cases {
		r := rand.New(rand.NewPCG(seed, 0))
		nodes := scenario.Nodes(r, 1+r.IntN(12))
		q := question{scenario.New(r, nodes), nodes}
		a := ask(t, q)
		outcomes[a.Decision.Outcome]++
		property(r, q, a)
	}
	require.Greater(t, min(outcomes[placement.Place], outcomes[placement.Wait], outcomes[placement.Skip]), cases/50, outcomes)
}

func TestPlacedJobLandsSomewhereAndOnlyWhereItCanRun(t *testing.T) {
	forAll(t, func(_ *rand.Rand, q question, a answer) {
		var eligible []string
		for _, verdict := range a.Verdicts {
			if verdict.Eligible {
				eligible = append(eligible, verdict.Node)
			}
		}
		if a.Job == nil {
			require.Empty(t, eligible)
			return
		}
		landsOn := pt.LandsOn(a.Job, q.Nodes)
		require.Subset(t, landsOn, intersect(eligible, a.Decision.Node))
		if a.Decision.Node != "" {
			require.Equal(t, list(a.Decision.Node), landsOn)
			require.Contains(t, eligible, a.Decision.Node)
		} else if !q.Config.Placement.Autoscaled {
			require.NotEmpty(t, eligible)
		}
		for i, verdict := range a.Verdicts {
			if slices.Contains(landsOn, verdict.Node) {
				require.True(t, verdict.Eligible || verdict.Reason == placement.ReasonNodeTooSmall, a.Verdicts[i])
			}
		}
		for _, node := range q.Nodes {
			if slices.Contains(landsOn, node.Name) {
				requireRunnable(t, q, a, node)
			}
		}
	})
}

// intersect narrows names to the pin, if there is one.
func intersect(names []string, pin string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return pin != "" && name != pin })
}

// requireRunnable judges by the inputs alone, not by what the library says of them.
func requireRunnable(t *testing.T, q question, a answer, node *corev1.Node) {
	cfg := q.Config.Placement
	if cfg.OS == "" {
		cfg.OS = "linux"
	}
	require.Equal(t, cfg.OS, node.Labels[corev1.LabelOSStable])
	if len(cfg.Architectures) > 0 {
		require.Contains(t, cfg.Architectures, node.Labels[corev1.LabelArchStable])
	}
	for _, users := range list(q.Config.Template.Spec, corev1.PodSpec{NodeSelector: cfg.NodeSelector, Affinity: cfg.Affinity}) {
		users.Tolerations = list(corev1.Toleration{Operator: corev1.TolerationOpExists})
		probe := &batchv1.Job{Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: users}}}
		require.NotEmpty(t, pt.LandsOn(probe, list(node)), "the user's own selector or affinity excludes %s", node.Name)
	}
	if len(a.Job.Spec.Template.Spec.Volumes) > 0 {
		require.Equal(t, pt.Node("new").Status.NodeInfo.ContainerRuntimeVersion, node.Status.NodeInfo.ContainerRuntimeVersion)
		require.Equal(t, pt.Node("new").Status.NodeInfo.KubeletVersion, node.Status.NodeInfo.KubeletVersion)
	}
	switch a.Decision.Mode {
	case placement.OnNode:
		require.Equal(t, q.Target.Node, node.Name)
	case placement.ImageLocal:
		require.True(t, slices.ContainsFunc(q.Target.Pods, func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName == node.Name && len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) > 0
		}))
	default:
		if cfg.Autoscaled {
			return
		}
	}
	own := slices.Concat(cfg.Taints.Always, q.Config.Template.Spec.Tolerations)
	if a.Decision.Node == "" {
		own = scheduling.AdmittedTolerations(slices.DeleteFunc(own, func(t corev1.Toleration) bool { return t.Key == "" }))
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && (cfg.Taints.ClassOf(taint) != tolerations.Reserved || cfg.Taints.Denies(taint)) {
			require.True(t, slices.ContainsFunc(own, func(t corev1.Toleration) bool {
				return t.Key == taint.Key && tolerations.Tolerates(list(t), taint)
			}), "nobody named %s", taint.ToString())
			require.NotContains(t, list(corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure), taint.Key)
		}
	}
}

func TestEveryImageIsScannedAndAMountedOneNeverRuns(t *testing.T) {
	mounted := 0
	forAll(t, func(_ *rand.Rand, q question, a answer) {
		if a.Job == nil || q.Config.PerImage == nil || a.Decision.Mode == placement.OnNode {
			return
		}
		spec := a.Job.Spec.Template.Spec
		record, err := jobspec.RecordOf(a.Job)
		require.NoError(t, err)
		require.Len(t, record.Images, len(a.Decision.Images))
		require.Equal(t, q.Config.Placement.Mount && a.Decision.Mode != placement.Anywhere, a.Decision.Mount)
		for _, image := range record.Images {
			require.Len(t, image.ScannedBy, 1)
			c := spec.Containers[slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == image.ScannedBy[0] })]
			if !a.Decision.Mount {
				require.Empty(t, c.VolumeMounts)
				continue
			}
			mounted++
			require.Equal(t, q.Config.PerImage.Image, c.Image)
			source := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == c.VolumeMounts[0].Name })].Image
			require.Equal(t, a.Decision.Node != "", source.PullPolicy == corev1.PullNever)
			if !q.Config.OncePerImage {
				require.Equal(t, image.Reference, source.Reference)
			}
			require.Equal(t, q.Config.Template.Spec.RuntimeClassName, spec.RuntimeClassName)
			require.NotContains(t, a.Job.Annotations, prefix+"expected-digests")
		}
	})
	require.Greater(t, mounted, 30)
}

// requireSame calls cmp.Diff only on a difference, since it is slow over thousands of cases.
func requireSame[T answer | placement.Decision](t *testing.T, want, got T) {
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("(-want +got):\n%s", cmp.Diff(want, got))
	}
}

func shuffle[T any](r *rand.Rand, items []T) {
	r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

func TestListOrderChangesNothing(t *testing.T) {
	forAll(t, func(r *rand.Rand, q question, a answer) {
		shuffle(r, q.Nodes)
		shuffle(r, q.Target.Pods)
		shuffle(r, q.Target.Containers)
		shuffle(r, q.Target.Avoid)
		shuffle(r, q.Target.Full)
		shuffle(r, q.Target.Uncached)
		shuffle(r, q.Config.Placement.ExcludeImages)
		shuffle(r, q.Config.Placement.Architectures)
		shuffle(r, q.Config.Placement.Taints.Always)
		for _, node := range q.Nodes {
			shuffle(r, node.Spec.Taints)
			shuffle(r, node.Status.RuntimeHandlers)
		}
		for _, pod := range q.Target.Pods {
			shuffle(r, pod.Spec.Containers)
			shuffle(r, pod.Spec.Tolerations)
			shuffle(r, pod.Status.ContainerStatuses)
		}
		requireSame(t, a, ask(t, q))
	})
}

func TestPinnedDecisionNeedsOnlyTheNamedNodes(t *testing.T) {
	forAll(t, func(_ *rand.Rand, q question, a answer) {
		if mode := q.Target.Mode; mode == placement.OnNode || mode == placement.ImageLocal && !q.Config.Placement.PullFallback {
			q.Nodes = slices.DeleteFunc(q.Nodes, func(node *corev1.Node) bool {
				return node.Name != q.Target.Node && !slices.ContainsFunc(q.Target.Pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
			})
			requireSame(t, a.Decision, ask(t, q).Decision)
		}
	})
}

func TestArgumentsAreNeitherChangedNorAliased(t *testing.T) {
	snapshot := func(q question) string {
		data, err := json.Marshal(q)
		require.NoError(t, err)
		return string(data)
	}
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		nodes := scenario.Nodes(r, 6)
		q := question{scenario.New(r, nodes), nodes}
		before := snapshot(q)
		a := ask(t, q)
		scribble(&a)
		require.Equal(t, before, snapshot(q), "seed %d", seed)
	}
}

// scribble overwrites all the memory that can be reached from a pointer.
func scribble[T any](root *T) { overwrite(reflect.ValueOf(root)) }

func overwrite(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		overwrite(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			overwrite(v.Field(i))
		}
	case reflect.Slice:
		for i := range v.Len() {
			overwrite(v.Index(i))
		}
	case reflect.Map:
		v.Clear()
	default:
		if v.CanSet() {
			v.SetZero()
		}
	}
}
