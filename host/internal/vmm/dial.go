//go:build linux

package vmm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/waxvm/waxvm/host/internal/socket"
)

// Dial connects to a vsock port. It keeps trying while the guest isn't listening yet, and waits while
// the VM is held, since letting that go on resets its connections.
func (vm *VM) Dial(ctx context.Context, port uint32) (conn net.Conn, err error) {
	err = vm.retry(ctx, func() error {
		if vm.isHeld() {
			return errors.New("the VM is stopped")
		}
		conn, err = vm.dialOnce(ctx, port)
		return err
	})
	return conn, err
}

// AwaitGreeting connects to a port whose server speaks first, until it does. The VM may be held.
// A silent connection may have been forgotten or the guest may be slow, so each gets twice as long as the last.
func (vm *VM) AwaitGreeting(ctx context.Context, port uint32) error {
	patience := 25 * time.Millisecond
	return vm.retry(ctx, func() error {
		conn, err := vm.dialOnce(ctx, port)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		_ = conn.SetReadDeadline(time.Now().Add(patience))
		if _, err = conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
			patience *= 2
		}
		return err
	})
}

// retry calls try until it succeeds. Each refusal takes time from a boot, so the slower the guest, the less often.
func (vm *VM) retry(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-vm.done:
			return errors.New("the VM has exited")
		case <-time.After(min(time.Millisecond+time.Since(began)/64, 100*time.Millisecond)):
		}
	}
}

func (vm *VM) dialOnce(ctx context.Context, port uint32) (net.Conn, error) {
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
