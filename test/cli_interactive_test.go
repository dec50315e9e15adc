//go:build linux

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A completer is an interactive bash that has loaded waxvm's completions.
type completer struct{ *cliTerminal }

func (c sessionCLI) startCompleter() completer {
	rc := filepath.Join(c.home, "bashrc")
	must(c.t, os.WriteFile(rc, []byte(`PS1='prompt>'
source /usr/share/bash-completion/bash_completion && source <(waxvm completion bash) || exit
bind -x '"\C-t": echo "line=$READLINE_LINE=end"; READLINE_LINE='`), 0o600))
	p := c.onTerminal(c.bash(testContext(c.t), "--rcfile", rc, "-i"))
	p.press("", "prompt>")
	return completer{p}
}

// expect types a line and Tab, and wants the line to grow by just that much.
func (p completer) expect(typed, added string) {
	p.c.t.Helper()
	p.press("waxvm "+typed+"\t\x14", "line=")
	if got := p.press("", "=end"); got != "waxvm "+typed+added+"=end" {
		p.c.t.Errorf("%q was completed to %q, want %q added", typed, got, added)
	}
	p.press("", "prompt>")
}

func (p completer) exit() {
	p.press("exit 0\r", "exit")
	p.expectExit(0)
}

func TestCLICompletion(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev")
	c.ok("create", "other")
	c.ok("snapshot", "create", "dev", "template")
	c.stopDaemon(unix.SIGTERM)

	p := c.startCompleter()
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
		"run --image stock:d":          "esktop ",
		"run --tools t":                "ools:",
		"kill dev build --signal TE":   "RM ",
		"image build --platform=linu":  "x/a",
		"create new --memory=2G --cpu": "s ",
	} {
		p.expect(typed, added)
	}
	if pid, _ := c.daemon(); pid >= 0 {
		t.Error("completion started a daemon")
	}

	c.ok("exec", "dev", "--id", "build-7", "true")
	c.ok("exec", "dev", "--id", "b$(touch injected)", "true")
	p.expect("attach dev b", "uild-7 ")
	p.expect("attach other b", "")
	if got := cliJSON[cliSession](c, "info", "other", "--json"); got.State != "asleep" {
		t.Errorf("completion left a session %s", got.State)
	}
	p.exit()
	c.ok("snapshot", "rm", "template")
}

func TestCLIShowsLongWork(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev")
	export, fifo := c.ok("export", "dev", "-", "--without-images"), filepath.Join(c.home, "fifo")
	must(t, unix.Mkfifo(fifo, 0o600))
	feed, err := os.OpenFile(fifo, os.O_RDWR, 0)
	must(t, err)
	defer feed.Close()

	p := c.startOnTerminal("import", "copy", fifo)
	p.press("", "importing copy") // while nothing comes
	_, err = feed.WriteString(export[:1024])
	must(t, err)
	p.press("", "1.0K, ")
	_, err = feed.WriteString(export[1024:])
	must(t, err)
	must(t, feed.Close())
	p.expectExit(0)
}

func TestCLIBuildsASourceOnce(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	source := directorySaying(t, t.TempDir(), "one")
	var all []*cliProcess
	for _, name := range []string{"a", "b", "c", "d"} {
		all = append(all, c.start(c.command("create", name, "--image", source)))
	}
	var said string
	for _, p := range all {
		got := p.wait()
		if said += got.stderr; got.status != 0 {
			t.Errorf("got %#v", got)
		}
	}
	if strings.Count(said, "building the image") != 1 {
		t.Errorf("want one build, but they said:\n%s", said)
	}
}
