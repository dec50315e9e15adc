package vsockcmd

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allowed lists the system calls that affect only this process and its open descriptors.
var allowed = []uint32{
	unix.SYS_READ, unix.SYS_READV, unix.SYS_PREAD64, unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_FSTAT, unix.SYS_CLOSE,
	unix.SYS_ACCEPT4, unix.SYS_RECVMSG, unix.SYS_RECVFROM, unix.SYS_SENDMSG, unix.SYS_SENDTO, unix.SYS_SHUTDOWN,
	unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, sysEpollWait, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MADVISE,
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_RESTART_SYSCALL,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
}

// confine installs a seccomp filter on every thread of this process. If a guest took the process over,
// it could use the open descriptors, but could not open a file or socket, or start or signal a process.
func confine() error {
	const (
		load  = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equal = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		has   = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
		ret   = unix.BPF_RET | unix.BPF_K

		number, arch, firstArg, secondArg = 0, 4, 16, 24 // offsets in seccomp_data; for an argument, of its low 32 bits
	)
	allow := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ALLOW}
	deny := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	filter := []unix.SockFilter{{Code: load, K: arch}}
	filter = append(filter, unless(equal, nativeArch, deny)...)
	filter = append(filter, unix.SockFilter{Code: load, K: number})
	for _, call := range allowed {
		filter = append(filter, onlyIf(equal, call, allow)...)
	}
	// These calls are allowed only if one argument passes a test.
	conditional := []struct {
		call, arg uint32
		test      uint16
		value     uint32
	}{
		{unix.SYS_CLONE, firstArg, has, unix.CLONE_THREAD},
		{unix.SYS_TGKILL, firstArg, equal, uint32(os.Getpid())},
		{unix.SYS_FCNTL, secondArg, equal, unix.F_GETFL},
		{unix.SYS_FCNTL, secondArg, equal, unix.F_SETFL},
	}
	for _, rule := range conditional {
		checkArg := onlyIf(rule.test, rule.value, allow)
		body := append([]unix.SockFilter{{Code: load, K: rule.arg}}, checkArg...)
		filter = append(filter, unix.SockFilter{Code: load, K: number})
		filter = append(filter, onlyIf(equal, rule.call, body...)...)
	}
	filter = append(filter, deny)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	const everyThread = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, everyThread, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}

// onlyIf returns instructions that run body if the loaded word passes a test against value, and otherwise skip it.
func onlyIf(test uint16, value uint32, body ...unix.SockFilter) []unix.SockFilter {
	return append([]unix.SockFilter{{Code: test, K: value, Jf: uint8(len(body))}}, body...)
}

// unless is the opposite of onlyIf.
func unless(test uint16, value uint32, body ...unix.SockFilter) []unix.SockFilter {
	return append([]unix.SockFilter{{Code: test, K: value, Jt: uint8(len(body))}}, body...)
}
