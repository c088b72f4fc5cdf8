package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/scanjob/scanjob/internal/imageref"
	"github.com/scanjob/scanjob/internal/text"
)

// resolveImage picks the reference that reaches what c runs, since its tag may
// have been re-pointed. It warns where only the tag is left.
func resolveImage(c container, mode Mode, cfg *Config) (image Image, warning string) {
	keepTag := cfg.KeepTag
	id := imageref.ParseID(c.imageID)
	specDigest := imageref.Digest(c.image)
	image = Image{Container: c.name, Name: c.image, Digest: id.Digest, Reference: cfg.mirrored(c.image, mode)}
	sameRepository := cfg.inRegistry(c, mode)
	switch {
	case !keepTag && sameRepository:
		// The spec's own spelling: from 1.36 the kubelet looks up its record of
		// the pull under that literal name.
		image.Reference = imageref.Repository(image.Reference) + "@" + id.Digest
	case !keepTag && mode == ImageLocal && id.Runnable:
		image.Reference = id.Digest
	case specDigest != "":
		if image.Digest == "" {
			image.Digest = specDigest
		}
	case cfg.mounts(mode):
		warning = fmt.Sprintf("container %s is mounted by the tag %s, which may name another image by now; a mounted tag cannot be checked against a digest", c.name, c.image)
	case id.Digest == "":
		warning = fmt.Sprintf("container %s has no digest yet, so the tag %s is scanned", c.name, c.image)
	case mode == ImageLocal || mode == ImagePull && sameRepository:
		image.Verify = true
	case !keepTag:
		warning = fmt.Sprintf("container %s runs %s, which is no digest of its repository, so the tag %s is scanned and may name another image",
			c.name, c.imageID, c.image)
	}
	return image, warning
}

// mirrored applies Mirrors where the scanner pulls by itself.
func (c *Config) mirrored(image string, mode Mode) string {
	if mode != Anywhere {
		return image
	}
	return imageref.Mirror(image, c.Mirrors)
}

// inRegistry reports whether a container's digest can be asked of the repository
// that the scan reads. A runtime that pulled through a mirror may report either one.
func (c *Config) inRegistry(scanned container, mode Mode) bool {
	id := imageref.ParseID(scanned.imageID)
	return id.InRepositoryOf(scanned.image) || id.InRepositoryOf(c.mirrored(scanned.image, mode))
}

// checkImages explains the first scanned image that the kubelet could not parse.
func checkImages(r *replica) (problem string) {
	for _, c := range r.scanned {
		if err := imageref.Check(c.image); err != nil {
			return fmt.Sprintf("container %s of %s has the image %q, which is not a valid reference (%v); correct the workload", c.name, r, c.image, err)
		}
	}
	return ""
}

// otherDigests warns of digests that replicas run and the scan leaves out.
func otherDigests(chosen *replica, replicas []replica) (warning string) {
	var others []string
	seen := map[string]bool{}
	for _, c := range chosen.scanned {
		seen[c.identity()] = true
	}
	for i := range replicas {
		if r := &replicas[i]; !r.stale && r.revision != chosen.revision {
			for _, c := range r.scanned {
				if digest := imageref.Digest(c.imageID); digest != "" && !seen[digest] {
					seen[digest] = true
					others = append(others, digest)
				}
			}
		}
	}
	if len(others) == 0 {
		return ""
	}
	slices.Sort(others)
	return "other replicas run digests that this scan leaves out: " + text.List(others, 10)
}

// explainStale names both the wanted image and the one that r runs.
func (q *question) explainStale(r *replica) string {
	t := q.target
	if t.Image != "" {
		return fmt.Sprintf("no container of the target runs %s", t.Image)
	}
	var differences []string
	for _, want := range t.wanted() {
		image, found := imageOf(r.spec, want.name)
		if q.excludes(want.image) {
			continue
		}
		if !found {
			differences = append(differences, "has no container "+want.name)
		} else if want.image != placeholder && !imageref.Same(want.image, image) {
			differences = append(differences, fmt.Sprintf("runs %s in container %s, not %s", image, want.name, want.image))
		}
	}
	return fmt.Sprintf("%s %s; a rollout may be under way, or a webhook rewrites the image, in which case pass the pods without podSpec",
		r, strings.Join(differences, " and "))
}
