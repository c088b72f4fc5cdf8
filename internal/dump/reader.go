package dump

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// headBytes is how much of a file decides what it is.
const headBytes = 16 << 10

// Reader reads dumps from files, folders, tar archives and gzip streams, which
// it tells apart by their content. It writes nothing to disk.
//
// Inside a folder or an archive, a file that is no dump is passed over. One that
// starts as a dump and is damaged is an error, as is any file that was asked for
// by name and cannot be read. Logs, damaged custom resources, broken links and an
// archive's links are passed over too. Archives inside are read.
type Reader struct {
	// Visit is called as by [Each].
	Visit func(runtime.Object)

	// Coverage says what the dumps so far include.
	Coverage Coverage
	// Dumps and PassedOver count the files so far.
	Dumps, PassedOver int

	maxExpanded int64 // zero means maxExpandedBytes
}

// FileError names the file that could not be read. For a file in an archive,
// the name starts with the archive's.
type FileError struct {
	Name string
	Err  error
}

func (e FileError) Error() string { return e.Name + ": " + e.Err.Error() }

func (e FileError) Unwrap() error { return e.Err }

// file is one stream to read, and where it was found.
type file struct {
	name     string // for messages
	path     string // with forward slashes, for recognizing a bundle's layout
	optional bool   // it is in a folder or an archive, and need not be a dump
	layers   int    // of tar and gzip around it
	expanded *expansion
}

// ReadPath reads a file, or the files of a folder at any depth. Inside a folder
// it follows links to files, but not links to folders.
func (r *Reader) ReadPath(path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return r.open(path, false)
	}
	// The separator makes WalkDir enter path even if it is a link.
	return filepath.WalkDir(path+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		// Opening a named pipe would block, and a bundle's links may be broken.
		if info, err := os.Stat(path); errors.Is(err, fs.ErrPermission) {
			return err
		} else if err != nil || !info.Mode().IsRegular() {
			r.PassedOver++
			return nil
		}
		return r.open(path, true)
	})
}

// ReadStream reads a dump or an archive. name is what errors call it.
func (r *Reader) ReadStream(name string, in io.Reader) error {
	return r.read(file{name: name, expanded: r.newExpansion()}, in)
}

func (r *Reader) open(path string, optional bool) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	return r.read(file{name: path, path: filepath.ToSlash(absolute), optional: optional, expanded: r.newExpansion()}, in)
}

func (r *Reader) read(f file, source io.Reader) error {
	if f.optional && logName.MatchString(f.path) {
		r.PassedOver++
		return nil
	}
	in := bufio.NewReaderSize(&sourceReader{r: source}, headBytes)
	head, err := in.Peek(headBytes)
	isGzip, isTar := bytes.HasPrefix(head, []byte("\x1f\x8b")), startsAsTar(head)
	switch {
	case (isGzip || isTar) && f.layers == maxLayers:
		return FileError{f.name, fmt.Errorf("it is packed more than %d times", maxLayers)}
	case isGzip:
		return r.readGzip(f, in)
	case isTar:
		return r.readTar(f, in)
	case !f.optional && bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return FileError{f.name, errors.New("this is a zip archive; unpack it, and pass the folder")}
	case !f.optional || startsAsObject(head):
		return r.readDump(f, in, startsAsDump(head))
	case err != nil && !errors.Is(err, io.EOF):
		return r.unreadable(f, err)
	}
	r.PassedOver++
	return nil
}

// unreadable handles a read error that came before the file could be recognized.
// The file's name then decides whether it was a dump.
func (r *Reader) unreadable(f file, err error) error {
	if f.optional && !dumpName.MatchString(f.path) {
		r.PassedOver++
		return nil
	}
	return FileError{f.name, err}
}

func (r *Reader) readDump(f file, in io.Reader, looksLikeDump bool) error {
	place := placeOf(f.path)
	w := walker{visit: r.Visit, coverage: &r.Coverage, fallback: place.fallback()}
	err := w.read(in)
	isOtherFile := errors.Is(err, errNotADump) && !w.sawList || !looksLikeDump && !place.inBundle
	switch {
	case err == nil:
		r.Dumps++
		// An empty list names no namespace, so take that from its path.
		if w.objects == 0 && place.namespace != "" && (place.inBundle || w.listed.Kind != "") {
			r.Coverage.add(place.kind, place.namespace)
		}
	case f.optional && w.objects == 0 && errors.As(err, new(FormatError)) && isOtherFile:
		r.PassedOver++
	default:
		return FileError{f.name, err}
	}
	return nil
}

func (r *Reader) readGzip(f file, in *bufio.Reader) error {
	unpacked := &gzipReader{in: in, expanded: f.expanded}
	if err := unpacked.nextMember(); err != nil {
		return r.unreadable(f, damaged(err))
	}
	f.layers++
	f.path = strings.TrimSuffix(f.path, ".gz")
	return r.read(f, unpacked)
}

func (r *Reader) readTar(f file, in *bufio.Reader) error {
	source := &sourceReader{r: in}
	for archive := tar.NewReader(source); ; {
		entry, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && source.err != nil: // Package tar takes the input's end for the archive's.
			return FileError{f.name, errCut}
		case errors.Is(err, io.EOF):
			if err := afterLastEntry(in); err != nil {
				return FileError{f.name, err}
			}
			return nil
		case err != nil:
			return FileError{f.name, damaged(err)}
		}
		if err := f.expanded.add(&f.expanded.entryBytes, entry.Size); err != nil {
			return FileError{f.name, err}
		}
		switch entry.Typeflag {
		case tar.TypeDir, tar.TypeXGlobalHeader:
		case tar.TypeReg, tar.TypeGNUSparse:
			inner := file{name: f.name + ": " + entry.Name, path: entry.Name, optional: true, layers: f.layers + 1, expanded: f.expanded}
			switch err := r.read(inner, archive); {
			case errors.Is(err, io.ErrUnexpectedEOF):
				return FileError{inner.name, errCut}
			case err != nil:
				return err
			}
		default:
			r.PassedOver++
		}
	}
}
