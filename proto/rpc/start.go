package rpc

import (
	"bytes"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The limits of a Start, in bytes.
const (
	maxID      = 256
	maxArg     = 128<<10 - 1 // one argument or environment entry, as in Linux
	maxCommand = 1 << 20     // all arguments and entries together, or a message for the harness
)

// CheckStart returns an error if a Start is invalid. It makes the checks that don't depend on the guest.
func CheckStart(s *pb.Start) error {
	switch c := s.GetCommand(); {
	case len(s.GetId()) > maxID:
		return errkind.Invalid.Errorf("the call's ID has %d bytes, and the limit is %d", len(s.GetId()), maxID)
	case len(s.GetToken()) != 16:
		return errkind.Invalid.Errorf("the call's token has %d bytes, and must have 16", len(s.GetToken()))
	case s.GetOffset() < 0:
		return errkind.Invalid.Errorf("offset %d is negative", s.GetOffset())
	case c == nil:
		return nil
	case c.Message != nil && c.GetService():
		return errkind.Invalid.Errorf("a message can't be a service")
	case !c.GetService() && (c.GetRestart() || c.GetPort() != 0):
		return errkind.Invalid.Errorf("only a service can restart or name a port; give the call a service's name")
	case c.GetOpenStdin() && len(s.GetId()) == 0:
		return errkind.Invalid.Errorf("only a call with an ID can leave its input open, since others find it by that ID")
	case c.GetPort() > math.MaxUint16:
		return errkind.Invalid.Errorf("a service's port must be from 1 to 65535")
	case c.GetRestart() && c.GetTimeout().AsDuration() > 0:
		return errkind.Invalid.Errorf("a service that restarts can't have a timeout; run its program under timeout(1) instead")
	case c.Message != nil:
		return checkTurn(s.GetId(), c.GetMessage())
	case c.GetService():
		if err := protocol.CheckName("service", string(s.GetId())); err != nil {
			return err
		}
	}
	return checkCommand(s.GetCommand())
}

// CheckUndo returns an error if an UndoRequest is invalid.
func CheckUndo(r *pb.UndoRequest) error {
	for _, id := range [][]byte{r.GetId(), r.GetUndoId()} {
		if len(id) == 0 || len(id) > maxID {
			return errkind.Invalid.Errorf("an undo needs the ID of a call and an ID of its own, each of 1 to %d bytes", maxID)
		}
	}
	return nil
}

func checkTurn(id []byte, message string) error {
	if len(id) == 0 || !utf8.Valid(id) || !utf8.ValidString(message) {
		return errkind.Invalid.Errorf("a message needs an ID, and both must be UTF-8, since the harness gets them as JSON")
	}
	if len(message) > maxCommand {
		return errkind.Invalid.Errorf("the message has %d bytes, and the limit is %d; write the rest to a file", len(message), maxCommand)
	}
	return nil
}

func checkCommand(c *pb.Command) error {
	if len(c.GetArgs()) == 0 {
		return errkind.Invalid.Errorf("no command given")
	}
	if c.GetShell() != "" {
		if err := protocol.CheckName("shell", c.GetShell()); err != nil {
			return err
		}
		if len(c.GetArgs()) != 1 {
			return errkind.Invalid.Errorf("a call in a shell is one script, not %d arguments", len(c.GetArgs()))
		}
	}
	for _, entry := range c.GetEnv() {
		if bytes.IndexByte(entry, '=') < 1 {
			return errkind.Invalid.Errorf("environment entry %.40q is not NAME=value", entry)
		}
	}
	total := 0
	for i, text := range slices.Concat(c.GetArgs(), c.GetEnv(), [][]byte{c.GetDir(), c.GetUser()}) {
		total += len(text) + 9                   // Linux also counts each string's NUL and its 8-byte pointer
		isScript := i == 0 && c.GetShell() != "" // the guest passes it in pieces
		switch {
		case bytes.IndexByte(text, 0) >= 0:
			return errkind.Invalid.Errorf("%.20q... holds a NUL byte, which Linux can't pass to a program; send it on stdin", text)
		case isScript && total > maxCommand:
			return errkind.Invalid.Errorf("the script has %d bytes, and must be under 1 MiB; write it to a file, and run that", len(text))
		case !isScript && len(text) > maxArg:
			return errkind.Invalid.Errorf("%.20q... has %d bytes, and the limit is %d; send it on stdin", text, len(text), maxArg)
		case total > maxCommand:
			return errkind.Invalid.Errorf("the arguments and environment are over the limit of %d bytes; send some on stdin", maxCommand)
		}
	}
	return nil
}
