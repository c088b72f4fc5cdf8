package decode

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"
)

// This file is the parsers as package dump uses them, on input that is too
// large to parse as one tree.

// ItemFunc receives one entry of a list that is still being read. list holds
// the other keys: in flow style, as JSON is, at least those before "items".
// It is a sequence for a bare array.
// The entry's tree is reused once the call returns; its strings may be kept.
type ItemFunc func(list, item *yaml.Node) error

// StreamJSON calls document for each top-level value of r. It gives the entries
// of a top-level array, or of a top-level object's "items", to item one by one,
// and leaves them out of the document. An error from either ends the stream.
func StreamJSON(r io.Reader, item ItemFunc, document func(*yaml.Node) error) error {
	parser := newJSONParser(r, item)
	parser.shared = new(recentStrings)
	return parser.documents(func(n *yaml.Node) error {
		defer parser.release(0)
		return document(n)
	})
}

// EndsEarly reports whether an error from [CheckJSON] says only that the text
// stops in the middle, so that it may be the start of valid JSON.
func EndsEarly(err error) bool { return errors.Is(err, errTruncated) || errors.Is(err, errOpenComment) }

// YAML parses one input in pieces, which share its limit on aliases.
type YAML struct {
	aliases *aliasBudget
	jsonErr error
}

// NewYAML returns a parser for an input of this size. jsonErr is what
// [CheckJSON] said of it, and is reported if the input was meant to be JSON.
func NewYAML(inputBytes int, jsonErr error) YAML {
	return YAML{aliases: newAliasBudget(inputBytes), jsonErr: jsonErr}
}

// Documents visits each document of text that is not empty, with aliases resolved.
func (y YAML) Documents(text []byte, visit func(*yaml.Node) error) error {
	return yamlDocuments(text, y.jsonErr, y.aliases, visit)
}

// Excerpt parses a top-level key's value, or part of one, that was cut from the
// input at this line. The nodes and any error have the input's line numbers.
func (y YAML) Excerpt(text []byte, line int) (*yaml.Node, error) {
	if err := checkSize(text, line); err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := parseExcerpt(text, &document); err != nil {
		// The parser takes no first line number, so parse again after blank lines.
		inPlace := append(bytes.Repeat([]byte("\n"), line-1), text...)
		return nil, syntaxError(inPlace, cmp.Or(parseExcerpt(inPlace, &document), err))
	}
	shiftLines(&document, line-1)
	if err := y.aliases.resolveDocument(&document, 1); err != nil {
		return nil, err
	}
	return document.Content[0], nil
}

// parseExcerpt refuses a second document, which yaml.Unmarshal would drop.
func parseExcerpt(text []byte, document *yaml.Node) error {
	parser := yaml.NewDecoder(bytes.NewReader(withoutStrayTabs(text)))
	if err := parser.Decode(document); err != nil {
		return err
	}
	if err := parser.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errors.New("a document starts inside a list's entry"))
	}
	return nil
}

func shiftLines(n *yaml.Node, by int) {
	n.Line += by
	for _, child := range n.Content {
		shiftLines(child, by)
	}
}
