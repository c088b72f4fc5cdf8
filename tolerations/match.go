package tolerations

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Tolerates reports whether any of the tolerations matches the taint, as the
// scheduler judges it. The functions of k8s.io that do this changed their
// signatures in v0.35; this one compiles with every version.
func Tolerates(tolerations []corev1.Toleration, taint corev1.Taint) bool {
	for i := range tolerations {
		t := &tolerations[i]
		if (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == taint.Effect) && matchesValue(t, taint.Value) {
			return true
		}
	}
	return false
}

func matchesValue(t *corev1.Toleration, value string) bool {
	switch t.Operator {
	case corev1.TolerationOpExists:
		return true
	case corev1.TolerationOpEqual, "":
		return t.Value == value
	case "Lt":
		return less(value, t.Value)
	case "Gt":
		return less(t.Value, value)
	default:
		return false
	}
}

// less compares canonical decimal integers; anything else never matches.
func less(a, b string) bool {
	x, _ := strconv.ParseInt(a, 10, 64)
	y, _ := strconv.ParseInt(b, 10, 64)
	return strconv.FormatInt(x, 10) == a && strconv.FormatInt(y, 10) == b && x < y
}
