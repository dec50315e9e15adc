//go:build linux

// Package ssh tests that OpenSSH's own programs, and those that build on them, reach a session through the
// output of `waxvm ssh-config`.
package ssh

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A user has a session "box", and the output of ssh-config in the file ~/config.
type user struct{ rig.CLI }

func newUser(t *testing.T, createFlags ...string) user {
	u := user{rig.NewDaemonCLI(t)}
	u.create(createFlags...)
	return u
}

func (u user) create(flags ...string) {
	u.OK(append([]string{"create", "box"}, flags...)...)
	// The settings that follow the block are common ones, which must not undo it.
	u.write("config", u.OK("ssh-config")+"Host *\n User me\n ForwardAgent yes\n StrictHostKeyChecking yes\n SendEnv LANG LC_*\n")
}

func (u user) write(name, text string) {
	rig.Must(u.T, os.WriteFile(filepath.Join(u.Home, name), []byte(text), 0o600))
}

// run runs a subtest as the same user.
func (u user) run(name string, test func(u user)) {
	u.T.Run(name, func(t *testing.T) { test(user{u.For(t)}) })
}

// prelude points every client at ~/config. It unsets WAXVM_DIR for them, as an editor wouldn't have it.
const prelude = `set -eo pipefail
	state=$WAXVM_DIR; unset WAXVM_DIR
	waxvm() { WAXVM_DIR=$state command waxvm "$@"; }
	ssh() { command ssh -F ~/config "$@"; }
	scp() { command scp -F ~/config "$@"; }
	sftp() { command sftp -F ~/config "$@"; }
	export GIT_SSH_COMMAND="ssh -F $HOME/config" RSYNC_RSH="ssh -F $HOME/config"
	export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.com
`

func (u user) script(text string) *exec.Cmd { return u.Bash(rig.Context(u.T), "-c", prelude+text) }

// want runs a script on this machine, which must succeed, print stdout, and print nothing on stderr.
func (u user) want(script, stdout string) {
	u.T.Helper()
	u.Start(u.script(script)).Finish().Want(u.T, rig.CLIResult{Stdout: stdout})
}

// ssh returns the command for ssh itself, with no shell around it.
func (u user) ssh(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(u.T), "ssh", append([]string{"-F", "config"}, args...)...)
	cmd.Dir, cmd.Env = u.Home, u.Env
	return cmd
}
