package tolerations

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/decode"
)

// Parse reads tolerations from a flag, an environment variable or a ConfigMap
// value. The text is a JSON or YAML list or object, as in a pod's spec, or
// entries of key[=value][:effect] between commas or line ends:
//
//	gpu                    the key gpu, with any value and effect
//	gpu:NoSchedule         the key gpu, with any value
//	pool=scans             that key and value, with any effect
//	pool=scans:NoExecute   exactly that taint
//
// The short form needs a key; the wildcard is written {operator: Exists}.
// Field names, operators and effects may be in any letter case. An empty text
// gives nil, and one over 4 MiB is refused.
//
// The API server accepts every toleration that Parse returns. Otherwise the
// error names each bad entry by its place in the list, as in
// "tolerations[1].effect".
func Parse(text string) ([]corev1.Toleration, error) {
	const root = "tolerations"
	list, err := decode.Tolerations(root, text)
	if err != nil {
		return nil, err
	}
	if errs := check.Tolerations(field.NewPath(root), list); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	return list, nil
}
