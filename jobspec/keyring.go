package jobspec

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/text"
)

// A tenant writes its pull secrets, so the work that they cause is bounded.
const (
	maxPullSecrets   = 32
	maxSecretEntries = 1000
	maxKeyLength     = 1 << 10
	maxLoginLength   = 16 << 10
)

// Docker Hub has one name in image references, and another in Docker configs.
const (
	hubDomain = "docker.io"
	hubIndex  = "index.docker.io"
)

// login is all that is ever copied from a pull secret.
type login struct{ user, password string }

// credential is one entry of a pull secret.
type credential struct {
	login
	scope    scope
	secret   string
	hasEmail bool
}

// scope is a repository, or the repositories that an entry is for. An entry's
// host may have globs, and its path is a prefix.
type scope struct{ host, path string }

func (s scope) String() string { return s.host + s.path }

// covers applies the kubelet's rules: a glob stands for one label of the host,
// the ports are equal, and the path is a prefix as plain text.
func (s scope) covers(repository scope) bool {
	own, other := url.URL{Host: s.host}, url.URL{Host: repository.host}
	return strings.HasPrefix(repository.path, s.path) && own.Port() == other.Port() &&
		slices.EqualFunc(strings.Split(own.Hostname(), "."), strings.Split(other.Hostname(), "."), func(pattern, label string) bool {
			matched, _ := path.Match(pattern, label) // a malformed pattern matches nothing
			return matched
		})
}

// keyring holds credentials in the order in which the kubelet tries them.
type keyring []credential

// newKeyring passes over, with a warning, each Secret that it cannot read.
func newKeyring(secrets []*corev1.Secret) (ring keyring, warnings []string) {
	if len(secrets) > maxPullSecrets {
		warnings = append(warnings, fmt.Sprintf("only the first %d of %d pull secrets are read", maxPullSecrets, len(secrets)))
		secrets = secrets[:maxPullSecrets]
	}
	for _, secret := range secrets {
		if secret == nil {
			continue
		}
		credentials, err := parsePullSecret(secret)
		if err != nil {
			warnings = append(warnings, passedOver(secret, err.Error()))
		}
		ring = append(ring, credentials...)
	}
	// Descending order puts a longer path before its prefix, and a host before a glob.
	slices.SortStableFunc(ring, func(a, b credential) int { return strings.Compare(b.scope.String(), a.scope.String()) })
	return ring, warnings
}

func passedOver(secret *corev1.Secret, why string) string {
	return text.Line(fmt.Sprintf("pull secret %s/%s is passed over: %s", secret.Namespace, secret.Name, why), text.MaxMessage)
}

// lookup returns the first few distinct credentials that the kubelet would try for a repository.
func (k keyring) lookup(repository scope, most int) (found []credential) {
	add := func(matches func(scope) bool) {
		for _, c := range k {
			if len(found) < most && matches(c.scope) && !slices.ContainsFunc(found, func(f credential) bool { return f.login == c.login }) {
				found = append(found, c)
			}
		}
	}
	add(func(s scope) bool { return s.covers(repository) })
	if len(found) == 0 && repository.host == hubDomain {
		add(func(s scope) bool { return s == scope{host: hubIndex} })
	}
	return found
}

// dockerConfig is the format of .dockerconfigjson and config.json. The older .dockercfg is Auths alone.
type dockerConfig struct {
	Auths map[string]dockerEntry `json:"auths"`
}

type dockerEntry struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Auth     string `json:"auth"`
	Email    string `json:"email,omitempty"`
}

// parsePullSecret returns the entries that have a user name. Its errors quote
// nothing from the Secret's data, as a decoder's own errors would.
func parsePullSecret(secret *corev1.Secret) ([]credential, error) {
	entries, err := entriesOf(secret)
	if err != nil {
		return nil, err
	}
	var credentials []credential
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[key]
		login, ok := entry.login()
		switch {
		case !ok:
			return nil, errors.New("an entry's auth is not user:password in base64")
		case len(key) > maxKeyLength:
			return nil, fmt.Errorf("a registry's name is longer than %d bytes", maxKeyLength)
		case len(login.user)+len(login.password) > maxLoginLength:
			return nil, fmt.Errorf("a user name and password are longer than %d KiB", maxLoginLength>>10)
		}
		if scope, ok := parseScope(key); ok && login.user != "" {
			credentials = append(credentials, credential{login: login, scope: scope, secret: secret.Name, hasEmail: entry.Email != ""})
		}
	}
	if len(credentials) == 0 {
		return nil, errors.New("it has no registry with a user name and password; tokens and credential helpers are not used")
	}
	return credentials, nil
}

func entriesOf(secret *corev1.Secret) (map[string]dockerEntry, error) {
	var config dockerConfig
	var key string
	var decode func([]byte) error
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		key, decode = corev1.DockerConfigJsonKey, func(data []byte) error { return json.Unmarshal(data, &config) }
	case corev1.SecretTypeDockercfg:
		key, decode = corev1.DockerConfigKey, func(data []byte) error { return json.Unmarshal(data, &config.Auths) }
	default:
		return nil, fmt.Errorf("its type is neither %s nor %s", corev1.SecretTypeDockerConfigJson, corev1.SecretTypeDockercfg)
	}
	if len(secret.Data[key]) > corev1.MaxSecretSize {
		return nil, fmt.Errorf("its %s is larger than 1 MiB", key)
	}
	if err := decode(secret.Data[key]); err != nil {
		return nil, fmt.Errorf("its %s is not a Docker config in JSON", key)
	}
	if len(config.Auths) > maxSecretEntries {
		return nil, fmt.Errorf("it lists more than %d registries", maxSecretEntries)
	}
	return config.Auths, nil
}

// login prefers auth, with or without padding, to the two separate fields.
// Either way the user name ends at the first colon, as it does for a registry.
func (e dockerEntry) login() (login, bool) {
	pair := e.Username + ":" + e.Password
	if e.Auth != "" {
		decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(e.Auth, "=\r\n"))
		if err != nil {
			return login{}, false
		}
		pair = string(decoded)
	}
	user, password, found := strings.Cut(pair, ":")
	return login{user, password}, found
}

// parseScope reads an entry's key, less its scheme and the registry API's version.
func parseScope(key string) (scope, bool) {
	if !strings.HasPrefix(key, "https://") && !strings.HasPrefix(key, "http://") {
		key = "https://" + key
	}
	parsed, err := url.Parse(key)
	if err != nil {
		return scope{}, false
	}
	s := scope{host: parsed.Host, path: parsed.Path}
	if startsWithAPIVersion(s.path) {
		s.path = s.path[len("/v2"):]
	}
	if s.path == "/" {
		s.path = ""
	}
	return s, true
}

func startsWithAPIVersion(path string) bool {
	return strings.HasPrefix(path, "/v1/") || strings.HasPrefix(path, "/v2/")
}
