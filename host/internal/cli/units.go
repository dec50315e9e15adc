package cli

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A count is a flag that takes a whole number from 1.
type count int

func (c *count) Type() string   { return "count" }
func (c *count) String() string { return strconv.Itoa(int(*c)) }

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return errors.New("write a whole number, 1 or more")
	}
	*c = count(n)
	return nil
}

// A size is a flag that takes bytes. Every unit is binary, however it is spelled.
type size int64

var sizeUnits = spellings(map[int64]string{
	1:       "b",
	1 << 10: "k kb ki kib",
	1 << 20: "m mb mi mib",
	1 << 30: "g gb gi gib",
	1 << 40: "t tb ti tib",
})

func (s *size) Type() string   { return "size" }
func (s *size) String() string { return strconv.FormatInt(int64(*s), 10) }

func (s *size) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	// No VM has a use for less than a mebibyte, so a smaller number was not meant as bytes.
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 1<<20 {
		*s = size(n)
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
	*s = size(n)
	return nil
}

// A sizeOrNone is a size that can also be none. As in the library, that is negative.
type sizeOrNone struct{ size }

func (f *sizeOrNone) Set(text string) error {
	if text == none {
		f.size = -1
		return nil
	}
	return f.size.Set(text)
}

// A duration is a flag that takes a time. As in the library, zero is the default and negative is never.
type duration time.Duration

const never = -1

var durationUnits = spellings(map[time.Duration]string{
	time.Nanosecond:  "ns",
	time.Microsecond: "us µs",
	time.Millisecond: "ms",
	time.Second:      "s sec secs second seconds",
	time.Minute:      "m min mins minute minutes",
	time.Hour:        "h hr hrs hour hours",
	24 * time.Hour:   "d day days",
})

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	switch {
	case *d < 0:
		return "never"
	case *d == 0:
		return "0"
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	text, negative := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), "-")
	switch bare := bareNumber.MatchString(text); {
	case bare && isZero(text):
		*d = 0
	case text == "never", bare && negative:
		*d = never
	case bare:
		return fmt.Errorf("it needs a unit: write %[1]ss or %[1]sm", text)
	default:
		total, err := sumOfTimes(text)
		if err != nil {
			return err
		}
		if *d = duration(total); negative {
			*d = -*d
		}
	}
	return nil
}

// sumOfTimes reads one or more quantities, as in 1h30m.
func sumOfTimes(text string) (total time.Duration, _ error) {
	for {
		part, rest, err := cutQuantity(text, durationUnits)
		switch total += part; {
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

// cutQuantity reads the number and unit at the start of text. It rounds up, so only zero gives zero.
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

func spellings[T ~int64](names map[T]string) map[string]T {
	units := map[string]T{}
	for unit, list := range names {
		for name := range strings.FieldsSeq(list) {
			units[name] = unit
		}
	}
	return units
}
