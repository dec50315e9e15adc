//go:build linux

package egress

import (
	"encoding/binary"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/bpf"
)

// synFilter passes the headers of each TCP packet that has SYN as its only flag, and drops all other packets.
func synFilter() ([]unix.SockFilter, error) {
	const flagsOffset, syn = 13, 0x02
	return bpf.Assemble(
		bpf.SkipIPv4Header(),
		bpf.LoadIndexedByte(flagsOffset),
		bpf.IfEqual(syn, "pass", "drop"),

		bpf.Label("pass"),
		bpf.Return(headerBytes),
		bpf.Label("drop"),
		bpf.Return(0),
	)
}

// headerBytes is enough of a packet for the longest IPv4 header and the TCP ports.
const headerBytes = 64

// watchClosedPorts records the tenant's attempts to connect to ports that no rule names. The kernel refuses
// those by itself, so a raw socket takes a copy of each SYN packet. It runs for the rest of the boot.
func (s *Server) watchClosedPorts() error {
	filter, err := synFilter()
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), "raw socket")
	raw, err := socket.SyscallConn()
	if err == nil {
		err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	}
	if err != nil {
		socket.Close()
		return err
	}
	s.mu.Lock()
	s.synSocket = fd
	s.mu.Unlock()
	go func() {
		_ = raw.Read(func(uintptr) bool {
			for more := true; more; {
				s.mu.Lock()
				more = s.readSYNs()
				s.mu.Unlock()
			}
			return false // wait for the next packet
		})
	}()
	return nil
}

// readSYNs reads a batch of waiting packets, records those for closed ports as refusals, and reports
// whether more may be waiting. The caller holds s.mu.
func (s *Server) readSYNs() bool {
	if s.synSocket == 0 {
		return false
	}
	buffer := make([]byte, headerBytes)
	for range maxRefusals {
		n, err := unix.Read(s.synSocket, buffer)
		if err != nil {
			return false
		}
		if to, ok := destination(buffer[:n]); ok && to.Port() != dnsServer.Port() && !s.rules.hasPort(to.Port()) {
			s.refuse(s.names.nameOf(to.Addr()), to.Port())
		}
	}
	return true
}

// destination returns the address and port that a TCP packet over IPv4 is sent to.
func destination(packet []byte) (netip.AddrPort, bool) {
	if len(packet) < 20 {
		return netip.AddrPort{}, false
	}
	portAt := int(packet[0]&0xf)*4 + 2
	if len(packet) < portAt+2 {
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[16:20])), binary.BigEndian.Uint16(packet[portAt:])), true
}
