//go:build linux

package instance

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/errkind"
)

const panicMark = "Kernel panic"

// oopsStart matches the line with which Linux starts to report a fault of its own. Registers and a stack follow it.
var oopsStart = regexp.MustCompile(`\b(BUG: |kernel BUG at |Oops: |PANIC: |Unable to handle kernel |Internal error: )`)

// HasPanic reports whether a console shows a panic of the guest's kernel.
func HasPanic(console []byte) bool { return bytes.Contains(console, []byte(panicMark)) }

// WithConsole adds the console's last lines to an error, unless the error has a kind and so explains itself.
func WithConsole(err error, console []byte) error {
	if _, hasKind := errkind.Of(err); hasKind {
		return err
	}
	return fmt.Errorf("%w%s", err, lastLines(console))
}

// lastLines formats the end of a console log for an error message. After a kernel panic, it returns the lines
// up to the start of the kernel's report, and then the panic's own line. It leaves out the registers and stacks.
func lastLines(console []byte) string {
	const maxLines, maxLength = 8, 200
	var lines []string
	for line := range strings.Lines(string(console)) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, fmt.Sprintf("\n  %.*s", maxLength, printable.Line(line)))
		}
		if strings.Contains(line, panicMark) {
			if oops := slices.IndexFunc(lines[:len(lines)-1], oopsStart.MatchString); oops >= 0 {
				lines = slices.Delete(lines, oops+1, len(lines)-1)
			}
			break
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return "; the console's last lines:" + strings.Join(lines[max(0, len(lines)-maxLines):], "")
}
