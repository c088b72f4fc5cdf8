package placement

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/internal/imageref"
)

// maxListedImages is the kubelet's default for nodeStatusMaxImages.
const maxListedImages = 50

// imageSize returns the size of c's image from the status of r's node, or else
// the largest that another node lists. If r's node has the image but lists only
// larger ones, the image is small, and not worth a search of thousands of nodes.
func (q *question) imageSize(r *replica, c container, platform Platform) int64 {
	listing := imageListing{id: imageref.ParseID(c.imageID), image: c.image}
	if size := listing.sizeOn(r.node); size > 0 {
		return size
	}
	others := q.nodes
	small := c.imageID != "" && r.node != nil && len(r.node.Status.Images) >= maxListedImages
	if q.target.Mode == ImageLocal || small {
		others = slices.Collect(maps.Values(q.named))
	}
	var largest int64
	for _, node := range others {
		if node == nil || len(node.Status.Images) == 0 {
			continue
		}
		// One digest can stand for an image of each platform.
		if size := listing.sizeOn(node); size > largest && platform.covers(platformOfNode(node)) {
			largest = size
		}
	}
	return largest
}

// imageListing finds one image in node.status.images.
type imageListing struct {
	id    imageref.ID
	image string
	// normalized is image as containerd and CRI-O spell it, once it is needed.
	normalized string
}

func (l *imageListing) sizeOn(node *corev1.Node) (size int64) {
	if node == nil {
		return 0
	}
	for i := range node.Status.Images {
		entry := &node.Status.Images[i]
		if l.id.Digest != "" && slices.ContainsFunc(entry.Names, func(name string) bool { return strings.HasSuffix(name, l.id.Digest) }) {
			return entry.SizeBytes
		}
		if l.matchesByName(entry.Names) {
			size = max(size, entry.SizeBytes)
		}
	}
	return size
}

// matchesByName refuses an entry whose digest shows that the tag was re-pointed.
func (l *imageListing) matchesByName(names []string) bool {
	if l.id.Repository != "" && slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "@") }) {
		return false
	}
	if l.normalized == "" {
		l.normalized = imageref.Normalize(l.image)
	}
	return slices.Contains(names, l.normalized) || slices.Contains(names, l.image)
}
