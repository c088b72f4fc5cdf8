package imageref

import (
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// MatchesAny reports whether a pattern matches the whole of image, with or without
// its tag and its digest. A "*" stands for any text, slashes too. An image on
// Docker Hub matches by every spelling of its repository.
func MatchesAny(patterns []string, image string) bool {
	var tag, digest string
	if name := Tag(image); name != "" {
		tag = ":" + name
	}
	if at := strings.IndexByte(image, '@'); at >= 0 {
		digest = image[at:]
	}
	for _, repository := range spellings(Repository(image)) {
		for _, ending := range []string{"", tag, digest, tag + digest} {
			if slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, repository+ending) }) {
				return true
			}
		}
	}
	return false
}

// spellings returns every name by which a pod could refer to a repository.
func spellings(repository string) (names []string) {
	named, err := reference.ParseNormalizedNamed(repository)
	if err != nil || reference.Domain(named) != "docker.io" {
		return []string{repository}
	}
	for _, registry := range []string{"", "docker.io/", "index.docker.io/"} {
		names = append(names, registry+reference.Path(named), registry+reference.FamiliarName(named))
	}
	return names
}

// matches differs from path.Match in that "*" spans slashes and nothing else is special.
func matches(pattern, s string) bool {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return pattern == s
	}
	s, found := strings.CutPrefix(s, parts[0])
	for i := 1; found && i < len(parts)-1; i++ {
		_, s, found = strings.Cut(s, parts[i])
	}
	return found && strings.HasSuffix(s, parts[len(parts)-1])
}

// CheckPattern says why a pattern could match no image, in the form of apimachinery's string rules.
func CheckPattern(pattern string) []string {
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("*._-/:@", r)
	}
	// A name with a dot and no path is a registry, unless it ends in a "*" that can stand for the path.
	name := Repository(pattern)
	registryAlone := strings.Contains(name, ".") && !strings.Contains(name, "/") && !strings.HasSuffix(name, "*")
	switch {
	case pattern == "" || strings.ContainsFunc(pattern, foreign) || strings.Contains(pattern, "//"):
		return []string{`must be an image in which "*" stands for any text, such as "example.com/team/*"`}
	case strings.HasSuffix(pattern, "/"), registryAlone:
		return []string{`names no image; for all that are under it, write "` + strings.TrimSuffix(pattern, "/") + `/*"`}
	}
	return nil
}
