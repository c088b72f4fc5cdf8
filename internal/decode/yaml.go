package decode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	nullTag  = "!!null"
	strTag   = "!!str"
	boolTag  = "!!bool"
	floatTag = "!!float"
	mergeTag = "!!merge"
)

var (
	startsLikeJSON = regexp.MustCompile(`^[\s\[]*\{\s*"`)

	// Causes of syntax errors that are hard to see, and that the parser does not name.
	hints = []struct {
		pattern *regexp.Regexp
		advice  string
	}{
		{regexp.MustCompile("(?m)^ *```"), "is a Markdown fence; remove it"},
		{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "is indented with a tab; use spaces"},
		{regexp.MustCompile(`(?m)(^ *|[:-])\x{a0}`), "has a no-break space; use a plain one"},
	}
)

// yamlDocuments visits each document that is not empty. jsonErr is why the text
// is not JSON, which is the better message for a text that was meant to be.
func yamlDocuments(text []byte, jsonErr error, aliases *aliasBudget, visit func(*yaml.Node) error) error {
	if errors.As(jsonErr, new(notYAMLError)) {
		return jsonErr
	}
	text = dedent(text)
	if err := checkSize(text, 1); err != nil {
		return err
	}
	parser := yaml.NewDecoder(bytes.NewReader(withoutStrayTabs(text)))
	for {
		var document yaml.Node
		switch err := parser.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && (errors.Is(jsonErr, errTruncated) || startsLikeJSON.Match(text)):
			return jsonErr
		case err != nil:
			return syntaxError(text, err)
		}
		if err := aliases.resolveDocument(&document, 0); err != nil {
			return err
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if err := visit(document.Content[0]); err != nil {
			return err
		}
	}
}

func syntaxError(text []byte, err error) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.Contains(cause, "exceeded max depth") {
		return errTooDeep
	}
	for _, hint := range hints {
		if at := hint.pattern.FindIndex(text); at != nil {
			cause += fmt.Sprintf(" (line %d %s)", 1+bytes.Count(text[:at[0]], []byte("\n")), hint.advice)
			break
		}
	}
	return fmt.Errorf("not valid YAML or JSON: %.300s", cause)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == nullTag }
