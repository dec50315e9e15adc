package vsockcmd

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allowed are the system calls that work only on this process and the descriptors that it has.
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

// confine leaves every thread of this process nothing but its descriptors, so that a guest that took it over
// could open no file or socket, and start or signal no process.
func confine() error {
	const (
		load  = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equal = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		has   = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
		ret   = unix.BPF_RET | unix.BPF_K

		number, arch, firstArg, secondArg = 0, 4, 16, 24 // offsets in seccomp_data; of an argument, the low 32 bits
	)
	allow := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ALLOW}
	deny := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	filter := []unix.SockFilter{{Code: load, K: arch}, {Code: equal, K: nativeArch, Jt: 1}, deny, {Code: load, K: number}}
	for _, call := range allowed {
		filter = append(filter, unix.SockFilter{Code: equal, K: call, Jf: 1}, allow)
	}
	for _, only := range []struct {
		call, arg uint32
		test      uint16
		value     uint32
	}{
		{unix.SYS_CLONE, firstArg, has, unix.CLONE_THREAD},
		{unix.SYS_TGKILL, firstArg, equal, uint32(os.Getpid())},
		{unix.SYS_FCNTL, secondArg, equal, unix.F_GETFL},
		{unix.SYS_FCNTL, secondArg, equal, unix.F_SETFL},
	} {
		filter = append(filter,
			unix.SockFilter{Code: load, K: number}, unix.SockFilter{Code: equal, K: only.call, Jf: 3},
			unix.SockFilter{Code: load, K: only.arg}, unix.SockFilter{Code: only.test, K: only.value, Jf: 1}, allow)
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
