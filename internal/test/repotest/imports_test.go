// Package repotest_test holds the rules that span the repository.
package repotest_test

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/scanjob/scanjob/"
	root   = "../../.."
)

func goList(t *testing.T, args ...string) []string {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = root
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.Fields(string(out))
}

// public returns the library's importable packages among packages.
func public(packages []string) (names []string) {
	for _, p := range packages {
		if name, own := strings.CutPrefix(p, module); own && !strings.Contains(name, "internal/") && !strings.HasPrefix(name, "examples/") {
			names = append(names, name)
		}
	}
	return names
}

func TestPackagesDependOnlyAlongTheArrows(t *testing.T) {
	arrows := map[string][]string{
		"tolerations":             nil,
		"placement":               {"tolerations"},
		"placement/placementtest": {"tolerations"},
		"jobspec":                 {"placement", "tolerations"},
		"lifecycle":               {"tolerations"},
		"limiter":                 {"lifecycle", "tolerations"},
		"runner":                  {"jobspec", "lifecycle", "limiter", "placement", "tolerations"},
		"runner/discover":         {"jobspec", "lifecycle", "limiter", "placement", "runner", "tolerations"},
		"runner/runnertest":       {"jobspec", "lifecycle", "placement", "tolerations"},
	}
	for _, name := range public(goList(t, "./...")) {
		require.Contains(t, arrows, name)
		deps := goList(t, "-deps", "./"+name)
		assert.Subset(t, append(arrows[name], name), public(deps), name)
		usesClientGo := slices.ContainsFunc(deps, func(p string) bool { return strings.HasPrefix(p, "k8s.io/client-go/") })
		assert.Equal(t, name == "limiter" || strings.HasPrefix(name, "runner"), usesClientGo, "%s and client-go", name)
		assert.NotContains(t, deps, "k8s.io/component-helpers/scheduling/corev1", "it does not compile beside a newer k8s.io/api")
	}
}

func TestTheExampleOperatorCanBeCopied(t *testing.T) {
	imports := goList(t, "-f", `{{join .Imports " "}}`, "./examples/operator")
	require.Contains(t, imports, path.Join(module, "limiter"))
	for _, p := range imports {
		assert.NotContains(t, p, "/internal/")
	}
}

func TestOnlyTestsImportTestSupport(t *testing.T) {
	shipped := slices.DeleteFunc(goList(t, "./..."), func(p string) bool { return strings.HasPrefix(p, module+"internal/test/") })
	require.Contains(t, shipped, module+"runner")
	for _, p := range goList(t, append([]string{"-deps"}, shipped...)...) {
		assert.NotContains(t, p, module+"internal/test/")
	}
}
