package decode

import (
	"bytes"
	"encoding/json"
	"regexp"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// FuzzJSON holds the parser to encoding/json. Reading a byte at a time puts the
// end of the window inside every token.
func FuzzJSON(f *testing.F) {
	for _, text := range []string{
		`{"a": [1, -2.5e+3, true, null, {}], "b": "\"\\\/\u00e9\ud83d\ude00 é"}`, "\t\r\n0", `"\ud800"`,
		`01`, `1,`, `{"a" 1}`, `{,}`, `"\x"`, `tru`, `"a` + "\n" + `"`, `1 // note`, `1 /* a */`, `1,,`, `/`,
	} {
		f.Add(text)
	}
	isForgiven := regexp.MustCompile(`#|/[/*]|,\s*[}\]]`)
	f.Fuzz(func(t *testing.T, text string) {
		data := []byte("[" + text + "]")
		p := newJSONParser(iotest.OneByteReader(bytes.NewReader(data)), nil)
		p.shared = new(recentStrings)
		var roots []*yaml.Node
		err := p.documents(func(n *yaml.Node) error {
			roots = append(roots, n)
			return nil
		})
		switch {
		case json.Valid(data) && utf8.Valid(data) && len(data) < maxDepth:
			require.NoError(t, err)
			require.Equal(t, generic(t, data), generic(t, AppendJSON(nil, roots[0])))
		case !json.Valid(data) && len(roots) == 1 && !isForgiven.Match(data):
			require.Error(t, err)
		}
	})
}

func generic(t *testing.T, data []byte) (value any) {
	t.Helper()
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	require.NoError(t, d.Decode(&value))
	return value
}
