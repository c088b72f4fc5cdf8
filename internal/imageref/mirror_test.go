package imageref_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/scanjob/scanjob/internal/imageref"
)

func TestMirror(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	mirrors := map[string]string{
		"index.docker.io": "m.example.com/hub/", "docker.io/library/redis": "m.example.com/redis",
		"quay.io": "m.example.com:5000", "quay.io/team": "team.example.com", "m.example.com": "again.example.com",
	}
	for image, want := range map[string]string{
		"nginx":                       "m.example.com/hub/library/nginx",
		"bitnami/nginx:1":             "m.example.com/hub/bitnami/nginx:1",
		"docker.io/redis:7@" + digest: "m.example.com/redis:7@" + digest,
		"redis-stack:7":               "m.example.com/hub/library/redis-stack:7",
		"quay.io/team/app@" + digest:  "team.example.com/app@" + digest,
		"quay.io/teams/app:1":         "m.example.com:5000/teams/app:1",
		"quay.io/team:1":              "m.example.com:5000/team:1",
		"quay.io.example.com/app:1":   "quay.io.example.com/app:1",
		"quay.io:5000/app:1":          "quay.io:5000/app:1",
		"Not Valid":                   "Not Valid",
		digest:                        digest,
	} {
		assert.Equal(t, want, imageref.Mirror(image, mirrors), image)
	}
}

func TestPrefix(t *testing.T) {
	for _, valid := range []string{"docker.io", "localhost", "localhost:5000/a", "[::1]:5000", "docker.io/library"} {
		assert.Equal(t, valid, imageref.Prefix(valid))
	}
	for _, invalid := range []string{"", "/", "nginx", "library/nginx", "https://quay.io", "quay.io/*", "quay.io/app:1", "quay.io/App", " quay.io"} {
		assert.Empty(t, imageref.Prefix(invalid), invalid)
	}
}
