package imagebuild

import (
	"fmt"

	"github.com/waxvm/waxvm/host/internal/printable"
)

// A StepError is the failure of one instruction of a Dockerfile.
type StepError struct {
	Line         int      // where the instruction starts, counted from 1
	Instruction  string   // as the Dockerfile has it, joined into one line; empty if it can't be parsed
	Output       string   // the last lines that it printed, with control characters escaped
	EgressDenied []string // the rules that the build lacked, as in [host.Result]
	Err          error    // the cause
}

func (e *StepError) Error() string {
	text := fmt.Sprintf("line %d of the Dockerfile: ", e.Line)
	if e.Instruction != "" {
		text += abbreviate(e.Instruction) + ": "
	}
	text += e.Err.Error()
	if e.Output != "" {
		text += "; its last output:\n" + e.Output
	}
	return text
}

func (e *StepError) Unwrap() error { return e.Err }

// abbreviate makes an instruction fit for one line of a message.
func abbreviate(instruction string) string {
	const shown = 160
	text := []rune(printable.Line(spaces.ReplaceAllString(instruction, " ")))
	if len(text) > shown {
		return string(text[:shown]) + "..."
	}
	return string(text)
}
