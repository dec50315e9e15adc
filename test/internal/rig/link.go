//go:build linux

package rig

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are the addresses of the link's two ends.
const hostIP, clientIP = "192.0.2.1", "192.0.2.2"

// A link is a veth pair between this process's network namespace, which has the hosts, and a namespace for their clients.
type link struct {
	hostNamespace, clientNamespace *os.File

	holds sync.RWMutex // is locked during a cut, and read-locked while cuts are held off

	mu    sync.Mutex
	conns []*net.TCPConn // the clients' connections since the last reset
}

// newLink makes the clients' namespace and the veth pair. The process must be in a new network namespace.
func newLink() (l *link, err error) {
	if all, err := net.Interfaces(); err != nil || len(all) == 0 || anyIsUp(all) {
		return nil, errors.Join(err, fmt.Errorf("%s needs a new network namespace; give go test the flag -exec 'unshare --net'", RemoteEnv))
	}
	const ownNamespace = "/proc/thread-self/ns/net"
	l = new(link)
	if l.hostNamespace, err = os.Open(ownNamespace); err != nil {
		return nil, err
	}
	err = l.onThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if l.clientNamespace, err = os.Open(ownNamespace); err != nil {
			return err
		}
		return ip("link add name client up type veth peer name host netns /proc/%d/fd/%d\naddress add %s/24 dev client",
			os.Getpid(), l.hostNamespace.Fd(), clientIP)
	})
	if err != nil {
		return nil, err
	}
	return l, ip("link set lo up\naddress add %s/24 dev host\nlink set host up", hostIP)
}

func anyIsUp(interfaces []net.Interface) bool {
	return slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 })
}

// ip runs ip(8) commands, one on each line, in the calling thread's namespace.
func ip(format string, args ...any) error {
	commands := fmt.Sprintf(format, args...)
	cmd := exec.Command("sh", "-c", `PATH=$PATH:/usr/sbin; echo "$0" | ip -batch -`, commands)
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, said)
	}
	return nil
}

// onThread calls do, which may move its thread to another namespace, and then moves the thread back.
// Letting the thread exit instead would kill any child process that it has started with a parent-death signal.
func (l *link) onThread(do func() error) error {
	runtime.LockOSThread()
	err := do()
	if err := unix.Setns(int(l.hostNamespace.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err)
	}
	runtime.UnlockOSThread()
	return err
}

// dial connects from the clients' namespace.
func (l *link) dial(ctx context.Context, network, address string) (conn net.Conn, _ error) {
	err := l.onThread(func() (err error) {
		if err = unix.Setns(int(l.clientNamespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(clientIP)}}).DialContext(ctx, network, address)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = append(l.conns, conn.(*net.TCPConn))
	return conn, nil
}

// cutAtRandom cuts the link again and again until ctx ends. It counts the cuts in report.
func (l *link) cutAtRandom(ctx context.Context, seed uint64, report *RemoteReport) error {
	random := rand.New(rand.NewPCG(seed, 0))
	// Durations are spread evenly on a logarithmic scale. So some cuts hit a client that is still recovering
	// from the last one, and some gaps are long enough for a transfer that has to start again.
	between := func(least, most time.Duration) time.Duration {
		return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), random.Float64()))
	}
	var recovery time.Duration
	for {
		gap, kind, outage := between(10*time.Millisecond, 4*time.Second), random.IntN(20), between(100*time.Millisecond, 1500*time.Millisecond)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(recovery + gap):
		}
		recovery = 0
		if !l.holds.TryLock() {
			report.Held++
			continue
		}
		var err error
		if kind < 2 {
			err = l.takeDown(outage, kind == 0)
			report.Outages++
			// TCP backs off during an outage. Outages in a row could keep a call without an ID away for long enough to be killed.
			recovery = 2 * outage
		} else if l.reset() {
			report.Resets++
		}
		l.holds.Unlock()
		if err != nil {
			return err
		}
	}
}

// takeDown drops all packets for a while. If it also resets the connections, only the clients learn of that.
func (l *link) takeDown(outage time.Duration, withReset bool) error {
	if err := ip("link set host down"); err != nil {
		return err
	}
	if withReset {
		l.reset()
	}
	time.Sleep(outage)
	return ip("link set host up")
}

// reset makes both ends of every connection fail with ECONNRESET. It reports whether any connection was open.
func (l *link) reset() (hit bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { // it fails if the client has closed the connection
				nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC} // connecting to this address aborts a connection
				_, _, errno := unix.Syscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
				hit = hit || errno == 0
			})
		}
	}
	l.conns = nil
	return hit
}

func (l *link) close() error { return errors.Join(l.hostNamespace.Close(), l.clientNamespace.Close()) }
