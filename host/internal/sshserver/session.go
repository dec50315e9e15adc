package sshserver

import (
	"context"
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/crypto/ssh"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/linuxsignal"
	"github.com/waxvm/waxvm/proto/protocol"
)

const (
	maxVariables      = 128 // that a client may set for one call, as in OpenSSH
	maxPendingSignals = 16  // that wait for a call to start
)

// A sessionChannel is a channel of the type that SSH calls a session. It runs at most one call.
type sessionChannel struct {
	*connection
	channel ssh.Channel

	// Requests set these before the call begins.
	env           []string
	terminal      *host.TerminalSize // nil unless the client has asked for a terminal
	terminalModes []byte
	begun         bool

	// Requests send these to the call, which may still be waiting for a boot.
	resized      chan host.TerminalSize // holds only the latest size
	signals      chan syscall.Signal
	stdoutClosed atomic.Bool // the client can't take any more of stdout

	running sync.WaitGroup
}

// serveSession answers a channel's requests until the channel closes, and then hangs up on its call.
func (c *connection) serveSession(ctx context.Context, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	s := &sessionChannel{
		connection: c, channel: channel,
		resized: make(chan host.TerminalSize, 1), signals: make(chan syscall.Signal, maxPendingSignals),
	}
	defer s.running.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	// Nothing in this loop waits for the guest, since an unread request would block the whole connection.
	for request := range requests {
		args := s.argsFor(request)
		_ = request.Reply(args != nil || s.handle(request), nil) // fails only if the client has gone
		if args != nil {
			s.begun = true
			s.running.Go(func() { s.run(ctx, args) })
		}
	}
}

// argsFor returns the arguments for [protocol.SSHProgram] if a request begins the call, and otherwise nil.
func (s *sessionChannel) argsFor(request *ssh.Request) []string {
	var payload struct{ Text string }
	modes := hex.EncodeToString(s.terminalModes)
	switch {
	case s.begun:
	case request.Type == "shell":
		return []string{protocol.SSHShell, modes}
	case ssh.Unmarshal(request.Payload, &payload) != nil:
	case request.Type == "exec":
		return []string{protocol.SSHExec, modes, payload.Text}
	case request.Type == "subsystem" && payload.Text == "sftp":
		s.terminal = nil // it would alter the packets
		return []string{protocol.SSHSFTP}
	}
	return nil
}

// handle applies a request that doesn't begin the call, and reports whether it was accepted.
func (s *sessionChannel) handle(request *ssh.Request) bool {
	switch request.Type {
	case "env":
		return !s.begun && s.setVariable(request.Payload)
	case "pty-req":
		return !s.begun && s.terminal == nil && s.setTerminal(request.Payload)
	case "window-change":
		return s.resize(request.Payload)
	case "signal":
		return s.signal(request.Payload)
	case "eow@openssh.com":
		s.stdoutClosed.Store(true)
		return true
	case "auth-agent-req@openssh.com":
		s.Warn("your SSH agent is not forwarded, because the guest could use its keys; set ForwardAgent no, and give the session a --secret")
	case "x11-req":
		s.Warn("X11 is not forwarded, because the guest could watch your screen; set ForwardX11 no")
	}
	return false
}

func (s *sessionChannel) setVariable(payload []byte) bool {
	var variable struct{ Name, Value string }
	if ssh.Unmarshal(payload, &variable) != nil || len(s.env) >= maxVariables ||
		variable.Name == "" || strings.Contains(variable.Name, "=") || namesHostLocale(variable.Name, variable.Value) {
		return false
	}
	s.env = append(s.env, variable.Name+"="+variable.Value)
	return true
}

// namesHostLocale reports whether a variable chooses a locale that an image is unlikely to have. Most systems have
// ssh send theirs, and a program whose locale is missing prints warnings and stops reading UTF-8.
func namesHostLocale(name, value string) bool {
	choosesLocale := slices.Contains([]string{
		"LANG", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT",
		"LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME",
	}, name)
	return choosesLocale && value != "C" && value != "POSIX" && !strings.HasPrefix(value, "C.")
}

func (s *sessionChannel) setTerminal(payload []byte) bool {
	var terminal struct {
		Name                         string
		Columns, Rows, Width, Height uint32
		Modes                        []byte
	}
	if ssh.Unmarshal(payload, &terminal) != nil {
		return false
	}
	s.terminal = new(terminalSize(terminal.Rows, terminal.Columns))
	s.terminalModes = terminal.Modes
	if terminal.Name != "" {
		s.env = append(s.env, "TERM="+terminal.Name)
	}
	return true
}

func (s *sessionChannel) resize(payload []byte) bool {
	var size struct{ Columns, Rows, Width, Height uint32 }
	if s.terminal == nil || ssh.Unmarshal(payload, &size) != nil {
		return false
	}
	select {
	case <-s.resized:
	default:
	}
	s.resized <- terminalSize(size.Rows, size.Columns)
	return true
}

// terminalSize converts a client's size. A client that has no terminal of its own sends zeros.
func terminalSize(rows, columns uint32) host.TerminalSize {
	if rows == 0 || columns == 0 {
		return host.TerminalSize{Rows: 24, Columns: 80}
	}
	return host.TerminalSize{Rows: uint16(min(rows, math.MaxUint16)), Columns: uint16(min(columns, math.MaxUint16))}
}

func (s *sessionChannel) signal(payload []byte) bool {
	var signal struct{ Name string }
	if !s.begun || ssh.Unmarshal(payload, &signal) != nil || linuxsignal.Number(signal.Name) == 0 {
		return false
	}
	select {
	case s.signals <- linuxsignal.Number(signal.Name):
		return true
	default:
		return false
	}
}
