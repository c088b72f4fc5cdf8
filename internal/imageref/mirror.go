package imageref

import (
	"strings"

	"github.com/distribution/reference"
)

// Prefix spells in full a registry, or a registry and the start of a path. It
// returns "" for anything else, such as a URL or a name with no registry.
func Prefix(s string) string {
	// Two elements keep Docker Hub's "library" out of the result.
	const rest = "/a/b"
	s = strings.TrimSuffix(s, "/")
	named, err := reference.ParseNormalizedNamed(s + rest)
	if err != nil {
		return ""
	}
	if prefix := strings.TrimSuffix(named.Name(), rest); prefix == s || "index."+prefix == s {
		return prefix
	}
	return ""
}

// Mirror replaces the longest key of mirrors that image starts with, in whole
// path elements, and keeps the tag and digest. Keys and values are prefixes that
// [Prefix] accepts. An image that no key matches is returned as it is.
func Mirror(image string, mirrors map[string]string) string {
	if len(mirrors) == 0 || IsDigest(image) {
		return image
	}
	repository := Repository(image)
	named, err := reference.ParseNormalizedNamed(repository)
	if err != nil {
		return image
	}
	mirrored, longest := image, 0
	for from, to := range mirrors {
		from = Prefix(from)
		if rest, found := strings.CutPrefix(named.Name(), from); found && len(from) > longest && (rest == "" || rest[0] == '/') {
			mirror := Prefix(to) + rest
			if !strings.Contains(mirror, "/") {
				// A registry's name alone would be read as an image on Docker Hub.
				continue
			}
			mirrored, longest = mirror+image[len(repository):], len(from)
		}
	}
	return mirrored
}
