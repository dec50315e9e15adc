package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/doctor"
	"github.com/waxvm/waxvm/host/internal/printable"
)

var errCannotRun = errors.New("guests can't run until the failed checks are fixed")

func diagnose(ctx context.Context, log *stderrlog.Logger, w io.Writer, boot, asJSON bool) (err error) {
	diagnosis := doctor.Diagnose(ctx)
	switch {
	case boot && asJSON:
		return printBugReport(ctx, log, w, diagnosis)
	case asJSON:
		err = report.Print(w, diagnosis)
	default:
		err = printDiagnosis(w, diagnosis)
	}
	switch {
	case err != nil:
		return err
	case !diagnosis.OK:
		return errCannotRun
	case boot:
		return printSelfTest(ctx, log, w)
	}
	return nil
}

func printDiagnosis(w io.Writer, d doctor.Diagnosis) error {
	t := newTable(w)
	for _, check := range d.Checks {
		t.row(string(check.Status), check.Name, check.Detail)
	}
	if d.VMM != "" {
		fmt.Fprintf(t, "\nGuests would run in %s with %s, because %s.\n", d.VMM, d.Accel, printable.Line(d.VMMReason))
		jail := "without a jail"
		if d.Jailed {
			jail = "in a jail"
		}
		fmt.Fprintf(t, "The VMM would run %s, because %s.\n", jail, printable.Line(d.JailReason))
	}
	return t.Flush()
}
