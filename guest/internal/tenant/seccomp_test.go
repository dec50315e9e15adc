//go:build linux

package tenant

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/bpf/bpftest"
)

func TestSeccompFilter(t *testing.T) {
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
		if got := verdict(t, filter, c.arch, c.number, c.firstArg); got != c.want {
			t.Errorf("%s: the verdict is %#x, want %#x", c.name, got, c.want)
		}
	}
}

func TestSeccompFilterHidesBtrfs(t *testing.T) {
	filter, err := seccompFilter()
	if err != nil {
		t.Fatal(err)
	}
	const snapshot, sync = 0x50009417, 0x9408
	for request, want := range map[uint64]uint32{
		snapshot: noSuchIoctl, sync: noSuchIoctl, 1<<32 | snapshot: noSuchIoctl,
		unix.FICLONE: allow, unix.FICLONERANGE: allow, unix.FIDEDUPERANGE: allow, unix.TCGETS: allow, 0x940000: allow,
	} {
		if got := verdict(t, filter, nativeArch(), unix.SYS_IOCTL, 3, request); got != want {
			t.Errorf("ioctl %#x: the verdict is %#x, want %#x", request, got, want)
		}
	}
}

func TestNetfilterFilter(t *testing.T) {
	filter, err := netfilterFilter()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name   string
		number uint32
		args   []uint64
		want   uint32
	}{
		{"bpf", unix.SYS_BPF, nil, deny},
		{"netfilter", unix.SYS_SOCKET, []uint64{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER}, deny},
		{"netfilter with high bits set", unix.SYS_SOCKET, []uint64{1<<32 | unix.AF_NETLINK, unix.SOCK_DGRAM, 1<<32 | unix.NETLINK_NETFILTER}, deny},
		{"routes", unix.SYS_SOCKET, []uint64{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, allow},
		{"the IP protocol with netfilter's number", unix.SYS_SOCKET, []uint64{unix.AF_INET, unix.SOCK_RAW, unix.NETLINK_NETFILTER}, allow},
		{"a read with the same arguments", unix.SYS_READ, []uint64{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER}, allow},
	} {
		if got := verdict(t, filter, nativeArch(), c.number, c.args...); got != c.want {
			t.Errorf("%s: the verdict is %#x, want %#x", c.name, got, c.want)
		}
	}
}

// verdict runs a filter on the start of a little-endian struct seccomp_data, with each word swapped for bpftest.
func verdict(t *testing.T, filter []unix.SockFilter, arch, number uint32, args ...uint64) uint32 {
	t.Helper()
	words := []uint32{number, arch, 0, 0}
	for _, arg := range args {
		words = append(words, uint32(arg), uint32(arg>>32))
	}
	var data []byte
	for _, word := range words {
		data = binary.BigEndian.AppendUint32(data, word)
	}
	return bpftest.Run(t, filter, data)
}
