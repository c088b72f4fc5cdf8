package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
)

// awaitEnd prints a line whenever the counts change, until no target is pending or ctx ends.
func awaitEnd(ctx context.Context, p *progress, w io.Writer) {
	var shown string
	for {
		counts := p.counts()
		if counts[pending] == 0 {
			return
		}
		if line := describe(counts); line != shown {
			shown = line
			fmt.Fprintln(w, line)
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
			time.Sleep(200 * time.Millisecond) // one line for a burst of changes
		}
	}
}

func describe(counts map[stage]int) string {
	total := 0
	for _, n := range counts {
		total += n
	}
	return fmt.Sprintf("%d of %d scanned; %d pending, %d waiting, %d skipped, %d failed",
		counts[scanned], total, counts[pending], counts[waiting], counts[skipped], counts[failed])
}

// summarize lists each target that has no result, and reports whether every
// target that can be scanned has one.
func summarize(p *progress, w io.Writer) (complete bool) {
	missing := p.at(pending, waiting, skipped, failed)
	for _, k := range slices.SortedFunc(maps.Keys(missing), func(a, b key) int { return strings.Compare(title(a), title(b)) }) {
		s := missing[k]
		line := strings.TrimRight(fmt.Sprintf("%s %s: %s: %s", s.stage, title(k), s.reason, s.message), ": ")
		fmt.Fprintln(w, strings.Map(printable, line))
	}
	counts := p.counts()
	fmt.Fprintln(w, describe(counts))
	return counts[pending]+counts[waiting]+counts[failed] == 0
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
