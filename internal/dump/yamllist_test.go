package dump

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/internal/decode"
)

// rejoined reads text item by item, and puts each list together again as JSON.
func rejoined(text []byte) (documents []string, err error) {
	var items []*yaml.Node
	err = streamYAML(decode.NewYAML(len(text), nil), text, func(_, item *yaml.Node) error {
		items = append(items, item)
		return nil
	}, func(n *yaml.Node) error {
		if n.Kind == yaml.SequenceNode {
			n.Content, items = append(items, n.Content...), nil
		}
		for i := 0; len(items) > 0 && i < len(n.Content); i += 2 {
			if n.Content[i].Value == "items" {
				n.Content[i+1], items = &yaml.Node{Kind: yaml.SequenceNode, Content: append(items, n.Content[i+1].Content...)}, nil
			}
		}
		documents = append(documents, string(decode.AppendJSON(nil, n)))
		return nil
	})
	return documents, err
}

func uncut(text []byte) (documents []string, err error) {
	err = decode.NewYAML(len(text), nil).Documents(text, func(n *yaml.Node) error {
		documents = append(documents, string(decode.AppendJSON(nil, n)))
		return nil
	})
	return documents, err
}

const kyamlList = `---
{
  apiVersion: "v1",
  items: [{
    a: "\
       b\n\
      \  }, {\n\
      ",
    c: [{
      d: 1,
    }, {
      d: 2,
    }],
  }, {
    e: 3,
  }],
  kind: "List",
}
`

var (
	plainLists = []string{
		"apiVersion: v1\nitems:\n- a: 1\n  b:\n  - c\n# note\n\n-\n  d\n- - e\nkind: List\n",
		"items:\n- |+\n  a\n\n- >\n  b\n  # c\n---\nitems:\n- 'd\n\n  e'\n...\n",
		"items:\n- a\n\t\n- b\n-",
		"items:\n  - a: 1\n    b:\n      - c\n # note\n\n  -\n    d\n  - |\n    - e\nkind: List\n",
		"items:\n  - &a b\n  - *a",
		"items:\n- &a b\n- *a",
		"# note\n\n- a: 1\n  b:\n  - c\n- d\n---\n- e",
		"a:\n- b\n---\n- &a c\n- *a\n",
		kyamlList,
		"{\n  items: [{\n    a: 1,\n  }, {\n  b: 2}],\n}",
		"spec:\n  items: [{\n    a: 1,\n  }]\n",
		"items:\n- !!str &a b\n- *a",
		"a: &a b\nitems:\n- &c [*a]\nd: *c",
		"&a b: c\nitems:\n- *a",
		"? &a b\n: c\nitems:\n- *a",
	}
	oddLists = []string{
		"items:\n- {\n  a: 1\n}\n- [\n]\nkind: List",
		"items:\n- \"a\n- b\"\n- 'c\nd: e'",
		"note: 'a\nitems:\n- b\nc: d'",
		"items:\n- a\u2028b: c\n",
		"items:\n- a\u2028---\u2028b\n",
	}
)

func TestListLayouts(t *testing.T) {
	for _, text := range plainLists {
		t.Run(text, func(t *testing.T) {
			_, err := rejoined([]byte(text))
			require.NoError(t, err)
		})
	}
	for _, text := range oddLists {
		t.Run("small/"+text, func(t *testing.T) {
			require.NoError(t, stream(strings.NewReader(text), nil, func(*yaml.Node) error { return nil }))
		})
	}
}

func TestItemsKeepTheirLines(t *testing.T) {
	for text, want := range map[string][]int{
		kyamlList + kyamlList:                  {5, 15, 23, 33},
		"# note\n- a\n\n- b\n---\nitems:\n- c": {2, 4, 7},
	} {
		var lines []int
		require.NoError(t, stream(strings.NewReader(enlarged(text)), func(_, item *yaml.Node) error {
			lines = append(lines, item.Line)
			return nil
		}, func(*yaml.Node) error { return nil }))
		require.Equal(t, want, lines)
	}
}

func TestAnAmpersandInTextIsNoAnchor(t *testing.T) {
	for name, value := range map[string]string{
		"redirection as an argument": "\n  - '&>/dev/null'",
		"redirection after a flag":   " tar xf - &>/dev/null",
		"redirection in a script":    " |\n    run \\\n      &>/dev/null",
		"YAML in a script":           " |\n    base: &base {}\n    more: *base",
		"quoted":                     ` "a: &b c, *b"`,
		"URL":                        " https://example.com/?&a=1&b=2",
		"HTML":                       " a, &nbsp; && b",
		"comment":                    " a # see: &b",
	} {
		t.Run(name, func(t *testing.T) {
			var lines []int
			text := "note:" + value + "\nitems:\n- a\n- run:" + value + "\nkind: List"
			err := stream(strings.NewReader(enlarged(text)), func(_, item *yaml.Node) error {
				lines = append(lines, item.Line-strings.Count(value, "\n"))
				return nil
			}, func(document *yaml.Node) error {
				require.Empty(t, childOf(document, "items").Content, "the items were parsed as one tree")
				return nil
			})
			require.NoError(t, err)
			require.Equal(t, []int{3, 4}, lines)
		})
	}
}

func TestYAMLSizeLimit(t *testing.T) {
	_, err := readYAML(strings.NewReader(strings.Repeat("a", mib+1)), mib)
	require.ErrorContains(t, err, "limit of 1 MiB for YAML")
}

// FuzzYAMLList holds the cutting of lists to the YAML parser: what both read,
// they read alike.
func FuzzYAMLList(f *testing.F) {
	for _, text := range slices.Concat(plainLists, oddLists) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, input string) {
		text, err := readYAML(strings.NewReader(input), mib)
		if err != nil {
			return
		}
		got, err := rejoined(text)
		if err != nil {
			return
		}
		want, err := uncut(text)
		if err == nil && strings.Count(strings.Join(want, ""), `"items":`) <= len(want) { // A repeated key is refused later.
			require.Equal(t, want, got)
		}
	})
}

// FuzzKubectlsLayout holds that cutting refuses nothing that kubectl prints.
func FuzzKubectlsLayout(f *testing.F) {
	for _, text := range []string{"", "a\n---\nitems:\n- b\n\n", "\t\n\t# a\n", "a\u2028b\nc", "a\u2029", "'a\n b", strings.Repeat("long words ", 20)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		item := map[string]map[string]string{"annotations": {"a": text, text: "b", "z": text}}
		printed, err := kubeyaml.Marshal(map[string][]map[string]map[string]string{"items": {item, item}, "kind": nil})
		if err != nil {
			return
		}
		want, err := uncut(printed)
		if err != nil {
			return
		}
		got, err := rejoined(printed)
		require.NoError(t, err, "%q", printed)
		require.Equal(t, want, got, "%q", printed)
	})
}
