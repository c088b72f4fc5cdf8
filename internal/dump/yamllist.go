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
// builds a whole document at once. So the entries of a list, laid out as
// kubectl or yq does, are cut out of the text and parsed one by one. That refuses
// a few layouts that are valid, such as a closing bracket in the first column,
// so it is kept for texts too large to be written by hand.

var errUncutTooLarge = fmt.Errorf("the YAML is over the size limit of %d MiB for all but a plain list of items", maxUncutBytes/mib)

// streamYAML is [stream] for a large YAML text.
func streamYAML(parser decode.YAML, text []byte, item decode.ItemFunc, document func(*yaml.Node) error) error {
	rest, lists, err := cutLists(text)
	if err != nil {
		return err
	}
	if len(lists) > 0 && anyAnchor(rest, lists) {
		rest, lists = text, nil // An alias in one entry may refer to another.
	}
	if len(rest) > maxUncutBytes {
		return errUncutTooLarge
	}
	err = parser.Documents(rest, func(n *yaml.Node) error {
		for _, line := range linesOfLists(n) {
			for entry, entryLine := range lists[line].entries(line) {
				parsed, err := parser.Excerpt(entry, entryLine)
				if err != nil {
					return err
				}
				for _, child := range parsed.Content {
					if err := item(n, child); err != nil {
						return err
					}
				}
			}
			delete(lists, line)
		}
		return document(n)
	})
	if err == nil && len(lists) > 0 {
		return errors.New(`not valid YAML: a line "items:" stands unindented inside another value`)
	}
	return err
}

// linesOfLists returns the lines at which a list may have been cut out of a document.
func linesOfLists(document *yaml.Node) (lines []int) {
	if document.Kind == yaml.SequenceNode {
		return []int{document.Line}
	}
	for i := 0; i < len(document.Content); i += 2 {
		lines = append(lines, document.Content[i].Line)
	}
	return lines
}

// cutLists returns text with each list emptied, and those lists by their first
// line. Blank lines take the place of the entries, so that line numbers hold.
func cutLists(text []byte) (rest []byte, lists map[int]cutList, _ error) {
	rest, lists = make([]byte, 0, min(len(text), maxUncutBytes)), map[int]cutList{}
	var opening []byte // the current document's first line, once that has been passed
	for number := 1; len(text) > 0; {
		piece, _ := decode.CutLine(text)
		kept, lines := piece, 1
		if list := listAt(text, opening); len(list.text) > 0 && len(lists) < maxCutLists {
			lists[number] = list
			piece, kept, lines = list.text, []byte(list.layout.empty), bytes.Count(list.text, []byte("\n"))
		} else {
			for _, lineBreak := range []string{"\u0085", "\u2028", "\u2029"} { // The parser counts these too.
				number += bytes.Count(piece, []byte(lineBreak))
			}
		}
		if len(rest)+len(kept)+lines > maxUncutBytes {
			return nil, nil, errUncutTooLarge
		}
		rest = append(append(rest, kept...), bytes.Repeat([]byte("\n"), max(lines-1, 0))...)
		switch {
		case string(piece) == "---\n":
			opening = nil
		case opening == nil && piece[0] != '\n' && piece[0] != '#':
			opening = piece
		}
		text, number = text[len(piece):], number+lines
	}
	return rest, lists, nil
}

// anyAnchor reports whether any of the pieces from cutLists defines an anchor.
// Only the parser can tell one from an "&" in a script or a URL, so each piece
// that may have one is parsed an extra time.
func anyAnchor(rest []byte, lists map[int]cutList) bool {
	for _, list := range lists {
		for entry := range list.entries(1) {
			if mayHaveAnchor(entry) {
				// An error may come from an alias to another piece.
				if parsed, err := decode.NewYAML(len(entry), nil).Excerpt(entry, 1); err != nil || hasAnchor(parsed) {
					return true
				}
			}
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
