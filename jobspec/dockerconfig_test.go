package jobspec_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/jobspec"
)

const (
	password = "hunter2"
	hubKey   = "https://index.docker.io/v1/"
)

func rawSecret(name, data string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
		Type:       corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(data)},
	}
}

func legacySecret(name, data string) *corev1.Secret {
	secret := rawSecret(name, "")
	secret.Type, secret.Data = corev1.SecretTypeDockercfg, map[string][]byte{corev1.DockerConfigKey: []byte(data)}
	return secret
}

// secretFor has an entry for each key, whose user is the Secret's name.
func secretFor(name string, keys ...string) *corev1.Secret {
	var entries []string
	for _, key := range keys {
		entries = append(entries, fmt.Sprintf(`%q: {"username": %q, "password": %q}`, key, name, password))
	}
	return rawSecret(name, `{"auths": {`+strings.Join(entries, ",")+`}}`)
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// logins returns each key's "user:password", and fails if the config holds anything else.
func logins(t *testing.T, config []byte) map[string]string {
	t.Helper()
	if config == nil {
		return nil
	}
	var parsed struct {
		Auths map[string]struct{ Username, Password, Auth string }
	}
	decoder := json.NewDecoder(strings.NewReader(string(config)))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&parsed))
	found := map[string]string{}
	for key, entry := range parsed.Auths {
		auth, err := base64.StdEncoding.DecodeString(entry.Auth)
		require.NoError(t, err)
		require.Equal(t, string([]rune(string(auth))), entry.Username+":"+entry.Password)
		found[key] = string(auth)
	}
	return found
}

func TestKeysMatchAsForTheKubelet(t *testing.T) {
	for _, c := range []struct{ key, image, filedUnder string }{
		{"example.com", "example.com/team/web:1", "example.com/team/web"},
		{"https://example.com/", "example.com/web@" + digest("a"), "example.com/web"},
		{"http://example.com/v2/", "example.com/web", "example.com/web"},
		{"example.com/v1/team", "example.com/team/web", "example.com/team/web"},
		{"example.com/te", "example.com/team/web", "example.com/team/web"},
		{"example.com/other", "example.com/team/web", ""},
		{"example.com/*", "example.com/web", ""},
		{"example.com/web:1", "example.com/web:1", ""},
		{"*.example.com", "eu.example.com/web", "eu.example.com/web"},
		{"e*.example.*", "eu.example.com/web", "eu.example.com/web"},
		{"*.example.com", "a.eu.example.com/web", ""},
		{"*.example.com", "example.com/web", ""},
		{"example.com", "example.com.evil.example/web", ""},
		{"example.com:5000", "example.com:5000/web", "example.com:5000/web"},
		{"example.com", "example.com:5000/web", ""},
		{"example.com:443", "example.com/web", ""},
		{"[fd00::1]:5000", "[fd00::1]:5000/web", "[fd00::1]:5000/web"},
		{hubKey, "nginx", hubKey},
		{"index.docker.io", "docker.io/team/web", hubKey},
		{"docker.io/library", "index.docker.io/library/nginx", hubKey},
		{"registry-1.docker.io", "nginx", ""},
		{"index.docker.io/library", "nginx", ""},
		{hubKey, "mirror.example.com/library/nginx", ""},
		{hubKey, "localhost/web", ""},
		{hubKey, digest("a"), ""},
		{"example.com", "example.com/Not Valid", ""},
	} {
		t.Run(c.key+" for "+c.image, func(t *testing.T) {
			config, warnings := jobspec.DockerConfig(list(c.image), list(secretFor("a", c.key)))
			assert.Empty(t, warnings)
			if c.filedUnder == "" {
				assert.Nil(t, config)
			} else {
				assert.Equal(t, map[string]string{c.filedUnder: "a:" + password}, logins(t, config))
			}
		})
	}
}

func TestEachImageGetsWhatTheKubeletTriesFirst(t *testing.T) {
	for name, c := range map[string]struct {
		images  []string
		secrets []*corev1.Secret
		users   map[string]string
	}{
		"the pod's order breaks a tie": {list("example.com/web"), list(secretFor("b", "example.com"), nil, secretFor("a", "https://example.com")),
			map[string]string{"example.com/web": "b"}},
		"a longer path wins": {list("example.com/team/web", "example.com/db"), list(secretFor("a", "example.com", "unused.example"), secretFor("b", "example.com/team")),
			map[string]string{"example.com/team/web": "b", "example.com/db": "a"}},
		"a host wins over a glob": {list("eu.example.com/web"), list(secretFor("a", "*.example.com/web"), secretFor("b", "eu.example.com")),
			map[string]string{"eu.example.com/web": "b"}},
		"docker.io wins over its index": {list("nginx"), list(secretFor("a", hubKey), secretFor("b", "docker.io")),
			map[string]string{hubKey: "b"}},
		"two accounts on Docker Hub": {list("team/web", "nginx", "redis"), list(secretFor("a", hubKey), secretFor("b", "docker.io/team")),
			map[string]string{hubKey: "a", "index.docker.io/team/web": "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			config, _ := jobspec.DockerConfig(c.images, c.secrets)
			for key := range c.users {
				c.users[key] += ":" + password
			}
			assert.Equal(t, c.users, logins(t, config))
			slices.Reverse(c.images)
			reversed, _ := jobspec.DockerConfig(c.images, c.secrets)
			assert.Equal(t, config, reversed)
		})
	}
}

func TestOnlyAUserAndPasswordAreCopied(t *testing.T) {
	for want, secret := range map[string]*corev1.Secret{
		"auth:wins:1": rawSecret("a", `{"auths": {"example.com": {"username": "u", "password": "p", "auth": "`+encode("auth:wins:1")+`"}}}`),
		"no:padding":  rawSecret("a", `{"auths": {"example.com": {"auth": "`+strings.TrimRight(encode("no:padding"), "=")+`"}}}`),
		"raw:\xff,\"": rawSecret("a", `{"auths": {"example.com": {"auth": "`+encode("raw:\xff,\"")+`\n"}}}`),
		"old:format":  legacySecret("a", `{"example.com": {"username": "old", "password": "format"}}`),
		"u:p": rawSecret("a", `{"credsStore": "x", "credHelpers": {"example.com": "x"}, "HttpHeaders": {"a": "x"}, "auths": {"example.com/web": {"identitytoken": "x"},
			"example.com": {"username": "u", "password": "p", "email": "x", "identitytoken": "x", "registrytoken": "x", "serveraddress": "x"}}}`),
	} {
		config, warnings := jobspec.DockerConfig(list(webImage), list(secret))
		assert.Empty(t, warnings)
		assert.Equal(t, map[string]string{"example.com/web": want}, logins(t, config))
	}
}

func TestABadSecretIsPassedOverAndNotQuoted(t *testing.T) {
	opaque := secretFor("bad", "example.com")
	opaque.Type = corev1.SecretTypeOpaque
	var many []string
	for i := range 1001 {
		many = append(many, fmt.Sprint("r", i))
	}
	for says, secret := range map[string]*corev1.Secret{
		"type is neither":                        opaque,
		".dockerconfigjson is not a Docker":      rawSecret("bad", password),
		".dockercfg is not a Docker config":      legacySecret("bad", `{"`+password+`": 7}`),
		"not user:password":                      rawSecret("bad", `{"auths": {"example.com": {"auth": "`+encode(password)+`"}}}`),
		"credential helpers are not used":        rawSecret("bad", `{"credsStore": "`+password+`"}`),
		"larger than 1 MiB":                      rawSecret("bad", strings.Repeat(" ", 1<<20)+"{}"),
		"more than 1000 registries":              secretFor("bad", many...),
		"name is longer than 1024 bytes":         secretFor("bad", strings.Repeat(password, 200)),
		"name and password are longer than 16 K": legacySecret("bad", `{"example.com": {"username": "u", "password": "`+strings.Repeat(password, 3000)+`"}}`),
	} {
		t.Run(says, func(t *testing.T) {
			config, warnings := jobspec.DockerConfig(list(webImage), list(secret, secretFor("good", "example.com")))
			assert.Equal(t, map[string]string{"example.com/web": "good:" + password}, logins(t, config))
			require.Len(t, warnings, 1)
			assert.Contains(t, warnings[0], "shop/bad is passed over")
			assert.Contains(t, warnings[0], says)
			assert.NotContains(t, warnings[0], password)
		})
	}
}

func TestTooManySecretsOrTooLargeAConfig(t *testing.T) {
	config, warnings := jobspec.DockerConfig(list(webImage), append(slices.Repeat(list(secretFor("a", "other.example")), 32), secretFor("b", "example.com")))
	assert.Nil(t, config)
	assert.Equal(t, list("only the first 32 of 33 pull secrets are read"), warnings)

	var images []string
	for i := range 100 {
		images = append(images, fmt.Sprint("example.com/web", i))
	}
	config, warnings = jobspec.DockerConfig(images, list(secretFor(strings.Repeat("a", 16000), "example.com")))
	assert.Nil(t, config)
	assert.Contains(t, strings.Join(warnings, ""), "would not fit")
}

var pullSecretSamples = list(
	`{"example.com": {"username": "u", "password": "`+password+`", "email": "e"}, "*.io/v2/a": {"auth": "`+encode("v:"+password)+`"}}`,
	`{"https://index.docker.io/v1/": {"auth": "`+encode("u:"+password)+`", "identitytoken": "`+password+`"}, "http://e*.com/": {"username": "w"}}`,
)

// checkAnyPullSecret holds what must be true whatever a tenant writes, and reports whether a credential was found.
func checkAnyPullSecret(t *testing.T, data string) (found bool) {
	images := list(webImage, "nginx")
	for _, secret := range list(legacySecret("a", data), rawSecret("a", data), rawSecret("a", `{"auths":`+data+`}`)) {
		config, warnings := jobspec.DockerConfig(images, list(secret))
		for _, warning := range warnings {
			require.NotContains(t, warning, password)
			require.NotContains(t, warning, encode("u:"+password))
			require.Nil(t, config, "a Secret that is passed over gives nothing")
		}
		for key := range logins(t, config) {
			require.Contains(t, list("example.com/web", hubKey), key)
		}
		if config != nil {
			again, warnings := jobspec.DockerConfig(images, list(rawSecret("b", string(config))))
			require.Empty(t, warnings)
			require.Equal(t, logins(t, config), logins(t, again), "what is written reads back the same")
			found = true
		}
	}
	return found
}

func TestMutatedPullSecrets(t *testing.T) {
	const rounds = 5000
	random := rand.New(rand.NewSource(1))
	pieces := list("", `"`, "{", "}", "[", ":", ",", "*", "/", ".", "=", "%", "@", "null", `\u0000`, "\xff", `\n`, "/v2/", "https://", password, `"auth":`)
	found := 0
	for range rounds {
		data := pullSecretSamples[random.Intn(len(pullSecretSamples))]
		for range 1 + random.Intn(3) {
			at := random.Intn(len(data))
			data = data[:at] + pieces[random.Intn(len(pieces))] + data[min(at+random.Intn(4), len(data)):]
		}
		if checkAnyPullSecret(t, data) {
			found++
		}
	}
	assert.InDelta(t, rounds/2, found, rounds*0.45, "the mutations must reach both outcomes")
}

func FuzzPullSecret(f *testing.F) {
	for _, sample := range pullSecretSamples {
		f.Add(sample)
	}
	f.Fuzz(func(t *testing.T, data string) { checkAnyPullSecret(t, data) })
}
