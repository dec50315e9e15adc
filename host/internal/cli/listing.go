package cli

import (
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// A listing describes how a command prints a list of T: as a table, or with --json as an array of R.
type listing[T, R any] struct {
	headers []string
	row     func(T) []string
	report  func(T) R

	optional string // the header of a column that is left out if all its cells are empty
}

// bind adds --json to cmd, and makes cmd print what list returns.
func (l listing[T, R]) bind(cmd *cobra.Command, list func(args []string) ([]T, error)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, err := list(args)
		if err != nil {
			return err
		}
		if *asJSON {
			return report.Print(cmd.OutOrStdout(), report.List(all, l.report))
		}
		return l.printTable(cmd.OutOrStdout(), all)
	}
	return cmd
}

func (l listing[T, R]) printTable(w io.Writer, all []T) error {
	column := slices.Index(l.headers, l.optional)
	omit := l.optional != "" && !slices.ContainsFunc(all, func(item T) bool { return l.row(item)[column] != "" })
	t := newTable(w)
	add := func(cells []string) {
		if omit {
			cells = slices.Concat(cells[:column], cells[column+1:])
		}
		t.row(cells...)
	}
	add(l.headers)
	for _, item := range all {
		add(l.row(item))
	}
	return t.Flush()
}

// collect gathers items into a slice. It limits their number and size, because a guest can invent any number of them.
func collect[T any](items iter.Seq2[T, error], size func(T) int, tooLong error) (all []T, _ error) {
	const maxItems, maxBytes = 1_000_000, 256 << 20
	bytes := 0
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		bytes += size(item)
		all = append(all, item)
		if len(all) > maxItems || bytes > maxBytes {
			return nil, tooLong
		}
	}
	return all, nil
}

// A table aligns text in columns. It escapes each cell, so that a cell can't act on the terminal or fake another cell or row.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable.Line(cell)
	}
	fmt.Fprintln(t, strings.Join(cells, "\t"))
}

func formatTime(t time.Time) string { return t.Local().Format(time.DateTime) }
