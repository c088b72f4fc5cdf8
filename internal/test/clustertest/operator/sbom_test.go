//go:build cluster

package operator_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// shippedConfig returns a config of the example, with another image for its scanner.
func shippedConfig(t *testing.T, name, scannerImage string) string {
	return regexp.MustCompile(`(?m)^( +image:) \S+`).ReplaceAllString(shipped(t, name), "$1 "+scannerImage)
}

// debianRoot returns a folder with this machine's dpkg database and release
// files, and the packages that dpkg-query finds there, as sorted "name version".
func debianRoot(t *testing.T) (root string, packages []string) {
	root = t.TempDir()
	for _, path := range []string{"/var/lib/dpkg/status", "/etc/os-release", "/etc/debian_version"} {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), data, 0o644))
	}
	out, err := exec.Command("dpkg-query", "--admindir", filepath.Join(root, "var/lib/dpkg"),
		"--show", "--showformat", "${db:Status-Status} ${Package} ${Version}\n").Output()
	require.NoError(t, err)
	for _, line := range strings.Split(string(out), "\n") {
		if installed, ok := strings.CutPrefix(line, "installed "); ok {
			packages = append(packages, installed)
		}
	}
	require.Greater(t, len(packages), 50)
	slices.Sort(packages)
	return root, packages
}

// debianPackagesIn returns the Debian packages of a CycloneDX file, as sorted "name version".
func debianPackagesIn(t *testing.T, path string) (packages []string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var sbom struct {
		BOMFormat  string
		Components []struct{ Name, Version, PURL string }
	}
	require.NoError(t, json.Unmarshal(data, &sbom))
	require.Equal(t, "CycloneDX", sbom.BOMFormat)
	for _, c := range sbom.Components {
		if strings.HasPrefix(c.PURL, "pkg:deb/") {
			packages = append(packages, c.Name+" "+c.Version)
		}
	}
	slices.Sort(packages)
	return packages
}
