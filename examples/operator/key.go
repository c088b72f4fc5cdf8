package main

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/runner/discover"
)

const (
	kindImage = "Image"
	kindNode  = "Node"
)

// key names a target, and so its Job and its result. An image's name is its
// digest, or its reference until a pod has started it. A node has no platform.
type key struct{ kind, name, platform string }

// jobKey gives a Job whose annotations were damaged a key of its own, so that
// it is still followed to its deletion.
func jobKey(job *batchv1.Job) key {
	record, err := jobspec.RecordOf(job)
	if err != nil {
		return key{kind: "Job", name: job.Name}
	}
	return parseKey(discover.KeyOf(record.Subject))
}

// String is the runner's key.
func (k key) String() string {
	return discover.KeyOf(corev1.ObjectReference{Kind: k.kind, Name: k.name, FieldPath: k.platform})
}

func parseKey(text string) (k key) {
	k.kind, text, _ = strings.Cut(text, " ")
	k.platform, k.name, _ = strings.Cut(text, " ")
	return k
}

// id stands for the key in the name of a file or an object.
func (k key) id() string { return hash(k.String()) }

func hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

// title names a target for people. reference is an image's, and may be empty.
func (k key) title(reference string) string {
	switch {
	case k.kind != kindImage:
		return k.kind + " " + k.name
	case reference == "" || reference == k.name:
		return "Image " + shortLine(k.name) + " (" + k.platform + ")"
	}
	return "Image " + shortLine(reference) + " (" + shortLine(k.name) + " " + k.platform + ")"
}

// shortLine makes an image reference safe to show. The API server accepts any text as one.
func shortLine(reference string) string {
	const limit = 300
	if len(reference) > limit {
		reference = reference[:limit] + "..."
	}
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, reference)
}
