package dump

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/scanjob/scanjob/internal/decode"
)

// A tree takes some twenty times the memory of its text, and the YAML parser
// builds a whole document at once. So the "items" of a list, laid out as
// kubectl or yq does, are cut out of the text and parsed one by one. That refuses
// a few layouts that are valid, such as a closing bracket in the first column,
// so it is kept for texts too large to be written by hand.

const itemsHeading = "items:\n"

var errUncutTooLarge = fmt.Errorf("the YAML is over the size limit of %d MiB for all but a plain list of items", maxUncutBytes/mib)

// streamYAML is [stream] for a large YAML text.
func streamYAML(parser decode.YAML, text []byte, item decode.ItemFunc, document func(*yaml.Node) error) error {
	rest, blocks, err := cutItems(text)
	if err != nil {
		return err
	}
	if len(blocks) > 0 && anyAnchor(rest, blocks) {
		rest, blocks = text, nil // An alias in one entry may refer to another.
	}
	if len(rest) > maxUncutBytes {
		return errUncutTooLarge
	}
	err = parser.Documents(rest, func(n *yaml.Node) error {
		for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
			line := n.Content[i].Line
			err := eachItem(parser, blocks[line], line+1, func(entry *yaml.Node) error { return item(n, entry) })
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

// cutItems returns text with blank lines in place of each list's entries, and
// those entries by the line of their heading.
func cutItems(text []byte) (rest []byte, blocks map[int][]byte, _ error) {
	rest, blocks = make([]byte, 0, min(len(text), maxUncutBytes)), map[int][]byte{}
	for number := 1; len(text) > 0; number++ {
		var line []byte
		line, text = decode.CutLine(text)
		if len(rest)+len(line) > maxUncutBytes {
			return nil, nil, errUncutTooLarge
		}
		rest = append(rest, line...)
		if string(line) != itemsHeading || len(blocks) == maxCutLists {
			for _, lineBreak := range []string{"\u0085", "\u2028", "\u2029"} { // The parser counts these too.
				number += bytes.Count(line, []byte(lineBreak))
			}
			continue
		}
		size, lines := 0, 0
		for indent := indentOf(text); startsEntry(text[size:], indent); {
			entry, n := cutEntry(text[size:])
			size, lines = size+len(entry), lines+n
		}
		if size > 0 {
			blocks[number], text = text[:size], text[size:]
		}
		if len(rest)+lines > maxUncutBytes {
			return nil, nil, errUncutTooLarge
		}
		rest = append(rest, bytes.Repeat([]byte("\n"), lines)...)
		number += lines
	}
	return rest, blocks, nil
}

// cutEntry returns the list entry that text starts with.
func cutEntry(text []byte) (entry []byte, lines int) {
	indent := indentOf(text)
	_, rest := decode.CutLine(text)
	for lines = 1; len(rest) > 0 && bytes.ContainsAny(rest[:1], " \t\n#") && !startsEntry(rest, indent); lines++ {
		_, rest = decode.CutLine(rest)
	}
	return text[:len(text)-len(rest)], lines
}

func startsEntry(text []byte, indent int) bool {
	return indentOf(text) == indent && (bytes.HasPrefix(text[indent:], []byte("- ")) || bytes.HasPrefix(text[indent:], []byte("-\n")))
}

func indentOf(text []byte) int { return len(text) - len(bytes.TrimLeft(text, " ")) }

func eachItem(parser decode.YAML, block []byte, line int, visit func(*yaml.Node) error) error {
	for len(block) > 0 {
		entry, lines := cutEntry(block)
		list, err := parser.Excerpt(entry, line)
		if err != nil {
			return err
		}
		for _, item := range list.Content {
			if err := visit(item); err != nil {
				return err
			}
		}
		block, line = block[len(entry):], line+lines
	}
	return nil
}

// anyAnchor reports whether any of the pieces from cutItems defines an anchor.
// Only the parser can tell one from an "&" in a script or a URL, so each piece
// that may have one is parsed an extra time.
func anyAnchor(rest []byte, blocks map[int][]byte) bool {
	for _, block := range blocks {
		for len(block) > 0 {
			entry, _ := cutEntry(block)
			if mayHaveAnchor(entry) {
				// An error may come from an alias to another piece.
				if list, err := decode.NewYAML(len(entry), nil).Excerpt(entry, 1); err != nil || hasAnchor(list) {
					return true
				}
			}
			block = block[len(entry):]
		}
	}
	if !mayHaveAnchor(rest) {
		return false
	}
	found := false
	err := decode.NewYAML(len(rest), nil).Documents(rest, func(n *yaml.Node) error {
		found = found || hasAnchor(n)
		return nil
	})
	return found || err != nil
}

// mayHaveAnchor looks for an "&" that starts a word and is followed by a name.
func mayHaveAnchor(text []byte) bool {
	isNameByte := func(c byte) bool {
		return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || c == '_' || c == '-'
	}
	for {
		before, after, found := bytes.Cut(text, []byte("&"))
		if !found || len(after) == 0 {
			return false
		}
		if isNameByte(after[0]) && (len(before) == 0 || !isNameByte(before[len(before)-1])) {
			return true
		}
		text = after
	}
}

func hasAnchor(n *yaml.Node) bool { return n.Anchor != "" || slices.ContainsFunc(n.Content, hasAnchor) }
