package pack

import (
	"bufio"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
)

// ErrDamaged marks a log that no further read would make whole.
var ErrDamaged = errors.New("the packed output cannot be read")

const logSizeCure = "the kubelet keeps only the end of a log that outgrows its containerLogMaxSize (10Mi by default, " +
	"which holds 7 MiB of compressed output); raise that setting, or have the scanner print less"

// NewReader returns the output in a packed log. Neither the log nor the output
// may be longer than limit. An error is log's own, or wraps [ErrDamaged].
func NewReader(log io.Reader, limit int64) io.Reader {
	return &reader{log: bounded{source: log, limit: limit}}
}

type reader struct {
	log    bounded
	output *bounded // nil before the first read
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	if r.err == nil && r.output == nil {
		r.err = r.open()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.output.Read(p)
	r.err = err
	if r.output.err != nil {
		r.err = r.explain(err)
	}
	return n, r.err
}

func (r *reader) open() error {
	lines := bufio.NewReader(&r.log)
	if first, err := lines.ReadSlice('\n'); string(first) != header+"\n" {
		if r.log.err != nil {
			return r.explain(err)
		}
		return fmt.Errorf("%w: the start of the output is missing: %s", ErrDamaged, logSizeCure)
	}
	expanded, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, lines))
	if err != nil {
		return r.explain(err)
	}
	r.output = &bounded{source: expanded, limit: r.log.limit}
	return nil
}

// explain returns the cause of a decoder's error, which may be a failed read of the log.
func (r *reader) explain(err error) error {
	switch {
	case r.log.err != nil:
		return r.log.err
	case errors.Is(err, ErrDamaged):
		return err
	}
	// A wrapped io.EOF could be taken for the output's end, so only its text is kept.
	return fmt.Errorf("%w: it is cut or damaged (%s); if it is large, %s", ErrDamaged, err.Error(), logSizeCure)
}

// bounded fails once its source has more than limit bytes, and remembers any failure.
type bounded struct {
	source      io.Reader
	limit, read int64
	err         error
}

func (b *bounded) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.source.Read(p)
	if left := b.limit - b.read; int64(n) > left {
		n, err = int(left), fmt.Errorf("%w: it has more than the limit of %d MiB", ErrDamaged, b.limit>>20)
	}
	b.read += int64(n)
	if err != io.EOF { //nolint:errorlint // Only io.EOF itself ends a stream; an error that wraps it is a failure.
		b.err = err
	}
	return n, err
}
