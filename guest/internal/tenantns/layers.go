//go:build linux

package tenantns

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
)

const layersProgram = "/waxvm-layers"

// RunLayers runs waxvm-layers, and calls read with its output. The program is killed if read fails or ctx ends.
// It has the init's own namespaces and rights, so the tenant can't reach it. RunLayers also works before Start.
func (n *Namespaces) RunLayers(ctx context.Context, read func(output io.Reader) error, args ...string) error {
	stdout, theirStdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close()
	stderr, theirStderr, err := os.Pipe()
	if err != nil {
		return errors.Join(err, theirStdout.Close())
	}
	defer stderr.Close()
	child, err := n.children.Start(func() (int, error) {
		return syscall.ForkExec(layersProgram, append([]string{layersProgram}, args...), &syscall.ProcAttr{
			Env: []string{"GOMAXPROCS=1", "GOTRACEBACK=none"}, Files: []uintptr{0, theirStdout.Fd(), theirStderr.Fd()},
		})
	})
	if err := errors.Join(err, theirStdout.Close(), theirStderr.Close()); err != nil {
		return err
	}
	child.WhileUnreaped(func() { _ = sysfile.Write(fmt.Sprintf("/proc/%d/oom_score_adj", child.PID), "1000") }) // it may have exited
	kill := func() { child.Signal(unix.SIGKILL) }
	defer context.AfterFunc(ctx, kill)()

	readErr := read(stdout)
	if readErr != nil {
		kill()
	}
	complaint, _ := io.ReadAll(io.LimitReader(stderr, 4<<10))
	<-child.Exited()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(complaint) > 0:
		return errors.New(string(bytes.TrimSpace(complaint)))
	case child.Status() != 0:
		return cmp.Or(readErr, fmt.Errorf("waxvm-layers ended with %s; the guest may be short of memory", describeExit(child.Status())))
	}
	return readErr
}
