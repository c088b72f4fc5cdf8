package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// credentials ranks a replica as the source of a scan's pull secrets, best first.
type credentials uint8

const (
	suitable credentials = iota
	// lacking is a replica with no pull secret, where the host would copy one.
	lacking
	// tried is a replica in one of Target.TriedNamespaces.
	tried
)

func (t *Target) credentialsOf(r *replica) credentials {
	switch {
	case slices.Contains(t.TriedNamespaces, t.namespaceOf(r)):
		return tried
	case t.CopyPullSecrets && len(pullSecretNames(r.spec.ImagePullSecrets)) == 0:
		return lacking
	}
	return suitable
}

func (t *Target) namespaceOf(r *replica) string {
	if r.pod != nil && r.pod.Namespace != "" {
		return r.pod.Namespace
	}
	return t.subject(Platform{}).Namespace
}

// pullSecretNames passes over an empty name, which the API server accepts and the kubelet ignores.
func pullSecretNames(secrets []corev1.LocalObjectReference) (names []string) {
	for _, secret := range secrets {
		if secret.Name != "" {
			names = append(names, secret.Name)
		}
	}
	return names
}

// sourceOf describes the replica that the scan takes its images from. The pull
// secrets are never another replica's, so a tenant's credential goes only to a
// scan of what that tenant runs, under the reference that it runs it by.
func (t *Target) sourceOf(r *replica) Source {
	source := Source{Namespace: t.namespaceOf(r)}
	if t.credentialsOf(r) != tried {
		source.ImagePullSecrets = slices.Clone(r.spec.ImagePullSecrets)
	}
	if r.pod != nil {
		source.Pod = r.pod.Name
	}
	if r.spec.RuntimeClassName != nil {
		source.RuntimeClassName = *r.spec.RuntimeClassName
	}
	return source
}

// withBetterCredentials returns, best first, the sources that would scan just
// what lead would and have better credentials.
func (t *Target) withBetterCredentials(lead source, sources []source) (better []source) {
	toBeat := t.credentialsOf(lead.replica)
	for _, s := range sources {
		r := s.replica
		same := !r.stale && r.revision == lead.replica.revision && r.proven == lead.replica.proven && s.tagOnly == lead.tagOnly
		if same && t.credentialsOf(r) < toBeat {
			if s.platforms = lead.platforms; r.node != nil {
				s.platforms = platformsOf(r.spec, r.node)
			}
			better = append(better, s)
		}
	}
	slices.SortStableFunc(better, func(a, b source) int { return cmp.Compare(t.credentialsOf(a.replica), t.credentialsOf(b.replica)) })
	return better
}
