package decode

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) *(\pL+) *`)
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day,
	}
)

// parseDuration reads what time.ParseDuration does, days and weeks, and a bare
// number of seconds. A negative one is left for Validate to refuse.
func parseDuration(text string) (metav1.Duration, error) {
	nanos, ok := parseNumber(text)
	if ok {
		nanos = times(nanos, time.Second)
	} else if nanos, ok = sumOfTerms(text); !ok {
		return metav1.Duration{}, fmt.Errorf("want a duration such as 90s, 1h30m or 7d, or a number of seconds, got %s", Quote(text))
	}
	if strings.HasSuffix(text, "M") && !strings.ContainsAny(text, "hH") {
		return metav1.Duration{}, fmt.Errorf("%s may be minutes or months; write m for minutes or d for days", Quote(text))
	}
	whole := new(big.Int).Quo(nanos.Num(), nanos.Denom())
	if !whole.IsInt64() {
		return metav1.Duration{}, fmt.Errorf("%s is out of range: a duration is at most 292 years", Quote(text))
	}
	return metav1.Duration{Duration: time.Duration(whole.Int64())}, checkNotOctal(text)
}

func sumOfTerms(text string) (*big.Rat, bool) {
	rest, negative := strings.CutPrefix(text, "-")
	if !negative {
		rest = strings.TrimPrefix(rest, "+")
	}
	if rest == "" || len(rest) > maxNumberBytes {
		return nil, false
	}
	sum := new(big.Rat)
	for rest != "" {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil {
			return nil, false
		}
		count, isNumber := parseNumber(term[1])
		unit, isUnit := durationUnits[strings.ToLower(term[2])]
		if !isNumber || !isUnit {
			return nil, false
		}
		sum.Add(sum, times(count, unit))
		rest = rest[len(term[0]):]
	}
	if negative {
		sum.Neg(sum)
	}
	return sum, true
}

func times(count *big.Rat, unit time.Duration) *big.Rat {
	return new(big.Rat).Mul(count, big.NewRat(int64(unit), 1))
}
