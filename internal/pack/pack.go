// Package pack carries a command's standard output through a container's log.
//
// A log has standard error mixed in, and the kubelet drops its start in silence
// when it grows too long. So a packed log is a header line and then a gzip
// stream in base64, whose last bytes are the output's CRC-32 and length.
//
// The format and the command line are stored data: every later release must go
// on recognising and reading them.
package pack

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"slices"
	"strings"
)

// Busybox is where a packed container finds the program that runs the script.
const Busybox = "/.scanjob/busybox"

const (
	header     = "scanjob-operator gzip+base64"
	lineLength = 8000
)

//go:embed pack.sh
var script string

// Command returns a command line that runs command and packs its standard
// output. The end of its standard error is appended to the file messages.
func Command(command []string, messages string) []string {
	return append([]string{Busybox, "sh", "-c", script, Busybox, header, messages}, command...)
}

// IsCommand reports whether [Command] made a command line, in this release or another.
func IsCommand(command []string) bool {
	const headerIndex = 5
	return len(command) > headerIndex && command[0] == Busybox && command[headerIndex] == header
}

// Encode returns the log that a packed container leaves when it prints stdout.
func Encode(stdout string) string {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	// Writing to memory cannot fail.
	_, _ = w.Write([]byte(stdout))
	_ = w.Close()
	lines := []string{header}
	for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, compressed.Bytes()), lineLength) {
		lines = append(lines, string(line))
	}
	return strings.Join(lines, "\n") + "\n"
}
