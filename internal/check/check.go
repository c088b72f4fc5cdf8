// Package check holds the validation that several packages share. Errors come
// in an order that depends only on the input.
package check

import (
	"errors"
	"maps"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Nest returns the field errors in err, a Validate method's result, with their
// paths put under path. A nil path leaves them as they are.
func Nest(path *field.Path, err error) field.ErrorList {
	var aggregate utilerrors.Aggregate
	var fieldErr *field.Error
	switch {
	case err == nil:
		return nil
	case errors.As(err, &aggregate):
		var errs field.ErrorList
		for _, each := range aggregate.Errors() {
			errs = append(errs, Nest(path, each)...)
		}
		return errs
	case errors.As(err, &fieldErr):
		nested := *fieldErr
		if path != nil {
			nested.Field = path.String() + "." + nested.Field
		}
		return field.ErrorList{&nested}
	}
	return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
}

// Duration refuses a negative duration.
func Duration(path *field.Path, d metav1.Duration) field.ErrorList {
	if d.Duration < 0 {
		return field.ErrorList{field.Invalid(path, d.Duration.String(), "must not be negative")}
	}
	return nil
}

// Text applies one of apimachinery's string rules to value.
func Text(path *field.Path, value string, rule func(string) []string) field.ErrorList {
	var errs field.ErrorList
	for _, problem := range rule(value) {
		errs = append(errs, field.Invalid(path, value, problem))
	}
	return errs
}

// OneOf refuses a value that is not among the allowed ones. An empty allowed
// value makes the field optional, and is not listed in the error.
func OneOf[T ~string](path *field.Path, value T, allowed ...T) field.ErrorList {
	if slices.Contains(allowed, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, slices.DeleteFunc(slices.Clone(allowed), func(v T) bool { return v == "" }))}
}

// Labels checks labels or a node selector.
func Labels(path *field.Path, labels map[string]string) field.ErrorList {
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		errs = append(errs, Text(path, key, validation.IsQualifiedName)...)
		if problems := validation.IsValidLabelValue(labels[key]); len(problems) > 0 {
			errs = append(errs, field.Invalid(keyPath(path, key), labels[key], problems[0]))
		}
	}
	return errs
}

// Annotations checks the keys and the total size of annotations.
func Annotations(path *field.Path, annotations map[string]string) field.ErrorList {
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		errs = append(errs, apivalidation.ValidateAnnotations(map[string]string{key: ""}, path)...)
	}
	if err := apivalidation.ValidateAnnotationsSize(annotations); err != nil {
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	return errs
}

// keyPath leaves out a bad key, since a path is printed unquoted.
func keyPath(path *field.Path, key string) *field.Path {
	if len(validation.IsQualifiedName(key)) > 0 {
		return path
	}
	return path.Key(key)
}
