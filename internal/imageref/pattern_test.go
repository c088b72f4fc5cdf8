package imageref_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/scanjob/scanjob/internal/imageref"
)

func TestMatchesAny(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for pattern, c := range map[string]struct{ matches, misses []string }{
		"own.example.com/*":   {[]string{"own.example.com/a", "own.example.com/a/b/c:1" + digest}, []string{"own.example.com.evil.io/a", "evil.io/own.example.com/a", "ownxexample.com/a"}},
		"nginx":               {[]string{"nginx:1", "docker.io/library/nginx" + digest}, []string{"nginx-proxy", "quay.io/nginx"}},
		"docker.io/*":         {[]string{"nginx", "bitnami/nginx:1", "index.docker.io/a/b"}, []string{"quay.io/a"}},
		"nginx:1.*":           {[]string{"nginx:1.27", "docker.io/nginx:1.27" + digest}, []string{"nginx", "nginx:11"}},
		"docker.io/nginx":     {[]string{"nginx:1", "library/nginx", "index.docker.io/library/nginx"}, []string{"quay.io/nginx", "bitnami/nginx"}},
		"library/*":           {[]string{"nginx", "docker.io/nginx:1"}, []string{"bitnami/nginx", "quay.io/library/nginx"}},
		"index.docker.io/a/*": {[]string{"a/b", "docker.io/a/b:1"}, []string{"b/a"}},
		"nginx" + digest:      {[]string{"nginx" + digest, "nginx:1" + digest}, []string{"nginx:1"}},
		"*.azurecr.io/*":      {[]string{"team.azurecr.io/a"}, []string{"team.azurecr.io:5000/a"}},
		"own.test*":           {[]string{"own.test/a", "own.test:5000/a:1"}, []string{"a/own.test"}},
		"own.test:*/*":        {[]string{"own.test:5000/a"}, []string{"own.test/a:1"}},
		"*:latest":            {[]string{"quay.io/a", "a:latest"}, []string{"a" + digest}},
		"*/pause*se":          {[]string{"k8s.io/pause-base:1"}, []string{"k8s.io/pause:1"}},
	} {
		assert.Empty(t, imageref.CheckPattern(pattern))
		for _, image := range c.matches {
			assert.True(t, imageref.MatchesAny([]string{"other", pattern}, image), "%s, %s", pattern, image)
		}
		for _, image := range c.misses {
			assert.False(t, imageref.MatchesAny([]string{pattern}, image), "%s, %s", pattern, image)
		}
	}
}

func TestPatternThatCanMatchNothing(t *testing.T) {
	for _, pattern := range []string{"", "a, b", "^nginx$", "app-?", "https://quay.io/*", "quay.io/team/", "quay.io", "quay.io:5000", "*.azurecr.io", "*.dkr.ecr.*.amazonaws.com"} {
		assert.NotEmpty(t, imageref.CheckPattern(pattern), pattern)
	}
}
