package decode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// sniffBytes is how much of a stream must be JSON for all of it to be read so.
// It is also the size from which YAML lists are cut into items.
const sniffBytes = mib

// ItemFunc receives one entry of a list that is still being read. list holds
// the other keys: in flow style, as JSON is, at least those before "items".
// It is a sequence for a bare array.
// The entry's tree is reused once the call returns; its strings may be kept.
type ItemFunc func(list, item *yaml.Node) error

// Stream calls document for each document of r that is not empty, with aliases
// resolved. Where it can, it gives the entries of a top-level array, or of a
// top-level object's "items", to item one by one, and leaves them out of the
// document that follows them. An error from either function ends the stream.
func Stream(r io.Reader, item ItemFunc, document func(*yaml.Node) error) error {
	r = asUTF8(r)
	head, err := io.ReadAll(io.LimitReader(r, sniffBytes))
	if err != nil {
		return err
	}
	jsonErr, whole := checkJSON(head), len(head) < sniffBytes
	if !whole {
		r = io.MultiReader(bytes.NewReader(head), r)
	} else {
		r = bytes.NewReader(head) // A terminal would wait for a second end of input.
	}
	if jsonErr == nil || (!whole && (errors.Is(jsonErr, errTruncated) || errors.Is(jsonErr, errOpenComment))) {
		parser := newJSONParser(r, item)
		parser.shared = new(recentStrings)
		return parser.documents(func(n *yaml.Node) error {
			defer parser.release(0)
			return document(n)
		})
	}
	// Refuse a binary file before reading on. The cut may have split a character.
	if err := checkCharacters(head[:bytes.LastIndexFunc(head, isASCII)+1]); err != nil {
		return err
	}
	text, err := readYAML(r, maxYAMLBytes)
	if err != nil {
		return err
	}
	if whole {
		return yamlDocuments(text, jsonErr, newAliasBudget(len(text)), document)
	}
	return streamYAML(text, jsonErr, item, document)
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
	text = withLineFeeds(text)
	return text, checkCharacters(text)
}
