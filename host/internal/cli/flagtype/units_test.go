package flagtype

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]Size{
		"2G": 2 << 30, "2g": 2 << 30, "2GB": 2 << 30, "2GiB": 2 << 30, "2Gi": 2 << 30, "2 GB": 2 << 30, "2.G": 2 << 30,
		"512m": 512 << 20, "0512M": 512 << 20, "1.5G": 1536 << 20, ".5T": 512 << 30, "4k": 4096, "100B": 100,
		"0.1K": 103, "536870912": 512 << 20,
	} {
		var got Size
		if err := got.Set(text); err != nil || got != want {
			t.Errorf("%q is %d (%v), want %d", text, got, err, want)
		}
	}
}

func TestSizeOrNone(t *testing.T) {
	for text, want := range map[string]Size{"2G": 2 << 30, "none": -1} {
		var got SizeOrNone
		if err := got.Set(text); err != nil || got.Size != want {
			t.Errorf("%q is %d (%v), want %d", text, got.Size, err, want)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "5m": 5 * time.Minute, "5 min": 5 * time.Minute, "250ms": 250 * time.Millisecond,
		"1h30m": 90 * time.Minute, "1 hour 30 minutes": 90 * time.Minute, "1.5H": 90 * time.Minute, "2d": 48 * time.Hour,
		"never": Never, "Never": Never, "-1": Never, "-1s": -time.Second, "0": 0, "0s": 0, "0.1ns": 1,
	} {
		got := Duration(time.Hour)
		if err := got.Set(text); err != nil || time.Duration(got) != want {
			t.Errorf("%q is %v (%v), want %v", text, time.Duration(got), err, want)
		}
	}
}

func TestBadQuantities(t *testing.T) {
	for _, c := range []struct {
		flag  pflag.Value
		says  string
		texts []string
	}{
		{new(Size), "write 512M or 512G", []string{"512"}},
		{new(Size), "write a size", []string{"", "0", "0G", "-1G", "G", "2X", "1,5G", "1G1M", "1e3M", "0x10M"}},
		{new(Size), "too large", []string{"8388608T"}},
		{new(Duration), "write 30s or 30m", []string{"30"}},
		{new(Duration), "write a time", []string{"", "-", "s", "1h30", "1:30", "soon", "2 months"}},
		{new(Duration), "too large", []string{"110000d", "100000d100000d"}},
		{new(Count), "1 or more", []string{"", "0", "-1", "1.5", "two"}},
	} {
		for _, text := range c.texts {
			if err := c.flag.Set(text); err == nil || !strings.Contains(err.Error(), c.says) {
				t.Errorf("the %s %q: got %v, want an error with %q", c.flag.Type(), text, err, c.says)
			}
		}
	}
}

func FuzzSize(f *testing.F) {
	f.Add("1.5GiB")
	f.Add("536870912")
	f.Fuzz(func(t *testing.T, text string) {
		var s, again Size
		if s.Set(text) == nil && (s <= 0 || again.Set(s.String()+"B") != nil || again != s) {
			t.Errorf("%q is %d, which reads back as %d", text, s, again)
		}
	})
}

// A text that time.ParseDuration also accepts has the same value here, apart from rounding.
func FuzzDuration(f *testing.F) {
	f.Add("1h2.5m")
	f.Add("-3µs")
	f.Fuzz(func(t *testing.T, text string) {
		var d Duration
		if d.Set(text) != nil {
			return
		}
		if want, err := time.ParseDuration(text); err == nil && (time.Duration(d)-want).Abs() > time.Duration(len(text)) {
			t.Errorf("%q is %v, want %v", text, time.Duration(d), want)
		}
	})
}
