package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/doctor"
	"github.com/waxvm/waxvm/host/internal/drivers"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/selftest"
)

func printSelfTest(ctx context.Context, log *stderrlog.Logger, w io.Writer) error {
	fmt.Fprintln(w)
	_, err := selftest.Run(ctx, log.Slog(), func(step selftest.Step) {
		if step.Status != drivers.Skipped {
			fmt.Fprintf(w, "%-6s  %-6s  %6d ms  %s\n", step.Status, step.Name, step.Milliseconds, printable.Line(step.Detail))
		}
	})
	if err != nil {
		return fmt.Errorf("%w; for a report with the guest's console, run waxvm doctor --boot --json", err)
	}
	_, err = fmt.Fprintln(w, "\nGuests work on this machine.")
	return err
}

// printBugReport runs the self-test, if guests can run, and prints everything as JSON for a stranger to read.
func printBugReport(ctx context.Context, log *stderrlog.Logger, w io.Writer, diagnosis doctor.Diagnosis) error {
	test, failure := selftest.Report{Steps: []selftest.Step{}}, errCannotRun
	if diagnosis.OK {
		test, failure = selftest.Run(ctx, log.Slog(), func(selftest.Step) {})
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	diagnosis.OK = failure == nil
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(struct {
		Version string         `json:"version"`
		Machine doctor.Machine `json:"machine"`
		doctor.Diagnosis
		selftest.Report
	}{versionLine(), doctor.DescribeMachine(), diagnosis, test})
	if err == nil {
		_, err = io.WriteString(w, withoutHome(text.String(), os.Getenv("HOME")))
	}
	return cmp.Or(err, failure)
}

// withoutHome shortens the paths in a home directory, whose name is usually the user's, to start with ~.
func withoutHome(text, home string) string {
	if home = strings.TrimRight(home, "/"); home == "" {
		return text
	}
	// The path must start and end there: with the home /root, neither /proc/1/root nor /rootfs is in it.
	// The text is JSON, in which \n or \t can come before a path.
	path := regexp.MustCompile(`(^|[^\w.-]|\\[nt])` + regexp.QuoteMeta(home) + `($|[^\w.-])`)
	return path.ReplaceAllString(text, "${1}~${2}")
}
