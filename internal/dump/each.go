package dump

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/scanjob/scanjob/internal/decode"
)

const maxBadObjects = 20

var (
	errTooManyBad = errors.New("the rest was not read")
	kindName      = regexp.MustCompile(`^[A-Za-z0-9-]*$`)
)

// FormatError says that the input is no dump, or only part of one. The caller
// knows which kinds it needs, and so adds what to pass instead.
type FormatError struct{ cause error }

func (e FormatError) Error() string { return e.cause.Error() }

// Each calls visit with each *corev1.Node, *corev1.Pod, *batchv1.Job and
// *corev1.Event of a dump, repeats included. It keeps none of them, and they
// hold no part of the input. An error may come after some have been visited;
// it names the bad fields of up to 20 objects.
func Each(r io.Reader, visit func(runtime.Object)) error {
	source := &sourceReader{r: r}
	w := walker{visit: visit}
	err := decode.Stream(source, w.streamedItem, w.document)
	switch {
	case source.err != nil:
		return fmt.Errorf("reading the dump: %w", source.err)
	case errors.Is(err, errTooManyBad):
		w.problems = append(w.problems, err)
	case err != nil:
		return FormatError{utilerrors.NewAggregate(append(w.problems, err))}
	case w.documents == 0:
		return FormatError{errors.New("the input is empty")}
	}
	return utilerrors.NewAggregate(w.problems)
}

// sourceReader tells a failure to read from a fault in what was read.
type sourceReader struct {
	r   io.Reader
	err error
}

func (s *sourceReader) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	return n, err
}

// walker finds the objects in a stream's documents.
type walker struct {
	visit     func(runtime.Object)
	documents int
	problems  []error // bad fields, after which reading goes on
	held      spool   // items of the list at hand that wait for its kind
}

// header is the part of a document that says what it is.
type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

func (h header) isList() bool { return strings.HasSuffix(strings.ToLower(h.Kind), "list") }

// holdsObjects is false for a kind whose "items" are its own business.
func (h header) holdsObjects() bool { return h.Kind == "" || h.isList() }

// ofItems is the header of those items of this list that have none.
func (h header) ofItems() header {
	if h.isList() {
		h.Kind = h.Kind[:len(h.Kind)-len("list")]
	}
	if h.Kind == "" {
		return header{} // The "v1" of a plain List says nothing of its items.
	}
	return h
}

func headerOf(n *yaml.Node) (header, error) {
	var h header
	if n.Kind != yaml.MappingNode {
		return h, nil
	}
	if err := decode.Object(n, &h); err != nil {
		return h, fmt.Errorf("not a dump, or several joined with no \"---\" line between them: %w", err)
	}
	h.APIVersion, h.Kind = strings.TrimSpace(h.APIVersion), strings.TrimSpace(h.Kind)
	if !kindName.MatchString(h.Kind) {
		return h, fmt.Errorf("not a dump: %s%s is not the name of a kind", decode.Quote(h.Kind), onLine(n))
	}
	return h, nil
}

func (w *walker) streamedItem(list, item *yaml.Node) error {
	listHeader, err := headerOf(list)
	if err != nil {
		return err
	}
	if isCutList(list, listHeader) {
		return checkDocument(list, listHeader)
	}
	if !listHeader.holdsObjects() {
		return nil
	}
	isPartial := list.Kind == yaml.MappingNode && list.Style&yaml.FlowStyle != 0
	mayComeLater := isPartial && (listHeader.Kind == "" || listHeader.APIVersion == "")
	if mayComeLater && valueOf(item, "kind") == "" {
		return w.held.add(item)
	}
	return w.walk(item, listHeader.ofItems())
}

func (w *walker) document(n *yaml.Node) error {
	w.documents++
	h, err := headerOf(n)
	if err != nil {
		return err
	}
	if err := checkDocument(n, h); err != nil {
		return err
	}
	if !h.holdsObjects() {
		w.held = spool{}
	}
	if err := w.held.drain(func(item *yaml.Node) error { return w.walk(item, h.ofItems()) }); err != nil {
		return err
	}
	return w.walk(n, header{})
}

// walk visits an object, or the objects of a list. implied stands in for a missing header.
func (w *walker) walk(n *yaml.Node, implied header) error {
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			if err := w.walk(item, implied); err != nil {
				return err
			}
		}
		return nil
	}
	if n.Kind != yaml.MappingNode {
		return notAnObject(n)
	}
	h, err := headerOf(n)
	if err != nil {
		return err
	}
	switch {
	case h.holdsObjects() && childOf(n, "items") != nil:
		return w.list(n, h)
	case h.Kind == "" && implied.Kind == "":
		return fmt.Errorf("not a dump: the object%s has no kind", onLine(n))
	case h.Kind == "":
		h.Kind = implied.Kind
	}
	if h.APIVersion == "" {
		h.APIVersion = implied.APIVersion
	}
	return w.object(n, h)
}

func (w *walker) object(n *yaml.Node, h header) error {
	obj, err := decodeObject(n, h)
	switch {
	case err != nil:
		name := valueOf(childOf(n, "metadata"), "name")
		w.problems = append(w.problems, fmt.Errorf("%s %s: %w", h.Kind, decode.Quote(name), err))
		if len(w.problems) == maxBadObjects {
			return errTooManyBad
		}
	case obj != nil:
		w.visit(obj)
	}
	return nil
}

func (w *walker) list(n *yaml.Node, h header) error {
	var shape struct { // Refuses "items" that is given twice or is not a list of objects.
		Items []struct{} `json:"items"`
	}
	if err := decode.Object(n, &shape); err != nil {
		return fmt.Errorf("not a dump: %w", err)
	}
	return w.walk(&yaml.Node{Kind: yaml.SequenceNode, Content: childOf(n, "items").Content}, h.ofItems())
}

// childOf returns the value of a key in any letter case, or nil.
func childOf(n *yaml.Node, key string) *yaml.Node {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		if strings.EqualFold(strings.TrimSpace(n.Content[i].Value), key) {
			return n.Content[i+1]
		}
	}
	return nil
}

func valueOf(n *yaml.Node, key string) string {
	if child := childOf(n, key); child != nil && child.ShortTag() != "!!null" {
		return child.Value
	}
	return ""
}
