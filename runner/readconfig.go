package runner

import (
	"io"

	forms "github.com/scanjob/scanjob/internal/decode"
)

// ReadConfig reads a host's own config file, in YAML or JSON, into a struct with JSON
// tags. The struct may hold the Config of any package of this module, and the file may
// take every form that their ParseConfig functions accept, up to 4 MiB.
//
// An error names every unknown, repeated or unreadable key with its line, and leaves
// *into as it was. Nothing is validated, so call each Config's Validate.
func ReadConfig[T any](file io.Reader, into *T) error {
	// One byte over the limit is enough to have the file refused.
	data, err := io.ReadAll(io.LimitReader(file, forms.MaxConfigBytes+1))
	if err != nil {
		return err
	}
	return forms.Config(data, into)
}
