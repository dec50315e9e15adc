//go:build linux

package calls

import (
	"cmp"
	"context"
	"fmt"

	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// resultOf returns the result of a recorded call that is not running.
func resultOf(record *records.Record) *pb.Result {
	result := cmp.Or(record.GetResult(), records.VMDied())
	result.Undone = record.Undone
	return result
}

// find returns the call that has a key, or nil. If the call is not live, find rebuilds it from its record.
// A serial other than zero selects one run of a service. The caller holds s.mu.
func (s *Server) find(k key, serial uint64) (*call, error) {
	if c := s.live[k]; c != nil && (serial == 0 || serial == c.serial.Load()) {
		return c, nil
	}
	if k.id == "" {
		return nil, nil
	}
	record, err := s.records.Find([]byte(k.id), serial)
	if err != nil && s.shutdownErr != nil { // the records are closed, and the next boot can answer
		err = s.shutdownErr
	}
	if record == nil {
		return nil, err
	}
	c := newCall(s, k)
	c.serial.Store(record.Serial)
	c.record = record
	c.fingerprint = record.Fingerprint
	c.service, c.pid = record.GetService(), record.GetPid()
	c.exited, c.processesGone = true, true
	c.result = resultOf(record)
	c.in.originalDigest = record.GetInput()
	c.out.log = record.Log
	c.out.end = c.result.GetStdoutBytes() + c.result.GetStderrBytes()
	return c, nil
}

// findOrFail is like find, but it takes s.mu itself, and a missing call is an error.
func (s *Server) findOrFail(k key, serial uint64) (*call, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.find(k, serial)
	if c == nil && err == nil {
		err = errNoCall(k)
	}
	return c, err
}

// waitUntilRunning waits while the call is starting, and fails if the call has ended. The caller holds c.mu.
func (c *call) waitUntilRunning(ctx context.Context) error {
	if err := c.waitLocked(ctx, func() bool { return c.started || c.exited }); err != nil {
		return err
	}
	if c.exited {
		return errkind.NotFound.Errorf("the call %q has ended", c.key.id)
	}
	return nil
}

func errNoCall(k key) error {
	return errkind.NotFound.Errorf("no call has the ID %.256q", k.id)
}

// recordStart writes the call's record to disk, if the call has an ID. The call must not run before that.
func (c *call) recordStart(command *pb.Command) error {
	if c.key.id == "" {
		return nil
	}
	record, err := c.server.records.Begin([]byte(c.key.id), command)
	if err != nil {
		return fmt.Errorf("record the call: %w", err)
	}
	c.serial.Store(record.Serial)
	c.update(func() { c.record, c.out.log = record, record.Log })
	c.reportStart(command)
	return nil
}

// recordResult flushes the disk, and records the result. It does nothing for a call without a record.
func (c *call) recordResult(result *pb.Result) error {
	if c.record == nil {
		return nil
	}
	c.mu.Lock()
	c.record.Pid = c.pid // stored with the result, which saves a write at the start
	input := c.in.originalDigest
	if c.terminal != nil {
		input = nil // a retry can't be expected to type the same keys
	}
	c.mu.Unlock()
	return c.server.records.End(c.record, result, input)
}
