package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/printable"
)

// A listing is how a command shows a list: as a table for people, or with --json as an array of R.
type listing[T, R any] struct {
	heads  []string
	row    func(T) []string
	report func(T) R
}

// give has cmd print what list returns.
func (l listing[T, R]) give(cmd *cobra.Command, list func(args []string) ([]T, error)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, err := list(args)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), reportsOf(all, l.report))
		}
		t := newTable(cmd.OutOrStdout())
		t.row(l.heads...)
		for _, item := range all {
			t.row(l.row(item)...)
		}
		return t.Flush()
	}
	return cmd
}

// reportsOf never returns nil, which would be null.
func reportsOf[T, R any](all []T, report func(T) R) []R {
	reports := make([]R, len(all))
	for i, item := range all {
		reports[i] = report(item)
	}
	return reports
}

// printJSON prints a value on one line.
func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// A table lines up text for people. No cell can act on a terminal, or pass for another cell or row.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable.Line(cell)
	}
	fmt.Fprintln(t, strings.Join(cells, "\t"))
}

func timeText(t time.Time) string { return t.Local().Format(time.DateTime) }

// sizeText writes bytes as a size flag takes them.
func sizeText(n int64) string {
	const units = "BKMGT"
	unit := 0
	for ; n > 0 && n%1024 == 0 && unit < len(units)-1; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%d%c", n, units[unit])
}

// roomText writes bytes roughly, for a size that was measured.
func roomText(n int64) string {
	const units = "KMGT"
	size, unit := float64(n)/1024, 0
	for ; size >= 1024 && unit < len(units)-1; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f%c", size, units[unit])
}
