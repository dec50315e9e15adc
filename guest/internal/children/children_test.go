//go:build linux

package children

import (
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func stopAfterExec() (int, error) {
	return syscall.ForkExec("/bin/sh", []string{"sh", "-c", "kill -STOP $$"}, nil)
}

//go:nosplit
//go:norace
func stopBeforeExec() (int, error) {
	pid, _, errno := syscall.RawSyscall(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	if pid == 0 {
		self, _, _ := syscall.RawSyscall(unix.SYS_GETPID, 0, 0, 0)
		_, _, _ = syscall.RawSyscall(unix.SYS_KILL, self, uintptr(unix.SIGSTOP), 0)
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return int(pid), nil
}

func TestAChildThatStopsBeforeItIsKnown(t *testing.T) {
	for _, c := range []struct {
		name         string
		start        func(*Table, func() (int, error)) (*Child, error)
		fork         func() (int, error)
		staysStopped bool
	}{
		{"a program", (*Table).StartProgram, stopAfterExec, true},
		{"a program before its exec", (*Table).StartProgram, stopBeforeExec, false},
		{"a helper", (*Table).Start, stopAfterExec, false},
	} {
		table := newTable()
		child, err := c.start(table, func() (int, error) {
			pid, err := c.fork()
			if err != nil {
				return 0, err
			}
			err = unix.Waitid(unix.P_PID, pid, nil, unix.WSTOPPED|unix.WNOWAIT, nil)
			table.reap()
			table.continueUnexecuted()
			return pid, err
		})
		if err != nil {
			t.Fatal(err)
		}
		if state := string(statFields(child.PID)[0]); (state == "T") != c.staysStopped {
			t.Errorf("%s is in the state %s", c.name, state)
		}
		child.Signal(unix.SIGKILL)
		_, _ = unix.Wait4(child.PID, nil, 0, nil)
	}
}
