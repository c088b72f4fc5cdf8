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

func TestList(t *testing.T) {
	assert.Equal(t, "a, b", List([]string{"a", "b"}, 2))
	assert.Equal(t, "a and 2 more", List([]string{"a", "b", "c"}, 1))
}
