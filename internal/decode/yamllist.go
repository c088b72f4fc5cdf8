package decode

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// A tree takes some twenty times the memory of its text, and the YAML parser
// builds a whole document at once. So the "items" of a list, laid out as
// kubectl does, are cut out of the text and parsed one by one. That refuses
// a few layouts that are valid, such as a closing bracket in the first column,
// so it is kept for texts too large to be written by hand.

const itemsHeading = "items:\n"

// streamYAML is [Stream] for a large YAML text.
func streamYAML(text []byte, jsonErr error, item ItemFunc, document func(*yaml.Node) error) error {
	aliases := newAliasBudget(len(text))
	rest, blocks := cutItems(text)
	if len(rest) > maxTreeBytes {
		return errTreeTooLarge
	}
	err := yamlDocuments(rest, jsonErr, aliases, func(n *yaml.Node) error {
		for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
			line := n.Content[i].Line
			err := eachItem(blocks[line], line+1, aliases, func(entry *yaml.Node) error { return item(n, entry) })
			if err != nil {
				return err
			}
			delete(blocks, line)
		}
		return document(n)
	})
	if err == nil && len(blocks) > 0 {
		return errors.New(`not valid YAML: a line "items:" stands unindented inside another value`)
	}
	return err
}

var errTreeTooLarge = fmt.Errorf("the YAML is over the size limit of %d MiB for all but a plain list of items", maxTreeBytes/mib)

// cutItems returns text with blank lines in place of each list's entries, and
// those entries by the line of their heading. It leaves alone a text that may
// have anchors, as an alias in one entry can refer to another.
func cutItems(text []byte) (rest []byte, blocks map[int][]byte) {
	if mayHaveAnchor(text) {
		return text, nil
	}
	blocks = map[int][]byte{}
	for number := 1; len(text) > 0; number++ {
		var line []byte
		line, text = cutLine(text)
		if rest = append(rest, line...); string(line) != itemsHeading {
			for _, lineBreak := range []string{"\u0085", "\u2028", "\u2029"} { // The parser counts these too.
				number += bytes.Count(line, []byte(lineBreak))
			}
			continue
		}
		size, lines := 0, 0
		for entry, n := cutEntry(text); n > 0; entry, n = cutEntry(text[size:]) {
			size, lines = size+len(entry), lines+n
		}
		if size > 0 {
			blocks[number], text = text[:size], text[size:]
		}
		rest = append(rest, bytes.Repeat([]byte("\n"), lines)...)
		number += lines
	}
	return rest, blocks
}

func mayHaveAnchor(text []byte) bool {
	for {
		before, after, found := bytes.Cut(text, []byte("&"))
		if !found {
			return false
		}
		before, text = bytes.TrimRight(before, " \t"), after
		if len(before) > 0 && bytes.ContainsAny(before[len(before)-1:], ":-?[{,\n") && len(after) > 0 && after[0] != '&' && after[0] != ' ' {
			return true
		}
	}
}

// cutEntry returns the unindented list entry that text starts with, if any.
func cutEntry(text []byte) (entry []byte, lines int) {
	if !bytes.HasPrefix(text, []byte("- ")) && !bytes.HasPrefix(text, []byte("-\n")) {
		return nil, 0
	}
	_, rest := cutLine(text)
	for lines = 1; len(rest) > 0 && bytes.ContainsAny(rest[:1], " \t\n#"); lines++ {
		_, rest = cutLine(rest)
	}
	return text[:len(text)-len(rest)], lines
}

func eachItem(block []byte, line int, aliases *aliasBudget, visit func(*yaml.Node) error) error {
	for len(block) > 0 {
		entry, lines := cutEntry(block)
		if len(entry) > maxItemBytes {
			return fmt.Errorf("line %d: %w", line, errItemTooLarge)
		}
		var document yaml.Node
		if err := parseEntry(entry, &document); err != nil {
			// Parse it again in its place, for a message with the file's lines.
			inPlace := append(bytes.Repeat([]byte("\n"), line-1), entry...)
			return syntaxError(inPlace, cmp.Or(parseEntry(inPlace, &document), err))
		}
		shiftLines(&document, line-1)
		if err := aliases.resolve(&document, 1, false); err != nil {
			return err
		}
		for _, item := range document.Content[0].Content {
			if err := visit(item); err != nil {
				return err
			}
		}
		block, line = block[len(entry):], line+lines
	}
	return nil
}

// parseEntry refuses what follows the entry's document, which yaml.Unmarshal would drop.
func parseEntry(entry []byte, document *yaml.Node) error {
	parser := yaml.NewDecoder(bytes.NewReader(withoutStrayTabs(entry)))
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
