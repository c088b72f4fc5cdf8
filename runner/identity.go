package runner

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/keys"
)

// LabelRunner is on each Job that a runner creates, and on its pod. Its value is [Config.Name].
const LabelRunner = keys.Prefix + "runner"

// These annotations are stored data: every later release must go on reading them.
const (
	annotationKey      = keys.Prefix + "key"
	annotationRevision = keys.Prefix + "revision"
	annotationGroup    = keys.Prefix + "group"
	// annotationPacked says that the runner packed the output, and so is to unpack it.
	// A host that packs its output by itself also unpacks it by itself.
	annotationPacked = keys.Prefix + "packed"
	// annotationAwaitsSecrets lists the Secrets that are yet to be made. The Job is suspended until it is removed.
	annotationAwaitsSecrets = keys.Prefix + "awaits-secrets"
)

// maxEncoded leaves room for key, revision and group in the 256 KiB that an object's annotations may take.
const maxEncoded = 64 << 10

// identity ties a Job to its scan. Each field is encoded.
type identity struct{ key, revision, group string }

func identityOfScan(s *Scan) identity {
	return identity{encode(s.Key), encode(s.Revision), encode(s.Group)}
}

// identityOfJob gives a Job that has lost its key one that cannot be decoded, so
// that it is still followed to its deletion.
func identityOfJob(job *batchv1.Job) identity {
	id := identity{job.Annotations[annotationKey], job.Annotations[annotationRevision], job.Annotations[annotationGroup]}
	if id.key == "" {
		id.key = fmt.Sprintf("%q (no key)", nameOf(job))
	}
	return id
}

// stamp writes the runner's label and id's annotations on job.
func (id identity) stamp(job *batchv1.Job, runnerName string) {
	metav1.SetMetaDataLabel(&job.ObjectMeta, LabelRunner, runnerName)
	metav1.SetMetaDataLabel(&job.Spec.Template.ObjectMeta, LabelRunner, runnerName)
	for name, value := range map[string]string{annotationKey: id.key, annotationRevision: id.revision, annotationGroup: id.group} {
		delete(job.Annotations, name)
		if value != "" {
			metav1.SetMetaDataAnnotation(&job.ObjectMeta, name, value)
		}
	}
}

// encode returns a form of s that an annotation can hold, and that no other text
// has: s itself; s in Go's quotes, if it is not UTF-8 or starts with a quote; or
// a digest, if it is too long.
func encode(s string) string {
	encoded := s
	if !utf8.ValidString(s) || strings.HasPrefix(s, `"`) {
		encoded = strconv.Quote(s)
	}
	if len(encoded) > maxEncoded {
		return fmt.Sprintf(`"sha256:%x" (too long to keep)`, sha256.Sum256([]byte(s)))
	}
	return encoded
}

// decode undoes encode. It fails for a digest.
func decode(encoded string) (s string, ok bool) {
	if !strings.HasPrefix(encoded, `"`) {
		return encoded, true
	}
	s, err := strconv.Unquote(encoded)
	return s, err == nil
}
