package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/scanjob/scanjob/internal/quota"
	"github.com/scanjob/scanjob/lifecycle"
)

// manyJobs is how many Jobs must share a cause for it to be summarized. Two are
// enough for a shortage.
const manyJobs = 3

// causeKey is what Jobs that share a cause have in common.
type causeKey struct {
	Reason lifecycle.Reason   `json:"reason"`
	Fault  lifecycle.Fault    `json:"fault,omitempty"`
	Lacks  lifecycle.Shortage `json:"lacks,omitempty"`
	Cure   string             `json:"cure,omitempty"`
}

type sharedCause struct {
	causeKey
	Count       int `json:"count"`
	WastedSlots int `json:"wastedSlots"`
	// Messages are the distinct ones, the most frequent first.
	Messages []message `json:"messages"`

	groupedBy causeKey
}

// message is one Job's cause, and how many Jobs have a cause that differs from
// it only in names, or are behind the same full node or quota.
type message struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Cause     string `json:"cause"`
	Count     int    `json:"count"`
}

func (f finding) causeKey() causeKey { return causeKey{f.Reason, f.Fault, f.Lacks, f.Cure} }

// keyOf takes a shortage for one cause, whether its Jobs still wait, were
// rejected or have passed their deadline.
func keyOf(f finding) causeKey {
	if f.Lacks != "" {
		return causeKey{Lacks: f.Lacks}
	}
	return f.causeKey()
}

func (f finding) troubled() bool { return f.Fault != "" || f.WastesSlot }

// sharedCauses returns the causes of many Jobs, the most frequent first.
func sharedCauses(findings []finding) []sharedCause {
	troubled := slices.DeleteFunc(slices.Clone(findings), func(f finding) bool { return !f.troubled() })
	var shared []sharedCause
	for _, jobs := range groupBy(troubled, keyOf) {
		if len(jobs) == 1 || len(jobs) < manyJobs && jobs[0].Lacks == "" {
			continue
		}
		typical := groupBy(jobs, finding.causeKey)[0][0]
		cause := sharedCause{causeKey: typical.causeKey(), Count: len(jobs), groupedBy: keyOf(typical)}
		for _, f := range jobs {
			if f.WastesSlot {
				cause.WastedSlots++
			}
		}
		for _, alike := range groupBy(jobs, sourceOfCause) {
			cause.Messages = append(cause.Messages, message{Namespace: alike[0].Namespace, Job: alike[0].Name, Cause: alike[0].Cause, Count: len(alike)})
		}
		shared = append(shared, cause)
	}
	return shared
}

// groupBy returns the largest group first. Groups of one size keep their order.
func groupBy[K comparable](findings []finding, key func(finding) K) [][]finding {
	var groups [][]finding
	position := map[K]int{}
	for _, f := range findings {
		k := key(f)
		i, seen := position[k]
		if !seen {
			i, position[k], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], f)
	}
	slices.SortStableFunc(groups, func(a, b []finding) int { return cmp.Compare(len(b), len(a)) })
	return groups
}

// sourceOfCause is the same for Jobs that one thing holds up.
func sourceOfCause(f finding) string {
	switch f.Lacks {
	case lifecycle.ShortageNodeRoom:
		return f.Node
	case lifecycle.ShortageQuota:
		return f.Namespace + "/" + quota.Name(f.Cause)
	default:
		return causeWithoutNames(f)
	}
}

var word = regexp.MustCompile(`[\w.-]+`)

// causeWithoutNames blanks the names of the Job, its pods and its node.
func causeWithoutNames(f finding) string {
	return word.ReplaceAllStringFunc(f.Cause, func(w string) string {
		if w == f.Name || w == f.Node || strings.HasPrefix(w, podPrefix(f.Name)) {
			return "*"
		}
		return w
	})
}
