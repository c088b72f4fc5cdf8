package text

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLine(t *testing.T) {
	assert.Equal(t, "a b ?[31m? ?", Line("a\nb\t\x1b[31m\u202e \xff", 100))
	assert.Equal(t, "abcdef", Line("abcdef", 6))
	assert.Equal(t, "é...", Line("éééé", 6), "a cut never splits a character")
	assert.Equal(t, "..", Line("abcdef", 2))
	assert.Empty(t, Line("abcdef", -1))
}

func TestPlain(t *testing.T) {
	for in, want := range map[string]string{
		"\x1b[31mFATAL\x1b[0m\tno":                         "FATAL\tno",
		"\x1b[1;38;2;255;0;0mred\x1b(B\x1b[m":              "red",
		"\x1b7\x1b[?25l\x1b[2K50%\x1b8":                    "50%",
		"\x1b]8;;https://example.com\x1b\\link\x1b]8;;\a.": "link.",
		"cut off\x1b[3":                                    "cut off",
		"\x1bc\x1b=\x1bMup\u009b0m":                        "up",
		"\x1b]an endless title hides nothing":              "\x1b]an endless title hides nothing",
		"[31m] is text":                                    "[31m] is text",
	} {
		assert.Equal(t, want, Plain(in))
	}
}

func TestList(t *testing.T) {
	assert.Equal(t, "a, b", List([]string{"a", "b"}, 2))
	assert.Equal(t, "a and 2 more", List([]string{"a", "b", "c"}, 1))
}
