package limiter

import (
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// scope says which Jobs are counted. It never changes: the limiter keeps no
// labels, so it could not count again under another one.
type scope struct {
	selector   labels.Selector
	namespaces sets.Set[string]
}

// newScope also validates the rest of cfg.
func newScope(cfg Config) (scope, error) {
	if err := cfg.Validate(); err != nil {
		return scope{}, err
	}
	s := scope{selector: labels.Everything(), namespaces: sets.New(cfg.Namespaces...)}
	if cfg.Selector != nil {
		var err error
		if s.selector, err = metav1.LabelSelectorAsSelector(cfg.Selector.DeepCopy()); err != nil {
			return scope{}, fmt.Errorf("selector: %w", err)
		}
	}
	return s, nil
}

func (s scope) hasNamespace(namespace string) bool {
	return len(s.namespaces) == 0 || s.namespaces.Has(namespace)
}

func (s scope) has(job *batchv1.Job) bool {
	return s.hasNamespace(job.Namespace) && s.selector.Matches(labels.Set(job.Labels))
}

// mismatch says why a Job that is asked for would not be counted, or "" if
// nothing shows that. A request may leave out the labels, so a Job with no labels passes.
func (s scope) mismatch(job *batchv1.Job) string {
	switch {
	case !s.hasNamespace(job.Namespace):
		return fmt.Sprintf("the limiter counts Jobs in namespaces %v, not in %q; add that namespace to its config",
			sets.List(s.namespaces), job.Namespace)
	case len(job.Labels) > 0 && !s.has(job):
		return fmt.Sprintf("the limiter counts Jobs that match %q, and the labels of Job %q do not; give the Job those labels",
			s.selector, job.Name)
	}
	return ""
}

func (s scope) forbidChange(to scope) error {
	const why = "cannot be changed in a limiter that exists; make a new limiter"
	var errs field.ErrorList
	if s.selector.String() != to.selector.String() {
		errs = append(errs, field.Forbidden(field.NewPath("selector"), why))
	}
	if !s.namespaces.Equal(to.namespaces) {
		errs = append(errs, field.Forbidden(field.NewPath("namespaces"), why))
	}
	return errs.ToAggregate()
}
