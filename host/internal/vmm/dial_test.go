//go:build linux

package vmm

import (
	"bufio"
	"context"
	"io"
	"net"
	"strings"
	"testing"
)

func TestDialWaitsWhileTheVMIsFrozen(t *testing.T) {
	vm := &VM{dir: t.TempDir()}
	listener, err := net.Listen("unix", vm.Path(SocketName))
	must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_, _ = io.WriteString(conn, "OK 1\n")
			conn.Close()
		}
	}()

	must(t, vm.MarkFrozen())
	once, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := vm.Dial(once, 1); err == nil || !strings.Contains(err.Error(), "the VM is frozen") {
		t.Fatalf("while it is frozen, got %v", err)
	}
	must(t, vm.ResumeIfFrozen(func() error { return nil }))
	conn, err := vm.Dial(t.Context(), 1)
	must(t, err)
	conn.Close()
}
