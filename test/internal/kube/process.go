//go:build linux

package kube

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// A process is a server that this package started.
type process struct {
	cmd    *exec.Cmd
	log    string // the path of its output
	exited chan struct{}
}

// startProcess starts a program that writes to the file log, and that dies with this process.
func startProcess(log, program string, args ...string) (*process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()

	p := &process{cmd: exec.Command(program, args...), log: log, exited: make(chan struct{})}
	p.cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // etcd 3.4 asks for this on arm64
	p.cmd.Stdout, p.cmd.Stderr = output, output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// Linux sends Pdeathsig when the thread that started the child ends, so this thread must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // the status stays in ProcessState
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// await returns once ready returns nil. It polls, because a server that is starting offers no event.
func (p *process) await(ctx context.Context, ready func() error) error {
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended with %v; its log ends:\n%s", p.cmd.Args[0], p.cmd.ProcessState, p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w; its log ends:\n%s", p.cmd.Args[0], err, p.logTail())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (p *process) logTail() string {
	log, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-4096):])
}

// kill returns when the process has exited.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if the process has exited already
	<-p.exited
}
