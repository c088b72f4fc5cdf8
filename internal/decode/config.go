package decode

import (
	"bytes"
	"fmt"
	"io"
	"reflect"

	"go.yaml.in/yaml/v3"
)

// Config reads one YAML or JSON document into *into, which it replaces. An
// empty document is the zero value. On error *into is left as it was.
func Config[T any](data []byte, into *T) error {
	text, err := configText(data)
	if err != nil {
		return err
	}
	d := decoder{strict: true, aliases: newAliasBudget(len(text))}
	root, err := d.soleDocument(text)
	if err != nil {
		return err
	}
	var fresh T
	if root != nil {
		d.value(root, reflect.ValueOf(&fresh).Elem())
	}
	if err := d.err(); err != nil {
		return err
	}
	*into = fresh
	return nil
}

// ValidConfig is [Config] followed by Validate. On error it gives the zero value.
func ValidConfig[T interface{ Validate() error }](data []byte) (T, error) {
	var cfg, none T
	if err := Config(data, &cfg); err != nil {
		return none, err
	}
	if err := cfg.Validate(); err != nil {
		return none, err
	}
	return cfg, nil
}

// Keys returns the top-level keys of a config, or none if it cannot be parsed.
func Keys(data []byte) (keys []string) {
	text, err := configText(data)
	if err != nil {
		return nil
	}
	d := decoder{aliases: newAliasBudget(len(text))}
	if root, err := d.soleDocument(text); err == nil && root != nil && root.Kind == yaml.MappingNode {
		d.entries(root, func(at origin, _ *yaml.Node) { keys = append(keys, at.key.Value) })
	}
	return keys
}

// Object reads a parsed value into *into, passing over unknown
// keys and keeping unknown enumeration values. It keeps no part of the tree.
func Object[T any](n *yaml.Node, into *T) error {
	d := decoder{path: make([]step, 0, 16)}
	d.value(n, reflect.ValueOf(into).Elem())
	return d.err()
}

func configText(data []byte) ([]byte, error) {
	if len(data) > MaxConfigBytes {
		return nil, fmt.Errorf("the input is over the size limit of %d MiB", MaxConfigBytes/mib)
	}
	text, err := io.ReadAll(AsUTF8(bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	return Text(text)
}

// soleDocument returns nil for a text that has only empty documents.
func (d *decoder) soleDocument(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	keep := func(n *yaml.Node) error {
		if root != nil {
			return fmt.Errorf("line %d: a second document starts here; merge it into the first, as only one is allowed", n.Line)
		}
		root = n
		return nil
	}
	var err error
	if jsonErr := CheckJSON(text); jsonErr == nil {
		err = newJSONParser(bytes.NewReader(text), nil).documents(keep)
	} else {
		err = yamlDocuments(text, jsonErr, d.aliases, func(n *yaml.Node) error {
			if n.Kind == yaml.MappingNode && len(n.Content) == 0 { // "{}" between markers is an empty document too
				return nil
			}
			return keep(n)
		})
	}
	return root, err
}
