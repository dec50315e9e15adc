//go:build linux && slow

package agent

import (
	"crypto/rand"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/examples/agent/standin"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const (
	work          = "/home/agent/work/"
	firstMessage  = "Clone https://git.example.com/shop.git, make its tests pass, and start its dev server."
	claudeProcess = "^/opt/claude/claude --print"
	loop          = "while python3 test.py; do sleep 1; done"
)

type (
	reply     = standin.Reply
	arguments = map[string]any
)

// bash is a reply that runs a command, with the longest timeout that Claude Code allows.
func bash(text, command string) reply {
	return reply{Text: text, Tool: "Bash", Input: arguments{"command": command, "timeout": 600_000}}
}

// TestSlowClaudeCode follows docs/guides/claude-code.md with the published Claude Code, and checks the output that the guide shows.
func TestSlowClaudeCode(t *testing.T) {
	key := "sk-ant-made-up-" + rand.Text()
	model, err := standin.Start(key, nil)
	rig.Must(t, err)
	t.Cleanup(model.Close)
	git, gitCertificate := serveShop(t)
	r := newReader(t, "docs/guides/claude-code.md")
	r.Env = append(r.Env, "MODEL="+model.Address, "GIT="+git)
	rig.Must(t, os.WriteFile(r.Home+"/servers.pem", slices.Concat(model.CA, gitCertificate), 0o600))
	rig.Must(t, os.WriteFile(r.Home+"/anthropic.key", []byte(key+"\n"), 0o600))

	r.take("make install") // TestSlowInstall covers this block
	r.open("host/examples/claude-code/build-disk").finish(0)
	r.open("waxvm create").finish(0)
	r.OK("update", "box", "--idle", "never")

	fixShop(r, model)
	forward := r.open("waxvm forward")
	r.Env = append(r.Env, "FORWARDED="+forward.await("127.0.0.1:"))
	wantPage := func() { r.wantShown(r.open("curl").finish(0), "Hello") }
	wantPage()

	steer(r, model)
	interrupt(r, model)
	wantPage()
	interruptHung(r, model)
	wantPage()
	failTurns(r, model)
	wantPage()

	// Claude Code saves its token, so that the disk has one to find.
	model.Script("Save your key.", bash("Saving.", "echo $ANTHROPIC_API_KEY >~/token"))
	r.OK("send", "box", "Save your key.")
	token := strings.TrimSpace(r.OK("exec", "box", "cat", "/home/agent/token"))
	if !strings.HasPrefix(token, "sk-ant-") || token == key {
		t.Fatalf("Claude Code's key is %q", token)
	}
	rig.Must(t, forward.Process.Signal(unix.SIGTERM))
	forward.Finish()
	r.OK("pause", "box")
	wantOnlyToken(r, "memory/ram", token, key)

	resume(r, model)
	r.OK("sleep", "box")
	wantOnlyToken(r, "disk.img", token, key)

	for _, request := range model.Requests() {
		if request.Key != key {
			t.Errorf("the model got the key %q", request.Key)
		}
	}
	for _, block := range r.unused {
		t.Errorf("the test does not use the guide's block %q", block.FirstLine())
	}
}

// fixShop has Claude Code clone the repository, edit it, run its tests and start its server.
func fixShop(r *reader, model *standin.Server) {
	model.Script(firstMessage,
		bash("I'll clone it.", "git clone https://git.example.com/shop.git ."),
		bash("Now the tests.", "python3 test.py"),
		reply{Text: "A test fails. I'll read the code.", Tool: "Read", Input: arguments{"file_path": work + "greeting.py"}},
		reply{Text: "The greeting has a typo.", Tool: "Edit", Input: arguments{"file_path": work + "greeting.py", "old_string": "Helo", "new_string": "Hello"}},
		bash("Now the tests again.", "python3 test.py"),
		reply{Text: "They pass. I'll start the server.", Tool: "Bash", Input: arguments{"command": "python3 server.py", "run_in_background": true}},
		bash("I'll check that it answers.", "curl -s --retry 300 --retry-delay 1 --retry-connrefused localhost:3000"),
		reply{Text: "The tests pass, and the server is on port 3000."})
	r.wantShown(r.open("waxvm send box 'Clone").finish(0), "[stand-in] I'll clone")
	wantHeard(r.T, model, firstMessage, "Cloning into", "Helo, world", "1 test passed", "Hello, world")
}

// steer adds to a turn. The model holds back its second reply until Claude Code has the input.
func steer(r *reader, model *standin.Server) {
	asked, queued := make(chan struct{}, 100), make(chan struct{})
	model.Script("Write a README.", bash("I'll look around first.", "ls"), reply{
		Text: "I'll write it.", Tool: "Write", Input: arguments{"file_path": work + "README.md", "content": "# Shop\n"},
		Before: func() {
			asked <- struct{}{}
			select {
			case <-queued:
			case <-r.T.Context().Done():
			}
		},
	})
	model.Script("Commit it too.", bash("I'll commit it, as you ask.", "git add -A && git commit -qm 'Add a README'"), reply{Text: "The README is committed."})

	send := r.open("waxvm send box --id readme")
	send.await("* Bash ls")
	select {
	case <-asked:
	case <-rig.Context(r.T).Done():
		r.T.Fatal("Claude Code does not ask for a second reply")
	}
	attach := r.open("echo 'Commit it too.'")
	send.await("> ")
	close(queued)
	r.wantShown(send.finish(0), "[stand-in] I'll look")
	r.wantShown(attach.finish(0), "[stand-in] I'll look")
	r.WantOutput("Add a README\n\nREADME.md\ngreeting.py\n", "exec", "box", "git", "show", "--format=%s", "--name-only")
}

// interrupt stops a turn whose command would never end.
func interrupt(r *reader, model *standin.Server) {
	looping := func() bool { return isRunning(r, "-f", "while python3") }
	model.Script("Repeat the tests until one fails.", bash("I'll run them in a loop.", loop))
	claude := r.OK("exec", "box", "pgrep", "-f", claudeProcess)

	send := r.open("waxvm send box --id loop")
	send.await("* Bash")
	rig.PollUntil(r.T, "the loop starts", looping)
	r.open("waxvm interrupt").finish(0)
	r.wantShown(send.finish(125), "[stand-in] I'll run them")
	rig.PollUntil(r.T, "the loop ends", func() bool { return !looping() })
	r.WantOutput(claude, "exec", "box", "pgrep", "-f", claudeProcess)
}

// interruptHung stops a turn that Claude Code can't end. waxvm kills the harness, and Claude Code must go with it.
func interruptHung(r *reader, model *standin.Server) {
	model.Script("Hang.", bash("Goodbye.", "kill -STOP $PPID"))
	send := r.Start(r.Command("send", "box", "--id", "hang", "Hang."))
	rig.PollUntil(r.T, "Claude Code hangs", func() bool { return isRunning(r, "--runstates", "T", "-f", claudeProcess) })
	r.OK("interrupt", "box", "hang", "--grace", "1s")
	if got := send.Finish(); got.Status != 125 || !strings.Contains(got.Stderr, "interrupted") {
		r.T.Errorf("the turn gives %+v", got)
	}
	rig.PollUntil(r.T, "Claude Code ends", func() bool { return !isRunning(r, "-f", claudeProcess) })
}

// isRunning reports whether pgrep finds a process in the guest.
func isRunning(r *reader, args ...string) bool {
	got := r.Run(append([]string{"exec", "box", "pgrep"}, args...)...)
	if got.Status != 0 && got.Status != 1 {
		r.T.Fatalf("pgrep gives %+v", got)
	}
	return got.Status == 0
}

// failTurns has the API fail, the model refuse, and Claude Code die.
func failTurns(r *reader, model *standin.Server) {
	model.Script("Fail.", reply{Status: http.StatusBadRequest, Text: "no such luck"})
	model.Script("Die.", bash("Goodbye.", "kill -KILL $PPID"))
	for _, turn := range []struct{ message, says string }{
		{"Fail.", "400 [stand-in] no such luck"},
		{"stop_reason=refusal", "flagged this message"},
		{"Die.", "signal: killed"},
	} {
		if got := r.Run("send", "box", turn.message); got.Status != 1 || !strings.Contains(got.Stderr, turn.says) {
			r.T.Errorf("%q gives %+v, want a failure with %q", turn.message, got, turn.says)
		}
	}
}

// resume sleeps right after a turn. The model must then hear the whole conversation, up to the last reply of that turn.
func resume(r *reader, model *standin.Server) {
	const boot = "/proc/sys/kernel/random/boot_id"
	before := r.OK("exec", "box", "cat", boot)
	model.Script("Good night.", reply{Text: "Sleep well."})
	r.OK("send", "box", "Good night.")
	r.wantShown(r.open("waxvm sleep").finish(0), "[stand-in] Our conversation")

	last := wantHeard(r.T, model, firstMessage, "Write a README.", "Commit it too.", "interrupted", "Good night.", "Where were we?")
	if !slices.Contains(last.Replied, "[stand-in] Sleep well.") {
		r.T.Errorf("the last reply before the sleep is missing from %q", last.Replied)
	}
	if r.OK("exec", "box", "cat", boot) == before {
		r.T.Error("the guest has not booted again")
	}
}

// wantHeard checks that the model's latest request has these texts in order, and returns that request.
func wantHeard(t *testing.T, model *standin.Server, texts ...string) standin.Request {
	t.Helper()
	requests := model.Requests()
	last := requests[len(requests)-1]
	rest := strings.Join(last.Said, "\n")
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Errorf("the model did not hear %q in its place, but %q", text, last.Said)
			break
		}
	}
	return last
}

// wantOnlyToken searches one of the session's sparse files. Finding the token shows that the search would have found the key.
func wantOnlyToken(r *reader, name, token, key string) {
	path := rig.SessionPath(r.Dir, "box", name)
	if hasToken, hasKey := rig.FileHas(r.T, path, token), rig.FileHas(r.T, path, key); !hasToken || hasKey {
		r.T.Errorf("in %s, the token is found: %t, and the key: %t", name, hasToken, hasKey)
	}
}
