package decode

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// AsUTF8 converts UTF-16, which it detects by a byte order mark or by the zero
// byte of a first ASCII character. The mark is left for the parsers to skip.
func AsUTF8(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(2)
	if err != nil {
		return io.MultiReader(bytes.NewReader(start), failingReader{err})
	}
	var order unicode.Endianness
	switch {
	case start[0] == 0xff && start[1] == 0xfe, start[0] != 0 && start[1] == 0:
		order = unicode.LittleEndian
	case start[0] == 0xfe && start[1] == 0xff, start[0] == 0 && start[1] != 0:
		order = unicode.BigEndian
	default:
		return buffered
	}
	return transform.NewReader(buffered, unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder())
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

// Text prepares UTF-8 for the YAML parser, and refuses what is not text. It
// overwrites raw, which may be too large to copy.
func Text(raw []byte) ([]byte, error) {
	text := withLineFeeds(raw)
	return text, checkCharacters(text)
}

// withLineFeeds ends every line with LF alone, and drops byte order marks from
// the start of lines, where joining files leaves them.
func withLineFeeds(text []byte) []byte {
	text = bytes.TrimLeft(text, byteOrderMark)
	for _, end := range []string{"\r\n", "\r", "\n" + byteOrderMark} {
		if bytes.Contains(text, []byte(end)) {
			text = replaceByLineFeed(text, []byte(end))
		}
	}
	return text
}

// replaceByLineFeed works in place.
func replaceByLineFeed(text, end []byte) []byte {
	out := text[:0]
	for {
		line, rest, found := bytes.Cut(text, end)
		out = append(out, line...)
		if !found {
			return out
		}
		out, text = append(out, '\n'), rest
	}
}

// checkCharacters refuses binary data and names its line, which the YAML parser does not.
func checkCharacters(text []byte) error {
	if bytes.HasPrefix(text, []byte("\x1f\x8b")) {
		return errors.New("the input is compressed with gzip; unpack it first")
	}
	line := 1
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		switch {
		case r == '\n':
			line++
		case r == utf8.RuneError && size == 1:
			return fmt.Errorf("line %d: the input is not UTF-8 or UTF-16 text", line)
		case r < ' ' && r != '\t' && r != '\r':
			return fmt.Errorf("line %d: the input holds the control character %q", line, r)
		}
		i += size
	}
	return nil
}

// dedent removes the indent that all lines of content share, as in a block cut
// from a Helm chart or a Go raw string, where it may be made of tabs.
func dedent(text []byte) []byte {
	indent := sharedIndent(text)
	if len(indent) == 0 {
		return text
	}
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		var line []byte
		line, text = CutLine(text)
		rest, ok := bytes.CutPrefix(line, indent)
		if !ok {
			rest = bytes.TrimLeft(line, " \t")
		}
		out = append(out, rest...)
	}
	return out
}

func sharedIndent(text []byte) []byte {
	var indent []byte
	for first := true; len(text) > 0 && (first || len(indent) > 0); {
		var line []byte
		line, text = CutLine(text)
		if !isContent(line) {
			continue
		}
		if first {
			indent, first = line[:len(line)-len(bytes.TrimLeft(line, " \t"))], false
		}
		for !bytes.HasPrefix(line, indent) {
			indent = indent[:len(indent)-1]
		}
	}
	return indent
}

// withoutStrayTabs drops the tabs that YAML refuses though they mean nothing:
// those that start a blank line or a comment, and a blank last line. A line that
// starts with a space is left alone, as it may be part of a block of text.
func withoutStrayTabs(text []byte) []byte {
	if trimmed := bytes.TrimRight(text, " \t"); len(trimmed) == 0 || trimmed[len(trimmed)-1] == '\n' {
		text = trimmed
	}
	if !bytes.HasPrefix(text, []byte("\t")) && !bytes.Contains(text, []byte("\n\t")) {
		return text
	}
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		var line []byte
		line, text = CutLine(text)
		if rest := bytes.TrimLeft(line, " \t"); line[0] == '\t' && (rest[0] == '\n' || rest[0] == '#') {
			line = rest
		}
		out = append(out, line...)
	}
	return out
}

// CutLine returns the first line with its line feed, and the rest.
func CutLine(text []byte) (line, rest []byte) {
	if i := bytes.IndexByte(text, '\n'); i >= 0 {
		return text[:i+1], text[i+1:]
	}
	return text, nil
}

// isContent is false for a blank line, a comment and a document marker.
func isContent(line []byte) bool {
	line, _, _ = bytes.Cut(line, []byte("#"))
	line = bytes.TrimSpace(line)
	return len(line) > 0 && string(line) != "---" && string(line) != "..."
}
