package podsecrets_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/podsecrets"
)

// stringFields lists the paths, as field names, of every string under t.
func stringFields(t reflect.Type, path []string) (paths [][]string) {
	switch t.Kind() {
	case reflect.String:
		return [][]string{path}
	case reflect.Pointer, reflect.Slice:
		return stringFields(t.Elem(), path)
	case reflect.Struct:
		for i := range t.NumField() {
			if f := t.Field(i); f.IsExported() {
				paths = append(paths, stringFields(f.Type, append(path[:len(path):len(path)], f.Name))...)
			}
		}
	default:
	}
	return paths
}

// reach makes what lies on a path, and returns the string at its end.
func reach(v reflect.Value, path []string) reflect.Value {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return reach(v.Elem(), path)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		return reach(v.Index(0), path)
	case reflect.Struct:
		return reach(v.FieldByName(path[0]), path[1:])
	default:
		return v
	}
}

// It walks the type, so a reference that a later k8s.io/api adds fails it.
func TestEveryNameOfASecretFollowsAndNothingElse(t *testing.T) {
	references := 0
	for _, path := range stringFields(reflect.TypeFor[corev1.PodSpec](), nil) {
		name := strings.Join(path, ".")
		for old, renamed := range map[string]string{"old": "new", "other": "other"} {
			var spec corev1.PodSpec
			field := reach(reflect.ValueOf(&spec).Elem(), path)
			field.SetString(old)
			podsecrets.RenameSecrets(&spec, map[string]string{"old": "new", "new": "newer"})
			if strings.Contains(name, "Secret") && strings.HasSuffix(name, "Name") {
				references++
				assert.Equal(t, renamed, field.String(), name)
			} else {
				assert.Equal(t, old, field.String(), name)
			}
		}
	}
	require.GreaterOrEqual(t, references, 2*18)
}
