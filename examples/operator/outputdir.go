package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"
)

// outputDir is the folder of --output-dir, with one file for each scanned target.
// It leaves alone any file whose name it would not have chosen.
type outputDir struct {
	path string

	mu    sync.Mutex
	files map[string]outputFile // by the id of the target's key
}

type outputFile struct {
	name    string
	written time.Time
}

const partialPrefix = ".scanjob-partial-"

var (
	outputName = regexp.MustCompile(`^(?:image|node)-.*-([0-9a-f]{32})\.out$`)
	unsafeText = regexp.MustCompile(`[^a-z0-9._]+`)
)

// fileName is one path element, whatever a tenant has put in the key or the reference.
func fileName(k key, reference string) string {
	kind := "image"
	if k.kind == kindNode {
		kind, reference = "node", k.name
	}
	reference, _, _ = strings.Cut(reference, "@")
	hint := unsafeText.ReplaceAllString(strings.ToLower(reference), "-")
	return fmt.Sprintf("%s-%s-%s.out", kind, hint[max(0, len(hint)-120):], k.id())
}

// makeOutputDir creates the folder, and fails if files cannot be written there.
func makeOutputDir(path string) error {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	probe, err := os.CreateTemp(path, partialPrefix)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), ignoreMissing(os.Remove(probe.Name())))
}

// openOutputDir lists the folder, and removes the partial files of a process that was killed.
func openOutputDir(path string) (*outputDir, error) {
	entries, _ := os.ReadDir(path) // refresh gives the same error
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), partialPrefix) {
			_ = os.Remove(filepath.Join(path, entry.Name())) // one that stays does no harm
		}
	}
	d := &outputDir{path: path}
	return d, d.refresh()
}

// refresh lists the folder again.
func (d *outputDir) refresh() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries, err := os.ReadDir(d.path)
	if ignoreMissing(err) != nil {
		return err
	}
	files := make(map[string]outputFile, len(entries))
	for _, entry := range entries {
		match := outputName.FindStringSubmatch(entry.Name())
		if match == nil || !entry.Type().IsRegular() {
			continue
		}
		if known := d.files[match[1]]; known.name == entry.Name() {
			files[match[1]] = known
		} else if info, err := entry.Info(); err == nil {
			files[match[1]] = outputFile{entry.Name(), info.ModTime()}
		}
	}
	d.files = files
	return nil
}

// find returns the zero value if the target has no file.
func (d *outputDir) find(k key) outputFile {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.files[k.id()]
}

// write replaces the target's file with what fill writes, unless fill fails.
func (d *outputDir) write(k key, reference string, fill func(io.Writer) error) error {
	if err := os.MkdirAll(d.path, 0o750); err != nil { // it may have been deleted with its files
		return err
	}
	partial, err := os.CreateTemp(d.path, partialPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	if err := errors.Join(fill(partial), partial.Chmod(0o644), partial.Sync(), partial.Close()); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	file := outputFile{name: d.files[k.id()].name, written: time.Now()}
	if file.name == "" {
		file.name = fileName(k, reference)
	}
	if err := os.Rename(partial.Name(), filepath.Join(d.path, file.name)); err != nil {
		return err
	}
	d.files[k.id()] = file
	return nil
}

func (d *outputDir) remove(k key) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if file, found := d.files[k.id()]; found {
		if err := os.Remove(filepath.Join(d.path, file.name)); ignoreMissing(err) != nil {
			return err
		}
	}
	delete(d.files, k.id())
	return nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
