//go:build linux

package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// A terminal is a pseudo-terminal with a waxvm in its foreground.
type terminal struct {
	c           rig.CLI
	cmd         *exec.Cmd
	user, slave *os.File
	screen      *bufio.Reader
	modes       unix.Termios // the modes before waxvm started
}

func startOnTerminal(c rig.CLI, args ...string) *terminal {
	c.T.Helper()
	return onTerminal(c, c.Command(args...))
}

func onTerminal(c rig.CLI, cmd *exec.Cmd) *terminal {
	c.T.Helper()
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	rig.Must(c.T, err)
	p := &terminal{c: c, cmd: cmd, user: os.NewFile(uintptr(master), "terminal")}
	c.T.Cleanup(func() { p.user.Close() })
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); err != nil {
		c.T.Fatal(err)
	}
	if p.slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		c.T.Fatal(err)
	}
	c.T.Cleanup(func() { p.slave.Close() })
	p.screen, p.modes = bufio.NewReader(p.user), p.currentModes()
	p.resize(31, 101)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = p.slave, p.slave, p.slave
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	rig.Must(c.T, errors.Join(p.user.SetDeadline(time.Now().Add(rig.Timeout)), p.cmd.Start()))
	return p
}

func (p *terminal) currentModes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(p.slave.Fd()), unix.TCGETS)
	if err != nil {
		p.c.T.Fatal(err)
	}
	return *modes
}

func (p *terminal) resize(rows, columns uint16) {
	if err := unix.IoctlSetWinsize(int(p.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}); err != nil {
		p.c.T.Fatal(err)
	}
}

// press types keys, waits until the screen shows the text until, and returns all that was shown meanwhile.
func (p *terminal) press(keys, until string) string {
	p.c.T.Helper()
	fmt.Fprint(p.user, keys)
	return rig.ReadUntil(p.c.T, p.screen, until)
}

// wantExit checks waxvm's exit status, and that it has restored the terminal's modes.
func (p *terminal) wantExit(status int) {
	p.c.T.Helper()
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status {
		p.c.T.Errorf("waxvm ended with %v, want status %d", err, status)
	}
	if modes := p.currentModes(); modes != p.modes {
		p.c.T.Errorf("the terminal is left with %+v, want %+v", modes, p.modes)
	}
}

func checkTerminal(c rig.CLI) {
	p := startOnTerminal(c, "exec", "dev", "-t", "-e", "PS1=prompt>", "bash", "--norc", "--noediting")
	p.press("", "prompt>")
	p.press("stty size\r", "31 101\r\n")
	p.resize(40, 120)
	p.press("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re''sized\r", "resized")
	p.press("sh -c 'echo run\"\"ning; exec cat'\r", "running")
	p.press("\x1a", "Stopped")
	p.press("", "prompt>")
	p.press("fg\r", "exec cat'\r\n")
	p.press("twice\r", "twice\r\ntwice\r\n")
	p.press("\x03", "prompt>")
	p.press("exit $?\r", "exit")
	p.wantExit(130)

	p = startOnTerminal(c, "exec", "dev", "-t", "sh", "-c", "echo ready; exec sleep 1000")
	p.press("", "ready")
	rig.Must(c.T, p.cmd.Process.Signal(syscall.SIGTERM))
	p.wantExit(143)
}

func checkAttachTerminal(c rig.CLI) {
	c.OK("exec", "dev", "-dt", "--id", "screen", "-e", "PS1=prompt>", "bash", "--norc", "--noediting")
	p := startOnTerminal(c, "attach", "dev", "screen")
	p.press("", "prompt>")
	p.press("X=5; stty size\r", "31 101\r\n")
	p.press("\x1d", "waxvm attach dev screen")
	p.wantExit(130)

	p = startOnTerminal(c, "attach", "dev", "screen")
	p.press("", "31 101\r\n")
	p.press("exit $X\r", "exit")
	p.wantExit(5)
}

func TestCLIRunsOnATerminal(t *testing.T) {
	c := rig.NewSeededCLI(t)
	p := startOnTerminal(c, "run", "-qt", "sh", "-c", "trap 'echo caught; exit 9' INT; stty size; while :; do sleep 0.1; done")
	p.press("", "31 101\r\n")
	p.press("\x03", "caught") // the kernel signals before it echoes, so ^C may come after the end
	p.wantExit(9)
	c.WantNothingLeft()
}
