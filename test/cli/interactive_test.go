//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// A completer is an interactive bash that has loaded waxvm's completions.
type completer struct{ *terminal }

func startCompleter(c rig.CLI) completer {
	rc := filepath.Join(c.Home, "bashrc")
	rig.Must(c.T, os.WriteFile(rc, []byte(`PS1='prompt>'
source /usr/share/bash-completion/bash_completion && source <(waxvm completion bash) || exit
bind -x '"\C-t": echo "line=$READLINE_LINE=end"; READLINE_LINE='`), 0o600))
	p := onTerminal(c, c.Bash(rig.Context(c.T), "--rcfile", rc, "-i"))
	p.press("", "prompt>")
	return completer{p}
}

// wantCompletion types a line and Tab, and checks what the completion adds.
func (p completer) wantCompletion(typed, added string) {
	p.c.T.Helper()
	p.press("waxvm "+typed+"\t\x14", "line=")
	if got := p.press("", "=end"); got != "waxvm "+typed+added+"=end" {
		p.c.T.Errorf("%q was completed to %q, want %q added", typed, got, added)
	}
	p.press("", "prompt>")
}

func (p completer) exit() {
	p.press("exit 0\r", "exit")
	p.wantExit(0)
}

func TestCLICompletion(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev")
	c.OK("create", "other")
	c.OK("snapshot", "create", "dev", "template")
	c.StopDaemon(unix.SIGTERM)

	p := startCompleter(c)
	for typed, added := range map[string]string{
		"scr":                          "eenshot ",
		"exec d":                       "ev ",
		"exec dev --env-f":             "ile ",
		"exec dev --env-file bashr":    "c ",
		"exec dev -- bashr":            "",
		"info dev o":                   "",
		"rm dev ":                      "other ",
		"attach dev ":                  "",
		"cp bashrc d":                  "ev:",
		"cp bashr":                     "c ",
		"export dev bashr":             "c ",
		"snapshot rm ":                 "template ",
		"image rm t":                   "ools ",
		"create d":                     "",
		"create new --from ":           "template ",
		"create new --on-idle p":       "ause ",
		"run --image t":                "ools ",
		"run --image stock:des":        "ktop ",
		"run --tools t":                "ools:",
		"kill dev build --signal TE":   "RM ",
		"image build --platform=linu":  "x/a",
		"create new --memory=2G --cpu": "s ",
	} {
		p.wantCompletion(typed, added)
	}
	if pid, _ := c.Daemon(); pid >= 0 {
		t.Error("completion started a daemon")
	}

	c.OK("exec", "dev", "--id", "build-7", "true")
	c.OK("exec", "dev", "--id", "b$(touch injected)", "true")
	p.wantCompletion("attach dev b", "uild-7 ")
	p.wantCompletion("attach other b", "")
	if got := rig.CLIJSON[rig.CLISession](c, "info", "other", "--json"); got.State != "asleep" {
		t.Errorf("completion left a session %s", got.State)
	}
	p.exit()
	c.OK("snapshot", "rm", "template")
}

func TestCLIShowsLongWork(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev")
	export, fifo := c.OK("export", "dev", "-", "--without-images"), filepath.Join(c.Home, "fifo")
	rig.Must(t, unix.Mkfifo(fifo, 0o600))
	feed, err := os.OpenFile(fifo, os.O_RDWR, 0)
	rig.Must(t, err)
	defer feed.Close()

	p := startOnTerminal(c, "import", "copy", fifo)
	p.press("", "importing copy") // this shows before any data has arrived
	_, err = feed.WriteString(export[:1024])
	rig.Must(t, err)
	p.press("", "1.0K, ")
	_, err = feed.WriteString(export[1024:])
	rig.Must(t, err)
	rig.Must(t, feed.Close())
	p.wantExit(0)
}
