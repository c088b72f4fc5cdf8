package dump

import (
	"encoding/json"
	"fmt"
	"io"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// podList streams an indented list of copies of a real pod, each with its own
// name, and its kind last. The items of a typed list have no kind.
func podList(t testing.TB, count int, typed bool) (list io.Reader, size int) {
	t.Helper()
	_, _, objects := capture(t)
	pod, kind := objects.Pods[0], "List"
	if pod.Name = "@"; typed {
		pod.TypeMeta, kind = metav1.TypeMeta{}, "PodList"
	}
	item, err := json.MarshalIndent(pod, "        ", "    ")
	require.NoError(t, err)
	before, after, _ := strings.Cut(string(item), `"@"`)
	parts := []io.Reader{strings.NewReader(`{"apiVersion": "v1", "items": [`)}
	for i := range count {
		if i > 0 {
			parts = append(parts, strings.NewReader(",\n"))
		}
		parts = append(parts, strings.NewReader(before), strings.NewReader(fmt.Sprintf(`"pod-%d"`, i)), strings.NewReader(after))
	}
	return io.MultiReader(append(parts, strings.NewReader(`], "kind": "`+kind+`"}`))...), count * len(item)
}

func liveBytes() int {
	goruntime.GC()
	var stats goruntime.MemStats
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEachHoldsLittleOfALargeList(t *testing.T) {
	const count = 4000
	for _, typed := range []bool{false, true} {
		list, size := podList(t, count, typed)
		var kept []string
		before, during := liveBytes(), 0
		require.NoError(t, Each(list, func(obj runtime.Object) {
			if kept = append(kept, obj.(*corev1.Pod).Name); len(kept) == 1 || len(kept) == count {
				during = max(during, liveBytes())
			}
		}))
		require.Len(t, kept, count)
		require.Equal(t, "pod-3999", kept[count-1])
		require.Less(t, during-before, size/4, "typed: %v", typed)
	}
}

// BenchmarkEach runs beside the least that a streaming reader on encoding/json
// must do: decode each item once, knowing its type beforehand.
func BenchmarkEach(b *testing.B) {
	list, _ := podList(b, 2000, false)
	data, err := io.ReadAll(list)
	require.NoError(b, err)
	text := string(data)
	b.Run("Each", func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		for range b.N {
			require.NoError(b, Each(strings.NewReader(text), func(runtime.Object) {}))
		}
	})
	b.Run("json.Decoder", func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		for range b.N {
			_, items, _ := strings.Cut(text, `"items":`)
			d := json.NewDecoder(strings.NewReader(items))
			_, err := d.Token()
			for err == nil && d.More() {
				err = d.Decode(&corev1.Pod{})
			}
			require.NoError(b, err)
		}
	})
}
