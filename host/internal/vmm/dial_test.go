//go:build linux

package vmm

import (
	"bufio"
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
)

// heldVM returns a held VM whose vsock takes every connection, and says the greeting on all but the first few.
func heldVM(t *testing.T, silent int32, greeting string) (_ *VM, taken *atomic.Int32) {
	vm, taken := &VM{dir: t.TempDir()}, new(atomic.Int32)
	listener, err := net.Listen("unix", vm.Path(SocketName))
	if err == nil {
		t.Cleanup(func() { listener.Close() })
		err = vm.Hold()
	}
	if err != nil {
		t.Fatal(err)
	}
	serve := func(conn net.Conn) {
		defer conn.Close()
		_, _ = bufio.NewReader(conn).ReadString('\n')
		reply := "OK 1\n"
		if taken.Add(1) > silent {
			reply += greeting
		}
		_, _ = io.WriteString(conn, reply)
		_, _ = io.Copy(io.Discard, conn)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return vm, taken
}

func TestDialWaitsWhileTheVMIsHeld(t *testing.T) {
	vm, _ := heldVM(t, 0, "")
	once, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := vm.Dial(once, 1); err == nil || !strings.Contains(err.Error(), "the VM is stopped") {
		t.Fatalf("while it is held, got %v", err)
	}
	if err := vm.WhileHeld(func() error { return nil }); err != nil {
		t.Fatal(err)
	}
	conn, err := vm.Dial(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}

func TestAwaitGreetingOutlastsForgottenConnections(t *testing.T) {
	const forgotten = 2
	vm, taken := heldVM(t, forgotten, "hello")
	if err := vm.AwaitGreeting(t.Context(), 1); err != nil || taken.Load() <= forgotten {
		t.Errorf("got %v after %d connections; want more than %d", err, taken.Load(), forgotten)
	}
}
