package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func page(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile("../../" + path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func TestManualListsEveryFlag(t *testing.T) {
	flagsIn := func(pattern, text string) (flags []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			flags = append(flags, match[1]+" "+match[2])
		}
		require.NotEmpty(t, flags)
		return flags
	}
	manual, _, _ := strings.Cut(page(t, "docs/commands.md"), "\n## doctor\n")
	assert.ElementsMatch(t,
		flagsIn(`(?m)^ +(?:(-\w), )?(--[\w-]+)`, plan("", "--help").out),
		flagsIn("(?m)^\\| (?:`(-\\w)`, )?`(--[\\w-]+)`", manual))
}

func TestTheStandInHasTheOperatorsImage(t *testing.T) {
	assert.Contains(t, page(t, "docs/commands.md"), "`"+standInImage+"`")
	assert.Contains(t, page(t, "docs/operator.md"), "| `--scanner-image` | `docker.io/library/"+standInImage+"` |")
	assert.Contains(t, plan("", "-o", "yaml", "node/arm-1").out, "image: "+standInImage+"\n")
}

func TestReadmeShowsTheOutput(t *testing.T) {
	got := plan("")
	require.Zero(t, got.status, got.err)
	assert.True(t, strings.Contains(page(t, "README.md"), "\n"+got.out), "README.md must hold this:\n%s", got.out)
}
