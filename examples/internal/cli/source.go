package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/scanjob/scanjob/internal/dump"
)

// Kind is a kind of object, named as kubectl lists it.
type Kind = dump.Kind

// The kinds that can be read.
const (
	Nodes  = dump.Nodes
	Pods   = dump.Pods
	Jobs   = dump.Jobs
	Events = dump.Events
)

// Source holds the flags that say where objects come from.
type Source struct {
	Files         []string
	Kubeconfig    string
	Context       string
	Live          bool
	Namespace     string
	AllNamespaces bool
	Timeout       time.Duration
}

// AddFlags registers the source's flags.
func (s *Source) AddFlags(flags *pflag.FlagSet) {
	flags.VarP(filesFlag{s}, "filename", "f", "read the output of 'kubectl get -o yaml|json' from `PATH`: a file, a folder, a .tar.gz, a .gz, or - for standard input; may be repeated")
	flags.BoolVar(&s.Live, "live", false, "read the cluster of the current kubeconfig; nothing is written to it")
	flags.StringVar(&s.Kubeconfig, "kubeconfig", "", "read the cluster that this kubeconfig `FILE` names")
	flags.StringVar(&s.Context, "context", "", "read the cluster of the kubeconfig context with this `NAME`")
	flags.StringVarP(&s.Namespace, "namespace", "n", "", "read the namespace with this `NAME`; by default the context's, or all those in a file")
	flags.BoolVarP(&s.AllNamespaces, "all-namespaces", "A", false, "read every namespace")
	flags.DurationVar(&s.Timeout, "request-timeout", time.Minute, "give up on a request to the cluster after this long; 0 waits for ever")
}

// IsLive reports whether the flags ask for a cluster.
func (s Source) IsLive() bool { return s.Live || s.Kubeconfig != "" || s.Context != "" }

// Request says what a command needs.
type Request struct {
	// Sample is the dump to read when the flags name no source.
	Sample []byte
	// Kinds are read in this order. Other kinds are passed over.
	Kinds []Kind
	// Optional are those of Kinds that a cluster may refuse to list.
	Optional []Kind
	// Selectors narrow a kind by its labels.
	Selectors map[Kind]labels.Selector
	// Inspect, if set, is called with every object of a dump, including those
	// that the namespace or a selector leaves out.
	Inspect func(runtime.Object)
	// Slim, if set, may strip each object in place before it is kept. It must
	// leave the name, namespace, UID and resource version.
	Slim func(runtime.Object)
}

// Snapshot is what was read.
type Snapshot struct {
	dump.Objects
	// Origin names the source for a person: the files, "the cluster" or "the built-in sample".
	Origin string
	// Sample and Live say which source it was. With neither, it was a file.
	Sample, Live bool
	// Namespace is the one that was read, or "" for all.
	Namespace string
	// Unread says why there is no list of a kind: the cluster refused it, or the
	// dump has none in any namespace. Such a kind is unknown, not empty.
	Unread map[Kind]error
	// Coverage is empty for a cluster.
	Coverage dump.Coverage
	// Notes are for the user, each a sentence with no capital or full stop.
	Notes []string
}

// Knows reports whether the snapshot has all objects of a kind in a namespace.
// A dump that has one of them, or an empty list in a file that is named for the
// namespace, is taken to have them all.
func (s Snapshot) Knows(kind Kind, namespace string) bool {
	return s.Unread[kind] == nil && (s.Live || s.Coverage.HasIn(kind, namespace))
}

// Read reads the sample, a dump or a cluster, as the flags say. It is an error
// if the source shows that the namespace does not exist.
func (s Source) Read(ctx context.Context, stdin io.Reader, req Request) (Snapshot, error) {
	if err := s.validate(); err != nil {
		return Snapshot{}, err
	}
	if s.IsLive() {
		return s.readCluster(ctx, req)
	}
	return s.readDumps(stdin, req)
}

func (s Source) validate() error {
	switch {
	case len(s.Files) > 0 && s.IsLive():
		return Usagef("-f reads a file, while --live, --kubeconfig and --context read a cluster: give one or the other")
	case s.Namespace != "" && s.AllNamespaces:
		return Usagef("-n names one namespace, while -A reads them all: give one or the other")
	case s.Timeout < 0:
		return Usagef("--request-timeout must not be negative")
	}
	if problems := validation.IsDNS1123Label(s.Namespace); s.Namespace != "" && len(problems) > 0 {
		return Usagef("-n %q is not the name of a namespace", s.Namespace)
	}
	return nil
}

func (r Request) wants(kind Kind, meta metav1.Object) bool {
	selector := r.Selectors[kind]
	return slices.Contains(r.Kinds, kind) && (selector == nil || selector.Matches(labels.Set(meta.GetLabels())))
}

func (r Request) hasNamespacedKind() bool {
	return slices.ContainsFunc(r.Kinds, func(kind Kind) bool { return kind != Nodes })
}

// DumpCommand is the kubectl command that gives all that is requested.
func (r Request) DumpCommand() string {
	names := make([]string, len(r.Kinds))
	for i, kind := range r.Kinds {
		names[i] = string(kind)
	}
	return "kubectl get " + strings.Join(names, ",") + " -A -o json"
}

func (r Request) withAdvice(err error) error {
	return fmt.Errorf("%w\npass the output of: %s", err, r.DumpCommand())
}

func (r Request) slim(obj runtime.Object) {
	if r.Slim != nil {
		r.Slim(obj)
	}
}
