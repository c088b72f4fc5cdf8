package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// source is a replica that an unpinned scan could take its images from.
type source struct {
	replica   *replica
	platforms platforms
	// tagOnly says that a registry could give an image only by its tag.
	tagOnly bool
}

// sources returns the replicas with the most complete status, best
// first. It is never empty; if nothing can be scanned, its one replica is stale.
func (q *question) sources() (sources []source, warnings []string) {
	sources = make([]source, len(q.replicas))
	inRegistry := map[[2]string]bool{}
	for i := range q.replicas {
		sources[i] = source{replica: &q.replicas[i], tagOnly: !q.pullableByDigest(&q.replicas[i], inRegistry)}
	}
	slices.SortFunc(sources, func(a, b source) int {
		if order := compareEvidence(a.replica, b.replica); order != 0 {
			return order
		}
		return cmp.Or(falseFirst(a.tagOnly, b.tagOnly), strings.Compare(a.replica.revision, b.replica.revision), compareNames(a.replica, b.replica))
	})
	if len(sources) == 0 || sources[0].replica.stale && q.target.PodSpec != nil {
		return q.templateSource(sources)
	}
	all := sources
	// Drop the rest. A Pending pod has no known platform, so it would let the scan
	// run where a running pod's platform rules it out.
	if end := slices.IndexFunc(sources, func(s source) bool { return compareEvidence(s.replica, sources[0].replica) != 0 }); end >= 0 {
		sources = sources[:end]
	}
	for i := range sources {
		sources[i].platforms = platformsOf(sources[i].replica.spec, sources[i].replica.node)
	}
	return append(q.target.withBetterCredentials(sources[0], all), sources...), nil
}

func compareEvidence(a, b *replica) int {
	return cmp.Or(
		falseFirst(a.stale, b.stale),
		falseFirst(!a.proven, !b.proven),
		falseFirst(a.ending(), b.ending()),
		falseFirst(a.node == nil, b.node == nil),
	)
}

// templateSource falls back on the PodSpec. stale are the pods, if any, that
// run other images; they still tell the platform where the spec does not.
func (q *question) templateSource(stale []source) (sources []source, warnings []string) {
	template, unresolved := q.template()
	s := source{replica: &template, platforms: platformsOf(template.spec, nil)}
	if len(unresolved) > 0 && !template.stale {
		warnings = append(warnings, fmt.Sprintf("container %s is left out, since only a running pod can tell its image", strings.Join(unresolved, ", ")))
	}
	if len(stale) > 0 {
		pod := stale[0].replica
		warnings = append(warnings, q.explainStale(pod))
		seen := platformsOf(pod.spec, pod.node)
		if len(s.platforms.oses) == 0 {
			s.platforms.oses = seen.oses
		}
		if len(s.platforms.architectures) == 0 {
			s.platforms.architectures = seen.architectures
		}
		if len(s.platforms.windowsBuilds) == 0 {
			s.platforms.windowsBuilds = seen.windowsBuilds
		}
	}
	return []source{s}, warnings
}

// pullableByDigest reports whether every scanned image's ID names its spec's
// repository or its mirror. known saves parsing the same references for each replica.
func (q *question) pullableByDigest(r *replica, known map[[2]string]bool) bool {
	for _, c := range r.scanned {
		pair := [2]string{c.image, c.imageID}
		pullable, seen := known[pair]
		if !seen {
			pullable = q.cfg.inRegistry(c, q.target.Mode)
			known[pair] = pullable
		}
		if !pullable {
			return false
		}
	}
	return true
}
