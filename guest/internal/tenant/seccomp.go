//go:build linux

package tenant

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/bpf"
)

// nativeArch identifies the only system call ABI that the tenant may use.
func nativeArch() uint32 {
	return map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
}

// x32Bit is set in the number of every system call of the x32 ABI.
const x32Bit = 1 << 30

// These are offsets in struct seccomp_data. Only the low 32 bits of an argument count, as in the kernel.
const numberAt, archAt, firstArgAt, secondArgAt, thirdArgAt = 0, 4, 16, 24, 32

// These are the verdicts of a filter.
const (
	allow       = unix.SECCOMP_RET_ALLOW
	deny        = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	unsupported = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	noSuchIoctl = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOTTY)
)

// seccompFilter denies vsock, which no namespace confines. It also denies the ways around that check:
// io_uring, which can create a socket without calling socket, and other ABIs, whose numbers differ.
//
// It also hides the ioctls of btrfs, with which a tenant could make subvolumes where its containers are. The ioctls
// that share a file's blocks have the same type, and are allowed.
func seccompFilter() ([]unix.SockFilter, error) {
	const ioctlType, btrfsType = 0xff00, 0x9400
	return bpf.Assemble(
		bpf.LoadWord(archAt),
		bpf.IfEqual(nativeArch(), bpf.Next, "unsupported"),
		bpf.LoadWord(numberAt),
		bpf.IfAtLeast(x32Bit, "unsupported", bpf.Next),
		bpf.IfEqual(unix.SYS_IO_URING_SETUP, "unsupported", bpf.Next),
		bpf.IfEqual(unix.SYS_IOCTL, "ioctl", bpf.Next),
		bpf.IfEqual(unix.SYS_SOCKET, bpf.Next, "allow"),
		bpf.LoadWord(firstArgAt),
		bpf.IfEqual(unix.AF_VSOCK, "deny", "allow"),

		bpf.Label("ioctl"),
		bpf.LoadWord(secondArgAt),
		bpf.IfEqual(unix.FICLONE, "allow", bpf.Next),
		bpf.IfEqual(unix.FICLONERANGE, "allow", bpf.Next),
		bpf.IfEqual(unix.FIDEDUPERANGE, "allow", bpf.Next),
		bpf.And(ioctlType),
		bpf.IfEqual(btrfsType, bpf.Next, "allow"),
		bpf.Return(noSuchIoctl),

		bpf.Label("allow"), bpf.Return(allow),
		bpf.Label("deny"), bpf.Return(deny),
		bpf.Label("unsupported"), bpf.Return(unsupported),
	)
}

// netfilterFilter denies netfilter, which in this kernel is configured only through netlink. It denies BPF too.
// It relies on seccompFilter to deny other ABIs.
func netfilterFilter() ([]unix.SockFilter, error) {
	return bpf.Assemble(
		bpf.LoadWord(numberAt),
		bpf.IfEqual(unix.SYS_BPF, "deny", bpf.Next),
		bpf.IfEqual(unix.SYS_SOCKET, bpf.Next, "allow"),
		bpf.LoadWord(firstArgAt),
		bpf.IfEqual(unix.AF_NETLINK, bpf.Next, "allow"),
		bpf.LoadWord(thirdArgAt),
		bpf.IfEqual(unix.NETLINK_NETFILTER, "deny", "allow"),

		bpf.Label("allow"), bpf.Return(allow),
		bpf.Label("deny"), bpf.Return(deny),
	)
}

// installFilter applies a filter to this thread and its future children, unless err is set.
// It does not set no_new_privs, which would break sudo.
func installFilter(filter []unix.SockFilter, err error) error {
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
