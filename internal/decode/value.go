package decode

import (
	"encoding/json"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
)

// decoder copies a tree into a Go value, and goes on after a bad field so that
// one run names them all.
type decoder struct {
	strict  bool
	aliases *aliasBudget

	path         []step
	problems     []error
	problemCount int

	// Tolerations may be YAML inside a string. While that is parsed, textSource
	// is the outermost such string, and textDepth counts the nested ones.
	textSource *yaml.Node
	textDepth  int
}

func (d *decoder) push(s step) { d.path = append(d.path, s) }
func (d *decoder) pop()        { d.path = d.path[:len(d.path)-1] }

func (d *decoder) value(n *yaml.Node, v reflect.Value) { d.typed(n, v, infoOf(v.Type())) }

func (d *decoder) typed(n *yaml.Node, v reflect.Value, info *typeInfo) {
	switch {
	case d.strict && len(n.Tag) > 1 && !strings.HasPrefix(n.Tag, "!!"):
		d.problem(n, "YAML reads %s as a tag; put the value in quotes", Quote(n.Tag))
	case isUnset(n, v.Type()):
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, v.Elem())
	case info.parse != nil:
		d.scalar(n, v, info)
	case info.isJSON:
		if err := json.Unmarshal(AppendJSON(nil, n), v.Addr().Interface()); err != nil {
			d.problem(n, "%s", Quote(err.Error()))
		}
	case v.Kind() == reflect.Struct:
		d.structure(n, v, info)
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		d.mapping(n, v)
	case d.strict && v.Type() == reflect.TypeFor[[]corev1.Toleration]():
		v.Set(reflect.ValueOf(d.tolerations(n)))
	case v.Kind() == reflect.Slice:
		d.list(n, v)
	default:
		d.problem(n, "a %s cannot be set from a file", v.Type())
	}
}

// isUnset is true for null, and for the "" that Helm's quote prints for a missing value.
func isUnset(n *yaml.Node, t reflect.Type) bool {
	if n.Kind != yaml.ScalarNode || n.Value != "" {
		return isNull(n)
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return isNull(n) || (t.Kind() != reflect.String && t.Kind() != reflect.Interface)
}

// is checks n's kind. An empty map is accepted for a list, and the reverse,
// since Helm charts default to either.
func (d *decoder) is(n *yaml.Node, kind yaml.Kind, want string) bool {
	if n.Kind == kind || (n.Kind != yaml.ScalarNode && len(n.Content) == 0) {
		return true
	}
	d.mismatch(n, want)
	return false
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, info *typeInfo) {
	switch {
	case n.Kind != yaml.ScalarNode:
		d.mismatch(n, "a single value")
	case info.enum != nil:
		v.SetString(d.enumValue(n, info.enum))
	case d.strict && v.Type() == reflect.TypeFor[corev1.Capability]():
		// Runtimes take any case, but Pod Security admission only this one.
		v.SetString(strings.ToUpper(strings.TrimSpace(n.Value)))
	case d.strict && v.Kind() == reflect.String && d.atPlatform():
		v.SetString(strings.ToLower(n.Value))
	default:
		text := n.Value
		if v.CanInt() && d.atFileMode() && leadingZero.MatchString(text) {
			text = "0o" + text
		}
		if err := info.parse(text, v); err != nil {
			d.problem(n, "%v", err)
		}
	}
}

// atPlatform is true at placement.os and in placement.architectures, which are
// enumerations to a reader but plain strings to Go.
func (d *decoder) atPlatform() bool {
	for i := 1; i < len(d.path); i++ {
		if name := d.path[i].field; d.path[i-1].field == "placement" && (name == "os" || name == "architectures") {
			return true
		}
	}
	return false
}

// atFileMode is true at the fields of volumes that are written in octal, as 0644.
func (d *decoder) atFileMode() bool {
	if len(d.path) == 0 {
		return false
	}
	name := d.path[len(d.path)-1].field
	return name == "mode" || name == "defaultMode"
}

func (d *decoder) list(n *yaml.Node, v reflect.Value) {
	if !d.is(n, yaml.SequenceNode, "a list") {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	info := infoOf(v.Type().Elem())
	for i, entry := range n.Content {
		d.push(step{index: i})
		if d.strict && isUnset(entry, v.Type().Elem()) {
			d.problem(entry, "the entry is empty; fill it in or remove it")
		}
		d.typed(entry, v.Index(i), info)
		d.pop()
	}
}

func (d *decoder) structure(n *yaml.Node, v reflect.Value, info *typeInfo) {
	if !d.is(n, yaml.MappingNode, "a map of keys and values") {
		return
	}
	var small [64]origin
	seen := small[:]
	if len(info.fields) > len(seen) {
		seen = make([]origin, len(info.fields))
	}
	d.entries(n, func(at origin, value *yaml.Node) {
		i, known := info.lookup(at.key.Value)
		if !known {
			d.unknownKey(at.key, info)
			return
		}
		f := &info.fields[i]
		d.push(step{field: f.name})
		if d.isFirst(at, seen[i]) {
			seen[i] = at
			d.typed(value, v.FieldByIndex(f.index), f.info())
		}
		d.pop()
	})
}

func (d *decoder) unknownKey(key *yaml.Node, info *typeInfo) {
	if !d.strict {
		return
	}
	d.push(step{field: printable(key.Value)})
	defer d.pop()
	if len(info.names) == 0 || d.problemCount >= maxProblems {
		d.problem(key, "unknown key")
		return
	}
	d.problem(key, "unknown key; the nearest known one is %q", nearest(key.Value, info.names))
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value) {
	if !d.is(n, yaml.MappingNode, "a map of keys and values") {
		return
	}
	t := v.Type()
	v.Set(reflect.MakeMapWithSize(t, len(n.Content)/2))
	key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
	keyEnum, info := enums[t.Key()], infoOf(t.Elem())
	seen := map[string]origin{}
	d.entries(n, func(at origin, value *yaml.Node) {
		d.push(step{key: at.key})
		defer d.pop()
		name := at.key.Value
		if keyEnum != nil {
			name = d.enumValue(at.key, keyEnum)
		}
		if !d.isFirst(at, seen[name]) {
			return
		}
		seen[name] = at
		if d.strict && elem.Kind() == reflect.Struct && isUnset(value, t.Elem()) {
			d.problem(at.key, "the value is empty; fill it in or remove the key")
		}
		key.SetString(name)
		elem.SetZero()
		d.typed(value, elem, info)
		v.SetMapIndex(key, elem)
	})
}

// origin is a key, and the mapping in which it is written.
type origin struct{ key, mapping *yaml.Node }

// entries visits a mapping's own keys and then those that it merges in with
// "<<", which is their order of precedence.
func (d *decoder) entries(n *yaml.Node, visit func(at origin, value *yaml.Node)) {
	var merged []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		switch key, value := n.Content[i], n.Content[i+1]; {
		case key.Kind != yaml.ScalarNode:
			d.problem(key, "a key is not text; is this a template that was not rendered?")
		case key.Tag != mergeTag:
			visit(origin{key, n}, value)
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		if d.is(source, yaml.MappingNode, `a map to merge with "<<"`) {
			d.entries(source, visit)
		}
	}
}

// isFirst reports whether a key has not been seen yet. It records a problem if
// the same mapping has it twice; a merged key is just overridden.
func (d *decoder) isFirst(at, earlier origin) bool {
	if earlier.mapping == at.mapping && earlier.key != at.key {
		d.problem(at.key, "the key is given twice, first as %s on line %d", Quote(earlier.key.Value), earlier.key.Line)
	}
	return earlier.key == nil
}
