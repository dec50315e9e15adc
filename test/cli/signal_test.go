//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCLILeavesNothingWhenStopped(t *testing.T) {
	for _, way := range []struct {
		name string
		stop func(p *rig.CLIProcess, vm []int) error
		want int
		says string
	}{
		{"Ctrl-C", func(p *rig.CLIProcess, _ []int) error { return syscall.Kill(-p.Process.Pid, syscall.SIGINT) }, 130, ""},
		{"kill -9", func(p *rig.CLIProcess, _ []int) error { return p.Process.Kill() }, -1, ""},
		{"closed stdout", func(p *rig.CLIProcess, _ []int) error { return p.OutPipe.Close() }, 141, ""},
		{"dead VM", func(_ *rig.CLIProcess, vm []int) error { return unix.PidfdSendSignal(vm[0], unix.SIGKILL, nil, 0) }, 125, "interrupted"},
	} {
		t.Run(way.name, func(t *testing.T) {
			c := rig.NewSeededCLI(t)
			p := rig.StartStoppable(c, "run", "-q", "sh", "-c", "trap '' INT PIPE; while :; do echo tick; sleep 0.1; done")
			p.AwaitLine("tick")
			vm := c.VMProcesses()
			if len(vm) < 2 {
				t.Fatalf("found %d of the VM's processes", len(vm))
			}
			rig.Must(t, way.stop(p, vm))
			got := p.Finish()
			got.Stdout = ""
			if way.says != "" {
				got.WantFailure(t, way.want, way.says)
			} else {
				got.Want(t, rig.CLIResult{Status: way.want})
			}
			if way.want == -1 { // only after SIGKILL may the cleanup finish after the exit
				c.AwaitExits(vm)
			}
			c.WantNothingLeft()
		})
	}
}

// The fake VMM reports that it has started and then never answers, so the signal is sure to come during the boot.
func TestCLIStoppedDuringBoot(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "started")
	rig.Must(t, unix.Mkfifo(fifo, 0o600))
	vmm := fakeVMM(t, "echo >'"+fifo+"'; exec sleep 1000")
	started, err := os.OpenFile(fifo, os.O_RDWR, 0)
	rig.Must(t, err)
	defer started.Close()
	_ = started.SetReadDeadline(time.Now().Add(rig.Timeout))

	c := rig.NewSeededCLI(t, "WAXVM_VMM=qemu", "WAXVM_QEMU="+vmm)
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		p := rig.StartStoppable(c, "run", "-q", "true")
		if _, err := started.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		rig.Must(t, p.Process.Signal(s))
		p.Finish().Want(t, rig.CLIResult{Status: 128 + int(s)})
		c.WantNothingLeft()
	}
}
