package runner

import (
	"context"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/podsecrets"
	"github.com/scanjob/scanjob/internal/quota"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner/internal/inform"
)

// addSecrets gives job's Secrets names that no other attempt has. The kubelet does
// not wait for a pull secret, so it also suspends the Job until they exist.
func (l *loop) addSecrets(ctx context.Context, job *batchv1.Job, scan *Scan) (finishedJob, error) {
	f := finishedJob{job: job, secrets: scan.clone().Secrets}
	var names []string
	rename := func(secrets ...*corev1.Secret) {
		renamed := map[string]string{}
		for _, secret := range secrets {
			const suffix = 10
			base := strings.TrimRight(secret.Name[:min(len(secret.Name), validation.DNS1123SubdomainMaxLength-suffix-1)], ".-")
			renamed[secret.Name] = base + "-" + rand.String(suffix)
			secret.Name = renamed[secret.Name]
			names = append(names, secret.Name)
		}
		podsecrets.RenameSecrets(&job.Spec.Template.Spec, renamed)
	}
	rename(f.secrets...)
	if l.cfg.CopyPullSecrets {
		copied, warnings, err := l.copyPullSecrets(ctx, job)
		if err != nil {
			return f, err
		}
		f.warnings = warnings
		if copied != nil {
			rename(copied)
			f.secrets = append(f.secrets, copied)
		}
	}
	delete(job.Annotations, annotationAwaitsSecrets)
	if len(f.secrets) > 0 {
		metav1.SetMetaDataAnnotation(&job.ObjectMeta, annotationAwaitsSecrets, strings.Join(names, ","))
		f.staysSuspended, job.Spec.Suspend = ptr.Deref(job.Spec.Suspend, false), ptr.To(true)
	}
	return f, nil
}

// copyPullSecrets changes job to use its source's credentials, and returns the Secret that holds them, or nil.
func (l *loop) copyPullSecrets(ctx context.Context, job *batchv1.Job) (_ *corev1.Secret, warnings []string, _ error) {
	record, _ := jobspec.RecordOf(job) // a Job that was not placed has no source
	namespace := record.Source.Namespace
	var secrets []*corev1.Secret
	// The record has only valid names, and few of them.
	for _, reference := range record.Source.ImagePullSecrets {
		var secret *corev1.Secret
		found := namespace != ""
		if found {
			err := l.request(ctx, job, "get", "secrets", namespace, func(ctx context.Context) (err error) {
				secret, err = l.client.CoreV1().Secrets(namespace).Get(ctx, reference.Name, metav1.GetOptions{})
				return err
			})
			found = !apierrors.IsNotFound(err)
			if found && err != nil {
				return nil, nil, err
			}
		}
		if found {
			secrets = append(secrets, secret)
		} else {
			warnings = append(warnings, fmt.Sprintf("pull secret %q does not exist in namespace %q, and is passed over", reference.Name, namespace))
		}
	}
	if len(secrets) == 0 {
		return nil, warnings, nil
	}
	copied, more, err := jobspec.AddCredentials(job, secrets)
	return copied, append(warnings, more...), err
}

// makeSecrets creates the Secrets that job awaits, and lets it start. It owns them from
// their first moment, so no crash can leave one behind.
func (l *loop) makeSecrets(job *batchv1.Job, secrets []*corev1.Secret, staysSuspended bool) error {
	owner := metav1.OwnerReference{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Name: job.Name, UID: job.UID}
	for _, secret := range secrets {
		secret.ObjectMeta = metav1.ObjectMeta{
			Namespace: job.Namespace, Name: secret.Name, Labels: secret.Labels, Annotations: secret.Annotations, OwnerReferences: []metav1.OwnerReference{owner},
		}
		metav1.SetMetaDataLabel(&secret.ObjectMeta, LabelRunner, l.cfg.Name)
		err := l.request(l.ctx, job, "create", "secrets", job.Namespace, func(ctx context.Context) error {
			_, err := l.client.CoreV1().Secrets(job.Namespace).Create(ctx, secret, metav1.CreateOptions{})
			return err
		})
		if err != nil && !apierrors.IsAlreadyExists(err) { // only an earlier request of ours can have made it
			return err
		}
	}
	// With the UID, the patch is refused for a later Job of this name.
	patch := fmt.Sprintf(`{"metadata":{"uid":%q,"annotations":{%q:null}},"spec":{"suspend":%t}}`, job.UID, annotationAwaitsSecrets, staysSuspended)
	return l.request(l.ctx, job, "patch", "jobs", job.Namespace, func(ctx context.Context) error {
		_, err := l.client.BatchV1().Jobs(job.Namespace).Patch(ctx, job.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	})
}

// request sends one request for job's sake, and names the right if that is missing.
func (l *loop) request(ctx context.Context, job *batchv1.Job, verb, resource, namespace string, send func(context.Context) error) error {
	err := l.throughOutages(ctx, nameOf(job), func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := send(ctx)
		if utilnet.IsConnectionRefused(err) {
			return fmt.Errorf("%w: %w", errUnreachable, err)
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) && !quota.Refused(err.Error()):
		return inform.MissingRight(who, verb, resource, namespace, err)
	default:
		return fmt.Errorf("cannot %s %s in namespace %s: %w", verb, resource, namespace, err)
	}
}
