//go:build linux

package tenant

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/bpf/bpftest"
)

func TestSeccompFilter(t *testing.T) {
	const (
		allow       = unix.SECCOMP_RET_ALLOW
		deny        = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		unsupported = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	)
	filter, err := seccompFilter()
	if err != nil {
		t.Fatal(err)
	}
	native := nativeArch()
	for _, c := range []struct {
		name         string
		arch, number uint32
		firstArg     uint64
		want         uint32
	}{
		{"read", native, unix.SYS_READ, 0, allow},
		{"read of the descriptor that equals AF_VSOCK", native, unix.SYS_READ, unix.AF_VSOCK, allow},
		{"an IP socket", native, unix.SYS_SOCKET, unix.AF_INET, allow},
		{"a vsock", native, unix.SYS_SOCKET, unix.AF_VSOCK, deny},
		{"a vsock with high bits set", native, unix.SYS_SOCKET, 1<<32 | unix.AF_VSOCK, deny},
		{"io_uring", native, unix.SYS_IO_URING_SETUP, 0, unsupported},
		{"the first x32 call", native, x32Bit, 0, unsupported},
		{"an x32 vsock", native, x32Bit | unix.SYS_SOCKET, unix.AF_VSOCK, unsupported},
		{"32-bit x86", unix.AUDIT_ARCH_I386, unix.SYS_READ, 0, unsupported},
		{"32-bit Arm", unix.AUDIT_ARCH_ARM, unix.SYS_READ, 0, unsupported},
	} {
		// This is the start of a little-endian struct seccomp_data, with each word swapped for bpftest.
		var data []byte
		for _, word := range []uint32{c.number, c.arch, 0, 0, uint32(c.firstArg), uint32(c.firstArg >> 32)} {
			data = binary.BigEndian.AppendUint32(data, word)
		}
		if got := bpftest.Run(t, filter, data); got != c.want {
			t.Errorf("%s: the verdict is %#x, want %#x", c.name, got, c.want)
		}
	}
}
