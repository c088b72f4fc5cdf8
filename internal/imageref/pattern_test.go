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
		"own.example.com/*": {[]string{"own.example.com/a", "own.example.com/a/b/c:1" + digest}, []string{"own.example.com.evil.io/a", "evil.io/own.example.com/a", "ownxexample.com/a"}},
		"nginx":             {[]string{"nginx:1", "docker.io/library/nginx" + digest}, []string{"nginx-proxy", "quay.io/nginx"}},
		"docker.io/*":       {[]string{"nginx", "bitnami/nginx:1", "index.docker.io/a/b"}, []string{"quay.io/a"}},
		"nginx:1.*":         {[]string{"nginx:1.27", "docker.io/nginx:1.27" + digest}, []string{"nginx", "nginx:11"}},
		"*:latest":          {[]string{"quay.io/a", "a:latest"}, []string{"a" + digest}},
		"*/pause*se":        {[]string{"k8s.io/pause-base:1"}, []string{"k8s.io/pause:1"}},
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
	for _, pattern := range []string{"", "a, b", "^nginx$", "app-?", "https://quay.io/*", "quay.io/team/", "quay.io", "quay.io:5000"} {
		assert.NotEmpty(t, imageref.CheckPattern(pattern), pattern)
	}
}
