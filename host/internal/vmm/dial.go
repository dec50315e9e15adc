//go:build linux

package vmm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/waxvm/waxvm/host/internal/socket"
)

// Dial connects to a vsock port. It keeps trying while the guest isn't listening yet, and waits while
// the VM is held, since letting that go on resets its connections.
func (vm *VM) Dial(ctx context.Context, port uint32) (net.Conn, error) {
	for began := time.Now(); ; {
		conn, err := vm.dialOnce(ctx, port)
		if err == nil {
			return conn, nil
		}
		// Each refusal takes time from a boot, so a slower guest is asked less often.
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), err)
		case <-vm.done:
			return nil, errors.New("the VM has exited")
		case <-time.After(min(time.Millisecond+time.Since(began)/64, 100*time.Millisecond)):
		}
	}
}

func (vm *VM) dialOnce(ctx context.Context, port uint32) (net.Conn, error) {
	if vm.isHeld() {
		return nil, errors.New("the VM is stopped")
	}
	conn, err := socket.Dial(ctx, vm.Path(SocketName))
	if err != nil {
		return nil, err
	}
	if err := connect(ctx, conn, port); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// connect asks for a port in Firecracker's convention.
func connect(ctx context.Context, conn net.Conn, port uint32) error {
	// A request that comes before the guest's driver is up may never be answered.
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", port); err != nil {
		return err
	}
	// The guest's own bytes may follow the reply at once, so none can be read ahead.
	reply := make([]byte, 32)
	for n := range reply {
		if _, err := io.ReadFull(conn, reply[n:n+1]); err != nil {
			return err
		}
		if reply[n] == '\n' && bytes.HasPrefix(reply, []byte("OK ")) {
			return conn.SetDeadline(time.Time{})
		}
	}
	return fmt.Errorf("the VMM answered %q", reply)
}
