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

// seccompFilter denies vsock, which no namespace confines. It also denies the ways around that check:
// io_uring, which can create a socket without calling socket, and other ABIs, whose numbers differ.
func seccompFilter() ([]unix.SockFilter, error) {
	// These are offsets in struct seccomp_data. Only the low 32 bits of the argument count, as in the kernel.
	const number, arch, firstArg = 0, 4, 16
	return bpf.Assemble(
		bpf.LoadWord(arch),
		bpf.IfEqual(nativeArch(), bpf.Next, "unsupported"),
		bpf.LoadWord(number),
		bpf.IfAtLeast(x32Bit, "unsupported", bpf.Next),
		bpf.IfEqual(unix.SYS_IO_URING_SETUP, "unsupported", bpf.Next),
		bpf.IfEqual(unix.SYS_SOCKET, bpf.Next, "allow"),
		bpf.LoadWord(firstArg),
		bpf.IfEqual(unix.AF_VSOCK, "deny", "allow"),

		bpf.Label("allow"),
		bpf.Return(unix.SECCOMP_RET_ALLOW),
		bpf.Label("deny"),
		bpf.Return(unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM)),
		bpf.Label("unsupported"),
		bpf.Return(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS)),
	)
}

// installSeccompFilter applies seccompFilter to this thread and its future children.
// It does not set no_new_privs, which would break sudo.
func installSeccompFilter() error {
	filter, err := seccompFilter()
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
