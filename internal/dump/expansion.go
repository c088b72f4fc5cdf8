package dump

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
)

var (
	errDamaged = errors.New("the archive is cut short or damaged")
	errCut     = fmt.Errorf("%w: it stops before tar's end marker, so files may be missing", errDamaged)
	errJoined  = errors.New("more entries follow tar's end marker, as when archives are joined; pass each by itself")
	errExpands = fmt.Errorf("the archive expands past the size limit of %d GiB", maxExpandedBytes>>30)
)

// expansion counts what one archive expands to. Tar entries are counted apart
// from the output of gzip, because a sparse entry is larger than its data.
type expansion struct{ limit, gzipBytes, entryBytes int64 }

func (r *Reader) newExpansion() *expansion {
	return &expansion{limit: cmp.Or(r.maxExpanded, maxExpandedBytes)}
}

func (e *expansion) add(counter *int64, n int64) error {
	if n > e.limit-*counter {
		return errExpands
	}
	*counter += n
	return nil
}

// gzipReader reads each member of a gzip stream, up to the limit. Zeros may
// follow the last, as bsdtar pads what it writes to a pipe.
type gzipReader struct {
	in       *bufio.Reader
	member   gzip.Reader
	expanded *expansion
}

func (r *gzipReader) Read(p []byte) (int, error) {
	n, err := r.member.Read(p)
	if errors.Is(err, io.EOF) {
		err = r.nextMember()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, cmp.Or(r.expanded.add(&r.expanded.gzipBytes, int64(n)), err)
}

// nextMember returns io.EOF if nothing but zeros is left.
func (r *gzipReader) nextMember() error {
	if err := skipZeros(r.in); err != nil {
		return err
	}
	err := r.member.Reset(r.in)
	r.member.Multistream(false)
	return err
}

// skipZeros reads up to the next other byte, and returns io.EOF if there is none.
func skipZeros(in *bufio.Reader) error {
	for {
		switch c, err := in.ReadByte(); {
		case err != nil:
			return err
		case c != 0:
			return in.UnreadByte()
		}
	}
}

// afterLastEntry reads what follows a tar archive's end marker, where the
// checksum of a gzip stream comes too.
func afterLastEntry(in *bufio.Reader) error {
	err := skipZeros(in)
	if head, _ := in.Peek(headBytes); startsAsTar(head) { // An error comes again from the next read.
		return errJoined
	}
	if err == nil {
		_, err = io.Copy(io.Discard, in)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return damaged(err)
	}
	return nil
}

// damaged explains an error of gzip or tar, unless an outer layer has done so.
func damaged(err error) error {
	if errors.Is(err, errDamaged) || errors.Is(err, errExpands) {
		return err
	}
	return fmt.Errorf("%w: %s", errDamaged, err.Error()) // Not wrapped: it may be io.EOF.
}
