package decode

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

func namedStrings(t reflect.Type, seen map[reflect.Type]bool) (found []reflect.Type) {
	if seen[t] {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.String:
		return []reflect.Type{t}
	case reflect.Map:
		return append(namedStrings(t.Key(), seen), namedStrings(t.Elem(), seen)...)
	case reflect.Pointer, reflect.Slice:
		return namedStrings(t.Elem(), seen)
	case reflect.Struct:
		for _, f := range infoOf(t).fields {
			found = append(found, namedStrings(t.FieldByIndex(f.index).Type, seen)...)
		}
	default:
	}
	return found
}

func TestEveryReachableEnumerationIsKnown(t *testing.T) {
	if _, newer := reflect.TypeFor[corev1.PodStatus]().FieldByName("ObservedGeneration"); newer {
		t.Skip("the table covers k8s.io/api v0.32; enumerations added since are read as written")
	}
	freeText := []string{"string", "Capability", "UID", "UniqueVolumeName", "ResourceID"}
	found := namedStrings(reflect.TypeFor[struct {
		Node  corev1.Node
		Pod   corev1.Pod
		Job   batchv1.Job
		Event corev1.Event
	}](), map[reflect.Type]bool{})
	for _, typ := range found {
		require.True(t, enums[typ] != nil || slices.Contains(freeText, typ.Name()), "%s is missing", typ)
	}
	require.Len(t, found, len(enums)+len(freeText))
}

func TestObjectKeepsWhatItDoesNotKnow(t *testing.T) {
	const text = `{phase: Hibernating, newer: {a: 1}, conditions: [{type: ready, status: true}, {type: example.com/Gate}]}`
	var got corev1.PodStatus
	var document yaml.Node
	require.NoError(t, yaml.Unmarshal([]byte(text), &document))
	require.NoError(t, Object(document.Content[0], &got))
	require.Equal(t, corev1.PodStatus{
		Phase:      "Hibernating",
		Conditions: []corev1.PodCondition{{Type: "Ready", Status: "True"}, {Type: "example.com/Gate"}},
	}, got)

	err := Config([]byte(text), &got)
	require.ErrorContains(t, err, `phase: unknown value "Hibernating"`)
	require.NotContains(t, err.Error(), "Gate")
}
