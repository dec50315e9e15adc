package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
)

// detachKey is Ctrl-], as in telnet.
const detachKey = 0x1d

// streamFlags say what happens to a call's input and output.
type streamFlags struct {
	stdin bool
	json  bool
}

// A foregroundCall is a call that is connected to waxvm's standard streams. The command may have started
// the call, or attached to one that was running.
type foregroundCall struct {
	streamFlags
	call    *host.Cmd
	session string                  // the session's name, or "" for a throwaway session
	ctx     context.Context         // the call's context
	cancel  context.CancelCauseFunc // ends ctx, which detaches from a call with an ID and kills any other
}

// run starts the call, and returns when the call ends or the user detaches. It then prints any hints about the result.
func (f foregroundCall) run(cmd *cobra.Command, log *stderrlog.Logger) error {
	var stdout, stderr report.Capture
	f.call.Stdout, f.call.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
	if f.json {
		f.call.Stdout, f.call.Stderr = &stdout, &stderr
	}
	err := f.startAndWait(interrupt.NewReader(f.ctx, os.Stdin))
	if f.call.Result == nil {
		if f.ctx.Err() == nil {
			return err
		}
		if f.canReattach() {
			log.Warnf("%s", detachHint(f.session, f.call.ID, "end the call with: waxvm kill"))
		}
		return context.Cause(f.ctx)
	}
	f.printHints(log)
	if f.json {
		return cmp.Or(report.Print(cmd.OutOrStdout(), report.NewOutput(f.call, &stdout, &stderr)), err)
	}
	return err
}

func (f foregroundCall) canReattach() bool { return f.session != "" && f.call.ID != "" }

// startAndWait is the call's Run, with the user's terminal in raw mode if the call has a terminal.
// That is known only after Start, so a gate holds back the streams until the mode has been set.
func (f foregroundCall) startAndWait(stdin io.Reader) error {
	g := &gate{open: make(chan struct{}), in: blockedReader{}, out: f.call.Stdout}
	f.call.Stdout = g
	if f.stdin {
		g.in = stdin
	}
	attaching := len(f.call.Args) == 0
	if f.stdin || attaching && terminal.Is(os.Stdin) {
		f.call.Stdin = g
	}
	if err := f.call.Start(); err != nil {
		return err
	}
	if f.call.HasTerminal() && !f.json && terminal.Is(os.Stdin) {
		restore, err := terminal.MakeRaw(f.ctx, f.call)
		if err != nil {
			f.cancel(err)
		} else {
			defer restore()
			g.in = keyboard{keys: stdin, detachable: f.canReattach(), cancel: f.cancel}
		}
	}
	close(g.open)
	return f.call.Wait()
}

// A gate blocks a call's input and output until open is closed.
type gate struct {
	open chan struct{}
	in   io.Reader
	out  io.Writer
}

func (g *gate) Read(p []byte) (int, error) {
	<-g.open
	return g.in.Read(p)
}

func (g *gate) Write(p []byte) (int, error) {
	<-g.open
	return g.out.Write(p)
}

// A keyboard reads from a terminal in raw mode. It never returns io.EOF, which would close the call's input.
// If the terminal hangs up, or the user presses detachKey, it cancels the call's context instead.
type keyboard struct {
	keys       io.Reader
	detachable bool
	cancel     context.CancelCauseFunc
}

func (k keyboard) Read(p []byte) (int, error) {
	n, err := k.keys.Read(p)
	switch {
	case runtime.GOOS == "windows" && errors.Is(err, io.EOF): // Go reports Ctrl-Z as the end of a console's input
		return copy(p, "\x1a"), nil
	case err != nil:
		k.cancel(interrupt.SignalError(syscall.SIGHUP))
	case k.detachable && bytes.IndexByte(p[:n], detachKey) >= 0:
		k.cancel(interrupt.SignalError(syscall.SIGINT))
	default:
		return n, nil
	}
	return blockedReader{}.Read(p)
}

// A blockedReader keeps a call's input open without sending anything. Its Read never returns,
// which is safe because Cmd.Wait does not wait for reads of Stdin.
type blockedReader struct{}

func (blockedReader) Read([]byte) (int, error) { select {} }
