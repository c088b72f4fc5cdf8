package limiter

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/scanjob/scanjob/internal/check"
	"github.com/scanjob/scanjob/internal/decode"
)

// Config sets a limiter's caps, budgets and times. A zero field takes its default.
type Config struct {
	// Max is how many scans may run at once. The default is 10.
	Max int `json:"max,omitempty"`
	// MaxPerNode is how many of them may be pinned to one node. Zero means no cap.
	// A hostname selector counts under the label's value, so do not mix it with other
	// pins where that is not the node's name.
	MaxPerNode int `json:"maxPerNode,omitempty"`
	// MaxPerGroup is how many of them may belong to one Request.Group. Zero means
	// no cap, and scans with no group have none.
	MaxPerGroup int `json:"maxPerGroup,omitempty"`
	// MinInterval is the least time between two admissions. One that is cancelled
	// counts, and one whose create was never sent does not. Zero means none.
	MinInterval metav1.Duration `json:"minInterval,omitempty"`
	// Paused stops admission. Running scans go on, and waiters keep their places.
	Paused bool `json:"paused,omitempty"`

	// Selector picks the Jobs to count among those that the handler is given.
	// Nil picks all. SetConfig cannot change it.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Namespaces are those whose Jobs are counted. Empty means all. SetConfig
	// cannot change them.
	Namespaces []string `json:"namespaces,omitempty"`

	// MaxUncollected is how many unstored results pause admission. The default
	// is ten times Max.
	MaxUncollected int `json:"maxUncollected,omitempty"`
	// MaxKept is how many finished Jobs may be kept before Surplus names the
	// oldest. The default is 100.
	MaxKept int `json:"maxKept,omitempty"`

	// GiveWayAfter is how long a Job may stall before Surplus names it, if a first
	// try waits for its slot. The default is 10s.
	GiveWayAfter metav1.Duration `json:"giveWayAfter,omitempty"`

	// Backoff is the wait after a first failure. It doubles with each further
	// one, and jitter adds up to a quarter. The default is 15s.
	Backoff metav1.Duration `json:"backoff,omitempty"`
	// MaxBackoff ends the doubling. The default is 10m, or Backoff if that is longer.
	MaxBackoff metav1.Duration `json:"maxBackoff,omitempty"`
	// ParkAfter is how many failures in a row park a key. The default is 6, which takes
	// about eight minutes, so that a brief fault in a registry parks nothing.
	ParkAfter int `json:"parkAfter,omitempty"`
	// ParkFor is how long a parked key waits for one more try, before jitter.
	// A key that is due and does not ask for this long is forgotten. The default is 1h.
	ParkFor metav1.Duration `json:"parkFor,omitempty"`

	// OfferTimeout is how long a slot is held for a waiter that has been woken.
	// The default is 10s. Raise it if the host's queue is often further behind than that.
	OfferTimeout metav1.Duration `json:"offerTimeout,omitempty"`
	// WaiterTimeout is how long a waiter keeps its place without asking.
	// Waiters are told to ask again within a third of it. The default is 90s.
	WaiterTimeout metav1.Duration `json:"waiterTimeout,omitempty"`
	// ReservationTimeout is how long a slot is held for a Job that the handler
	// has not seen. It must exceed the informer's worst lag. The default is 2m,
	// twice the API server's default request timeout.
	ReservationTimeout metav1.Duration `json:"reservationTimeout,omitempty"`
	// DyingTimeout is how long a Job holds its slot once it is being deleted, or
	// its outcome is fixed and only its pods remain. The default is 2m, four
	// times a pod's default grace period.
	DyingTimeout metav1.Duration `json:"dyingTimeout,omitempty"`
}

// ParseConfig reads a Config from YAML or JSON, and validates it.
func ParseConfig(data []byte) (Config, error) { return decode.ValidConfig[Config](data) }

// Validate names every bad field by its JSON path.
func (c Config) Validate() error {
	count := func(name string, n int) field.ErrorList {
		if n < 0 {
			return field.ErrorList{field.Invalid(field.NewPath(name), n, "must not be negative")}
		}
		return nil
	}
	return slices.Concat(
		count("max", c.Max),
		count("maxPerNode", c.MaxPerNode),
		count("maxPerGroup", c.MaxPerGroup),
		check.Duration(field.NewPath("minInterval"), c.MinInterval),
		c.validateScope(),
		count("maxUncollected", c.MaxUncollected),
		count("maxKept", c.MaxKept),
		check.Duration(field.NewPath("giveWayAfter"), c.GiveWayAfter),
		check.Duration(field.NewPath("backoff"), c.Backoff),
		check.Duration(field.NewPath("maxBackoff"), c.MaxBackoff),
		count("parkAfter", c.ParkAfter),
		check.Duration(field.NewPath("parkFor"), c.ParkFor),
		check.Duration(field.NewPath("offerTimeout"), c.OfferTimeout),
		check.Duration(field.NewPath("waiterTimeout"), c.WaiterTimeout),
		check.Duration(field.NewPath("reservationTimeout"), c.ReservationTimeout),
		check.Duration(field.NewPath("dyingTimeout"), c.DyingTimeout),
		c.WithDefaults().validateOrder(),
	).ToAggregate()
}

func (c Config) validateScope() field.ErrorList {
	errs := metav1validation.ValidateLabelSelector(c.Selector, metav1validation.LabelSelectorValidationOptions{}, field.NewPath("selector"))
	for i, namespace := range c.Namespaces {
		errs = append(errs, check.Text(field.NewPath("namespaces").Index(i), namespace, validation.IsDNS1123Label)...)
	}
	return errs
}

// validateOrder checks the durations that must lie within others.
func (c Config) validateOrder() field.ErrorList {
	var errs field.ErrorList
	if limit := c.MaxBackoff.Duration; limit > 0 && limit < c.Backoff.Duration {
		errs = append(errs, field.Invalid(field.NewPath("maxBackoff"), limit.String(),
			fmt.Sprintf("must not be less than backoff, which is %s", c.Backoff.Duration)))
	}
	if limit := c.WaiterTimeout.Duration; limit > 0 && limit < c.OfferTimeout.Duration {
		errs = append(errs, field.Invalid(field.NewPath("waiterTimeout"), limit.String(),
			fmt.Sprintf("must not be less than offerTimeout, which is %s", c.OfferTimeout.Duration)))
	}
	return errs
}

// WithDefaults returns c with its default in each zero field that has one.
func (c Config) WithDefaults() Config {
	orDefault := func(d *metav1.Duration, fallback time.Duration) { d.Duration = cmp.Or(d.Duration, fallback) }
	c.Max = cmp.Or(c.Max, 10)
	c.MaxUncollected = cmp.Or(c.MaxUncollected, 10*min(c.Max, math.MaxInt/10))
	c.MaxKept = cmp.Or(c.MaxKept, 100)
	c.ParkAfter = cmp.Or(c.ParkAfter, 6)
	orDefault(&c.GiveWayAfter, 10*time.Second)
	orDefault(&c.Backoff, 15*time.Second)
	orDefault(&c.MaxBackoff, max(10*time.Minute, c.Backoff.Duration))
	orDefault(&c.ParkFor, time.Hour)
	orDefault(&c.OfferTimeout, 10*time.Second)
	orDefault(&c.WaiterTimeout, 90*time.Second)
	orDefault(&c.ReservationTimeout, 2*time.Minute)
	orDefault(&c.DyingTimeout, 2*time.Minute)
	return c
}

// DeepCopyInto copies c into out, which then shares nothing with it.
func (c *Config) DeepCopyInto(out *Config) {
	*out = *c
	out.Selector = c.Selector.DeepCopy()
	out.Namespaces = slices.Clone(c.Namespaces)
}

// DeepCopy returns a copy that shares nothing with c, or nil for nil.
func (c *Config) DeepCopy() *Config {
	if c == nil {
		return nil
	}
	out := new(Config)
	c.DeepCopyInto(out)
	return out
}
