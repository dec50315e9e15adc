package envd

import (
	"errors"
	"io"
	"net/http"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A selector names a command.
type selector struct{ PID int }

// runningID returns the ID of a call that still runs.
func (r request) runningID(process selector) (string, error) {
	call, err := r.Session.CallByPID(r.Context(), process.PID)
	if err == nil && call.Result != nil {
		err = wire.Errorf(http.StatusNotFound, "the command with the PID %d has ended (%v)", process.PID, call.Result)
	}
	return call.ID, err
}

type processInfo struct {
	PID    int           `json:"pid"`
	Config processConfig `json:"config"`
}

func listProcesses(r request, _ empty) (listResponse, error) {
	var all list
	for call, err := range r.Session.RunningCalls(r.Context()) {
		if err == nil && !call.Service && !call.Turn && len(call.Args) > 0 {
			err = all.add(processInfo{call.PID, processConfig{call.Args[0], call.Args[1:], Variables(call.Env), call.Dir}})
		}
		if err != nil {
			return nil, err
		}
	}
	return all.as("processes"), nil
}

// An input has one of its fields. A call has only one input, which is its terminal if it has one.
type input struct{ Stdin, PTY []byte }

func (in input) data() []byte { return append(in.Stdin, in.PTY...) }

type inputRequest struct {
	Process selector
	Input   input
}

func sendInput(r request, in inputRequest) (empty, error) {
	id, err := r.runningID(in.Process)
	if err != nil {
		return empty{}, err
	}
	return empty{}, r.Session.SendInput(r.Context(), id, in.Input.data())
}

func streamInput(r request, stream *wire.Stream) error {
	var id string
	for {
		var in struct {
			Start     *struct{ Process selector }
			Data      *struct{ Input input }
			KeepAlive *empty
		}
		err := stream.Receive(&in)
		switch {
		case errors.Is(err, io.EOF):
			return stream.Send(empty{})
		case in.Start != nil && err == nil:
			id, err = r.runningID(in.Start.Process)
		case in.Data != nil && err == nil:
			err = r.Session.SendInput(r.Context(), id, in.Data.Input.data())
		}
		if err != nil {
			return err
		}
	}
}

func closeStdin(r request, in struct{ Process selector }) (empty, error) {
	id, err := r.runningID(in.Process)
	if err != nil {
		return empty{}, err
	}
	return empty{}, r.Session.CloseInput(r.Context(), id)
}

type signalRequest struct {
	Process selector
	Signal  string
}

func sendSignal(r request, in signalRequest) (empty, error) {
	signal, ok := map[string]syscall.Signal{"SIGNAL_SIGKILL": syscall.SIGKILL, "SIGNAL_SIGTERM": syscall.SIGTERM}[in.Signal]
	if !ok {
		return empty{}, wire.Unsupported("any signal but SIGNAL_SIGKILL and SIGNAL_SIGTERM")
	}
	id, err := r.runningID(in.Process)
	if err != nil {
		return empty{}, err
	}
	return empty{}, r.Session.Signal(r.Context(), id, signal)
}

type resizeRequest struct {
	Process selector
	PTY     *terminal
}

func resize(r request, in resizeRequest) (empty, error) {
	id, err := r.runningID(in.Process)
	if err != nil || in.PTY == nil {
		return empty{}, err
	}
	return empty{}, r.Session.Resize(r.Context(), id, *in.PTY.size())
}
