//go:build linux

// Package link configures network interfaces. It makes the system calls itself, because waxvm-tenant must
// not import package net.
package link

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

func withSocket(domain, protocol int, do func(fd int) error) error {
	fd, err := unix.Socket(domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return do(fd)
}

// set performs one ioctl on an interface.
func set(name string, request uint, fill func(*unix.Ifreq) error) error {
	ifreq, err := unix.NewIfreq(name)
	if err == nil {
		err = fill(ifreq)
	}
	if err == nil {
		err = withSocket(unix.AF_INET, 0, func(fd int) error { return unix.IoctlIfreq(fd, request, ifreq) })
	}
	if err != nil {
		return fmt.Errorf("set up %s: %w", name, err)
	}
	return nil
}

// Up brings an interface up.
func Up(name string) error {
	return set(name, unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error {
		r.SetUint16(unix.IFF_UP)
		return nil
	})
}

// SetAddress gives an interface an address. The loopback interface then answers for the whole network.
func SetAddress(name string, address, mask [4]byte) error {
	if err := set(name, unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(address[:]) }); err != nil {
		return err
	}
	return set(name, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr(mask[:]) })
}

// SetRandomMAC gives an interface a random, locally administered Ethernet address.
func SetRandomMAC(name string) error {
	mac := make([]byte, 6)
	if _, err := unix.Getrandom(mac, unix.GRND_INSECURE); err != nil {
		return err
	}
	mac[0] = mac[0]&^1 | 2
	if err := request(unix.RTM_SETLINK, 0, named(name), attribute(unix.IFLA_ADDRESS, mac)); err != nil {
		return fmt.Errorf("set the Ethernet address of %s: %w", name, err)
	}
	return nil
}

// AddRoute routes a network through a gateway.
func AddRoute(network, mask, gateway [4]byte) error {
	inet := func(address [4]byte) unix.RawSockaddrInet4 {
		return unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: address}
	}
	route := struct { // struct rtentry
		_                      uintptr
		network, gateway, mask unix.RawSockaddrInet4
		flags                  uint16
		_                      [7]uintptr
	}{network: inet(network), gateway: inet(gateway), mask: inet(mask), flags: unix.RTF_UP | unix.RTF_GATEWAY}
	return withSocket(unix.AF_INET, 0, func(fd int) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
			return fmt.Errorf("add a route: %w", errno)
		}
		return nil
	})
}

// AddPair creates a veth pair, replacing any interface called name. The peer goes in the network namespace
// of the process pid.
func AddPair(name, peer string, pid int) error {
	const peerInfo = 1                            // VETH_INFO_PEER
	_ = request(unix.RTM_DELLINK, 0, named(name)) // usually there is none
	err := request(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, named(name),
		attribute(unix.IFLA_LINKINFO,
			attribute(unix.IFLA_INFO_KIND, []byte("veth")),
			attribute(unix.IFLA_INFO_DATA,
				attribute(peerInfo, named(peer), attribute(unix.IFLA_NET_NS_PID, native.AppendUint32(nil, uint32(pid)))))))
	if err != nil {
		return fmt.Errorf("make the veth %s: %w", name, err)
	}
	return nil
}

var native = binary.NativeEndian

// named returns the start of a request about an interface.
func named(name string) []byte {
	return append(make([]byte, unix.SizeofIfInfomsg), attribute(unix.IFLA_IFNAME, []byte(name+"\x00"))...)
}

func attribute(kind uint16, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	header := native.AppendUint16(native.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(body))), kind)
	return slices.Concat(header, body, make([]byte, -len(body)&3))
}

// request sends one rtnetlink message, and returns the kernel's error, if any.
func request(kind, flags uint16, parts ...[]byte) error {
	message := append(make([]byte, unix.SizeofNlMsghdr), slices.Concat(parts...)...)
	native.PutUint32(message, uint32(len(message)))
	native.PutUint16(message[4:], kind)
	native.PutUint16(message[6:], flags|unix.NLM_F_REQUEST|unix.NLM_F_ACK)
	return withSocket(unix.AF_NETLINK, unix.NETLINK_ROUTE, func(fd int) error {
		if _, err := unix.Write(fd, message); err != nil {
			return err
		}
		reply := make([]byte, 1024)
		if _, err := unix.Read(fd, reply); err != nil {
			return err
		}
		if errno := -int32(native.Uint32(reply[unix.SizeofNlMsghdr:])); errno != 0 {
			return unix.Errno(errno)
		}
		return nil
	})
}
