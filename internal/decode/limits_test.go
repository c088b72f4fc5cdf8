package decode

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func aliasBomb(format string) string {
	text := "children:\n  a0: &a0 {max: 1}\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("  a%d: &a%d "+format+"\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return text
}

func nested(levels int) string {
	return `{"raw":` + strings.Repeat("[", levels-1) + strings.Repeat("]", levels-1) + "}"
}

// parseAsDump parses text as package dump does.
func parseAsDump(text string) error {
	ignore := func(*yaml.Node) error { return nil }
	if err := CheckJSON([]byte(text)); err != nil {
		return NewYAML(len(text), err).Documents([]byte(text), ignore)
	}
	return StreamJSON(strings.NewReader(text), nil, ignore)
}

func TestNestingAndAliasLimits(t *testing.T) {
	asYAML := func(text string) string { return strings.Replace(text, `"raw":`, "raw: ", 1) }
	read(t, nested(maxDepth))
	read(t, asYAML(nested(maxDepth)))
	for name, tc := range map[string]struct{ text, want string }{
		"deep JSON":           {nested(maxDepth + 1), "limit of 200 levels"},
		"deep YAML":           {asYAML(nested(maxDepth + 1)), "limit of 200 levels"},
		"very deep JSON":      {strings.Repeat("[", mib), "limit of 200 levels"},
		"very deep YAML":      {"raw: " + strings.Repeat("[", mib/2), "limit of 200 levels"},
		"aliases in lists":    {aliasBomb("[%s]"), "aliases expand past"},
		"aliases in merges":   {aliasBomb("{<<: [%s]}"), "aliases expand past"},
		"aliases of a string": {"raw: [&a " + strings.Repeat("x", 100_000) + strings.Repeat(", *a", 100) + "]", "aliases expand past"},
		"a cycle":             {"children: &a {b: {children: *a}}", "refers to itself"},
	} {
		t.Run(name, func(t *testing.T) {
			require.ErrorContains(t, Config([]byte(tc.text), &settings{}), tc.want)
			require.ErrorContains(t, parseAsDump(tc.text), tc.want)
		})
	}
}

func TestSizeLimits(t *testing.T) {
	read(t, strings.Repeat(" ", MaxConfigBytes))
	require.ErrorContains(t, Config(make([]byte, MaxConfigBytes+1), &settings{}), "limit of 4 MiB")

	p := newJSONParser(strings.NewReader("[] []"), nil)
	p.allBytes = MaxJSONBytes
	require.ErrorContains(t, p.documents(func(*yaml.Node) error { return nil }), "limit of 16 GiB")
}

func TestItemLimitsApplyToEachItemAlone(t *testing.T) {
	for want, spent := range map[string]func(*jsonParser){
		"limit of 64 MiB":  func(p *jsonParser) { p.itemBytes = maxItemBytes - 1000 },
		"limit of 2000000": func(p *jsonParser) { p.nodes, p.used = make([]*yaml.Node, maxItemValues-100), maxItemValues-100 },
	} {
		t.Run(want, func(t *testing.T) {
			zeros := strings.Repeat("0,", 5000) + "0"
			parse := func(text string) error {
				p := newJSONParser(strings.NewReader(text), func(_, _ *yaml.Node) error { return nil })
				spent(p)
				return p.documents(func(*yaml.Node) error { return nil })
			}
			require.NoError(t, parse(`{"items": [`+zeros+`]}`))
			require.ErrorContains(t, parse(`{"items": [[`+zeros+`]]}`), want)
		})
	}
}
