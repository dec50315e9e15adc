package report

import (
	"time"
	"unicode/utf8"

	"github.com/waxvm/waxvm/host"
)

// Output is the result and the output of a call that has ended.
type Output struct {
	CallID
	result
	Gaps []gap `json:"gaps,omitempty"`

	Stdout       string `json:"stdout"`
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StdoutGap    gap    `json:"stdout_gap,omitzero"`
	Stderr       string `json:"stderr"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	StderrGap    gap    `json:"stderr_gap,omitzero"`
}

// A CallID is a call's ID. If the ID is not valid UTF-8, its exact bytes are given in base64 too.
type CallID struct {
	ID       string `json:"id,omitempty"`
	IDBase64 []byte `json:"id_base64,omitempty"`
}

type result struct {
	Outcome      host.Outcome      `json:"outcome"`
	ExitCode     *int              `json:"exit_code"`
	Signal       *int              `json:"signal"`
	StartFailure host.StartFailure `json:"start_failure,omitempty"`
	Reason       string            `json:"reason,omitempty"`
	OOMKills     int               `json:"oom_kills"`
	EgressDenied []string          `json:"egress_denied,omitempty"`
	ShellWarning string            `json:"shell_warning,omitempty"`

	ChangedFiles      bool   `json:"changed_files,omitempty"`
	Overlapped        bool   `json:"overlapped,omitempty"`
	Undone            bool   `json:"undone,omitempty"`
	CheckpointWarning string `json:"checkpoint_warning,omitempty"`

	WallSeconds     float64 `json:"wall_seconds"`
	CPUSeconds      float64 `json:"cpu_seconds"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	StdoutBytes     int64   `json:"stdout_bytes"`
	StderrBytes     int64   `json:"stderr_bytes"`
}

// NewOutput describes a call whose Result is set, and whose output went to stdout and stderr.
func NewOutput(call *host.Cmd, stdout, stderr *Capture) Output {
	r := Output{CallID: NewCallID(call.ID), result: newResult(call.Result)}
	// The result of an interrupted call has no byte counts, so use what was received.
	r.StdoutBytes = max(r.StdoutBytes, stdout.total)
	r.StderrBytes = max(r.StderrBytes, stderr.total)
	for _, g := range call.Gaps {
		r.Gaps = append(r.Gaps, gap{Offset: g.Offset, Bytes: g.Length})
	}
	r.Stdout, r.StdoutBase64, r.StdoutGap = encodeStream(stdout)
	r.Stderr, r.StderrBase64, r.StderrGap = encodeStream(stderr)
	return r
}

// NewCallID describes an ID.
func NewCallID(id string) CallID { return CallID{ID: id, IDBase64: unlessUTF8(id)} }

func newResult(from *host.Result) result {
	r := result{
		Outcome:         from.Outcome,
		StartFailure:    from.StartFailure,
		Reason:          from.Reason,
		OOMKills:        from.OOMKills,
		EgressDenied:    from.EgressDenied,
		ShellWarning:    from.ShellWarning,
		WallSeconds:     from.WallTime.Seconds(),
		CPUSeconds:      from.CPUTime.Seconds(),
		PeakMemoryBytes: from.PeakMemory,
		StdoutBytes:     from.StdoutBytes,
		StderrBytes:     from.StderrBytes,

		ChangedFiles:      from.ChangedFiles,
		Overlapped:        from.Overlapped,
		Undone:            from.Undone,
		CheckpointWarning: from.CheckpointWarning,
	}
	if from.Outcome == host.Exited {
		r.ExitCode = &from.ExitCode
	}
	if from.Signal != 0 {
		r.Signal = new(int(from.Signal))
	}
	return r
}

// encodeStream returns a stream as text. If it is not valid UTF-8, which a JSON string can't hold, it also returns the bytes.
func encodeStream(c *Capture) (text string, exact []byte, missing gap) {
	data, missing := c.kept()
	if !utf8.Valid(data) {
		exact = data
	}
	return string(data), exact, missing
}

// A Call is one entry of a session's record of calls.
type Call struct {
	CallID
	Kind    string    `json:"kind"`
	Args    []string  `json:"args"`
	Started time.Time `json:"started"`
	Result  *result   `json:"result"`

	HasCheckpoint bool   `json:"has_checkpoint,omitempty"`
	Undoes        string `json:"undoes,omitempty"`
	UndoesBase64  []byte `json:"undoes_base64,omitempty"`
}

// NewCall describes a call, which may still be running.
func NewCall(call host.Call) Call {
	r := Call{CallID: NewCallID(call.ID), Kind: CallKind(call), Args: nonNil(call.Args), Started: call.Started}
	r.HasCheckpoint, r.Undoes, r.UndoesBase64 = call.HasCheckpoint, call.Undoes, unlessUTF8(call.Undoes)
	if call.Result != nil {
		r.Result = new(newResult(call.Result))
	}
	return r
}

// CallKind returns "service", "turn", "undo" or "call".
func CallKind(call host.Call) string {
	switch {
	case call.Service:
		return "service"
	case call.Turn:
		return "turn"
	case call.Undoes != "":
		return "undo"
	}
	return "call"
}
