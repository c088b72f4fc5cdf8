package pack_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scanjob/scanjob/internal/pack"
)

const limit = 1 << 20

type ended struct {
	log, message string
	status       int
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "a file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// run packs a command with both of its streams in one log, as a container has.
// The machine's own programs stand in for busybox; the cluster tests have the real one.
func run(t *testing.T, command ...string) ended {
	if _, err := exec.LookPath("bash"); err != nil || runtime.GOOS != "linux" {
		t.Skip("needs bash and Linux's base64")
	}
	messages := write(t, "")
	line := pack.Command(command, messages)
	require.True(t, pack.IsCommand(line))
	line[4] = write(t, "#!/bin/sh\nexec \"$@\"\n")
	cmd := exec.Command("bash", line[2:]...)
	log, _ := cmd.CombinedOutput() // the status is read from ProcessState
	message, err := os.ReadFile(messages)
	require.NoError(t, err)
	return ended{string(log), string(message), cmd.ProcessState.ExitCode()}
}

func noise(size int) string {
	data := make([]byte, size)
	rand.New(rand.NewSource(1)).Read(data)
	return string(data)
}

func unpack(log string) (string, error) {
	output, err := io.ReadAll(pack.NewReader(strings.NewReader(log), limit))
	return string(output), err
}

func TestOutputOfAnyFormArrivesWhole(t *testing.T) {
	for name, report := range map[string]string{
		"empty": "", "no last line end": "a\r\nb", "binary": noise(100_000), "like a log": pack.Encode("inner"), "at the limit": strings.Repeat("a", limit),
	} {
		t.Run(name, func(t *testing.T) {
			e := run(t, "sh", "-c", `echo starting >&2; cat "$0"; echo done >&2`, write(t, report))
			require.Zero(t, e.status)
			assert.Equal(t, "starting\ndone\n", e.message)
			for _, log := range []string{e.log, pack.Encode(report)} {
				output, err := unpack(log)
				require.NoError(t, err)
				assert.Equal(t, report, output)
			}
		})
	}
}

func TestAFailedScannerKeepsItsStatusAndSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		command []string
		status  int
		message string
	}{
		"after much chatter": {[]string{"sh", "-c", "seq 100000 >&2; echo no database >&2; exit 3"}, 3, "no database\n"},
		"not found":          {[]string{"/no/such/scanner"}, 127, "/no/such/scanner"},
		"killed":             {[]string{"sh", "-c", "echo so far >&2; kill -KILL $$"}, 137, "so far"},
	} {
		t.Run(name, func(t *testing.T) {
			e := run(t, c.command...)
			assert.Equal(t, c.status, e.status)
			assert.Contains(t, e.message, c.message)
			assert.LessOrEqual(t, len(e.message), 500)
		})
	}
}

func TestACutOrDamagedLogFails(t *testing.T) {
	log := pack.Encode(noise(100_000))
	lines := strings.SplitAfter(log, "\n")
	flipped := []byte(log)
	flipped[5000] = map[bool]byte{true: 'B', false: 'A'}[flipped[5000] == 'A']
	for name, damaged := range map[string]string{
		"empty":             "",
		"rotated":           strings.Join(lines[5:], ""),
		"only the header":   lines[0],
		"no last line":      strings.Join(lines[:len(lines)-2], ""),
		"a line is missing": strings.Join(lines[:3], "") + strings.Join(lines[4:], ""),
		"a letter differs":  string(flipped),
		"text follows":      log + "unexpected EOF\n",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := unpack(damaged)
			assert.ErrorIs(t, err, pack.ErrDamaged)
			assert.NotErrorIs(t, err, io.EOF)
			assert.ErrorContains(t, err, "containerLogMaxSize")
		})
	}
}

func TestALogCutAtAnyByteFails(t *testing.T) {
	for size := range 3 { // each length of base64's padding
		log := strings.TrimSpace(pack.Encode(noise(100 + size)))
		for end := range len(log) {
			_, err := unpack(log[:end])
			require.ErrorIs(t, err, pack.ErrDamaged, "cut at %d of %d", end, len(log))
		}
	}
}

func TestTheLogAndItsExpansionAreBounded(t *testing.T) {
	for name, log := range map[string]string{
		"the output":  pack.Encode(strings.Repeat("a", limit+1)),
		"empty lines": pack.Encode("") + strings.Repeat("\n", limit),
	} {
		t.Run(name, func(t *testing.T) {
			output, err := unpack(log)
			assert.ErrorIs(t, err, pack.ErrDamaged)
			assert.ErrorContains(t, err, "more than the limit of 1 MiB")
			assert.LessOrEqual(t, len(output), limit)
		})
	}
}

func TestAnErrorOfTheLogPassesThrough(t *testing.T) {
	log := pack.Encode(noise(100_000))
	for _, fault := range []error{errors.New("reset"), io.ErrUnexpectedEOF, fmt.Errorf("reading: %w", io.EOF)} {
		for _, end := range []int{0, 10, 35, len(log) / 2, len(log)} {
			r := pack.NewReader(io.MultiReader(strings.NewReader(log[:end]), iotest.ErrReader(fault)), limit)
			for range 2 {
				_, err := io.ReadAll(r)
				assert.Same(t, fault, err, "after %d bytes", end)
			}
		}
	}
}
