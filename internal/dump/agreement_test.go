package dump

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// FuzzWhatKubectlPrints puts any text in a list's keys and values, prints the
// list with kubectl's encoders, and reads it back as sigs.k8s.io/yaml does.
func FuzzWhatKubectlPrints(f *testing.F) {
	for _, text := range []string{
		"", "null", "1.10", "010", "no", "<<", "a: &b c", "# a", "// a", "\t\n\t# a\n", "a\n---\nitems:\n- b\n\n", " a\r\nb ",
		"a\u2028b\nc\u0085", "\ufeffa\n\ufeffb", "\x1b\\\"😀", strings.Repeat("long words ", 20),
	} {
		f.Add(text, text)
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		if !utf8.ValidString(key) || !utf8.ValidString(value) || key == "<<" { // The YAML encoder writes that as a merge.
			return
		}
		pod := corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: value}},
			Status:     corev1.PodStatus{Message: value},
		}
		list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []corev1.Pod{pod, pod}}
		asJSON, err := json.MarshalIndent(list, "", "    ")
		require.NoError(t, err)
		require.Equal(t, []*corev1.Pod{&pod, &pod}, read(t, string(asJSON)).Pods)

		asYAML, err := yaml.JSONToYAML(asJSON)
		var want corev1.PodList
		if err != nil || yaml.Unmarshal(asYAML, &want) != nil {
			return
		}
		require.Equal(t, []*corev1.Pod{&want.Items[0], &want.Items[1]}, read(t, string(asYAML)).Pods)
	})
}
