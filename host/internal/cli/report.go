package cli

import (
	"unicode/utf8"

	"github.com/waxvm/waxvm/host"
)

// A report is what --json prints for a call. Its names are a promise, documented in docs/cli.md.
type report struct {
	idReport
	resultReport
	Gaps []gap `json:"gaps,omitempty"`

	Stdout       string `json:"stdout"`
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StdoutGap    gap    `json:"stdout_gap,omitzero"`
	Stderr       string `json:"stderr"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	StderrGap    gap    `json:"stderr_gap,omitzero"`
}

type idReport struct {
	ID       string `json:"id,omitempty"`
	IDBase64 []byte `json:"id_base64,omitempty"`
}

type resultReport struct {
	Outcome      host.Outcome      `json:"outcome"`
	ExitCode     *int              `json:"exit_code"`
	Signal       *int              `json:"signal"`
	StartFailure host.StartFailure `json:"start_failure,omitempty"`
	Reason       string            `json:"reason,omitempty"`
	OOMKills     int               `json:"oom_kills"`
	EgressDenied []string          `json:"egress_denied,omitempty"`
	ShellWarning string            `json:"shell_warning,omitempty"`

	WallSeconds     float64 `json:"wall_seconds"`
	CPUSeconds      float64 `json:"cpu_seconds"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	StdoutBytes     int64   `json:"stdout_bytes"`
	StderrBytes     int64   `json:"stderr_bytes"`
}

func reportOf(call *host.Cmd, stdout, stderr *capture) report {
	r := report{idReport: idReportOf(call.ID), resultReport: resultReportOf(call.Result)}
	// An interrupted call has no count of its own.
	r.StdoutBytes, r.StderrBytes = max(r.StdoutBytes, stdout.total), max(r.StderrBytes, stderr.total)
	for _, g := range call.Gaps {
		r.Gaps = append(r.Gaps, gap{Offset: g.Offset, Bytes: g.Length})
	}
	r.Stdout, r.StdoutBase64, r.StdoutGap = streamOf(stdout)
	r.Stderr, r.StderrBase64, r.StderrGap = streamOf(stderr)
	return r
}

func idReportOf(id string) idReport {
	if utf8.ValidString(id) {
		return idReport{ID: id}
	}
	return idReport{ID: id, IDBase64: []byte(id)}
}

func resultReportOf(result *host.Result) resultReport {
	r := resultReport{
		Outcome:         result.Outcome,
		StartFailure:    result.StartFailure,
		Reason:          result.Reason,
		OOMKills:        result.OOMKills,
		EgressDenied:    result.EgressDenied,
		ShellWarning:    result.ShellWarning,
		WallSeconds:     result.WallTime.Seconds(),
		CPUSeconds:      result.CPUTime.Seconds(),
		PeakMemoryBytes: result.PeakMemory,
		StdoutBytes:     result.StdoutBytes,
		StderrBytes:     result.StderrBytes,
	}
	if result.Outcome == host.Exited {
		r.ExitCode = &result.ExitCode
	}
	if result.Signal != 0 {
		r.Signal = new(int(result.Signal))
	}
	return r
}

// streamOf returns a stream as text, and also as bytes if JSON's text can't hold it exactly.
func streamOf(c *capture) (text string, exact []byte, missing gap) {
	data, missing := c.kept()
	if !utf8.Valid(data) {
		exact = data
	}
	return string(data), exact, missing
}
