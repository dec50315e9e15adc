//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/mcpclient"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestDiffAndUndo(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev")
	c.Run("diff", "dev").WantFailure(t, 125, "--checkpoints")
	c.Run("update", "dev", "--checkpoints", "20").WantFailure(t, 0, "at the next cold boot")
	c.OK("sleep", "dev")
	if info := rig.CLIJSON[struct{ Checkpoints int }](c, "info", "dev", "--json"); info.Checkpoints != 20 {
		t.Errorf("the session is %+v", info)
	}
	checkProjectRoundTrip(t, c)
	checkUndo(t, c)
	checkGitIgnore(c)
}

// checkGitIgnore makes build output that is too large for a patch, beside tracked files that the same rules match.
func checkGitIgnore(c rig.CLI) {
	c.OK("exec", "dev", "--", "sh", "-ec", `git init -q /srv/repo; cd /srv/repo; printf 'out/\n*.log\n' >.gitignore
		mkdir src; touch kept.log gone.log stale.log src/old.log; git add -f kept.log gone.log`)
	c.OK("exec", "dev", "--id", "build", "-w", "/srv/repo", "--", "sh", "-ec", `rm gone.log stale.log; mkdir out; truncate -s 65M out/big
		for file in kept.log src/old.log src/new.log src/main.c; do echo text >$file; done`)
	c.Run("diff", "dev", "build", "--patch", "--path", "/srv/repo/out").WantFailure(c.T, 125, "64 MiB")
	patch := c.OK("diff", "dev", "build", "--patch", "--gitignore", "--path", "/srv/repo")
	if got := regexp.MustCompile(`(?m)^diff --git \S+`).FindAllString(patch, -1); strings.Join(got, ",") != "diff --git a/gone.log,diff --git a/kept.log,diff --git a/src/main.c" {
		c.T.Errorf("the patch is\n%s", patch)
	}
	c.WantOutput("added    file  0644  /srv/repo/src/main.c\n", "diff", "dev", "build", "--gitignore", "--path", "/srv/repo/src")
	if all := c.OK("diff", "dev", "build", "--gitignore"); !strings.Contains(all, "main.c") || strings.Contains(all, "/out") {
		c.T.Errorf("the list is\n%s", all)
	}
}

// agentsWork is run in the guest's copy of the project.
const agentsWork = `echo two >>text; printf '\0\1' >binary; chmod +x run; mv old new; rm gone; ln -s text link
printf '\033[2J\n' >"$(printf 'odd\033name')"; echo evil >.git/config`

// checkProjectRoundTrip copies a project in, changes it, and brings the changes back as a patch.
func checkProjectRoundTrip(t *testing.T, c rig.CLI) {
	shell := func(script string) {
		t.Helper()
		c.Start(c.Bash(rig.Context(t), "-ec", script)).Finish().Want(t, rig.CLIResult{})
	}
	shell(`umask 022; mkdir app; cd app; git init -q; echo one >text; echo true >run; echo moves >old; echo bye >gone; waxvm cp . dev:/root/app`)
	c.OK("exec", "dev", "--id", "work", "-w", "/root/app", "--", "sh", "-ec", agentsWork)
	c.OK("exec", "dev", "--id", "look", "--", "true")

	c.Run("diff", "dev").Want(t, rig.CLIResult{Stderr: "waxvm: these are the changes of work\n", Stdout: `changed  file  0644  /root/app/.git/config (contents)
added    file  0644  /root/app/binary
removed  file  0644  /root/app/gone
added    link  0777  /root/app/link -> text
renamed  file  0644  /root/app/new (from /root/app/old)
added    file  0644  "/root/app/odd\x1bname"
changed  file  0755  /root/app/run (mode was 0644)
changed  file  0644  /root/app/text (contents)
`})
	c.WantOutput("", "diff", "dev", "--since", "look")
	c.WantOutput(`{"id":"look","dir":"/root/app/.git","overlapped":false,"changes":[]}`+"\n", "diff", "dev", "look", "--json", "--path", "/root/app/.git")
	c.Run("diff", "dev", "nope").WantFailure(t, 125, "work")
	c.Run("diff", "dev", "work", "--patch").WantFailure(t, 125, "--path DIR")

	shell(`waxvm diff dev --since work --patch --path /root/app | git -C app apply
waxvm cp dev:/root/app theirs; diff -r --no-dereference -x .git app theirs; test -x app/run`)
	if config, err := os.ReadFile(filepath.Join(c.Home, "app/.git/config")); err != nil || strings.Contains(string(config), "evil") {
		t.Errorf("the repository's settings are %q (%v)", config, err)
	}

	c.OK("update", "dev", "-w", "/root/app")
	p := startOnTerminal(c, "diff", "dev", "work", "--patch")
	if shown := p.press("", "+two"); strings.Contains(shown, "\x1b[2J") || !strings.Contains(shown, `+\x1b[2J`) {
		t.Errorf("the terminal got %q", shown)
	}
	p.wantExit(0)
}

func checkUndo(t *testing.T, c rig.CLI) {
	got := c.Run("undo", "dev", "work")
	undo := strings.TrimSpace(got.Stdout)
	if got.Status != 0 || !strings.HasSuffix(got.Stderr, "waxvm undo dev "+undo+"\n") {
		t.Fatalf("undo gave %+v", got)
	}
	c.Run("exec", "dev", "--id", "work", "-w", "/root/app", "--", "sh", "-ec", agentsWork).WantFailure(t, 0, "was undone")
	c.WantOutput("gone\nold\nrun\ntext\n", "exec", "dev", "--", "ls")
	table := regexp.MustCompile(`(?ms)RESULT +FILES +COMMAND\nwork .* changed,undone +sh .*^` + undo + ` +undo .* changed +undo work\n\z`)
	if calls := c.OK("calls", "dev"); !table.MatchString(calls) {
		t.Errorf("the calls are\n%s", calls)
	}
	if offered := c.Run("__completeNoDesc", "diff", "dev", "--since", "un").Stdout; !strings.HasPrefix(offered, undo+"\n") {
		t.Errorf("the completions are %q", offered)
	}

	for range 2 {
		c.WantOutput("redo\n", "undo", "-q", "dev", undo, "--id", "redo")
	}
	c.WantOutput("one\ntwo\n", "exec", "dev", "--", "cat", "text")
	calls := rig.CLIJSON[[]struct {
		ID, Kind, Undoes string
		HasCheckpoint    bool `json:"has_checkpoint"`
		Result           struct {
			ChangedFiles bool `json:"changed_files"`
			Undone       bool
		}
	}](c, "calls", "dev", "--json")
	if len(calls) != 4 || calls[0].Result.Undone || !calls[0].Result.ChangedFiles || calls[3].Kind != "undo" || calls[3].Undoes != undo || !calls[3].HasCheckpoint {
		t.Errorf("after a redo, the calls are %+v", calls)
	}
}

func TestMCPDiffAndUndo(t *testing.T) {
	t.Parallel()
	m := mcpclient.Start(rig.NewDaemonCLI(t), "dev", "--checkpoints", "20")
	defer m.Close()
	m.WantTools("bash(command shell? timeout_seconds?)", "diff(id? patch? path? since?)", "edit(new_string old_string path replace_all?)",
		"read(max_lines? path start_line?)", "undo(id?)", "write(content path)")
	changedID := func(reply mcpclient.Reply) string {
		t.Helper()
		match := regexp.MustCompile(`\[ID (\S+) changed files\]`).FindStringSubmatch(reply.Text())
		if match == nil {
			t.Fatalf("the result is %q", reply.Text())
		}
		return match[1]
	}
	script := changedID(m.Bash(`mkdir /srv/job; cd /srv/job; printf '\0' >blob; echo first >notes; seq 9999 >wordy`))
	edit := changedID(m.Call("edit", `{"path": "/srv/job/notes", "old_string": "first", "new_string": "second"}`))
	write := changedID(m.Call("write", `{"path": "/srv/job/extra", "content": "x"}`))
	m.Bash("cat notes").WantSuccess(t, "second\n[ID mcp-")

	m.Call("diff", `{}`).WantSuccess(t, "added    file  0644  /srv/job/extra\n[changes in / by "+write+"]")
	m.Call("diff", `{"id": %s, "patch": true}`, edit).WantSuccess(t, "-first\n+second\n")
	since := m.Call("diff", `{"id": %s, "since": true, "patch": true, "path": "/srv/job"}`, script)
	for _, want := range []string{"[binary contents are not shown]\ndiff --git a/extra", "+second\n", "[the rest is cut"} {
		since.WantSuccess(t, want)
	}
	m.Call("undo", `{"id": "nope"}`).WantFailure(t, "nope")
	m.Call("undo", `{}`).WantSuccess(t, "as they were before "+write)
	m.Bash("ls /srv/job; cat /srv/job/notes").WantSuccess(t, "blob\nnotes\nwordy\nsecond\n")
	m.Call("undo", `{"id": %s}`, script).WantSuccess(t, "To take this back, undo undo-")
	m.Call("read", `{"path": "/srv/job/notes"}`).WantFailure(t, "no such file")
}
