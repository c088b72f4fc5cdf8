// Package keys names the labels and annotations that scanjob writes on Jobs.
// They are stored data: every later release must go on reading them.
package keys

// Prefix starts every key that the library owns.
const Prefix = "scanjob.scanjob.github.io/"

// Scanner is a label that holds the config's name prefix.
const Scanner = Prefix + "scanner"

// These are annotations that hold the whole value, and also labels that hold
// it shortened if need be.
const (
	Mode             = Prefix + "mode"
	Node             = Prefix + "node"
	SubjectKind      = Prefix + "subject-kind"
	SubjectNamespace = Prefix + "subject-namespace"
	SubjectName      = Prefix + "subject-name"
)

// These are annotations only.
const (
	SubjectAPIVersion = Prefix + "subject-api-version"
	SubjectUID        = Prefix + "subject-uid"
	SubjectFieldPath  = Prefix + "subject-field-path"
	OS                = Prefix + "os"
	Architecture      = Prefix + "architecture"

	// Images is a JSON list of the scanned images.
	Images = Prefix + "images"

	// Source is a JSON object that names the replica whose images are scanned,
	// with its pull secrets and runtime class.
	Source = Prefix + "source"

	// ExpectedDigests is a JSON object from a scan container's name to the
	// digest that it must run. It lists only containers that run a tag: for a
	// digest the runtime is the check, and may report the image by another one.
	ExpectedDigests = Prefix + "expected-digests"

	// ImageVolumes is a JSON object from a container's name to the names of the
	// image volumes that it mounts. An API server with the ImageVolume feature
	// off drops those volumes without an error, and only this record shows it.
	ImageVolumes = Prefix + "image-volumes"
)
