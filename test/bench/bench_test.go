package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestInterleave(t *testing.T) {
	var order string
	named := func(name string) side {
		return func() (time.Duration, error) {
			order += name
			return time.Duration(len(order)) * time.Millisecond, nil
		}
	}
	a, b, err := interleave(2, named("a"), named("b"))
	if err != nil || order != "abbaab" || !slices.Equal(a, samples{4, 5}) || !slices.Equal(b, samples{3, 6}) {
		t.Errorf("got %v and %v in the order %s (%v)", a, b, order, err)
	}
}

func TestQuantile(t *testing.T) {
	for q, want := range map[float64]float64{0: 1, 0.25: 1.75, 0.5: 3, 1: 100} {
		if got := (samples{100, 2, 1, 4}).quantile(q); got != want {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
}

func TestSave(t *testing.T) {
	const page = "before\n<!-- make bench writes from here -->\nstale\n<!-- to here -->\nafter\n"
	dir := t.TempDir()
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return strings.Join(strings.Fields(string(text)), "")
	}
	for _, step := range []struct {
		name     string
		emulated bool
		want     string
	}{
		{"a", true, `{"a":2,"emulated":1}`},
		{"b", true, `{"a":2,"b":2,"emulated":1}`},
		{"a", true, `{"a":2,"b":2,"emulated":1}`},
		{"d", false, `{"d":2,"emulated":0}`},
	} {
		r := &report{Machine: "Here", Emulated: step.emulated}
		r.record(step.name, samples{1, 2, 9}, "why")
		r, err := r.merged(dir)
		if err == nil {
			err = r.save(dir, page)
		}
		if got := read(mediansFile); err != nil || got != step.want {
			t.Errorf("got %s (%v), want %s", got, err, step.want)
		}
	}
	if got := read(pageFile); !strings.HasSuffix(got, "|`d`|2.00|1.50to5.50|3|why|<!--tohere-->after") || strings.Contains(got, "stale") {
		t.Errorf("the page is %s", got)
	}
}

func TestHeadlines(t *testing.T) {
	var r report
	r.record("call_ms", samples{11, 12, 40}, "")
	r.record("call_vs_floor", samples{1.456}, "")
	r.record("wake_ms", samples{900}, "") // which has no ratio
	_, rows, _ := strings.Cut(r.headlineTable(), "---|\n|")
	if want := " A call | 12.0 ms | 1.46 | a bare fork and exec |\n"; rows != want {
		t.Errorf("got %q, want %q", rows, want)
	}
}

func TestPlot(t *testing.T) {
	r := report{Phases: []figure{{Name: "a <b>", Samples: samples{100}}, {Name: "c", Samples: samples{300}}}}
	var plot struct {
		Bars []struct {
			X     float64 `xml:"x,attr"`
			Width string  `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(r.plot()), &plot); err != nil || len(plot.Bars) != 3 {
		t.Fatalf("got %v (%v)", plot, err)
	}
	if first, second := plot.Bars[1], plot.Bars[2]; first.Width != "112.5" || second.Width != "337.5" || second.X-first.X != 112.5 {
		t.Errorf("the bars are %v", plot.Bars[1:])
	}
}
