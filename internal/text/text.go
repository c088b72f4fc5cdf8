// Package text makes text from a cluster safe to print, and bounds its length.
package text

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxMessage is the longest message that an Event accepts, in bytes.
const MaxMessage = 1024

const ellipsis = "..."

// Line returns s as one line of valid UTF-8, at most maxBytes long. Line ends
// and tabs become spaces, and whatever else cannot be printed, such as an
// escape or a change of writing direction, becomes "?".
func Line(s string, maxBytes int) string {
	s = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case r == utf8.RuneError || !unicode.IsPrint(r):
			return '?'
		}
		return r
	}, s)
	if len(s) <= maxBytes {
		return s
	}
	if maxBytes < len(ellipsis) {
		return ellipsis[:max(maxBytes, 0)]
	}
	end := maxBytes - len(ellipsis)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}

// terminalSequence matches the sequences of ECMA-48: a control sequence such as a colour,
// even one that is cut off; a terminated string such as a link; and any other escape, such as a reset.
var terminalSequence = regexp.MustCompile(`(\x1b\[|\x{9b})[0-?]*[ -/]*([@-~]|$)|\x1b[\]PX^_][^\a\x1b]*(\a|\x1b\\)|\x1b([ -/]+[0-~]|[0-OQ-WYZa-~])`)

// Plain removes a terminal's sequences, such as colours, from a program's output.
// The result still needs Line to be safe. A name needs Line alone, so that it still looks odd.
func Plain(output string) string { return terminalSequence.ReplaceAllString(output, "") }

// List joins the first few items with commas and counts the rest.
func List(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}
