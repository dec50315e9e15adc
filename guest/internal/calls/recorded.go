//go:build linux

package calls

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// unfinished is the result of a call whose record has none.
func unfinished() *pb.Result {
	return &pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: "the VM died before the call had a result, and its output is lost"}
}

// find returns the call with a key: one of this boot, or else one rebuilt from its record, or else nil.
// A serial that is not zero picks one run of a service. The caller holds s.mu.
func (s *Server) find(k key, serial uint64) (*call, error) {
	if c := s.live[k]; c != nil && (serial == 0 || serial == c.serial.Load()) {
		return c, nil
	}
	if k.id == "" {
		return nil, nil
	}
	record, err := s.records.Find([]byte(k.id), serial)
	if err != nil && s.stopping != nil { // the records are closed, and the next boot can answer
		err = s.stopping
	}
	if record == nil {
		return nil, err
	}
	c := newCall(s, k)
	c.serial.Store(record.Serial)
	c.fingerprint, c.service, c.record = record.Fingerprint, record.GetService(), record
	c.exited, c.released, c.result = true, true, cmp.Or(record.GetResult(), unfinished())
	c.in.original = record.GetInput()
	c.out.log, c.out.end = record.Log, c.result.GetStdoutBytes()+c.result.GetStderrBytes()
	return c, nil
}

// mustFind is find for a caller that does not hold s.mu, and to whom a missing ID is an error.
func (s *Server) mustFind(k key, serial uint64) (*call, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.find(k, serial)
	if c == nil && err == nil {
		err = errNoCall(k)
	}
	return c, err
}

func errNoCall(k key) error {
	return errkind.NotFound.Errorf("no call has the ID %.256q", k.id)
}

// begin puts the call on record. Nothing may run before that.
func (c *call) begin(command *pb.Command) error {
	if c.key.id == "" {
		return nil
	}
	record, err := c.server.records.Begin([]byte(c.key.id), command)
	if err != nil {
		return fmt.Errorf("record the call: %w", err)
	}
	c.serial.Store(record.Serial)
	c.update(func() { c.record, c.out.log = record, record.Log })
	return nil
}

// end puts the call's result on record, and returns the one to report. The writes of a call that
// has a record are on disk by then, and those of any other call follow right behind its result.
func (c *call) end(result *pb.Result) *pb.Result {
	if c.record == nil {
		c.server.records.FlushSoon()
		return result
	}
	c.mu.Lock()
	input := c.in.original
	if c.terminal != nil {
		input = nil
	}
	c.mu.Unlock()
	if err := c.server.records.End(c.record, result, input); err != nil {
		slog.Error("can't record a result", "error", err)
		result.Outcome, result.Reason = pb.Outcome_OUTCOME_INTERRUPTED, "the call ended, but its writes could not be flushed: "+err.Error()
	}
	return result
}
