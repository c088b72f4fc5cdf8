package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/scanjob/scanjob/internal/scheduling"
)

// userTerms returns what the config and the scan pod require of a node.
func userTerms(cfg *Config, scanPod *corev1.PodSpec) *corev1.NodeSelector {
	fromConfig, fromPod := scheduling.Required(cfg.Affinity), scheduling.Required(scanPod.Affinity)
	if fromPod != nil && equality.Semantic.DeepEqual(fromConfig, fromPod) {
		fromPod = nil
	}
	return scheduling.And(fromConfig, fromPod, scheduling.FromLabels(cfg.NodeSelector), scheduling.FromLabels(scanPod.NodeSelector))
}

// required returns the filter's label rules as required node affinity. The pin
// is on the field metadata.name: nodeName would bypass the scheduler, and the
// hostname label may differ from the name.
func (f *filter) required(pin string) *corev1.NodeSelector {
	own := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{scheduling.In(corev1.LabelOSStable, f.os)}}
	if len(f.architectures) > 0 {
		own.MatchExpressions = append(own.MatchExpressions, scheduling.In(corev1.LabelArchStable, f.architectures...))
	}
	if len(f.windowsBuilds) > 0 {
		own.MatchExpressions = append(own.MatchExpressions, scheduling.In(corev1.LabelWindowsBuild, f.windowsBuilds...))
	}
	if f.pinned {
		own.MatchFields = nameIs(pin).MatchFields
	} else {
		for _, kind := range f.virtual {
			own.MatchExpressions = append(own.MatchExpressions, scheduling.NotIn(kind.label, kind.value))
		}
	}
	return scheduling.And(f.terms, scheduling.OneTerm(own))
}

// mergeAffinity returns required with everything else that the users' affinities hold.
func mergeAffinity(required *corev1.NodeSelector, users ...*corev1.Affinity) *corev1.Affinity {
	merged := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	for _, user := range users {
		if user = user.DeepCopy(); user == nil {
			continue
		}
		if from := user.NodeAffinity; from != nil {
			addNew(&merged.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution, from.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if from, into := user.PodAffinity, merged.PodAffinity; into == nil {
			merged.PodAffinity = from
		} else if from != nil {
			addNew(&into.RequiredDuringSchedulingIgnoredDuringExecution, from.RequiredDuringSchedulingIgnoredDuringExecution)
			addNew(&into.PreferredDuringSchedulingIgnoredDuringExecution, from.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if from, into := user.PodAntiAffinity, merged.PodAntiAffinity; into == nil {
			merged.PodAntiAffinity = from
		} else if from != nil {
			addNew(&into.RequiredDuringSchedulingIgnoredDuringExecution, from.RequiredDuringSchedulingIgnoredDuringExecution)
			addNew(&into.PreferredDuringSchedulingIgnoredDuringExecution, from.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
	return merged
}

func addNew[T corev1.PreferredSchedulingTerm | corev1.PodAffinityTerm | corev1.WeightedPodAffinityTerm](into *[]T, from []T) {
	earlier := *into
	for _, term := range from {
		if !slices.ContainsFunc(earlier, func(have T) bool { return equality.Semantic.DeepEqual(have, term) }) {
			*into = append(*into, term)
		}
	}
}

// maxWeight is the most that the API server allows one preferred term.
const maxWeight = 100

// avoiding returns an affinity that prefers any node but these. The scheduler
// adds up the weights that a node meets, so the term is repeated until it has
// twice the weight of all that the users prefer, which may be one of these nodes.
func avoiding(nodes []string, users ...*corev1.Affinity) *corev1.Affinity {
	var elsewhere corev1.NodeSelectorTerm
	for _, name := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		// The API server would refuse an invalid name, and no node has one.
		if len(validation.IsDNS1123Subdomain(name)) == 0 {
			elsewhere.MatchFields = append(elsewhere.MatchFields, scheduling.NotIn(metav1.ObjectNameField, name))
		}
	}
	if len(elsewhere.MatchFields) == 0 {
		return nil
	}
	opposed := 0
	for _, term := range mergeAffinity(nil, users...).NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		opposed += int(term.Weight)
	}
	affinity := preferring(maxWeight, elsewhere)
	terms := &affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	*terms = slices.Repeat(*terms, 1+2*opposed/maxWeight)
	return affinity
}

func preferring(weight int32, term corev1.NodeSelectorTerm) *corev1.Affinity {
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: weight, Preference: term}},
	}}
}
