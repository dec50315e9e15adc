//go:build linux

package lifecycle

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// hostProcessEnv names a state directory. If it is set, the test binary serves that directory and runs no tests.
const hostProcessEnv = "WAXVM_TEST_HOST_PROCESS"

// A connKind is a kind of connection. Its value is the name of the socket that such connections go through.
type connKind string

const (
	clientConn connKind = "host.sock"
	guestConn  connKind = "vsock.sock"
)

// A hostProcess is a host in a process of its own, which a test can kill and start again.
type hostProcess struct {
	t        *testing.T
	dir      string
	endpoint rig.Endpoint
	cmd      *exec.Cmd
	commands io.WriteCloser
	replies  *bufio.Scanner
	stderr   bytes.Buffer
}

func startHostProcess(t *testing.T) *hostProcess {
	t.Helper()
	p := &hostProcess{t: t, dir: rig.StateDir(t), endpoint: rig.NewEndpoint()}
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("the host process logged:\n%s", &p.stderr)
		}
	})
	p.start()
	return p
}

// start starts the process, and returns once the host is serving.
func (p *hostProcess) start() {
	p.t.Helper()
	self, err := os.Executable()
	rig.Must(p.t, err)
	cmd := exec.Command(self, p.endpoint.Address, p.endpoint.PEMFile)
	cmd.Env = append(os.Environ(), hostProcessEnv+"="+p.dir, "WAXVM_ASSETS="+rig.AssetsDir, "GORACE=halt_on_error=1")
	cmd.Stderr = &p.stderr
	p.commands, err = cmd.StdinPipe()
	rig.Must(p.t, err)
	answers, err := cmd.StdoutPipe()
	rig.Must(p.t, err)
	rig.Must(p.t, cmd.Start())
	p.cmd, p.replies = cmd, bufio.NewScanner(answers)
	p.reply()
}

func (p *hostProcess) reply() string {
	p.t.Helper()
	if !p.replies.Scan() {
		p.t.Fatal("the host process does not answer")
	}
	return p.replies.Text()
}

// kill ends the process with SIGKILL, if it is running.
func (p *hostProcess) kill() {
	if p.cmd == nil {
		return
	}
	_ = p.cmd.Process.Kill()
	if err := p.cmd.Wait(); p.cmd.ProcessState.Exited() {
		p.t.Errorf("the host process had ended by itself: %v\n%s", err, &p.stderr)
	}
	p.cmd = nil
}

// cut breaks the host's connections of one kind, as soon as it has any.
func (p *hostProcess) cut(kind connKind) {
	p.t.Helper()
	rig.PollUntil(p.t, "there is a connection to cut", func() bool {
		fmt.Fprintln(p.commands, "cut", kind)
		return p.reply() != "0"
	})
}

// hasBypass reports whether the host has a second connection to its only guest.
func (p *hostProcess) hasBypass() bool {
	p.t.Helper()
	fmt.Fprintln(p.commands, "count", guestConn)
	count, err := strconv.Atoi(p.reply())
	rig.Must(p.t, err)
	return count > 1
}

func (p *hostProcess) connect() *host.Host {
	p.t.Helper()
	h, err := host.Connect(filepath.Join(p.dir, string(clientConn)))
	rig.Must(p.t, err)
	p.t.Cleanup(func() { h.Close() })
	return p.endpoint.Client(p.t, h, p.dir)
}

// runHostProcess is the main function of a hostProcess. It serves until its stdin ends.
func runHostProcess(dir string) error {
	h, err := host.Open(host.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer h.Close()
	endpoint := rig.Endpoint{Address: os.Args[1], PEMFile: os.Args[2]}
	if _, err := endpoint.Serve(h); err != nil {
		return err
	}
	socket := filepath.Join(dir, string(clientConn))
	os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		fmt.Println("serving")
		commands := bufio.NewScanner(os.Stdin)
		for commands.Scan() {
			verb, kind, _ := strings.Cut(commands.Text(), " ")
			fmt.Println(countConnections(connKind(kind), verb == "cut"))
		}
	}()
	return h.Serve(ctx, listener)
}

// countConnections counts this process's connections of one kind. If cut is set, it shuts them down while they are in use.
func countConnections(kind connKind, cut bool) (count int) {
	isKind := func(address unix.Sockaddr) bool {
		if _, isTCP := address.(*unix.SockaddrInet4); isTCP { // only a remote client connects by TCP
			return kind == clientConn
		}
		named, ok := address.(*unix.SockaddrUnix)
		return ok && strings.HasSuffix(named.Name, string(kind))
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		fd, err := unix.FcntlInt(uintptr(number), unix.F_DUPFD_CLOEXEC, 0) // the number may be reused meanwhile
		if err != nil {
			continue
		}
		local, _ := unix.Getsockname(fd)
		if peer, err := unix.Getpeername(fd); err == nil && (isKind(local) || isKind(peer)) && (!cut || unix.Shutdown(fd, unix.SHUT_RDWR) == nil) {
			count++
		}
		unix.Close(fd)
	}
	return count
}
