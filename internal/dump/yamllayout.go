package dump

import (
	"bytes"
	"iter"
	"slices"

	"github.com/scanjob/scanjob/internal/decode"
)

// layout is a way to print a list whose entries can be told apart without parsing them.
type layout struct {
	heading string // the line before the first entry
	empty   string // one line that stands for the list without its entries
	// next returns the entry that text starts with, as a list of one, and the
	// number of bytes that it takes in text.
	next func(text []byte) (entry []byte, size int)
}

var (
	blockItems = &layout{heading: "items:\n", empty: "items:\n", next: nextBlockEntry}           // kubectl -o yaml, and yq
	bareArray  = &layout{empty: "[]\n", next: nextBlockEntry}                                    // yq .items
	flowItems  = &layout{heading: "  items: [{\n", empty: "  items: [],\n", next: nextFlowEntry} // kubectl -o kyaml
)

const flowSeparator, flowEnd = "  }, {\n", "  }],\n"

// cutList is the text of a list, with its heading. The zero value has no entries.
type cutList struct {
	text   []byte
	layout *layout
}

// listAt returns the list that text starts with, if any. opening is the first
// line of the document, or nil if text starts the document.
func listAt(text, opening []byte) cutList {
	switch {
	case bytes.HasPrefix(text, []byte(blockItems.heading)):
		return blockList(text, blockItems)
	case opening == nil && startsEntry(text, 0):
		return blockList(text, bareArray)
	case string(opening) == "{\n" && bytes.HasPrefix(text, []byte(flowItems.heading)):
		return flowList(text)
	default:
		return cutList{}
	}
}

// entries yields each entry with its line number, given that of the list.
func (l cutList) entries(line int) iter.Seq2[[]byte, int] {
	return func(yield func([]byte, int) bool) {
		if l.layout == nil {
			return
		}
		passed, text := l.text[:len(l.layout.heading)], l.text[len(l.layout.heading):]
		for len(text) > 0 {
			line += bytes.Count(passed, []byte("\n"))
			entry, size := l.layout.next(text)
			if !yield(entry, line) {
				return
			}
			passed, text = text[:size], text[size:]
		}
	}
}

func blockList(text []byte, l *layout) cutList {
	end := len(l.heading)
	for indent := indentOf(text[end:]); startsEntry(text[end:], indent); {
		_, size := nextBlockEntry(text[end:])
		end += size
	}
	if end == len(l.heading) {
		return cutList{}
	}
	return cutList{text[:end], l}
}

func nextBlockEntry(text []byte) (entry []byte, size int) {
	indent := indentOf(text)
	_, rest := decode.CutLine(text)
	for len(rest) > 0 && bytes.ContainsAny(rest[:1], " \t\n#") && !startsEntry(rest, indent) {
		_, rest = decode.CutLine(rest)
	}
	size = len(text) - len(rest)
	return text[:size], size
}

func startsEntry(text []byte, indent int) bool {
	return indentOf(text) == indent && (bytes.HasPrefix(text[indent:], []byte("- ")) || bytes.HasPrefix(text[indent:], []byte("-\n")))
}

func indentOf(text []byte) int { return len(text) - len(bytes.TrimLeft(text, " ")) }

func flowList(text []byte) cutList {
	for rest := text[len(flowItems.heading):]; ; {
		var closing []byte
		_, closing, rest = cutFlowFields(rest)
		switch string(closing) {
		case flowSeparator:
		case flowEnd:
			return cutList{text[:len(text)-len(rest)], flowItems}
		default:
			return cutList{}
		}
	}
}

func nextFlowEntry(text []byte) (entry []byte, size int) {
	fields, _, rest := cutFlowFields(text)
	return slices.Concat([]byte("[{"), fields, []byte("}]")), len(text) - len(rest)
}

// cutFlowFields splits text at the first line that is not indented as an item's fields are.
func cutFlowFields(text []byte) (fields, closing, rest []byte) {
	for rest = text; bytes.HasPrefix(rest, []byte("    ")); {
		_, rest = decode.CutLine(rest)
	}
	fields = text[:len(text)-len(rest)]
	closing, rest = decode.CutLine(rest)
	return fields, closing, rest
}
