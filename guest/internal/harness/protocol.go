//go:build linux

// Package harness keeps a session's agent program running, and knows the protocol that it speaks.
//
// The harness reads one JSON message per line on stdin. A turn is one such message and the output that
// answers it, up to a JSON line that says "done". During a turn, the harness may get further lines of input,
// and SIGINT. A [Supervisor] restarts the harness when it exits, a [Queue] keeps the turns in order, and
// a [Scanner] finds the end of each turn.
//
// This package starts no process and records nothing. Package calls does both.
package harness

import (
	"bytes"
	"encoding/json"
	"slices"
)

// Args returns the command line for one run of the harness. If resume is set, the harness is told to
// continue from the state that it has saved.
func Args(program [][]byte, resume bool) [][]byte {
	mode := "new"
	if resume {
		mode = "resume"
	}
	return append(slices.Clip(program), []byte("--session-mode"), []byte(mode))
}

// Message returns the line that starts a turn.
func Message(id, text string) []byte { return encode("", id, text) }

// Input returns a line that adds to a running turn.
func Input(id, text string) []byte { return encode("input", id, text) }

func encode(kind, id, text string) []byte {
	line, _ := json.Marshal(struct { // strings can always be encoded
		Type string `json:"type,omitempty"`
		ID   string `json:"id"`
		Text string `json:"text"`
	}{kind, id, text})
	return append(line, '\n')
}

// Done is the end of a turn.
type Done struct {
	Error string // if not empty, the harness says that the turn has failed
	Rest  []byte // the stdout that followed the done line
}

// maxDoneLine is the length beyond which a line can't be the done line.
const maxDoneLine = 64 << 10

// A Scanner finds the done line of one turn in the harness's stdout. It holds back an unfinished line
// only if that line starts with '{', so other output passes through at once.
type Scanner struct {
	ID string // the turn's

	held    []byte
	passing bool // in the middle of a line that is not being held
}

// Scan takes the next piece of stdout, and returns the part that is now known to be the turn's output.
// If it finds the done line, it drops that line and returns a Done.
func (s *Scanner) Scan(data []byte) (output []byte, _ *Done) {
	rest := data
	for part := range bytes.Lines(data) {
		rest = rest[len(part):]
		ended := part[len(part)-1] == '\n'
		s.held = append(s.held, part...)
		candidate := !s.passing && s.held[0] == '{' && len(s.held) <= maxDoneLine
		if candidate && !ended {
			break
		}
		if candidate {
			if failure, done := s.parseDone(s.held); done {
				return output, &Done{Error: failure, Rest: rest}
			}
		}
		output = append(output, s.held...)
		s.held = s.held[:0]
		s.passing = !ended
	}
	return output, nil
}

// Held returns the unfinished line that Scan is holding back. If the harness exits, that line is output too.
func (s *Scanner) Held() []byte { return s.held }

func (s *Scanner) parseDone(line []byte) (failure string, done bool) {
	var event struct {
		Type, ID string
		Error    any // only a string counts
	}
	done = bytes.Contains(line, []byte("done")) && json.Unmarshal(line, &event) == nil && event.Type == "done" && event.ID == s.ID
	failure, _ = event.Error.(string)
	return failure, done
}
