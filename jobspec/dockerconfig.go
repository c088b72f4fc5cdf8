package jobspec

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/imageref"
)

// DockerConfig returns a config.json with which a scanner can pull images, or
// nil if secrets hold no credential for any of them. secrets are one pod's pull
// secrets, in the order in which it lists them.
//
// Each image gets the one credential that the kubelet would try first, under
// its repository's exact name, since scanners know no globs or prefixes. Docker
// Hub's goes under https://index.docker.io/v1/. Only a user name and a password
// are copied, and an entry with no user name is left out.
//
// A Secret is passed over with a warning if it is of neither pull type, cannot
// be parsed, or passes a limit: 32 Secrets, each of 1 MiB and 1,000 entries,
// each with 1 KiB for its key and 16 KiB for its user name and password. No
// warning quotes a Secret's data.
func DockerConfig(images []string, secrets []*corev1.Secret) (config []byte, warnings []string) {
	matches, warnings := match(images, secrets, 1)
	config, more := encodeLogins(scannerKeys(matches))
	return config, append(warnings, more...)
}

// repositoryMatch is a credential for one repository.
type repositoryMatch struct {
	repository scope
	// rank is zero for the credential that the kubelet tries first.
	rank int
	credential
}

// match returns up to perImage credentials for each image's repository, in a fixed order.
func match(images []string, secrets []*corev1.Secret, perImage int) (matches []repositoryMatch, warnings []string) {
	ring, warnings := newKeyring(secrets)
	for _, image := range slices.Compact(slices.Sorted(slices.Values(images))) {
		named, err := reference.ParseNormalizedNamed(image)
		// A bare image ID parses as a repository of Docker Hub, but is in no registry.
		if err != nil || imageref.IsDigest(image) {
			continue
		}
		repository := scope{host: reference.Domain(named), path: "/" + reference.Path(named)}
		for rank, credential := range ring.lookup(repository, perImage) {
			matches = append(matches, repositoryMatch{repository, rank, credential})
		}
	}
	return matches, warnings
}

// scannerKeys files logins where go-containerregistry looks: under the
// repository, and then under the registry.
func scannerKeys(matches []repositoryMatch) map[string]login {
	const hubKey = "https://" + hubIndex + "/v1/"
	logins := map[string]login{}
	for _, m := range matches {
		switch hub, taken := logins[hubKey]; {
		case m.repository.host != hubDomain:
			logins[m.repository.String()] = m.login
		case !taken:
			logins[hubKey] = m.login
		case hub != m.login:
			logins[hubIndex+m.repository.path] = m.login
		}
	}
	return logins
}

// kubeletKeys files each login under its repository alone. Under Docker Hub's
// own key the kubelet would also try it on the scanner's images, and a wrong
// password would then fail their pulls.
func kubeletKeys(matches []repositoryMatch) map[string]login {
	logins := map[string]login{}
	for _, m := range matches {
		key := m.repository
		if startsWithAPIVersion(key.path) {
			key.path = "/v2" + key.path // the kubelet drops one such element
		}
		if m.rank > 0 {
			key.path += "#" + strconv.Itoa(m.rank) // it reads a key as a URL, so this one matches the same
		}
		logins[key.String()] = m.login
	}
	return logins
}

func encodeLogins(logins map[string]login) (config []byte, warnings []string) {
	if len(logins) == 0 {
		return nil, nil
	}
	auths := map[string]dockerEntry{}
	for key, l := range logins {
		auths[key] = dockerEntry{Username: l.user, Password: l.password, Auth: base64.StdEncoding.EncodeToString([]byte(l.user + ":" + l.password))}
	}
	config, _ = json.Marshal(dockerConfig{Auths: auths}) // strings always encode
	if len(config) > corev1.MaxSecretSize {
		return nil, []string{"the credentials for the scanned images are left out, since they would not fit the 1 MiB of a Secret"}
	}
	return config, nil
}
