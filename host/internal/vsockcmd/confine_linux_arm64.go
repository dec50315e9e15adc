package vsockcmd

import "golang.org/x/sys/unix"

const (
	nativeArch   = unix.AUDIT_ARCH_AARCH64
	sysEpollWait = unix.SYS_EPOLL_PWAIT
)
