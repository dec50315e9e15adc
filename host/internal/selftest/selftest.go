//go:build linux

// Package selftest tries waxvm's promises on a real guest, for `waxvm doctor --boot`.
package selftest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/host/internal/drivers"
)

const (
	stepTimeout  = 3 * time.Minute
	consoleLines = 40
)

// A Step is the outcome of one part of the test. Its Detail says what was shown to work, or what went wrong.
type Step struct {
	drivers.Check
	Milliseconds int64 `json:"ms"`
}

// A Report is the outcome of the whole test.
type Report struct {
	Steps   []Step `json:"steps"`
	Console string `json:"console,omitempty"` // the last lines of the guest's console, after a failure
}

// A trial holds what the steps have made so far.
type trial struct {
	log     *slog.Logger
	server  *webServer
	host    *host.Host
	session *host.Session
	forked  *host.Session
}

// Run takes throwaway sessions through each step, and calls onStep as each ends. It skips the steps after a failure,
// which is its error. If ctx ends, Run returns at once, and doesn't count that against a step. No session is left behind.
func Run(ctx context.Context, log *slog.Logger, onStep func(Step)) (report Report, err error) {
	t := &trial{log: log}
	defer func() { err = errors.Join(err, t.close()) }()
	for _, step := range steps {
		outcome := Step{Check: drivers.Check{Name: step.name, Status: drivers.Skipped, Detail: "an earlier step failed"}}
		if err == nil {
			outcome, err = t.try(ctx, step)
			if ctx.Err() != nil {
				return report, ctx.Err()
			}
			if err != nil {
				report.Console = t.console(ctx)
			}
		}
		report.Steps = append(report.Steps, outcome)
		onStep(outcome)
	}
	return report, err
}

func (t *trial) try(ctx context.Context, s step) (Step, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	began := time.Now()
	err := s.do(t, ctx)
	took := time.Since(began).Milliseconds()
	if err == nil && s.check != nil {
		err = s.check(t, ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("it did not end within %v: %w", stepTimeout, err)
	}
	if err != nil {
		return Step{drivers.Check{Name: s.name, Status: drivers.Failed, Detail: err.Error()}, took}, fmt.Errorf("the step %q failed", s.name)
	}
	return Step{drivers.Check{Name: s.name, Status: drivers.Passed, Detail: s.shows}, took}, nil
}

func (t *trial) open() (err error) {
	if t.server, err = startWebServer(); err != nil {
		return err
	}
	t.host, err = host.Open(host.Config{Throwaway: true, Egress: egress.New(egress.Config{}), Logger: t.log})
	return err
}

func (t *trial) close() (err error) {
	if t.host != nil {
		err = t.host.Close()
	}
	if t.server != nil {
		err = errors.Join(err, t.server.Close())
	}
	return err
}

// console returns the last lines of the session's console, or "" if there are none to be had.
func (t *trial) console(ctx context.Context) string {
	if t.session == nil {
		return ""
	}
	logs, _ := t.session.Logs(ctx)
	lines := strings.Split(strings.TrimSpace(string(logs.Console)), "\n")
	return strings.Join(lines[max(0, len(lines)-consoleLines):], "\n")
}
