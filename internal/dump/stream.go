package dump

import (
	"bytes"
	"fmt"
	"io"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/scanjob/scanjob/internal/decode"
)

// sniffBytes is how much of a stream must be JSON for all of it to be read so.
// It is also the size from which YAML lists are split into items.
const sniffBytes = mib

// stream calls document for each document of r that is not empty. Where it can,
// it first gives the entries of the document's list to item, one by one, and
// leaves them out of the document. An error from either ends the stream.
func stream(r io.Reader, item decode.ItemFunc, document func(*yaml.Node) error) error {
	r = withoutLogs(decode.AsUTF8(r))
	head, err := io.ReadAll(io.LimitReader(r, sniffBytes))
	if err != nil {
		return err
	}
	jsonErr, whole := decode.CheckJSON(head), len(head) < sniffBytes
	r = io.MultiReader(bytes.NewReader(head), r)
	if jsonErr == nil || !whole && decode.EndsEarly(jsonErr) {
		return decode.StreamJSON(r, item, document)
	}
	// Refuse a binary file before reading on. The head may end in half a character.
	if _, err := decode.Text(bytes.Clone(head[:bytes.LastIndexFunc(head, isASCII)+1])); err != nil {
		return err
	}
	text, err := readYAML(r, maxYAMLBytes)
	if err != nil {
		return err
	}
	parser := decode.NewYAML(len(text), jsonErr)
	if whole {
		return parser.Documents(text, document)
	}
	return streamYAML(parser, text, item, document)
}

func isASCII(r rune) bool { return r < utf8.RuneSelf }

func readYAML(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, fmt.Errorf("the input is over the size limit of %d MiB for YAML; JSON may be larger", limit/mib)
	}
	return decode.Text(text)
}
