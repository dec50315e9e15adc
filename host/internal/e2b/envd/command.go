package envd

import (
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// callIDVariable is the variable in which a client can choose a command's ID, so that the command runs at most once.
const callIDVariable = "WAXVM_CALL_ID"

// A processConfig is a command.
type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct{ Rows, Cols uint16 }
}

func (t *terminal) size() *host.TerminalSize {
	if t == nil {
		return nil
	}
	return &host.TerminalSize{Rows: t.Size.Rows, Columns: t.Size.Cols}
}

// A processEvent has one of its fields.
type processEvent struct {
	Start     *startEvent       `json:"start,omitempty"`
	Data      map[string][]byte `json:"data,omitempty"` // by the name of the stream
	End       *endEvent         `json:"end,omitempty"`
	KeepAlive *empty            `json:"keepalive,omitempty"`
}

type startEvent struct {
	PID int `json:"pid"`
}

type endEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

type processResponse struct {
	Event processEvent `json:"event"`
}

// Environment returns variables as NAME=value entries, in order of name.
func Environment(variables map[string]string) (entries []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if name == "" || strings.Contains(name, "=") {
			return nil, wire.Errorf(http.StatusBadRequest, "%.80q can't name a variable; give a name without '='", name)
		}
		entries = append(entries, name+"="+variables[name])
	}
	return entries, nil
}

// Variables is the inverse of [Environment].
func Variables(entries []string) map[string]string {
	variables := map[string]string{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	return variables
}

// start runs a command as a call with an ID. So the command outlasts its client and the daemon, and its output is kept.
func start(r request, stream *wire.Stream) (err error) {
	in := struct {
		Process processConfig
		PTY     *terminal
		Stdin   bool
	}{Stdin: true}
	if err := stream.ReceiveOnly(&in); err != nil {
		return err
	}
	cmd := r.Session.Command(r.Context(), in.Process.Cmd, in.Process.Args...)
	cmd.Terminal, cmd.OpenStdin, cmd.Timeout = in.PTY.size(), in.Stdin || in.PTY != nil, wire.Timeout(r.Request)
	if cmd.Env, err = Environment(in.Process.Envs); err != nil {
		return err
	}
	if in.Process.Cwd != "" || r.user != "" {
		if cmd.Dir, err = r.resolve(in.Process.Cwd); err != nil {
			return err
		}
	}
	id, hasID := in.Process.Envs[callIDVariable]
	if !hasID {
		id = "e2b-" + rand.Text()
	} else if id == "" {
		return wire.Errorf(http.StatusBadRequest, "%s is empty; give an ID that is the same in each attempt, or leave it out", callIDVariable)
	}
	cmd.ID = id
	return relay(cmd, stream)
}

// connect gives a command's output from its beginning, and its result. The command may have ended.
func connect(r request, stream *wire.Stream) error {
	var in struct{ Process selector }
	if err := stream.ReceiveOnly(&in); err != nil {
		return err
	}
	call, err := r.Session.CallByPID(r.Context(), in.Process.PID)
	if err != nil {
		return err
	}
	return relay(r.Session.Attach(r.Context(), call.ID), stream)
}

// relay starts a Cmd, and sends its PID, its output and its result.
func relay(cmd *host.Cmd, stream *wire.Stream) error {
	announced := make(chan struct{})
	stdout, stderr := &output{"stdout", stream, announced}, &output{"stderr", stream, announced}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if err := cmd.Start(); err != nil {
		close(announced)
		return startFailure(err)
	}
	if cmd.HasTerminal() {
		stdout.name = "pty"
	}
	_ = stream.Send(processResponse{processEvent{Start: &startEvent{cmd.PID()}}}) // if the client has gone, Wait says so
	close(announced)
	stream.KeepAlive(processResponse{processEvent{KeepAlive: &empty{}}})

	err := cmd.Wait()
	switch result := cmd.Result; {
	case result == nil || result.Outcome == host.Interrupted || errors.Is(err, host.ErrOutputLost):
		return err
	case result.Outcome == host.TimedOut:
		return wire.Errorf(http.StatusGatewayTimeout, "the command was killed at its timeout")
	default:
		end := &endEvent{ExitCode: result.ExitCode, Exited: result.Outcome == host.Exited, Status: result.String()}
		if !result.Success() {
			end.Error = end.Status
		}
		return stream.Send(processResponse{processEvent{End: end}})
	}
}

// startFailure keeps a client from taking a missing program for a missing sandbox or process.
func startFailure(err error) error {
	failure, ok := errors.AsType[*host.StartError](err)
	switch {
	case !ok || failure.StartFailure == host.OutOfResources:
		return err
	case failure.StartFailure == host.BadUser:
		return wire.Errorf(http.StatusUnauthorized, "%v", err)
	}
	return wire.Errorf(http.StatusBadRequest, "%v", err)
}

// An output sends what a command writes to one of its streams.
type output struct {
	name      string
	stream    *wire.Stream
	announced <-chan struct{} // is closed once the PID has been sent, which must come first
}

func (o *output) Write(data []byte) (int, error) {
	<-o.announced
	return len(data), o.stream.Send(processResponse{processEvent{Data: map[string][]byte{o.name: data}}})
}
