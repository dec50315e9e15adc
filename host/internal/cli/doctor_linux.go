package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/doctor"
	"github.com/waxvm/waxvm/host/internal/printable"
)

func diagnose(ctx context.Context, w io.Writer, asJSON bool) error {
	diagnosis := doctor.Diagnose(ctx)
	var err error
	if asJSON {
		err = report.Print(w, diagnosis)
	} else {
		err = printDiagnosis(w, diagnosis)
	}
	if err != nil || diagnosis.OK {
		return err
	}
	return errors.New("guests can't run until the failed checks are fixed")
}

func printDiagnosis(w io.Writer, d doctor.Diagnosis) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, check := range d.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", check.Status, check.Name, printable.Line(check.Detail))
	}
	if d.VMM != "" {
		fmt.Fprintf(table, "\nGuests would run in %s with %s, because %s.\n", d.VMM, d.Accel, printable.Line(d.VMMReason))
		jail := "without a jail"
		if d.Jailed {
			jail = "in a jail"
		}
		fmt.Fprintf(table, "The VMM would run %s, because %s.\n", jail, printable.Line(d.JailReason))
	}
	return table.Flush()
}
