package vhostvsock

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	testTimeout = 30 * time.Second

	// The fake guest's RAM is one file in two regions, which meet at ramSplit.
	ramSize  = 2 << 20
	ramSplit = 1<<20 + 4096
	qemuBase = 0x7f00_0000_0000
)

// A frontEnd plays QEMU.
type frontEnd struct {
	t       testing.TB
	socket  *net.UnixConn
	path    string // where the host dials
	ramFD   int
	ram     []byte
	backEnd struct{ qemu, listener int }
	served  chan error
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// owned closes a new descriptor when the test ends.
func owned(t testing.TB, open func() (int, error)) int {
	fd, err := open()
	check(t, err)
	t.Cleanup(func() { closeFD(fd) })
	return fd
}

func newEventFD(t testing.TB) int {
	return owned(t, func() (int, error) { return unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK) })
}

// newFrontEnd makes the sockets and the RAM, with nothing serving them yet.
func newFrontEnd(t testing.TB) *frontEnd {
	dir, err := os.MkdirTemp("", "vsock") // t.TempDir can be too long for a socket.
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	f := &frontEnd{t: t, path: filepath.Join(dir, "s")}

	const stream = unix.SOCK_STREAM | unix.SOCK_CLOEXEC
	f.backEnd.listener = owned(t, func() (int, error) { return unix.Socket(unix.AF_UNIX, stream, 0) })
	check(t, unix.Bind(f.backEnd.listener, &unix.SockaddrUnix{Name: f.path}))
	check(t, unix.Listen(f.backEnd.listener, 2*maxConns))

	pair, err := unix.Socketpair(unix.AF_UNIX, stream, 0)
	f.backEnd.qemu = owned(t, func() (int, error) { return pair[0], err })
	file := os.NewFile(uintptr(pair[1]), "qemu")
	socket, err := net.FileConn(file)
	check(t, err)
	check(t, file.Close())
	f.socket = socket.(*net.UnixConn)
	check(t, socket.SetDeadline(time.Now().Add(testTimeout)))
	t.Cleanup(func() { _ = socket.Close() })

	f.ramFD = owned(t, func() (int, error) { return unix.MemfdCreate("ram", unix.MFD_CLOEXEC) })
	check(t, unix.Ftruncate(f.ramFD, ramSize))
	f.ram, err = unix.Mmap(f.ramFD, 0, ramSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	t.Cleanup(func() { check(t, unix.Munmap(f.ram)) })
	return f
}

// serve runs the device. Unless the test takes its result, it must end well.
func serve(t testing.TB) *frontEnd {
	f := newFrontEnd(t)
	f.served = make(chan error, 1)
	go func() {
		f.served <- Serve(f.backEnd.qemu, f.backEnd.listener)
		close(f.served)
	}()
	t.Cleanup(func() {
		_ = f.socket.Close()
		check(t, f.result())
	})
	return f
}

func (f *frontEnd) result() error {
	select {
	case err := <-f.served:
		return err
	case <-time.After(testTimeout):
		panic("Serve did not return")
	}
}

func words(values ...uint64) (p []byte) {
	for _, value := range values {
		p = le.AppendUint64(p, value)
	}
	return p
}

func ringState(index, value int) []byte { return words(uint64(index) | uint64(value)<<32) }

func frame(r request, body []byte) []byte {
	return append(le.AppendUint32(words(uint64(r)|messageVersion<<32), uint32(len(body))), body...)
}

func (f *frontEnd) tell(r request, body []byte, fds ...int) {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := f.socket.WriteMsgUnix(frame(r, body), rights, nil)
	check(f.t, err)
}

func (f *frontEnd) ask(r request, body []byte) []byte {
	f.tell(r, body)
	head := make([]byte, messageHeaderSize)
	_, err := io.ReadFull(f.socket, head)
	check(f.t, err)
	if request(le.Uint32(head)) != r || le.Uint32(head[4:]) != 5 {
		f.t.Fatalf("reply to request %d starts with %x", r, head)
	}
	reply := make([]byte, le.Uint32(head[8:]))
	_, err = io.ReadFull(f.socket, reply)
	check(f.t, err)
	return reply
}

// sync returns once the device has processed everything that was sent before.
func (f *frontEnd) sync() {
	f.ask(getFeatures, nil)
	f.ask(getFeatures, nil)
}

// plug is QEMU's handshake for a new device.
func (f *frontEnd) plug() {
	f.ask(getProtocolFeatures, nil)
	f.tell(setProtocolFeatures, words(protocolConfig))
	f.tell(setOwner, nil)
	for index := range uint64(2) {
		f.tell(setVringCall, words(index), newEventFD(f.t))
		f.tell(setVringErr, words(index), newEventFD(f.t))
	}
	config := f.ask(getConfig, append(ringState(0, 8), make([]byte, 12)...))
	if len(config) != 20 || le.Uint64(config[12:]) != 3 {
		f.t.Fatalf("configuration is %x, want CID 3", config)
	}
}

func memoryTable() []byte {
	return words(2, 0, ramSplit, qemuBase, 0, ramSplit, ramSize-ramSplit, qemuBase+ramSplit, ramSplit)
}

func (f *frontEnd) sendMemory() { f.tell(setMemTable, memoryTable(), f.ramFD, f.ramFD) }

// start is what QEMU sends when the driver is ready, or the VM resumes.
func (f *frontEnd) start(accepted uint64, queues ...*queue) {
	f.tell(setFeatures, words(accepted))
	f.sendMemory()
	for index, q := range queues {
		f.tell(setVringNum, ringState(index, queueSize))
		f.tell(setVringBase, ringState(index, int(q.base)))
		f.tell(setVringAddr, q.addresses(index))
		f.tell(setVringKick, words(uint64(index)), q.kick)
	}
	for index, q := range queues {
		f.tell(setVringEnable, ringState(index, 1))
		f.tell(setVringCall, words(uint64(index)), q.call)
	}
	f.sync()
}

// stop is what QEMU sends when the driver resets, or the VM pauses.
func (f *frontEnd) stop(queues ...*queue) {
	for index := range queues {
		f.tell(setVringEnable, ringState(index, 0))
	}
	for index, q := range queues {
		q.base = le.Uint16(f.ask(getVringBase, ringState(index, 0))[4:])
	}
}

// dial connects as the host does, and writes text.
func (f *frontEnd) dial(text string) net.Conn {
	c, err := net.Dial("unix", f.path)
	check(f.t, err)
	f.t.Cleanup(func() { _ = c.Close() })
	check(f.t, c.SetDeadline(time.Now().Add(testTimeout)))
	if text != "" {
		_, err = io.WriteString(c, text)
		check(f.t, err)
	}
	return c
}
