//go:build linux

package tenant

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A child is a launcher's new process, from its fork until its exec.
//
// A child borrows the launcher's memory and stack while the launcher waits, as after vfork, so nothing is copied for
// it. But it is no thread of the Go runtime. The functions that it runs are marked nosplit, and they must not
// allocate, store a pointer, panic, or call a function without that mark.
//
// Package syscall forks in the same way. Its child can't join a cgroup that only the init may write, or say which of
// its steps has failed.
type child struct {
	// The launcher fills these in. The pointers are to C strings.
	cgroup   int    // the file cgroup.procs of the call's cgroup, which the init has opened
	streams  [3]int // unused if there is a terminal
	terminal *byte
	uid, gid uintptr
	groups   []uint32
	dirs     []*byte
	programs []program
	search   search
	env      []*byte

	// The child fills these in.
	pid    int // in the tenant's PID namespace
	step   step
	index  int           // of the directory or the program that the step is about
	errno  syscall.Errno // why the step failed
	exists bool          // the program that failed is there
}

// A program is a file for a child to try. The arguments end with nil.
type program struct {
	path *byte
	args []*byte
}

// A search says how a child chooses among its programs.
type search int

const (
	onlyProgram   search = iota
	firstExisting        // the first that exists
	firstAllowed         // the first that exists and whose execution is not denied
)

// A step is how far a child has come.
type step int

const (
	stepCgroup step = iota
	stepStreams
	stepGroups
	stepGID
	stepUID
	stepDir
	stepSearch // no program has been found yet
	stepExec
)

// cloneArgs is Linux's struct clone_args.
type cloneArgs struct {
	flags uint64
	_     [7]uint64
}

// vfork makes the system call clone3, and calls runChild in the new process. In the caller, it returns the PID or a
// negated errno.
//
//go:noescape
func vfork(args *cloneArgs, size uintptr, c *child) int

var _ = runChild // linters can't see that vfork calls it

// fork runs c as a child of the init. It returns the child's PID once the child has executed a program or has died.
func (c *child) fork() (int, error) {
	args := cloneArgs{flags: unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_PARENT | unix.CLONE_CLEAR_SIGHAND}
	pid := vfork(&args, unsafe.Sizeof(args), c)
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	return pid, nil
}

//go:nosplit
//go:norace
func runChild(c *child) {
	if c.joinCgroup() && c.setUpStreams() && c.switchUser() && c.changeDir() {
		c.exec()
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 1, 0, 0)
}

// try makes a system call as part of a step, and reports whether the call worked.
//
//go:nosplit
//go:norace
func (c *child) try(s step, trap, a1, a2, a3 uintptr) bool {
	c.step = s
	_, _, c.errno = syscall.RawSyscall(trap, a1, a2, a3)
	return c.errno == 0
}

// joinCgroup works even if the tenant is at its limit of processes, which a fork into the cgroup would not.
//
//go:nosplit
//go:norace
func (c *child) joinCgroup() bool {
	pid, _, _ := syscall.RawSyscall(unix.SYS_GETPID, 0, 0, 0)
	c.pid = int(pid)
	const self = "0"
	return c.try(stepCgroup, unix.SYS_WRITE, uintptr(c.cgroup), uintptr(unsafe.Pointer(unsafe.StringData(self))), 1) &&
		c.try(stepCgroup, unix.SYS_SETSID, 0, 0, 0)
}

// setUpStreams arranges descriptors 0 to 2, and closes all others before any of the tenant's paths is followed. It
// makes the user the owner of the streams, so that the program can open /dev/stdin and the like.
//
//go:nosplit
//go:norace
func (c *child) setUpStreams() bool {
	const all = 1<<32 - 1
	if c.terminal != nil {
		if !c.try(stepStreams, unix.SYS_CLOSE_RANGE, 0, all, 0) || !c.openTerminal() {
			return false
		}
	} else {
		for fd := range c.streams {
			if !c.try(stepStreams, unix.SYS_DUP3, uintptr(c.streams[fd]), uintptr(fd), 0) {
				return false
			}
		}
		if !c.try(stepStreams, unix.SYS_CLOSE_RANGE, 3, all, 0) {
			return false
		}
	}
	for fd := uintptr(0); fd < 3 && c.uid != 0; fd++ {
		// EINVAL means that the ID is out of range, for which switchUser gives a better error.
		if !c.try(stepStreams, unix.SYS_FCHOWN, fd, c.uid, all) && c.errno != unix.EINVAL {
			return false
		}
	}
	return true
}

// openTerminal needs all descriptors to be closed, so that the terminal becomes descriptor 0.
//
//go:nosplit
//go:norace
func (c *child) openTerminal() bool {
	cwd := unix.AT_FDCWD
	return c.try(stepStreams, unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(c.terminal)), unix.O_RDWR) &&
		c.try(stepStreams, unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0) &&
		c.try(stepStreams, unix.SYS_DUP3, 0, 1, 0) &&
		c.try(stepStreams, unix.SYS_DUP3, 0, 2, 0)
}

//go:nosplit
//go:norace
func (c *child) switchUser() bool {
	return c.try(stepGroups, unix.SYS_SETGROUPS, uintptr(len(c.groups)), uintptr(unsafe.Pointer(unsafe.SliceData(c.groups))), 0) &&
		c.try(stepGID, unix.SYS_SETGID, c.gid, 0, 0) &&
		c.try(stepUID, unix.SYS_SETUID, c.uid, 0, 0)
}

//go:nosplit
//go:norace
func (c *child) changeDir() bool {
	for i, dir := range c.dirs {
		c.index = i
		if !c.try(stepDir, unix.SYS_CHDIR, uintptr(unsafe.Pointer(dir)), 0, 0) {
			return false
		}
	}
	return true
}

// exec returns only if no program could be executed.
//
//go:nosplit
//go:norace
func (c *child) exec() {
	c.step = stepSearch
	for i := range c.programs {
		p := &c.programs[i]
		if c.search != onlyProgram && !p.exists() {
			continue
		}
		c.index, c.errno = i, 0
		c.try(stepExec, unix.SYS_EXECVE, uintptr(unsafe.Pointer(p.path)),
			uintptr(unsafe.Pointer(unsafe.SliceData(p.args))), uintptr(unsafe.Pointer(unsafe.SliceData(c.env))))
		c.exists = p.exists()
		if c.search != firstAllowed || c.errno != unix.EACCES {
			return
		}
	}
	if c.step == stepSearch {
		c.errno = unix.ENOENT
	}
}

//go:nosplit
//go:norace
func (p *program) exists() bool {
	cwd := unix.AT_FDCWD
	_, _, errno := syscall.RawSyscall(unix.SYS_FACCESSAT, uintptr(cwd), uintptr(unsafe.Pointer(p.path)), unix.F_OK)
	return errno == 0
}
