//go:build linux

package rig

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// A KillableDaemon is a `waxvm serve` that a test kills and starts again. Its VMs are not jailed.
type KillableDaemon struct {
	t     *testing.T
	dir   string
	flags []string
	cmd   *exec.Cmd
}

// StartKillableDaemon serves a state directory until the test ends.
func StartKillableDaemon(t *testing.T, dir string, flags ...string) *KillableDaemon {
	t.Helper()
	d := &KillableDaemon{t: t, dir: dir, flags: flags}
	d.Start()
	t.Cleanup(d.Kill)
	return d
}

// Start starts the daemon after a Kill, and returns once it is serving.
func (d *KillableDaemon) Start() {
	d.t.Helper()
	d.cmd = exec.Command(filepath.Join(BinDir, "waxvm"), append([]string{"serve"}, d.flags...)...)
	d.cmd.Env = append(os.Environ(), "WAXVM_DIR="+d.dir, "WAXVM_JAIL=off")
	log, err := d.cmd.StderrPipe()
	Must(d.t, errors.Join(err, d.cmd.Start()))
	lines := bufio.NewReader(log)
	ReadUntil(d.t, lines, "msg=serving")
	go func() { _, _ = io.Copy(io.Discard, lines) }()
}

// Kill ends the daemon with SIGKILL. It fails the test if the daemon had already exited.
func (d *KillableDaemon) Kill() {
	d.t.Helper()
	_ = d.cmd.Process.Kill()
	if err := d.cmd.Wait(); d.cmd.ProcessState.Exited() {
		d.t.Errorf("the daemon had ended by itself: %v", err)
	}
}

// PID returns the ID of the daemon's latest process.
func (d *KillableDaemon) PID() int { return d.cmd.Process.Pid }
