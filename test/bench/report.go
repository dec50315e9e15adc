package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// The files that a report is saved as.
const (
	mediansFile = "bench.json"
	reportFile  = "bench-samples.json"
	plotFile    = "boot.svg"
	pageFile    = "performance.md"
)

// A report is a run's figures, and what they were measured on.
type report struct {
	Machine  string   `json:"machine"`
	Emulated bool     `json:"emulated"`
	Figures  []figure `json:"figures"`
	Phases   []figure `json:"phases"` // of a start, in order and in milliseconds
}

type figure struct {
	Name    string  `json:"name"`
	What    string  `json:"what,omitempty"`
	Samples samples `json:"samples"`
}

// setMachine describes this host, and the VMM and accelerator that run its guests.
func (r *report) setMachine(vmm, accel string) error {
	cpus, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return err
	}
	_, model, _ := strings.Cut(string(cpus), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	r.Machine = fmt.Sprintf("Measured on %d cores of %s, in %s", runtime.NumCPU(), model, vmm)
	r.Emulated = accel != "kvm" || *machineEmulated
	return nil
}

// record adds a figure, or replaces the figure of that name. A name ends in its unit, unless the figure is a
// ratio.
func (r *report) record(name string, values samples, what string) {
	if i := slices.IndexFunc(r.Figures, func(f figure) bool { return f.Name == name }); i >= 0 {
		r.Figures[i] = figure{name, what, values}
	} else {
		r.Figures = append(r.Figures, figure{name, what, values})
	}
}

// median returns the median of a figure, and reports whether the figure was measured.
func (r *report) median(name string) (float64, bool) {
	i := slices.IndexFunc(r.Figures, func(f figure) bool { return f.Name == name })
	if i < 0 {
		return 0, false
	}
	return r.Figures[i].Samples.quantile(0.5), true
}

// caption returns a paragraph that says where the figures were measured.
func (r *report) caption() string {
	if r.Emulated {
		return r.Machine + ", **emulated**: compare the ratios, not the times.\n\n"
	}
	return r.Machine + ", with KVM.\n\n"
}

// table returns the figures as a Markdown table, aligned for a terminal.
func (r *report) table() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "| Name\t| Median\t| Middle half\t| Samples\t| What |")
	fmt.Fprintln(table, "| ---\t| ---:\t| ---:\t| ---:\t| --- |")
	for _, f := range r.Figures {
		at := func(q float64) string { return rounded(f.Samples.quantile(q)) }
		spread := ""
		if len(f.Samples) > 1 {
			spread = at(0.25) + " to " + at(0.75)
		}
		fmt.Fprintf(table, "| `%s`\t| %s\t| %s\t| %d\t| %s |\n", f.Name, at(0.5), spread, len(f.Samples), f.What)
	}
	_ = table.Flush() // a Builder never fails
	return text.String()
}

// rounded formats a value with about three significant digits. It never drops digits before the decimal point.
func rounded(value float64) string {
	return fmt.Sprintf("%.*f", int(min(max(2-math.Floor(math.Log10(math.Abs(value))), 0), 3)), value)
}

// merged returns the report that was last saved in dir, updated with r's figures. If that report is from another
// machine, it returns just r.
func (r *report) merged(dir string) (*report, error) {
	var old report
	text, err := os.ReadFile(filepath.Join(dir, reportFile))
	if err == nil {
		err = json.Unmarshal(text, &old)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("merge into %s: %w; remove it", reportFile, err)
	}
	if old.Machine != r.Machine || old.Emulated != r.Emulated {
		return r, nil
	}
	for _, f := range r.Figures {
		old.record(f.Name, f.Samples, f.What)
	}
	if r.Phases != nil {
		old.Phases = r.Phases
	}
	return &old, nil
}

// save writes the report's files in dir. One is a copy of page, the text of docs/performance.md, with this
// report's tables.
func (r *report) save(dir, page string) error {
	medians := map[string]float64{"emulated": 0}
	if r.Emulated {
		medians["emulated"] = 1
	}
	for _, f := range r.Figures {
		medians[f.Name] = math.Round(f.Samples.quantile(0.5)*1000) / 1000
	}
	const begin, end = "<!-- make bench writes from here -->\n", "<!-- to here -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644) }
	mediansText, mediansErr := json.MarshalIndent(medians, "", "  ")
	reportText, reportErr := json.Marshal(r)
	err := cmp.Or(mediansErr, reportErr)
	if err == nil {
		err = errors.Join(write(mediansFile, string(mediansText)+"\n"), write(reportFile, string(reportText)+"\n"), write(plotFile, r.plot()))
	}
	if !found {
		return errors.Join(err, fmt.Errorf("%s has lost the lines %q and %q around its table", pageFile, begin, end))
	}
	tables := r.caption() + r.headlineTable() + "\n## All figures\n\n" + r.table()
	return errors.Join(err, write(pageFile, before+begin+"\n"+tables+"\n"+end+after))
}
