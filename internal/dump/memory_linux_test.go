//go:build !race

package dump

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/internal/decode"
)

const (
	memoryCap    = 1 << 30
	cappedMarker = "SCANJOB_TEST_MEMORY_CAPPED"
)

// underMemoryCap runs body in a process of its own, which dies if it needs more than memoryCap.
func underMemoryCap(t *testing.T, body func()) {
	if os.Getenv(cappedMarker) != "" {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: memoryCap, Max: memoryCap}))
		body()
		return
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), cappedMarker+"=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%.2000s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func TestDenseYAMLIsRefusedWithinAMemoryCap(t *testing.T) {
	const (
		pod     = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n"
		entries = "limit of 1000000 entries"
		anchors = "anchors and aliases are over the limit"
	)
	fill := func(unit string) string { return strings.Repeat(unit, 16*mib/len(unit)) }
	list := func(length int) string { return "[" + strings.Repeat("a,", length) + "]\n" }
	for name, tc := range map[string]struct {
		text func() string
		says string
	}{
		"flow list":   {func() string { return pod + "x: " + list(20*mib) }, "line 1: one YAML document or item is over the " + entries},
		"flow map":    {func() string { return pod + "x: {" + fill("a,") + "}" }, entries},
		"block list":  {func() string { return pod + "x:\n" + fill("-\n") }, entries},
		"block map":   {func() string { return pod + fill("?\n") }, entries},
		"odd breaks":  {func() string { return pod + "x:\n" + fill("-\u0085") }, entries},
		"bare array":  {func() string { return "- " + list(8*mib) }, entries},
		"KYAML item":  {func() string { return "{\n  items: [{\n    x: " + list(8*mib) + "  }],\n}" }, "line 3: one YAML document or item"},
		"one item":    {func() string { return "items:\n- x: " + list(8*mib) + "kind: List\n" }, "line 2: one YAML document or item"},
		"later":       {func() string { return pod + "---\nx: " + list(8*mib) }, "line 4: one YAML document or item"},
		"anchor":      {func() string { return "items:\n- &a a\n" + fill("- *a\n") }, entries},
		"long string": {func() string { return pod + "x: " + strings.Repeat("a", 65*mib) }, "size limit of 64 MiB"},
		"comments":    {func() string { return pod + fill("--- #\n") }, "lines with comments"},
		"long tag": {func() string {
			return "%TAG !a! " + strings.Repeat("a", mib) + "\n---\n" + strings.Repeat("- !a!b c\n", 9999)
		}, "%TAG directive"},
		"aliases": {func() string {
			return pod + "#" + fill(" ") + "\nx: &a [" + strings.Repeat("{},", 2000) + "]\nitems: [" + strings.Repeat("*a,", 2000) + "]"
		}, anchors},
		"anchors of many documents": {func() string {
			var text strings.Builder
			for i := range 100 {
				fmt.Fprintf(&text, "---\n%sx: &a%d %s", pod, i, list(100_000))
			}
			return text.String()
		}, anchors},
	} {
		t.Run(name, func(t *testing.T) {
			underMemoryCap(t, func() {
				require.ErrorContains(t, Each(strings.NewReader(tc.text()), func(runtime.Object) {}), tc.says)
			})
		})
	}
	t.Run("config", func(t *testing.T) {
		underMemoryCap(t, func() {
			require.ErrorContains(t, decode.Config([]byte("x: "+list(2_000_000)), &struct{}{}), entries)
		})
	})
}

func TestYAMLWithinTheLimitsIsReadWithinAMemoryCap(t *testing.T) {
	// Each pod has 10,000 entries, so that 110 of them are too many for one parse.
	fields := "    apiVersion: v1, kind: Pod, x: [" + strings.Repeat("a,", 10_000) + "]\n"
	pod := "{" + strings.TrimSpace(fields) + "}\n"
	for name, tc := range map[string]struct {
		text string
		pods int
	}{
		"the densest document": {"kind: Pod\nx: [" + strings.Repeat("?a,", 999_990) + "]", 1},
		"a list of kubectl":    {"items:\n" + strings.Repeat("- "+pod, 110) + "kind: List\n", 110},
		"a list of yq":         {"items:\n" + strings.Repeat("  - "+pod, 110) + "kind: List\n", 110},
		"a bare array":         {strings.Repeat("- "+pod, 110), 110},
		"KYAML":                {"---\n{\n  items: [{\n" + strings.Repeat(fields+"  }, {\n", 109) + fields + "  }],\n  kind: List,\n}\n", 110},
		"many documents":       {strings.Repeat("---\n"+pod, 110), 110},
	} {
		t.Run(name, func(t *testing.T) {
			underMemoryCap(t, func() {
				pods := 0
				require.NoError(t, Each(strings.NewReader(tc.text), func(runtime.Object) { pods++ }))
				require.Equal(t, tc.pods, pods)
			})
		})
	}
}
