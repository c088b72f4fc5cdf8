package imageref

import (
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// MatchesAny reports whether a pattern matches the whole of image, or of its
// repository with or without its tag. A "*" stands for any text, slashes too.
// The repository counts as it is written, in full, and in Docker Hub's short form.
func MatchesAny(patterns []string, image string) bool {
	written := Repository(image)
	repositories := []string{written}
	if named, err := reference.ParseNormalizedNamed(written); err == nil {
		repositories = append(repositories, named.Name(), reference.FamiliarName(named))
	}
	endings := []string{"", image[len(written):]}
	if tag := Tag(image); tag != "" {
		endings = append(endings, ":"+tag)
	}
	for _, repository := range repositories {
		for _, ending := range endings {
			if slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, repository+ending) }) {
				return true
			}
		}
	}
	return false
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
	switch {
	case pattern == "" || strings.ContainsFunc(pattern, foreign) || strings.Contains(pattern, "//"):
		return []string{`must be an image in which "*" stands for any text, such as "example.com/team/*"`}
	case strings.HasSuffix(pattern, "/"), !strings.ContainsAny(pattern, "*/") && strings.Contains(Repository(pattern), "."):
		return []string{`names no image; for all that are under it, write "` + strings.TrimSuffix(pattern, "/") + `/*"`}
	}
	return nil
}
