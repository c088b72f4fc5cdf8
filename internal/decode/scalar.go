package decode

import (
	"encoding"
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// scalarParser sets v from a scalar's text. Quotes around it make no
// difference: the field's type alone says what the text means.
type scalarParser func(text string, v reflect.Value) error

var knownScalars = map[reflect.Type]scalarParser{
	reflect.TypeFor[metav1.Duration]():    parserOf(parseDuration),
	reflect.TypeFor[metav1.Time]():        parserOf(parseTime),
	reflect.TypeFor[metav1.MicroTime]():   parserOf(parseMicroTime),
	reflect.TypeFor[resource.Quantity]():  parserOf(parseQuantity),
	reflect.TypeFor[intstr.IntOrString](): parserOf(parseIntOrString),
	reflect.TypeFor[[]byte]():             parserOf(base64.StdEncoding.DecodeString),
}

func parserOf[T any](parse func(string) (T, error)) scalarParser {
	return func(text string, v reflect.Value) (err error) {
		*v.Addr().Interface().(*T), err = parse(strings.TrimSpace(text))
		return err
	}
}

func parserForKind(t reflect.Type) scalarParser {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return func(text string, v reflect.Value) error {
			v.SetString(text)
			return nil
		}
	case t.Kind() == reflect.Bool:
		return parseBool
	case zero.CanInt(), zero.CanUint():
		return parseInteger
	case zero.CanFloat():
		return parseFloat
	}
	return nil
}

func parseText(text string, v reflect.Value) error {
	return v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(strings.TrimSpace(text)))
}

func parseBool(text string, v reflect.Value) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "y", "on":
		v.SetBool(true)
	case "false", "no", "n", "off":
		v.SetBool(false)
	default:
		return fmt.Errorf("want true or false, got %s", Quote(text))
	}
	return nil
}

// Exact arithmetic on a longer number or exponent could take minutes.
const maxNumberBytes = 64

var (
	decimalNumber = regexp.MustCompile(`^[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$`)
	basedNumber   = regexp.MustCompile(`^[-+]?0[xXoObB][[:xdigit:]]+$`)
	leadingZero   = regexp.MustCompile(`^[-+]?0(_?[0-7])+$`)
	longExponent  = regexp.MustCompile(`[eE][-+]?\d{4}`)
)

// parseNumber reads a number exactly, so that no fraction is rounded away.
func parseNumber(text string) (*big.Rat, bool) {
	if len(text) > maxNumberBytes || (!decimalNumber.MatchString(text) && !basedNumber.MatchString(text)) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// checkNotOctal refuses 010, which is 8 to kubectl and 10 to most people.
func checkNotOctal(text string) error {
	if leadingZero.MatchString(text) && len(strings.TrimLeft(text, "-+0_")) > 1 {
		return fmt.Errorf("%s may be octal or decimal; write it with no leading zero", Quote(text))
	}
	return nil
}

func parseInteger(text string, v reflect.Value) error {
	text = strings.TrimSpace(text)
	if i, err := strconv.ParseInt(text, 10, 64); err == nil && (text[0] > '0' || i == 0) && v.CanInt() && !v.OverflowInt(i) {
		v.SetInt(i)
		return nil
	}
	number, ok := parseNumber(text)
	if !ok || !number.IsInt() {
		return fmt.Errorf("want a whole number, got %s", Quote(text))
	}
	switch i := number.Num(); {
	case v.CanInt() && i.IsInt64() && !v.OverflowInt(i.Int64()):
		v.SetInt(i.Int64())
	case v.CanUint() && i.IsUint64() && !v.OverflowUint(i.Uint64()):
		v.SetUint(i.Uint64())
	default:
		return fmt.Errorf("%s is out of range for %s", Quote(text), v.Kind())
	}
	return checkNotOctal(text)
}

func parseFloat(text string, v reflect.Value) error {
	f, err := strconv.ParseFloat(strings.TrimSpace(text), v.Type().Bits())
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Errorf("want a number, got %s", Quote(text))
	}
	v.SetFloat(f)
	return nil
}

func parseQuantity(text string) (resource.Quantity, error) {
	if len(text) <= maxNumberBytes && strings.ContainsAny(text, "0123456789") && !longExponent.MatchString(text) {
		if q, err := resource.ParseQuantity(text); err == nil {
			return q, nil
		}
	}
	return resource.Quantity{}, fmt.Errorf("want a quantity such as 500m, 2 or 512Mi, got %s", Quote(text))
}

// parseIntOrString takes "8080" for a number: no port may have that name.
func parseIntOrString(text string) (intstr.IntOrString, error) {
	if !decimalNumber.MatchString(text) {
		return intstr.FromString(text), nil
	}
	var i int32
	err := parseInteger(text, reflect.ValueOf(&i).Elem())
	return intstr.FromInt32(i), err
}

func parseTime(text string) (metav1.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		// YAML writers put a space before the time, and strftime no colon in the offset.
		respelt := strings.ToUpper(strings.Replace(text, " ", "T", 1))
		if t, err = time.Parse(time.RFC3339, respelt); err != nil {
			t, err = time.Parse("2006-01-02T15:04:05Z0700", respelt)
		}
	}
	if err != nil {
		return metav1.Time{}, fmt.Errorf("want a time such as 2025-01-31T15:04:05Z, got %s", Quote(text))
	}
	return metav1.NewTime(t.Local()), nil // Local, as apimachinery reads it.
}

func parseMicroTime(text string) (metav1.MicroTime, error) {
	t, err := parseTime(text)
	return metav1.NewMicroTime(t.Time), err
}
