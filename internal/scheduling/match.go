package scheduling

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Match reports whether node meets a valid selector; nil matches every node.
// It agrees with component-helpers' matcher, which allocates for each node.
func Match(selector *corev1.NodeSelector, node *corev1.Node) bool {
	if selector == nil {
		return true
	}
	for i := range selector.NodeSelectorTerms {
		if matchTerm(&selector.NodeSelectorTerms[i], node) {
			return true
		}
	}
	return false
}

// Unmet returns the requirements that node fails, in the first term of selector
// that has the fewest. It returns none if node matches, or if every term is empty.
func Unmet(selector *corev1.NodeSelector, node *corev1.Node) (fewest []corev1.NodeSelectorRequirement) {
	if Match(selector, node) {
		return nil
	}
	for _, term := range selector.NodeSelectorTerms {
		var unmet []corev1.NodeSelectorRequirement
		for _, r := range term.MatchFields {
			if !allows(&r, node.Name, true) {
				unmet = append(unmet, r)
			}
		}
		for _, r := range term.MatchExpressions {
			if value, present := node.Labels[r.Key]; !allows(&r, value, present) {
				unmet = append(unmet, r)
			}
		}
		if len(unmet) > 0 && (fewest == nil || len(unmet) < len(fewest)) {
			fewest = unmet
		}
	}
	return fewest
}

func matchTerm(term *corev1.NodeSelectorTerm, node *corev1.Node) bool {
	for i := range term.MatchFields {
		if !allows(&term.MatchFields[i], node.Name, true) {
			return false
		}
	}
	for i := range term.MatchExpressions {
		r := &term.MatchExpressions[i]
		if value, present := node.Labels[r.Key]; !allows(r, value, present) {
			return false
		}
	}
	return !isEmpty(*term)
}

func allows(r *corev1.NodeSelectorRequirement, value string, present bool) bool {
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return present && slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpNotIn:
		return !present || !slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpExists:
		return present
	case corev1.NodeSelectorOpDoesNotExist:
		return !present
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		limit, valid := bound(r)
		if !present || !valid || !looksNumeric(value) {
			return false
		}
		number, err := strconv.ParseInt(value, 10, 64)
		return err == nil && number != limit && (number > limit) == (r.Operator == corev1.NodeSelectorOpGt)
	}
	return false
}

// looksNumeric is a quick check before ParseInt, whose error allocates.
func looksNumeric(value string) bool {
	for i := range len(value) {
		if c := value[i]; (c < '0' || c > '9') && (i > 0 || c != '-' && c != '+') {
			return false
		}
	}
	return value != ""
}

func bound(r *corev1.NodeSelectorRequirement) (int64, bool) {
	if len(r.Values) != 1 {
		return 0, false
	}
	limit, err := strconv.ParseInt(r.Values[0], 10, 64)
	return limit, err == nil
}

// Satisfiable reports whether any node, present or future, could meet term.
func Satisfiable(term corev1.NodeSelectorTerm) bool {
	return !isEmpty(term) && consistent(term.MatchFields) && consistent(term.MatchExpressions)
}

func consistent(requirements []corev1.NodeSelectorRequirement) bool {
	for _, r := range requirements {
		allowed := func(value string, present bool) bool {
			for i := range requirements {
				if requirements[i].Key == r.Key && !allows(&requirements[i], value, present) {
					return false
				}
			}
			return true
		}
		if !allowed("", false) && !anyValue(requirements, r.Key, func(value string) bool { return allowed(value, true) }) {
			return false
		}
	}
	return true
}

// anyValue reports whether any value of key is allowed. It is enough to try the
// values of an In list, the numbers next to each Gt or Lt bound, and one value
// that is in no list. The numbers get leading zeros, so that no NotIn list has them.
func anyValue(requirements []corev1.NodeSelectorRequirement, key string, allowed func(string) bool) bool {
	const unlisted, zeros = "\x00", "00000000000000000000"
	for i := range requirements {
		r := &requirements[i]
		if r.Key != key {
			continue
		}
		if r.Operator == corev1.NodeSelectorOpIn {
			return slices.ContainsFunc(r.Values, allowed)
		}
		if limit, valid := bound(r); valid {
			for _, neighbour := range [...]int64{limit - 1, limit + 1} {
				if neighbour >= 0 && allowed(zeros+strconv.FormatInt(neighbour, 10)) {
					return true
				}
			}
		}
	}
	return allowed(unlisted)
}
