package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/scanjob/scanjob/internal/dump"
)

// filesFlag is -f, which adds a file each time that it is given.
type filesFlag struct{ source *Source }

func (f filesFlag) Type() string   { return "string" }
func (f filesFlag) String() string { return strings.Join(f.source.Files, ",") }

func (f filesFlag) Set(path string) error {
	if path == "" {
		return errors.New("it needs a value")
	}
	if !slices.Contains(f.source.Files, path) {
		f.source.Files = append(f.source.Files, path)
	}
	return nil
}

// paths has the one path "" if the sample is to be read.
func (s Source) paths() []string {
	if len(s.Files) == 0 {
		return []string{""}
	}
	return s.Files
}

// readDumps slims each object as it comes, so that no dump is ever held in full.
func (s Source) readDumps(stdin io.Reader, req Request) (Snapshot, error) {
	var kept dump.Set
	dumped := map[Kind]bool{}
	visit := func(obj runtime.Object) {
		kind, meta := kindOf(obj), obj.(metav1.Object)
		dumped[kind] = true
		if req.wants(kind, meta) && (s.Namespace == "" || kind == Nodes || meta.GetNamespace() == s.Namespace) {
			req.slim(obj)
			kept.Add(obj)
		}
	}
	var origins []string
	for _, path := range s.paths() {
		origin, r, err := open(path, stdin, req.Sample)
		if err != nil {
			return Snapshot{}, err
		}
		err = About(origin, dump.Each(r, visit))
		r.Close()
		if errors.As(err, new(dump.FormatError)) {
			err = fmt.Errorf("%w\npass the output of: %s", err, req.DumpCommand())
		}
		if err != nil {
			return Snapshot{}, err
		}
		origins = append(origins, origin)
	}
	snapshot := Snapshot{
		Objects: kept.Objects(), Origin: strings.Join(origins, " + "), Sample: len(s.Files) == 0,
		Namespace: s.Namespace, Unread: map[Kind]error{},
	}
	for _, kind := range req.Kinds {
		if !dumped[kind] {
			snapshot.Unread[kind] = fmt.Errorf("%s holds no %s", snapshot.Origin, kind)
		}
	}
	return snapshot, nil
}

func open(path string, stdin io.Reader, sample []byte) (origin string, _ io.ReadCloser, _ error) {
	switch path {
	case "":
		return "the built-in sample", io.NopCloser(bytes.NewReader(sample)), nil
	case "-":
		return "standard input", io.NopCloser(stdin), nil
	}
	file, err := os.Open(path)
	return path, file, err
}

func kindOf(obj runtime.Object) Kind {
	switch obj.(type) {
	case *corev1.Node:
		return Nodes
	case *corev1.Pod:
		return Pods
	case *batchv1.Job:
		return Jobs
	case *corev1.Event:
		return Events
	default:
		return ""
	}
}
