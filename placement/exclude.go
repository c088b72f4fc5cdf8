package placement

import (
	"fmt"
	"slices"

	"github.com/scanjob/scanjob/internal/imageref"
)

// excludes reports whether Config.ExcludeImages leaves an image out.
func (q *question) excludes(image string) bool {
	if len(q.cfg.ExcludeImages) == 0 || image == placeholder {
		return false
	}
	excluded, seen := q.excluded[image]
	if !seen {
		excluded = imageref.MatchesAny(q.cfg.ExcludeImages, image)
		q.excluded[image] = excluded
	}
	return excluded
}

// allExcluded reports a replica that would be scanned if it were not for Config.ExcludeImages.
func (r *replica) allExcluded() bool { return len(r.scanned) == 0 && len(r.leftOut) > 0 && !r.stale }

// skipExcluded returns a Skip if the exclusions leave nothing to scan. Otherwise
// it drops the replicas that have only excluded images, since one digest may
// also run under a name that is not excluded.
func (q *question) skipExcluded() (_ answer, skipped bool) {
	if len(q.cfg.ExcludeImages) == 0 {
		return answer{}, false
	}
	var excluded []*replica
	var others []replica
	for i := range q.replicas {
		if r := &q.replicas[i]; r.allExcluded() {
			excluded = append(excluded, r)
		} else {
			others = append(others, *r)
		}
	}
	if q.target.PodSpec != nil {
		if template, _ := q.template(); template.allExcluded() {
			excluded = append(excluded, &template)
		}
	}
	if len(excluded) == 0 || slices.ContainsFunc(others, func(r replica) bool { return !r.stale }) {
		q.replicas = others
		return answer{}, false
	}
	r := slices.MinFunc(excluded, compareNames)
	a := q.describe(r, q.target.Mode, platformsOf(r.spec, r.node).certain(), nil)
	return a.refuse(imagesExcluded, fmt.Sprintf("excludeImages leaves out every image of the target (%s); narrow its patterns to scan them", listDistinct(r.leftOut))), true
}
