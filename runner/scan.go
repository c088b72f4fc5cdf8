package runner

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
)

// Scan is one thing that a host wants scanned.
type Scan struct {
	// Key is any text, and there is one for each Job: an object that fans out over
	// nodes needs a key for each node. It is kept on the Job, so a result outlives
	// a restart.
	Key string
	// Revision identifies what is scanned, and how. A new one is scanned afresh,
	// clears the key's failures and replaces an unfinished Job.
	Revision string
	// Target is what to scan. Its Pods are not copied, so do not change them
	// afterwards; pods from an informer are fine. It may be left out if Job is set.
	Target placement.Target
	// Spec is the scanner, for jobspec.Plan. With Job, only its Placement,
	// Namespace and PackImage are read.
	Spec jobspec.Config
	// Job is the host's own, in place of Spec's template. It is placed by
	// placement.Decide and jobspec.Apply, and keeps its name, labels and owners.
	// If it has no name, it gets one from Key. If it has no namespace, it gets Spec's.
	// With no Target it is not placed, and runs as it is.
	Job *batchv1.Job
	// Secrets are made with each Job, in its namespace, and are owned by it. Each gets
	// a new name for each attempt, and the pod template's references follow. The Job is
	// suspended until they exist. It needs the rights to create Secrets and patch Jobs.
	Secrets []*corev1.Secret
	// Group is a tenant or a registry. Groups take turns at the slots.
	Group string
	// Priority orders the scans that wait, highest first.
	Priority int
	// Last is when the host's whole result for this revision was made, or zero if
	// it has none. A key that has one is Scanned with no Job.
	Last time.Time
	// Every is how long after a result to scan again. Jitter adds up to a tenth.
	// Zero means once.
	Every time.Duration
	// Next, instead of Every, says when a result made at last is due, with no jitter.
	// The zero time means never. A cron schedule's Next fits. It must return at once,
	// and must not call the Runner.
	Next func(last time.Time) time.Time
	// NotBefore is a time before which no Job starts: no retry, no probe and no Rescan.
	NotBefore time.Time
	// Failures and GivenUp are from before this process, as [State] gave them, and are
	// read when the key or its revision is new. The key is then due at NotBefore.
	// If it was given up and NotBefore is zero, it is parked for the limiter's ParkFor.
	Failures int
	GivenUp  bool
}

// clone returns a copy that shares only the target's pods with s.
func (s *Scan) clone() Scan {
	out := *s
	out.Spec, out.Job = *s.Spec.DeepCopy(), s.Job.DeepCopy()
	t := &out.Target
	t.Pods, t.PodSpec, t.Containers, t.Avoid = slices.Clone(t.Pods), t.PodSpec.DeepCopy(), slices.Clone(t.Containers), slices.Clone(t.Avoid)
	t.Full, t.Uncached, t.TriedNamespaces = slices.Clone(t.Full), slices.Clone(t.Uncached), slices.Clone(t.TriedNamespaces)
	out.Secrets = slices.Clone(s.Secrets)
	for i, secret := range out.Secrets {
		out.Secrets[i] = secret.DeepCopy()
	}
	return out
}

// runsAsItIs reports whether s is a host's own Job that is not to be placed.
func (s *Scan) runsAsItIs() bool { return s.Job != nil && reflect.ValueOf(s.Target).IsZero() }

// defaultJob fills in the name and namespace of a host's own Job. The name must be
// the same on every try, so generateName cannot be left to the API server.
func (s *Scan) defaultJob(runnerName string) {
	if s.Job == nil {
		return
	}
	s.Job.Namespace = cmp.Or(s.Job.Namespace, s.Spec.Namespace, metav1.NamespaceDefault)
	if s.Job.Name == "" {
		s.Job.Name, s.Job.GenerateName = nameForKey(cmp.Or(s.Job.GenerateName, "scan-"), runnerName, s.Key), ""
	}
}

// validate names every bad field of s.
func (r *Runner) validate(s *Scan) error {
	errs := check.Duration(field.NewPath("every"), metav1.Duration{Duration: s.Every})
	if s.Key == "" {
		errs = append(errs, field.Required(field.NewPath("key"), "it names the scan"))
	}
	if s.Next != nil && s.Every != 0 {
		errs = append(errs, field.Forbidden(field.NewPath("next"), "set every or next, not both"))
	}
	if s.Failures < 0 {
		errs = append(errs, field.Invalid(field.NewPath("failures"), s.Failures, "must not be negative"))
	}
	if r.cfg.WithoutNodes && !s.runsAsItIs() {
		errs = append(errs, field.Forbidden(field.NewPath("target"), "a runner with withoutNodes cannot place a scan: give it a job and no target"))
	}
	at, pod := field.NewPath("spec", "template", "spec"), &s.Spec.Template.Spec
	hasTemplate := s.Spec.PerImage != nil || len(pod.Containers)+len(pod.InitContainers) > 0
	switch {
	case s.Job == nil && !hasTemplate:
		errs = append(errs, field.Required(field.NewPath("spec", "template"), "a scan needs a scanner: set spec.template, spec.perImage or job"))
	case s.Job != nil && hasTemplate:
		errs = append(errs, field.Forbidden(field.NewPath("job"), "must not be set with spec.template or spec.perImage"))
	case s.Job == nil:
		errs = append(errs, r.checkSpec(s)...)
	default:
		_, _, err := s.plan(s.Target, nil)
		errs = append(errs, s.renameFields(err)...)
	}
	if s.Job != nil {
		at, pod = field.NewPath("job", "spec", "template", "spec"), &s.Job.Spec.Template.Spec
		errs = append(errs, r.checkOwnJob(s)...)
	}
	if pod.RestartPolicy == corev1.RestartPolicyOnFailure && len(r.cfg.Lifecycle.ResultExitCodes) > 0 {
		errs = append(errs, field.Invalid(at.Child("restartPolicy"), pod.RestartPolicy,
			"must be Never with lifecycle.resultExitCodes, or the kubelet restarts a scanner that has its result"))
	}
	return slices.Concat(errs, s.checkSecrets(), s.checkNamespace(r.namespaces)).ToAggregate()
}

// checkSpec plans s with no nodes. Plan would pack every container, but the
// runner does not pack sidecars, so they pass with no command.
func (r *Runner) checkSpec(s *Scan) field.ErrorList {
	spec := s.Spec
	containers := slices.Clone(spec.Template.Spec.Containers)
	for i, c := range containers {
		if slices.Contains(r.cfg.Lifecycle.Sidecars, c.Name) {
			containers[i].Command = []string{"unused"}
		}
	}
	spec.Template.Spec.Containers = containers
	_, _, err := jobspec.Plan(s.Target, nil, spec)
	return s.renameFields(err)
}

func (r *Runner) checkOwnJob(s *Scan) field.ErrorList {
	errs := check.Text(field.NewPath("job", "metadata", "name"), s.Job.Name, validation.IsDNS1123Subdomain)
	switch {
	case r.hooks.Prepare != nil: // it may yet finish the Job
	case len(s.Job.Spec.Template.Spec.Containers) == 0:
		errs = append(errs, field.Required(field.NewPath("job", "spec", "template", "spec", "containers"), "a scan needs a scanner"))
	case s.Spec.PackImage != "":
		_, err := jobspec.Pack(s.Job, s.Spec.PackImage, r.cfg.Lifecycle.Sidecars...)
		errs = append(errs, s.renameFields(err)...)
	}
	return errs
}

func (s *Scan) checkSecrets() (errs field.ErrorList) {
	names := sets.New[string]()
	for i, secret := range s.Secrets {
		switch at := field.NewPath("secrets").Index(i); {
		case secret == nil:
			errs = append(errs, field.Required(at, "must not be nil"))
		case names.Has(secret.Name):
			errs = append(errs, field.Duplicate(at.Child("metadata", "name"), secret.Name))
		default:
			names.Insert(secret.Name)
			errs = append(errs, check.Text(at.Child("metadata", "name"), secret.Name, validation.IsDNS1123Subdomain)...)
		}
	}
	return errs
}

// renameFields returns the field errors of planning under their paths in a Scan.
func (s *Scan) renameFields(err error) field.ErrorList {
	names := map[string]string{"config": "spec"}
	if s.Job != nil {
		names = map[string]string{"config": "spec.placement", "scanPod": "job.spec.template.spec", "image": "spec.packImage"}
	}
	errs := check.Nest(nil, err)
	for _, e := range errs {
		if root, _, _ := strings.Cut(e.Field, "."); names[root] != "" {
			e.Field = names[root] + e.Field[len(root):]
		}
	}
	return errs
}

// checkNamespace refuses a scan whose Job could be created outside allowed.
func (s *Scan) checkNamespace(allowed []string) field.ErrorList {
	if len(allowed) == 0 {
		return nil
	}
	path, advice := field.NewPath("spec", "namespace"), ""
	var possible []string
	switch {
	case s.Job != nil:
		path, possible = field.NewPath("job", "metadata", "namespace"), []string{s.Job.Namespace}
	case s.Spec.Namespace != "":
		possible = []string{s.Spec.Namespace}
	default:
		advice = "it is not set, so the Job would go to the target's namespace, but it "
		fallback := cmp.Or(s.Target.Subject.Namespace, metav1.NamespaceDefault)
		for _, pod := range s.Target.Pods {
			if pod != nil {
				possible = append(possible, cmp.Or(pod.Namespace, fallback))
			}
		}
		if len(possible) == 0 {
			possible = []string{fallback}
		}
	}
	for _, namespace := range possible {
		if !slices.Contains(allowed, namespace) {
			return field.ErrorList{field.Invalid(path, namespace, advice+"must be one of the runner's namespaces: "+strings.Join(allowed, ", "))}
		}
	}
	return nil
}
