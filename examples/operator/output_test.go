package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/runner"
)

func TestADamagedLogIsNotTriedAgain(t *testing.T) {
	err := copyOutput(context.Background(), io.Discard, runner.Output{Open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("the end of a rotated log")), nil
	}})
	assert.ErrorIs(t, err, runner.ErrUnusable)
	assert.ErrorContains(t, err, "containerLogMaxSize")
}

func names(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func fillWith(text string) func(io.Writer) error {
	return func(w io.Writer) error { _, err := io.WriteString(w, text); return err }
}

func TestNoReferenceSteersAFileOutOfTheFolder(t *testing.T) {
	for _, text := range []string{"../../etc/passwd", "/abs", `..\..\x`, "..", "", "a\x00b\nc", "-rf", strings.Repeat("long/", 200), "nginx:1@sha256:ab"} {
		t.Run(text[:min(len(text), 20)], func(t *testing.T) {
			dir, err := openOutputDir(t.TempDir())
			require.NoError(t, err)
			keys := []key{{kindImage, text, "linux/amd64"}, {kindImage, text, "linux/arm64"}, {kindNode, text, ""}}
			for _, k := range keys {
				require.NoError(t, dir.write(k, text, fillWith(k.String())))
			}
			assert.Len(t, names(t, dir.path), len(keys))
			reopened, err := openOutputDir(dir.path)
			require.NoError(t, err)
			for _, k := range keys {
				assert.Regexp(t, `^[a-z][a-z0-9._-]{1,200}$`, reopened.find(k).name)
				assert.Equal(t, k.String(), read(t, filepath.Join(dir.path, reopened.find(k).name)))
			}
		})
	}
}

func TestAFileAppearsOnlyWhenComplete(t *testing.T) {
	path, k := t.TempDir(), key{kindImage, "sha256:ab", "linux/amd64"}
	write(t, filepath.Join(path, partialPrefix+"1"), "left by a killed process")
	write(t, filepath.Join(path, "notes.txt"), "the user's")
	dir, err := openOutputDir(path)
	require.NoError(t, err)
	failing := func(w io.Writer) error { return errors.Join(fillWith("half")(w), io.ErrUnexpectedEOF) }

	require.Error(t, dir.write(k, "web:1", failing))
	assert.Equal(t, []string{"notes.txt"}, names(t, path))

	require.NoError(t, dir.write(k, "web:1", fillWith("first")))
	name := "image-web-1-" + k.id() + ".out"
	require.Error(t, dir.write(k, "web:1", failing))
	assert.Equal(t, "first", read(t, filepath.Join(path, name)), "a failed scan leaves the last result")

	require.NoError(t, dir.write(k, "web:another-tag", fillWith("second")))
	assert.Equal(t, []string{name, "notes.txt"}, names(t, path))
	assert.Equal(t, "second", read(t, filepath.Join(path, name)))

	require.NoError(t, os.RemoveAll(path))
	require.NoError(t, dir.refresh())
	assert.Zero(t, dir.find(k))
	assert.NoError(t, dir.write(k, "web:1", fillWith("third")))
}
