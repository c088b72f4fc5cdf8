package cli

import "os"

// ReadConfig parses the file at path. An empty path gives the zero config.
func ReadConfig[C any](path string, parse func([]byte) (C, error)) (C, error) {
	var none C
	if path == "" {
		return none, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return none, err
	}
	cfg, err := parse(data)
	return cfg, About(path, err)
}
