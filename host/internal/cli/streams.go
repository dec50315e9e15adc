package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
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

// printHints explains the parts of a result whose cause the command's own output does not show.
func (f foregroundCall) printHints(log *stderrlog.Logger) {
	result, args := f.call.Result, f.call.Args
	if result.OOMKills > 0 && result.Outcome != host.OutOfMemory {
		log.Warnf("the guest ran out of memory and killed %d of the command's processes; give it more with --memory", result.OOMKills)
	}
	if result.ShellWarning != "" {
		log.Print(result.ShellWarning)
	}
	warnOfCheckpoints(log, result)
	warnOfDeniedEgress(log, f.session, result)
	looksLikeScript := len(args) == 1 && f.call.Shell == "" && strings.Contains(args[0], " ")
	if result.StartFailure == host.ProgramNotFound && looksLikeScript {
		log.Warnf("no shell is implied; for a script, write: sh -c %s", shellQuote(args[0]))
	}
}

// warnOfDeniedEgress names each host that the guest was denied during a call, and the flag that would allow it.
func warnOfDeniedEgress(log *stderrlog.Logger, session string, result *host.Result) {
	command := ""
	if session != "" {
		command = "waxvm update " + session + " "
	}
	for _, rule := range result.EgressDenied {
		log.Warnf("the guest was refused %s; allow it with: %s--allow %s", rule, command, shellQuote(rule))
	}
}

// detachHint tells a user who has detached from a call how to attach to it again, and how to end it.
func detachHint(session, id, howToEnd string) string {
	if strings.HasPrefix(id, "-") {
		session += " --"
	}
	return fmt.Sprintf("detached; get back with: waxvm attach %[1]s %[2]s\nor %[3]s %[1]s %[2]s", session, shellQuote(id), howToEnd)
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
