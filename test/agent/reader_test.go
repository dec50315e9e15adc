//go:build linux && slow

package agent

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// patience limits each of the guide's blocks. One may build an image, and Claude Code is slow under emulation.
const patience = 30 * time.Minute

// prelude comes before each block. It routes the allowed names to loopback, takes a free port in place of 3000,
// and gives an emulated guest time to stop a turn.
const prelude = `set -eo pipefail; exec 2>&1
waxvm() {
	case $1 in
	create) command waxvm "$@" --connect-to "api.anthropic.com:443=$MODEL" --connect-to "git.example.com:443=$GIT" --upstream-ca servers.pem ;;
	forward) exec waxvm forward "$2" "0:$3" ;;
	interrupt) command waxvm "$@" --grace 5m ;;
	*) command waxvm "$@" ;;
	esac
}
curl() { command curl --connect-to "localhost:3000:$FORWARDED" "$@"; }
`

// A reader is a new user who runs the shell blocks of a guide, each in a terminal of its own.
type reader struct {
	rig.CLI
	page   manual.Page
	unused []manual.Block // the blocks that the test has neither run nor compared
}

func newReader(t *testing.T, path string) *reader {
	r := &reader{CLI: rig.NewDaemonCLI(t, slices.Concat(rig.StockEnv(t), toolEnv(t))...), page: manual.ReadPage(t, path)}
	r.unused = slices.Clone(r.page.Blocks)
	rig.Must(t, os.Symlink(rig.Root+"/host", r.Home+"/host"))
	return r
}

// toolEnv returns the variables that let a user with an empty home use the real user's go and npm.
func toolEnv(t *testing.T) (env []string) {
	for name, command := range map[string][]string{
		"GOENV": {"go", "env", "GOENV"}, "GOCACHE": {"go", "env", "GOCACHE"}, "GOMODCACHE": {"go", "env", "GOMODCACHE"},
		"npm_config_userconfig": {"npm", "config", "get", "userconfig"}, "npm_config_registry": {"npm", "config", "get", "registry"},
	} {
		value, err := exec.CommandContext(t.Context(), command[0], command[1:]...).Output()
		rig.Must(t, err)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return env
}

// take returns the block that begins with start, and marks it as used.
func (r *reader) take(start string) string {
	r.T.Helper()
	text := manual.FindBlock(r.T, r.page.Path, start)
	r.unused = slices.DeleteFunc(r.unused, func(b manual.Block) bool { return b.Text == text })
	return text
}

// A terminal is a block that is running.
type terminal struct {
	*rig.CLIProcess
	shown string // what the test has read of its stdout and stderr
}

// open starts the block that begins with start.
func (r *reader) open(start string) *terminal {
	r.T.Helper()
	r.T.Log(time.Now().Format(time.TimeOnly), start)
	ctx, cancel := context.WithTimeout(r.T.Context(), patience)
	r.T.Cleanup(cancel)
	p := r.Start(r.Bash(ctx, "-c", prelude+r.take(start)))
	context.AfterFunc(ctx, func() { p.OutPipe.Close() }) // a child of the shell may hold it open
	return &terminal{CLIProcess: p}
}

// await reads up to a line that begins with start, and returns that line.
func (p *terminal) await(start string) string {
	p.T.Helper()
	for {
		line, err := p.Out.ReadString('\n')
		p.shown += line
		if strings.HasPrefix(line, start) {
			return strings.TrimSpace(line)
		} else if err != nil {
			p.T.Fatalf("no line begins with %q in:\n%s", start, p.shown)
		}
	}
}

// finish checks the block's exit status, and returns all that it printed.
func (p *terminal) finish(status int) string {
	p.T.Helper()
	got := p.Finish()
	if got.Status != status {
		p.T.Fatalf("the status is %d, want %d, after:\n%s", got.Status, status, p.shown+got.Stdout)
	}
	return p.shown + got.Stdout
}

// wantShown checks that output is the whole of the guide's block that begins with start.
func (r *reader) wantShown(output, start string) {
	r.T.Helper()
	if want := r.take(start); output != want {
		r.T.Errorf("the output is:\n%s\nbut the guide shows:\n%s", output, want)
	}
}
