package flagtype

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Count is a whole number, 1 or more.
type Count int

// Type implements pflag.Value.
func (c *Count) Type() string { return "count" }

// String implements pflag.Value.
func (c *Count) String() string { return strconv.Itoa(int(*c)) }

// Set implements pflag.Value.
func (c *Count) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return errors.New("write a whole number, 1 or more")
	}
	*c = Count(n)
	return nil
}

// A CountOrNone is a [Count] or [None]. None is stored as -1, since the library reads a negative number as no limit.
type CountOrNone struct{ Count }

// Set implements pflag.Value.
func (c *CountOrNone) Set(text string) error {
	if text == None {
		c.Count = -1
		return nil
	}
	return c.Count.Set(text)
}

// A Size is a number of bytes. Every unit is binary, however it is spelled: 1G, 1GB and 1GiB are equal.
type Size int64

var sizeUnits = unitsByName(map[int64]string{
	1:       "b",
	1 << 10: "k kb ki kib",
	1 << 20: "m mb mi mib",
	1 << 30: "g gb gi gib",
	1 << 40: "t tb ti tib",
})

// Type implements pflag.Value.
func (s *Size) Type() string { return "size" }

// String implements pflag.Value.
func (s *Size) String() string { return strconv.FormatInt(int64(*s), 10) }

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	// A number without a unit means bytes. If it is under 1 MiB, which no VM can use, the user forgot the unit.
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 1<<20 {
		*s = Size(n)
		return nil
	}
	if bareNumber.MatchString(text) && !isZero(text) {
		return fmt.Errorf("it needs a unit: write %[1]sM or %[1]sG", text)
	}
	n, rest, err := cutQuantity(text, sizeUnits)
	if errors.Is(err, errTooLarge) {
		return err
	}
	if err != nil || rest != "" || n == 0 {
		return errors.New("write a size such as 512M, 2G or 1.5GiB")
	}
	*s = Size(n)
	return nil
}

// A SizeOrNone is a [Size] or [None]. None is stored as -1, since the library reads a negative size as no limit.
type SizeOrNone struct{ Size }

// Set implements pflag.Value.
func (s *SizeOrNone) Set(text string) error {
	if text == None {
		s.Size = -1
		return nil
	}
	return s.Size.Set(text)
}

// A Duration is a length of time. As in the library, zero means the default and a negative value means never.
type Duration time.Duration

// Never is the value of a [Duration] that was given as "never".
const Never = -1

var durationUnits = unitsByName(map[time.Duration]string{
	time.Nanosecond:  "ns",
	time.Microsecond: "us µs",
	time.Millisecond: "ms",
	time.Second:      "s sec secs second seconds",
	time.Minute:      "m min mins minute minutes",
	time.Hour:        "h hr hrs hour hours",
	24 * time.Hour:   "d day days",
})

// Type implements pflag.Value.
func (d *Duration) Type() string { return "duration" }

// String implements pflag.Value.
func (d *Duration) String() string {
	switch {
	case *d < 0:
		return "never"
	case *d == 0:
		return "0"
	}
	return time.Duration(*d).String()
}

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	text, negative := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), "-")
	bare := bareNumber.MatchString(text)
	switch {
	case bare && isZero(text):
		*d = 0
	case text == "never", bare && negative:
		*d = Never
	case bare:
		return fmt.Errorf("it needs a unit: write %[1]ss or %[1]sm", text)
	default:
		total, err := parseDuration(text)
		if err != nil {
			return err
		}
		if negative {
			total = -total
		}
		*d = Duration(total)
	}
	return nil
}

// parseDuration adds up one or more quantities, as in 1h30m.
func parseDuration(text string) (total time.Duration, _ error) {
	for {
		part, rest, err := cutQuantity(text, durationUnits)
		total += part
		switch {
		case errors.Is(err, errTooLarge) || total < 0:
			return 0, errTooLarge
		case err != nil:
			return 0, errors.New("write a time such as 90s, 5m or 1h30m, or never")
		case rest == "":
			return total, nil
		}
		text = rest
	}
}

const numberPattern = `(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})`

var (
	bareNumber  = regexp.MustCompile(`^` + numberPattern + `$`)
	quantity    = regexp.MustCompile(`^` + numberPattern + ` *(\pL+) *`)
	errTooLarge = errors.New("it is too large")
)

func isZero(number string) bool { return strings.Trim(number, "0.") == "" }

// cutQuantity parses the number and unit at the start of text, and returns the text after them.
// It rounds up, so a tiny value does not become zero, which would mean the default.
func cutQuantity[T ~int64](text string, units map[string]T) (value T, rest string, _ error) {
	match := quantity.FindStringSubmatch(text)
	if match == nil || units[match[2]] == 0 {
		return 0, "", strconv.ErrSyntax
	}
	exact, _ := new(big.Rat).SetString(match[1])
	exact.Mul(exact, big.NewRat(int64(units[match[2]]), 1))
	whole := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !exact.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsInt64() {
		return 0, "", errTooLarge
	}
	return T(whole.Int64()), text[len(match[0]):], nil
}

// unitsByName inverts a table that lists the spellings of each unit, separated by spaces.
func unitsByName[T ~int64](names map[T]string) map[string]T {
	units := map[string]T{}
	for unit, list := range names {
		for name := range strings.FieldsSeq(list) {
			units[name] = unit
		}
	}
	return units
}
