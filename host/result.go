package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host/internal/linuxsignal"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Outcome is how a call ended.
type Outcome string

// The outcomes of a call.
const (
	Exited      Outcome = "exited"
	Signaled    Outcome = "signaled"
	TimedOut    Outcome = "timed_out"
	OutOfMemory Outcome = "out_of_memory"
	NotStarted  Outcome = "not_started"
	// Interrupted means that the VM or the tenant's namespaces ended while the call ran, or that
	// [Session.Interrupt] stopped the turn.
	// The call may have done none, some or all of its work.
	Interrupted Outcome = "interrupted"
)

// StartFailure is why a call did not start.
type StartFailure string

// The reasons for which a call does not start.
const (
	ProgramNotFound      StartFailure = "program_not_found"
	ProgramNotExecutable StartFailure = "program_not_executable"
	BadDirectory         StartFailure = "bad_directory"
	BadUser              StartFailure = "bad_user"
	OutOfResources       StartFailure = "out_of_resources"
)

var (
	outcomes = map[pb.Outcome]Outcome{
		pb.Outcome_OUTCOME_EXITED:        Exited,
		pb.Outcome_OUTCOME_SIGNALED:      Signaled,
		pb.Outcome_OUTCOME_TIMED_OUT:     TimedOut,
		pb.Outcome_OUTCOME_OUT_OF_MEMORY: OutOfMemory,
		pb.Outcome_OUTCOME_NOT_STARTED:   NotStarted,
		pb.Outcome_OUTCOME_INTERRUPTED:   Interrupted,
	}
	startFailures = map[pb.StartFailure]StartFailure{
		pb.StartFailure_START_FAILURE_NOT_FOUND:      ProgramNotFound,
		pb.StartFailure_START_FAILURE_NOT_EXECUTABLE: ProgramNotExecutable,
		pb.StartFailure_START_FAILURE_DIRECTORY:      BadDirectory,
		pb.StartFailure_START_FAILURE_USER:           BadUser,
		pb.StartFailure_START_FAILURE_EXHAUSTED:      OutOfResources,
	}
)

// A Result says how a call ended, and what resources its processes had used by then.
type Result struct {
	Outcome      Outcome
	ExitCode     int            // -1 unless Outcome is Exited
	Signal       syscall.Signal // the Linux signal that ended the main process, or 0
	StartFailure StartFailure   // set if Outcome is NotStarted and the cause is a known one
	Reason       string         // explains NotStarted or Interrupted, for people to read
	OOMKills     int            // how many of the call's processes were killed for lack of memory

	WallTime    time.Duration
	CPUTime     time.Duration
	PeakMemory  int64 // in bytes, including the page cache that the call filled
	StdoutBytes int64
	StderrBytes int64

	// EgressDenied describes the connections that the session was denied while the call ran, as up to 8 rules
	// for [Spec.Allow]. The tenant chooses these host names, so review them before you allow them.
	EgressDenied []string

	// ShellWarning is empty unless the call's [Cmd.Shell] could not save all that the script changed.
	// It then says what is missing and why. Show it to whoever writes the next script.
	ShellWarning string

	// These three are set only for a call or turn with an ID, in a session with [Spec.Checkpoints].
	ChangedFiles      bool   // a file, or one of its times, changed while the call ran
	Overlapped        bool   // another call ran meanwhile, so the two share their changes; services don't count
	CheckpointWarning string // says that the call has no checkpoint, or that a full disk has cost older calls theirs

	// Undone reports that an undo or a restore has since taken the session's files back to before the call ended.
	// The call's ID still never runs again.
	Undone bool
}

// resultOf converts a result from a guest, and sanitizes every field that the guest could abuse.
func resultOf(r *pb.Result) *Result {
	if r == nil {
		return nil
	}
	result := &Result{
		Outcome:      cmp.Or(outcomes[r.GetOutcome()], Interrupted),
		ExitCode:     -1,
		Signal:       syscall.Signal(r.GetSignal() & 0x7f),
		StartFailure: startFailures[r.GetStartFailure()],
		Reason:       fmt.Sprintf("%.4096s", printable.Lines(r.GetReason())),
		OOMKills:     int(r.GetOomKills()),
		WallTime:     r.GetWallTime().AsDuration(),
		CPUTime:      r.GetCpuTime().AsDuration(),
		PeakMemory:   r.GetPeakMemory(),
		StdoutBytes:  r.GetStdoutBytes(),
		StderrBytes:  r.GetStderrBytes(),
		ShellWarning: warningOf(r.GetShellWarning()),

		ChangedFiles:      r.GetChangedFiles(),
		Overlapped:        r.GetOverlapped(),
		CheckpointWarning: warningOf(r.GetCheckpointWarning()),
		Undone:            r.GetUndone(),
	}
	for _, text := range r.GetEgressDenied() {
		if len(result.EgressDenied) < protocol.MaxEgressDenied && isCanonicalRule(text) {
			result.EgressDenied = append(result.EgressDenied, text)
		}
	}
	if result.Outcome == Exited {
		result.ExitCode = int(r.GetExitCode() & 0xff)
	}
	return result
}

// warningOf makes a guest's warning one printable line of bounded length.
func warningOf(text string) string { return fmt.Sprintf("%.4096s", printable.Line(text)) }

// isCanonicalRule reports whether text is a valid egress rule, in the form that an honest guest reports.
func isCanonicalRule(text string) bool {
	rule, err := outbound.ParseRule(text)
	return err == nil && text == protocol.RuleFor(rule.Pattern, rule.Port)
}

// Success reports whether the call exited with code 0.
func (r *Result) Success() bool { return r.ExitCode == 0 && r.Outcome == Exited }

func (r *Result) String() string {
	switch r.Outcome {
	case Exited:
		return fmt.Sprintf("exit status %d", r.ExitCode)
	case Signaled:
		return "signal: " + linuxsignal.Describe(r.Signal)
	case TimedOut:
		return "timed out"
	case OutOfMemory:
		return "killed: the guest ran out of memory"
	case NotStarted:
		return "could not start: " + r.Reason
	default:
		return "interrupted: " + r.Reason
	}
}

// An ExitError is the result of a call that ran and did not succeed.
// It matches [ErrInterrupted] if the call was interrupted, and [ErrOutputLost] if there are [Cmd.Gaps].
type ExitError struct {
	*Result
	// Stderr is the last 32 KiB of the call's stderr, if [Cmd.Output] collected it.
	Stderr []byte

	gaps []Gap
}

func (e *ExitError) Error() string {
	if len(e.gaps) > 0 {
		return fmt.Sprintf("%v, and %v", e.Result, outputLost(e.gaps))
	}
	return e.String()
}

// Is lets [errors.Is] match [ErrInterrupted] and [ErrOutputLost].
func (e *ExitError) Is(target error) bool {
	return target == ErrInterrupted && e.Outcome == Interrupted || target == ErrOutputLost && len(e.gaps) > 0
}

func outputLost(gaps []Gap) error {
	return fmt.Errorf("%w, first the %d bytes from offset %d; have a call write long output to a file", ErrOutputLost, gaps[0].Length, gaps[0].Offset)
}

// A StartError is the result of a call whose program never ran.
// It matches [fs.ErrNotExist] if there is no such program, and [ErrExhausted] if a resource ran out.
type StartError struct {
	*Result
}

func (e *StartError) Error() string { return e.String() }

// Is lets [errors.Is] match [fs.ErrNotExist] and [ErrExhausted].
func (e *StartError) Is(target error) bool {
	return target == fs.ErrNotExist && e.StartFailure == ProgramNotFound ||
		target == ErrExhausted && e.StartFailure == OutOfResources
}

// err returns the result as an error, or nil if the call succeeded.
func (r *Result) err(gaps []Gap) error {
	switch {
	case r.Success():
		return nil
	case r.Outcome == NotStarted:
		return &StartError{r}
	default:
		return &ExitError{Result: r, gaps: gaps}
	}
}
