package decode

import (
	"bytes"
	"fmt"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The YAML parser builds a whole document at once, at some 200 bytes for each key
// or value however short it is, and has no limit of its own. This file sets them.

var documentStart = regexp.MustCompile(`^---\s`)

// checkSize refuses a text that is too large to parse, before any of it is.
// line is the number of its first line.
func checkSize(text []byte, line int) error {
	start, size, entries, comments := line, 0, 0, 0
	for ; len(text) > 0; line++ {
		var current []byte
		current, text = CutLine(text)
		if current[0] == '-' && documentStart.Match(current) {
			start, size, entries = line, 0, 0 // The parser keeps the comments of earlier documents.
		}
		size += len(current) - len("\n") // Package dump leaves an empty line for each that it cuts out.
		if size > maxItemBytes {
			return fmt.Errorf("line %d: %w", start, errItemTooLarge)
		}
		entries += mostEntries(current)
		if bytes.IndexByte(current, '#') >= 0 {
			comments++
		}
		switch {
		case entries > maxYAMLEntries:
			return fmt.Errorf("line %d: one YAML document or item is over the limit of %d entries of lists and maps; "+
				"a long list is read item by item if it is JSON, or kubectl's YAML with no anchors", start, maxYAMLEntries)
		case comments > maxYAMLEntries:
			return fmt.Errorf("line %d: the YAML is over the limit of %d lines with comments", line, maxYAMLEntries)
		case len(current) > maxTagDirectiveBytes && bytes.HasPrefix(current, []byte("%TAG")): // Each use copies it.
			return fmt.Errorf("line %d: a %%TAG directive is over the limit of %d bytes", line, maxTagDirectiveBytes)
		}
	}
	return nil
}

// mostEntries counts the marks that can start an entry of a list or a map, each
// of which makes three nodes at most. Only a parser can tell which of them are
// inside a string, so those count too.
func mostEntries(line []byte) (n int) {
	for i, c := range line {
		switch c {
		case ',', '[', '{':
			n++
		case '-', ':', '?':
			// These need a blank after them, and some line breaks are not ASCII.
			if i+1 == len(line) || line[i+1] <= ' ' || line[i+1] >= utf8.RuneSelf {
				n++
			}
		}
	}
	return n
}

// aliasBudget bounds what anchors and aliases add to one input.
type aliasBudget struct {
	left     int // bytes that aliases may still add to the input
	added    int // values that they have added to the current document
	anchored int // values under an anchor, which the parser keeps from one document to the next
}

func newAliasBudget(inputBytes int) *aliasBudget {
	return &aliasBudget{left: aliasAllowance + aliasPerByte*inputBytes}
}

// resolveDocument replaces each alias in a document by its target. It walks the
// tree as if expanded, so that later code never meets a cycle or an oversized tree.
func (b *aliasBudget) resolveDocument(document *yaml.Node, depth int) error {
	b.added = 0
	return b.resolve(document, depth, false, false)
}

func (b *aliasBudget) resolve(n *yaml.Node, depth int, anchored, aliased bool) error {
	if depth > maxDepth && n.Kind != yaml.ScalarNode {
		if aliased {
			return fmt.Errorf("line %d: an alias refers to itself, or is %w", n.Line, errTooDeep)
		}
		return fmt.Errorf("line %d: %w", n.Line, errTooDeep)
	}
	anchored = anchored || n.Anchor != ""
	if aliased {
		b.left -= aliasValueCost + len(n.Value)
		b.added++
	} else if anchored {
		b.anchored++
	}
	switch {
	case b.left < 0:
		return fmt.Errorf("line %d: aliases expand past the limit of %d MiB and %d times the input's size",
			n.Line, aliasAllowance/mib, aliasPerByte)
	case b.added+b.anchored > maxYAMLEntries:
		return fmt.Errorf("line %d: anchors and aliases are over the limit of %d keys and values", n.Line, maxYAMLEntries)
	}
	for i, child := range n.Content {
		isAlias := child.Kind == yaml.AliasNode
		if isAlias {
			n.Content[i] = child.Alias
		}
		if err := b.resolve(n.Content[i], depth+1, anchored, aliased || isAlias); err != nil {
			return err
		}
	}
	return nil
}
