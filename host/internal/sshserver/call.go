package sshserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/linuxsignal"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/proto/protocol"

	"golang.org/x/crypto/ssh"
)

// StatusFailed is ssh's exit status when the failure is not the command's.
const StatusFailed = 255

var errStdoutClosed = errors.New("the client has closed stdout")

// run runs the channel's call, tells the client how it ended, and closes the channel.
func (s *sessionChannel) run(ctx context.Context, args []string) {
	defer s.channel.Close()
	cmd := s.session.Command(ctx, protocol.SSHProgram, args...)
	// Programs take these two variables to mean that they run under SSH. With them, bash -c reads ~/.bashrc.
	cmd.Env = append([]string{"SSH_CLIENT=127.0.0.1 0 22", "SSH_CONNECTION=127.0.0.1 0 127.0.0.1 22"}, s.env...)
	cmd.Terminal, cmd.Timeout, cmd.HangUp = s.terminal, -1, true
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin{ctx, s}, stdout{s}, s.channel.Stderr()
	err := s.Wake(ctx)
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		ended := make(chan struct{})
		s.running.Go(func() { s.control(cmd, ended) })
		err = cmd.Wait()
		close(ended)
	}
	s.report(cmd.Result, err)
	_ = s.channel.CloseWrite()
}

// control passes the client's window sizes and signals to a call until it has ended.
func (s *sessionChannel) control(cmd *host.Cmd, ended <-chan struct{}) {
	for {
		select {
		case size := <-s.resized:
			_ = cmd.Resize(size) // fails only before Start
		case signal := <-s.signals:
			if err := cmd.Signal(signal); err != nil {
				s.Warn(err.Error())
			}
		case <-ended:
			return
		}
	}
}

// report sends the client the call's exit status or signal, and explains an end that the command has not caused.
func (s *sessionChannel) report(result *host.Result, err error) {
	switch {
	case errors.Is(err, errStdoutClosed):
		s.sendSignal("PIPE")
	case result == nil:
		s.fail(err.Error())
	case result.Outcome == host.Exited:
		s.sendStatus(result.ExitCode)
	case result.Outcome == host.Signaled && linuxsignal.Name(result.Signal) != "":
		s.sendSignal(linuxsignal.Name(result.Signal))
	case result.Outcome == host.Signaled:
		s.sendStatus(128 + int(result.Signal)) // SSH has no name for a real-time signal
	case result.Outcome == host.OutOfMemory:
		s.explain(result.String() + "; give it more with --memory")
		s.sendSignal("KILL")
	case result.StartFailure == host.ProgramNotFound:
		s.fail(fmt.Sprintf("the guest has no %s, as when an older waxvm has booted it; run 'waxvm sleep %s', and try again",
			protocol.SSHProgram, s.session.Name()))
	default:
		s.fail(result.String())
	}
}

func (s *sessionChannel) fail(message string) {
	s.explain(message)
	s.sendStatus(StatusFailed)
}

// The three methods below have nobody to tell if the client has gone.

func (s *sessionChannel) explain(message string) {
	message = "waxvm: " + printable.Lines(message) + "\n"
	if s.terminal != nil { // the client's terminal is in raw mode
		message = strings.ReplaceAll(message, "\n", "\r\n")
	}
	_, _ = io.WriteString(s.channel.Stderr(), message)
}

func (s *sessionChannel) sendStatus(status int) {
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
}

func (s *sessionChannel) sendSignal(name string) {
	_, _ = s.channel.SendRequest("exit-signal", false, ssh.Marshal(struct {
		Name           string
		CoreDumped     bool
		Text, Language string
	}{Name: name}))
}

// stdin is a call's input. It ends only when the client says that the input is complete.
type stdin struct {
	ctx context.Context // ends when the channel closes
	*sessionChannel
}

func (in stdin) Read(p []byte) (int, error) {
	n, err := in.channel.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	// As under sshd, a terminal's input never ends. A channel that has been cut off also reads as EOF,
	// and the difference is that it can't answer a request.
	if in.terminal == nil {
		if _, err := in.channel.SendRequest("keepalive@openssh.com", true, nil); err == nil {
			return n, io.EOF
		}
	}
	<-in.ctx.Done()
	return n, in.ctx.Err()
}

// stdout is a call's output. Once the client has closed its own stdout, a write fails, which hangs up on the call.
type stdout struct{ *sessionChannel }

func (out stdout) Write(p []byte) (int, error) {
	if out.stdoutClosed.Load() {
		return 0, errStdoutClosed
	}
	return out.channel.Write(p)
}
